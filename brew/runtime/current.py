"""The named workspaces, and the one that the functions of `brew.workspace` act on.

All threads share the choice, since loader threads feed the workspace that the main one trains in.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from brew.errors import BrewError, did_you_mean
from brew.runtime.store import Workspace

_name = "default"
_workspaces = {_name: Workspace()}


def current_workspace() -> Workspace:
    return _workspaces[_name]


def named_workspace(name: str) -> Workspace:
    """The workspace of that name, which is created if need be."""
    return _workspaces.setdefault(name, Workspace())


def forget_workspace(name: str) -> None:
    if name != _name:
        _workspaces.pop(name, None)


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Forget the current workspace's blobs and nets.

    `root_folder` is created, and is from now on where operators put files with relative names.
    """
    if root_folder is None:
        root_folder = RootFolder()
    else:
        os.makedirs(root_folder, exist_ok=True)
    _workspaces[_name] = Workspace(root_folder=os.fspath(root_folder))
    return True


def RootFolder() -> str:
    """Where operators put files with relative names."""
    return current_workspace().root_folder


def CurrentWorkspace() -> str:
    """The current workspace's name."""
    return _name


def Workspaces() -> list[str]:
    """The names of all workspaces."""
    return sorted(_workspaces)


def SwitchWorkspace(name: str, create_if_missing: bool | None = None) -> None:
    """Make another workspace the current one."""
    global _name
    if name not in _workspaces and not create_if_missing:
        raise BrewError(
            f"There is no workspace called {name!r}.{did_you_mean(name, _workspaces)} "
            f"To create it, call SwitchWorkspace({name!r}, True)."
        )
    named_workspace(name)
    _name = name


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Work in another workspace for a while. It is created if need be."""
    previous = _name
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(previous, True)
