"""Running nets: the workspace, the plain interpreter and the plan."""

__all__: list[str] = []
