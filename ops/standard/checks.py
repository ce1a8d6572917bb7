"""What a model assumes of its inputs, whether it was imported or they were declared."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from brew.errors import OperatorError
from brew.ops.base.operator import register
from brew.ops.base.spec import Spec, type_name, widened
from brew.ops.math.cast import Copy, torch_dtype
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

_DECLARATIONS = "declared_inputs"


@register("X:tensor -> Y")
class ExpectShape(Copy):
    """`X`, which must have this `shape` and `dtype`. A size of -1 may vary.

    `names` are those of the axes, and `smallest` and `largest` bound their sizes. Without `shape`
    any rank will do. Half types pass for float32, and int32 for int64. `no_test_mode` is the reason
    why the net must not be switched to test mode, if there is one.
    """

    shape: tuple[int, ...] | None = None
    dtype: Any
    names: tuple[str, ...] = ()
    smallest: tuple[int, ...] = ()
    largest: tuple[int, ...] = ()
    no_test_mode: str = ""

    def setup(self) -> None:
        self.element_type = torch_dtype("dtype", self.dtype)
        for name in ("names", "smallest", "largest"):
            fits = len(getattr(self, name)) in (0, len(self.shape or ()))
            self.check_argument(name, fits, "one for each axis")

    def switch_to_test_mode(self) -> None:
        if self.no_test_mode:
            raise OperatorError(self.no_test_mode)

    def varying_axes(self) -> dict[int, str]:
        names = self.names or [""] * len(self.shape or ())
        sizes = enumerate(self.shape or ())
        return {at: names[at] or f"{self.input_names[0]}_{at}" for at, size in sizes if size < 0}

    def infer(self, x: Spec, *_: Spec) -> Spec:
        wanted = widened(self.element_type)
        if widened(x.dtype) != wanted and (x.dtype, wanted) != (torch.int32, torch.int64):
            x.fail(type_name(wanted), f"Feed it as .astype(np.{type_name(wanted)}).")
        if self.shape is None:
            return x
        pairs = zip(self.shape, x.shape, strict=False)
        if x.ndim != len(self.shape) or any(0 <= size != given for size, given in pairs):
            names = self.varying_axes()
            sizes = ", ".join(names.get(at, str(size)) for at, size in enumerate(self.shape))
            x.fail(f"the shape ({sizes}) for which the model was made")
        for axis, (low, high) in enumerate(zip(self.smallest, self.largest, strict=False)):
            if not low <= x.shape[axis] <= high:
                limits = f"at least {low}" if x.shape[axis] < low else f"at most {high}"
                x.fail(f"a size of {limits} along axis {axis}, as the model was traced")
        return x


def declarations(net: NetDef) -> Sequence[OperatorDef]:
    """What `model.input` has said. It lies in an argument of the net, which Caffe2 passes over."""
    return next((each.n.op for each in net.arg if each.name == _DECLARATIONS), ())


def declare(net: NetDef, checks: Iterable[OperatorDef]) -> None:
    for check in checks:
        holder = next((each for each in net.arg if each.name == _DECLARATIONS), None)
        (holder or net.arg.add(name=_DECLARATIONS)).n.op.append(check)


def listed_inputs(net: NetDef) -> dict[str, ExpectShape]:
    return {check.input_names[0]: check for check in map(ExpectShape, declarations(net))}


def declared_inputs(net: NetDef) -> dict[str, ExpectShape]:
    """The check of each input that was imported or declared."""
    checks = (ExpectShape(op) for op in net.op if op.type == "ExpectShape")
    return {check.input_names[0]: check for check in checks} | listed_inputs(net)


@register("X:tensor conditions:settings* -> Y")
class ExpectTrue(Copy):
    """`X`, provided that each of the conditions holds. `messages` say what they are."""

    messages: tuple[str, ...]

    def infer(self, x: Spec, *conditions: Spec) -> Spec:
        for condition, message in zip(conditions, self.messages, strict=True):
            if not all(condition.integers()):
                raise OperatorError(f"the model was traced for other inputs. {message}")
        return x
