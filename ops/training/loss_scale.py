"""Dynamic loss scaling, which keeps half-precision gradients between underflow and overflow."""

from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Spec


@register("Y scale:scalar dY? -> seed")
class ScaledSeed(ConstantOperator):
    """The gradient that `Y` starts from: `dY`, or else ones, times `scale`."""

    mixes_precision = True

    def infer(self, y: Spec, scale: Spec, dy: Spec | None) -> Spec:
        if dy is not None:
            dy.expect_like(y)
        return y.wide()

    def run(self, y: Tensor, scale: Tensor, dy: Tensor | None) -> Tensor:
        return scale.reshape(()).expand(y.shape) if dy is None else dy * scale.reshape(())


@register("grads* -> overflow")
class CheckOverflow(ConstantOperator):
    """Whether any input holds an infinity or a NaN, as a bool scalar."""

    keeps_storage = True
    mixes_precision = True

    def infer(self, *grads: Spec) -> Spec:
        return Spec((), torch.bool)

    def run(self, *grads: Tensor) -> Tensor:
        return ~torch.stack([grad.isfinite().all() for grad in grads]).all()


@register("grad scale:scalar -> unscaled")
class Unscale(ConstantOperator):
    """`grad / scale`, never in half storage."""

    mixes_precision = True

    def infer(self, grad: Spec, scale: Spec) -> Spec:
        return grad.wide()

    def run(self, grad: Tensor, scale: Tensor) -> Tensor:
        return grad / scale.reshape(())


def _check_flag(overflow: Spec) -> None:
    if overflow.dtype != torch.bool or overflow.size != 1:
        overflow.fail("one bool, such as CheckOverflow gives")


@register("scale:scalar good_steps:int overflow:tensor -> scale good_steps")
class UpdateLossScale(ConstantOperator):
    """Halves `scale` after an overflow, and doubles it after `interval` steps without one.

    It stays between `min_scale` and `max_scale`.
    """

    interval: int = 200
    min_scale: float = 2.0**-14
    max_scale: float = 2.0**24

    def setup(self) -> None:
        self.check_argument("interval", self.interval >= 1, "at least 1")
        in_order = 0 < self.min_scale <= self.max_scale
        self.check_argument("min_scale", in_order, "a positive number up to max_scale")

    def infer(self, scale: Spec, good_steps: Spec, overflow: Spec) -> list[Spec]:
        good_steps.expect_like(scale)
        _check_flag(overflow)
        return [scale.like(), good_steps.like()]

    def run(self, scale: Tensor, good_steps: Tensor, overflow: Tensor) -> list[Tensor]:
        overflow, good_steps = overflow.reshape(()), good_steps + 1
        grows = good_steps >= self.interval
        scale = torch.where(overflow, scale / 2, torch.where(grows, scale * 2, scale))
        return [scale.clamp(self.min_scale, self.max_scale), good_steps * ~(overflow | grows)]


@register("overflow:tensor? -> ")
class SkipUpdatesIf(ConstantOperator):
    """If `overflow` is set, the operators after this one leave the net's state as it is.

    The state is every blob that the net reads before it writes it: parameters, moments, counters.
    A later one takes this one's place, and without an input it skips nothing.
    """

    def infer(self, overflow: Spec | None) -> list[Spec]:
        if overflow is not None:
            _check_flag(overflow)
        return []

    def run(self, overflow: Tensor) -> list[Any]:
        return []


def as_bytes(x: Tensor) -> Tensor:
    """A view, if `x` is contiguous."""
    return x.contiguous().view(-1).view(torch.uint8)


def _byte_count(specs: tuple[Spec, ...]) -> int:
    return sum(spec.nbytes for spec in specs)


@register("X:tensor* -> saved")
class SaveState(ConstantOperator):
    """The bytes of all its inputs in one vector, for `RestoreStateIf`."""

    keeps_storage = True

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((_byte_count(inputs),), torch.uint8)

    def run(self, *inputs: Tensor) -> Tensor:
        return torch.cat([as_bytes(x) for x in inputs])


@register("overflow:tensor saved:tensor X:tensor* -> Y*")
class RestoreStateIf(ConstantOperator):
    """Each `X` as `SaveState` saw it if `overflow` is set, and otherwise as it is."""

    keeps_storage = True

    def setup(self) -> None:
        if self.output_count != len(self.definition.input) - 2:
            raise OperatorError("it needs one output for each input after the first two.")

    def infer(self, overflow: Spec, saved: Spec, *inputs: Spec) -> list[Spec]:
        _check_flag(overflow)
        if saved != Spec((_byte_count(inputs),), torch.uint8):
            saved.fail("what SaveState gives for the other inputs")
        return [x.like() for x in inputs]

    def run(self, overflow: Tensor, saved: Tensor, *inputs: Tensor) -> list[Tensor]:
        chosen = torch.where(overflow.reshape(()), saved, torch.cat([as_bytes(x) for x in inputs]))
        parts = zip(chosen.split([x.nbytes for x in inputs]), inputs, strict=True)
        return [part.clone().view(x.dtype).view(x.shape) for part, x in parts]
