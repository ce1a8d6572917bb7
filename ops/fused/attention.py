"""Attention as one operator, so that its scores need not reach memory."""

from torch import Tensor

from brew.ops.base.signature import Signature
from brew.ops.fused.planned import Planned


class Attention(Planned):
    """`P = softmax(Q @ K * scale * factor + mask)` along the last axis, and `Y = P @ V`.

    `factor` is one number, which may also divide. `K` is transposed first with `trans_b`.
    """

    signature = Signature.parse("Q K V mask? factor? -> Y P")

    trans_b: bool = False
    scale: float = 1.0
    divides: bool = False

    def scaled(self, x: Tensor, factor: Tensor | None) -> Tensor:
        """By `factor` alone."""
        if factor is None:
            return x
        return x / factor.reshape(()) if self.divides else x * factor.reshape(())

    def run(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, factor: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        scores = self.scaled(q @ (k.mT if self.trans_b else k) * self.scale, factor)
        p = (scores if mask is None else scores + mask).softmax(-1)
        return p @ v, p
