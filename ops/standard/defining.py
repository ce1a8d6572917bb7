"""Making an operator of a torch function that does what one of ONNX's operators does.

It is called `ONNX<Name>`, and takes that operator's inputs and attributes, so its ONNX form is
the node itself.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from brew.errors import OperatorError
from brew.ops.base.operator import ConstantOperator, Operator, as_list, register
from brew.ops.base.spec import ShapeUnknown, Spec, widened

PREFIX = "ONNX"

Function = TypeVar("Function", bound=Callable[..., Any])
# Takes the function and then its own parameters, with a `Spec` in the place of each tensor.
Rule = Callable[..., Any]


def on_meta(function: Callable[..., Any], *inputs: Any, **attributes: Any) -> list[Spec]:
    """The rule that serves any function, but takes torch a while."""
    empty = [
        torch.empty(x.shape, dtype=widened(x.dtype), device="meta") if isinstance(x, Spec) else x
        for x in inputs
    ]
    return [Spec(tuple(y.shape), y.dtype) for y in as_list(function(*empty, **attributes))]


def like_first(function: Callable[..., Any], x: Spec, *_: Any, **__: Any) -> Spec:
    return x.like()


def broadcasting(function: Callable[..., Any], *inputs: Spec, **attributes: Any) -> Spec:
    try:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
    except ValueError:
        described = ", ".join(f"{x.label} is {x}" for x in inputs)
        raise OperatorError(f"its inputs do not broadcast: {described}.") from None
    ones = (torch.ones(1, dtype=widened(x.dtype)) for x in inputs)
    return Spec(shape, function(*ones, **attributes).dtype)


def by_data(function: Callable[..., Any], *_: Any, **__: Any) -> Spec:
    raise ShapeUnknown


class Standard(Operator):
    function: ClassVar[Callable[..., Any]]
    rule: ClassVar[Rule]

    mixes_precision = True

    def _call(self, function: Callable[..., Any], inputs: Any, read: Callable[[Any], Any]) -> Any:
        """Settings arrive as tuples of numbers."""
        given = [
            read(x) if x is not None and slot.is_setting else x
            for x, (slot, _) in zip(inputs, self.input_slots, strict=True)
        ]
        return function(*given, **{name: getattr(self, name) for name in self.arguments})

    def infer(self, *inputs: Any) -> Any:
        kind = type(self)
        if kind.rule in (like_first, by_data):
            return kind.rule(kind.function, *inputs)
        return self._call(lambda *x, **y: kind.rule(kind.function, *x, **y), inputs, Spec.integers)

    def run(self, *inputs: Any) -> Any:
        return self._call(type(self).function, inputs, lambda x: tuple(x.flatten().tolist()))


def standard(
    name: str, signature: str, rule: Rule = on_meta, *, constant: bool = False
) -> Callable[[Function], Function]:
    """The function's keyword-only parameters are the arguments. `constant` stops gradients."""

    def decorate(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        members = {
            "__annotations__": {each.name: each.annotation for each in keywords},
            "__doc__": f"ONNX's `{name}`.",
            "__module__": function.__module__,
            "function": function,
            "rule": rule,
            **{each.name: each.default for each in keywords if each.default is not each.empty},
        }
        bases = (Standard, ConstantOperator) if constant else (Standard,)
        register(signature)(type(PREFIX + name, bases, members))
        return function

    return decorate
