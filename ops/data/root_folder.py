"""The folder in which operators keep their files: that of the workspace whose net is running."""

from contextvars import ContextVar

ROOT_FOLDER = ContextVar("ROOT_FOLDER", default="")
