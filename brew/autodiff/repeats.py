"""A net that was given the same layers twice, as when a notebook cell is run again.

Its second loss is differentiated like any other, unless it depends on the first one's gradients.
"""

from collections.abc import Sequence
from typing import NamedTuple

from brew.errors import BlobError, Origin
from brew.ops.base.operator import is_registered, operator_class
from brew.proto.caffe2_pb2 import NetDef


class Repeat(NamedTuple):
    """Two operators alike that write `loss`, with gradient operators between them."""

    loss: str
    first: int
    second: int

    def is_from_earlier_pass(self, net: NetDef, position: int) -> bool:
        """Whether an operator is one of the first loss's gradients, or an update from them."""
        if not self.first < position < self.second:
            return False
        op = net.op[position]
        return op.is_gradient_op or (
            is_registered(op.type) and not operator_class(op.type).differentiable
        )

    def collision(self, net: NetDef, position: int, lines: Sequence[Origin | None]) -> BlobError:
        def place(at: int) -> str:
            return f"operator {at} ({net.op[at].type})" + (
                f", added at {lines[at]}" * bool(lines[at])
            )

        return BlobError(
            f"Net {net.name!r} computes {self.loss!r} twice, as when a notebook cell is run again, "
            "and the second depends on what was made of the first one's gradients."
            f"\n  first: {place(self.first)}\n  again: {place(self.second)}"
            f"\n  through: {place(position)}"
            "\n  Make the net in the same cell as its layers, so that each run starts afresh."
        )


def find_repeat(net: NetDef, position: int, loss: str) -> Repeat | None:
    """The repeat that ends with the operator at `position`, if there is one."""
    second, differentiated = net.op[position], False
    for at in reversed(range(position)):
        op = net.op[at]
        if differentiated and op.type == second.type and loss in op.output:
            return Repeat(loss, at, position)
        differentiated |= op.is_gradient_op
    return None
