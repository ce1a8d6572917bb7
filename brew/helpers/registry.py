"""What makes a function a helper: default keywords from the model and from `arg_scope`."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar

from brew.errors import BrewError, did_you_mean
from brew.graph.scope import scoped
from brew.helpers.common import expect_model
from brew.ops.base.arguments import IGNORED
from brew.ops.base.left_out import torch_hint
from brew.ops.base.unread import is_an_argument, likely_meant

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Helper = Callable[..., Any]
ArgScope = Mapping[str, Mapping[str, Any]]

_helpers: dict[str, Helper] = {}
_arg_scope: ContextVar[ArgScope] = ContextVar("arg_scope", default=MappingProxyType({}))

# Caffe2's other helpers, and what to use instead.
_LEFT_OUT = {
    "fc_decomp": "Use two brew.fc layers, with rank_approx features between them.",
    "fc_prune": "Use brew.fc, and multiply its weights by a mask after each update.",
    "fc_sparse": "Use brew.fc with the weights as a dense matrix.",
    "video_input": "Decode the clips in Python, and feed them with workspace.FeedBlob.",
}

# A script for Caffe2 may register helpers of its own under these names, and then gets those.
_NOT_CAFFE2S = frozenset(
    ("attention", "positions", "embedding", "gelu", "silu", "rms_norm", "log_softmax", "upsample")
).union(("cross_entropy", "binary_cross_entropy", "mse_loss", "l1_loss", "huber_loss"))


class _LeftOut(BrewError, AttributeError):
    """An AttributeError too, so that `hasattr` says no and `Register` can fill the gap."""


def helper(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Register a function. A call's keywords beat `arg_scope`'s, which beat the model's."""
    name, parameters = function.__name__, inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = {each.name for each in parameters}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    # The library's helpers hand their other keywords to an operator. A user's may read them.
    passes_on = takes_any and function.__module__.startswith("brew.")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        model: Any = args[0] if args else kwargs.get("model")
        expect_model(model, name)
        defaults = {
            key: value for key, value in model.arg_scope.items() if takes_any or key in named
        }
        defaults |= _arg_scope.get().get(name, {})
        for key in positional[: len(args)]:
            defaults.pop(key, None)
        keywords = defaults | kwargs
        if passes_on:
            _refuse_near_misses(name, keywords.keys() - named, named)
        return function(*args, **keywords)

    _helpers[name] = call
    return call


def _refuse_near_misses(helper_name: str, others: Iterable[str], named: Set[str]) -> None:
    for key in sorted(others):
        if not is_an_argument(key) and (meant := likely_meant(key, named - IGNORED | {"order"})):
            raise BrewError(f"brew.{helper_name} has no keyword {key!r}. Did you mean {meant!r}?")


def undecorated(helper: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For one helper to call another, without taking on that one's `arg_scope`."""
    return inspect.unwrap(helper)


def Register(helper_function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make your own function `f(model, ...)` the helper `brew.f`. It works as a decorator too."""
    name = helper_function.__name__
    package = sys.modules["brew"]
    gives_way = name in _NOT_CAFFE2S and _helpers[name].__module__.startswith("brew.")
    if hasattr(package, name) and not gives_way:
        raise AttributeError(f"There is already a brew.{name}. Give your helper another name.")
    vars(package).pop(name, None)
    return helper(helper_function)


def has_helper(helper: Helper | str) -> bool:
    """Whether a helper, or one of that name, is registered."""
    return (helper if isinstance(helper, str) else helper.__name__) in _helpers


def find_helper(name: str, other_names: Iterable[str]) -> Helper:
    if name in _helpers:
        return _helpers[name]
    if name in _LEFT_OUT:
        raise _LeftOut(f"Caffe2's brew.{name} is not supported. {_LEFT_OUT[name]}")
    hint = torch_hint(name) or did_you_mean(name, [*_helpers, *other_names])
    raise AttributeError(f"brew has no helper {name!r}.{hint}")


def get_current_scope() -> ArgScope:
    """The keywords that `arg_scope` now sets, by helper name."""
    return _arg_scope.get()


@contextmanager
def arg_scope(
    single_helper_or_list: Helper | Iterable[Helper] | ArgScope, **kwargs: Any
) -> Iterator[ArgScope]:
    """Set default keywords for some helpers: `with brew.arg_scope([brew.conv], pad=1):`.

    Scopes nest. What one yields can be passed to a later `arg_scope` to enter it again.
    """
    if isinstance(single_helper_or_list, Mapping):
        if kwargs:
            raise ValueError("A saved scope is entered as it is. Put new keywords in a nested one.")
        scope = dict(single_helper_or_list)
    else:
        scope = dict(_arg_scope.get())
        several = isinstance(single_helper_or_list, Iterable)
        for each in single_helper_or_list if several else [single_helper_or_list]:  # type: ignore[union-attr]
            if not callable(each) or not has_helper(each):
                raise ValueError(f"{each!r} is not a helper such as brew.conv. See brew.Register.")
            scope[each.__name__] = {**scope.get(each.__name__, {}), **kwargs}
    with scoped(_arg_scope, scope):
        yield scope
