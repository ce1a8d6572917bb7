"""The functions that `Python` operators call. A net holds only a token that stands for them."""

import itertools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from brew.errors import OperatorError

Function = Callable[..., Any]
# A function, or `(builder, args, kwargs)` that makes one.
Callback = Function | tuple[Function, Sequence[Any], dict[str, Any]]


class Callbacks(NamedTuple):
    forward: Function
    backward: Function | None
    pass_workspace: bool


_by_token: dict[str, Callbacks] = {}
# So that a token in a file from another process never reaches a function of this one.
_PROCESS = secrets.token_hex(4)
_serial = itertools.count()


def register_callbacks(
    f: Any, grad_f: Callback | None, python_func_type: Function | None, pass_workspace: bool
) -> str:
    """The token of a new pair of functions."""
    if python_func_type is not None:
        pair = python_func_type(f)
        f, grad_f = pair.forward, pair.backward
    forward = _function(f)
    token = f"{getattr(forward, '__name__', type(forward).__name__)}:{_PROCESS}:{next(_serial)}"
    backward = None if grad_f is None else _function(grad_f)
    _by_token[token] = Callbacks(forward, backward, pass_workspace)
    return token


def _function(callback: Callback) -> Function:
    if isinstance(callback, tuple):
        builder, args, kwargs = callback
        callback = builder(*args, **kwargs)
    if not callable(callback):
        raise TypeError(f"A Python operator takes a function f(inputs, outputs), not {callback!r}.")
    return callback


def is_known(token: str) -> bool:
    return token in _by_token


def callbacks_of(token: str) -> Callbacks:
    if not is_known(token):
        raise OperatorError(
            f"its function {token!r} is not known to this process. Functions are not saved with "
            "a net: add the operator again with net.Python(f)."
        )
    return _by_token[token]
