"""The workspace that the functions of `brew.workspace` act on."""

from brew.runtime.store import Workspace

_workspace = Workspace()


def current_workspace() -> Workspace:
    return _workspace


def reset_workspace() -> None:
    global _workspace
    _workspace = Workspace()
