"""Operators of the user's own, whose `run` may draw, count or do anything else."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from brew.errors import OperatorError
from brew.ops.base import operator
from brew.ops.base.operator import Kernel, Operator, OperatorClass
from brew.ops.base.purity import is_formula

# The classes whose `pure` was worked out, and so says nothing of a subclass.
_INFERRED: set[type] = set()


def register(signature: str, *names: str) -> Callable[[OperatorClass], OperatorClass]:
    """Class decorator that makes an `Operator` available under its name, or under `names`.

    Nothing is assumed about its `run` unless that is plainly a formula, or the class says
    `pure = True`. What it draws from torch follows `brew.seed` and checkpoints. It must leave its
    inputs unchanged.
    """

    def decorate(cls: OperatorClass) -> OperatorClass:
        declaring = next(each for each in cls.__mro__ if "pure" in vars(each))
        if declaring is Operator or declaring in _INFERRED:
            cls.pure = is_formula(cls)
            _INFERRED.add(cls)
        if cls.draws_random is Operator.draws_random:
            cls.draws_random = property(lambda self: not self.pure)  # type: ignore[assignment]
        cls.run = _supervised(cls.run)  # type: ignore[method-assign]
        return operator.register(signature, *names)(cls)

    return decorate


def _supervised(run: Kernel) -> Kernel:
    @functools.wraps(run)
    def supervised(self: Operator, *inputs: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling():
            return run(self, *inputs, **named)
        given, versions = list(inputs), {}
        names = itertools.chain(self.spread(self.input_names), itertools.repeat(None))
        for at, (blob, name) in enumerate(zip(inputs, names, strict=False)):
            if not isinstance(blob, torch.Tensor):
                continue
            # Inference mode counts no changes, and a blob that is an output too is free to change.
            if blob.is_inference() or name in self.definition.output:
                given[at] = blob.clone()
            else:
                versions[name] = blob, blob._version
        with _drawing_by_key(self):
            results = run(self, *given, **named)
        for name, (blob, version) in versions.items():
            if blob._version != version:
                raise OperatorError(
                    f"its run has changed the input {name!r} in place, which others read too. "
                    "Work on a clone(), or name that blob as an output."
                )
        return results

    return supervised


@contextmanager
def _drawing_by_key(own: Operator) -> Iterator[None]:
    """Seed torch from the net's random state, and then put the program's own state back."""
    host = getattr(own, "host", None)
    # In a torch module, torch's state is the net's.
    if own.pure or host is None or isinstance(host, torch.nn.Module):
        yield
        return
    on_gpu = [each for each in torch.cuda.default_generators if each.device == own.device]
    key, generators = own.random_key(), [torch.default_generator, *on_gpu]
    states = [each.get_state() for each in generators]
    try:
        for each in generators:
            each.manual_seed(key)
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)
