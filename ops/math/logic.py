"""Comparisons, boolean and bitwise operators, and choosing between two tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, Operator, register
from brew.ops.base.spec import Spec
from brew.ops.math.arithmetic import Broadcasting, common_type
from brew.ops.math.cast import strings_spec

_Table = dict[str, Callable[[Tensor, Tensor], Tensor]]

_COMPARISONS: _Table = {
    "EQ": torch.eq,
    "NE": torch.ne,
    "LT": torch.lt,
    "LE": torch.le,
    "GT": torch.gt,
    "GE": torch.ge,
}
_CONNECTIVES: _Table = {"And": torch.logical_and, "Or": torch.logical_or, "Xor": torch.logical_xor}
_BITWISE: _Table = {
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
}


def _expect_bool(spec: Spec) -> None:
    if spec.dtype != torch.bool:
        spec.fail("bool", "Add a comparison or a Cast operator.")


def _holds_strings(spec: Spec) -> bool:
    """Refuses what is no tensor at all."""
    if spec.opaque and spec != strings_spec(spec.shape):
        spec.fail("a tensor")
    return bool(spec.opaque)


class _Binary(Broadcasting, ConstantOperator):
    def setup(self) -> None:
        super().setup()
        self._function = (_COMPARISONS | _CONNECTIVES | _BITWISE)[self.definition.type]

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return self._function(a, self.aligned(a, b))


@register("A:tensor B:tensor -> Y", *_COMPARISONS)
class Comparison(_Binary):
    """`A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        common_type(a, b)
        return Spec(self.result_shape(a, b), torch.bool)


@register("A:tensor B:tensor -> Y", *_CONNECTIVES)
class Connective(_Binary):
    """The and, or, or exclusive or of two bool tensors."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        _expect_bool(a)
        _expect_bool(b)
        return a.like(self.result_shape(a, b))


@register("A:tensor B:tensor -> Y", *_BITWISE)
class Bitwise(_Binary):
    """The and, or, or exclusive or of the bits of two integer or bool tensors."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        if common_type(a, b).is_floating_point:
            a.fail("integers or bool")
        return a.like(self.result_shape(a, b))


@register("X:tensor -> Y")
class Not(ConstantOperator):
    """The opposite of a bool tensor."""

    def infer(self, x: Spec) -> Spec:
        _expect_bool(x)
        return x.like()

    def run(self, x: Tensor) -> Tensor:
        return ~x


@register("X:tensor -> Y")
class IsNaN(ConstantOperator):
    """1 where `X` is NaN, else 0, as uint8."""

    def infer(self, x: Spec) -> Spec:
        return x.like(dtype=torch.uint8)

    def run(self, x: Tensor) -> Tensor:
        return x.isnan()


@register("X:any -> Y")
class IsMemberOf(ConstantOperator):
    """Whether each element, an integer or a string, is in the list `value`."""

    value: Any = ()

    ignored_arguments = ("dtype",)

    def setup(self) -> None:
        single = isinstance(self.value, int | float | bytes)
        self._members = {self.value} if single else set(self.value)

    def infer(self, x: Spec) -> Spec:
        strings = _holds_strings(x)
        if x.dtype.is_floating_point and not strings:
            x.fail("integers, bool or strings")
        matches = all(isinstance(each, bytes if strings else int) for each in self._members)
        self.check_argument(
            "value", matches, f"{'strings' if strings else 'integers'} like {x.label}"
        )
        return x.like(dtype=torch.bool)

    def run(self, x: Any) -> Tensor:
        if isinstance(x, np.ndarray):
            found = [each in self._members for each in x.flat]
            return torch.tensor(found, dtype=torch.bool, device=self.device).reshape(x.shape)
        members = torch.tensor(list(self._members), dtype=torch.int64, device=self.device)
        return torch.isin(x.long(), members)


class _Choice(Operator):
    def chosen(self, condition: Spec, a: Spec, b: Spec, *, by_rows: bool) -> Spec:
        _expect_bool(condition)
        b.expect_like(a)
        if by_rows:
            condition.expect_shape([a.shape[a.axis(0)]], f"for the rows of {a.label}")
        else:
            condition.expect_like(a)
        if _holds_strings(a) != _holds_strings(b):
            b.fail(f"the type of {a.label}, which is {a}")
        return strings_spec(a.shape) if a.opaque else a.like(dtype=common_type(a, b))

    def run(self, condition: Tensor, a: Any, b: Any) -> Any:
        condition = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
        if isinstance(a, np.ndarray):
            return np.where(condition.cpu().numpy(), a, b)
        return torch.where(condition, a, b)


@register("condition:tensor A:any B:any -> Y")
class Where(_Choice):
    """`A` where `condition` holds, else `B`. With `broadcast_on_rows` it chooses whole rows."""

    broadcast_on_rows: bool = False

    def infer(self, condition: Spec, a: Spec, b: Spec) -> Spec:
        return self.chosen(condition, a, b, by_rows=self.broadcast_on_rows)

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic([1, 2])


@register("condition:tensor A:any B:any -> Y")
class Conditional(_Choice, ConstantOperator):
    """The rows of `A` for which `condition` holds, else those of `B`. No gradient flows back."""

    def infer(self, condition: Spec, a: Spec, b: Spec) -> Spec:
        return self.chosen(condition, a, b, by_rows=True)
