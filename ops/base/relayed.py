"""Errors of users' functions, which can be caught by their own types."""

import inspect
from contextlib import suppress
from typing import Any, cast

from brew.errors import OperatorError


class Relayed(OperatorError):
    """What a user's function has raised inside a net. Each one is of that error's type too."""

    _original: Exception
    _message: str

    @staticmethod
    def of(original: Exception, message: str) -> OperatorError:
        try:
            both: Any = type(type(original).__name__, (Relayed, type(original)), {})
            error = type(original).__new__(both, *original.args)
        except TypeError:
            # Its class cannot be derived from, or made in that way.
            return OperatorError(message)
        # Such as `args`, `errno` and `value`, which lie outside `__dict__`.
        for name, _ in inspect.getmembers(type(original), inspect.isdatadescriptor):
            if not name.startswith("__"):
                with suppress(AttributeError):
                    setattr(error, name, getattr(original, name))
        vars(error).update(vars(original), _original=original, _message=message)
        return cast(Relayed, error)

    def __str__(self) -> str:
        return self._message

    def __reduce__(self) -> tuple[Any, ...]:
        return Relayed.of, (self._original, self._message)
