"""Attention by torch's fused kernels, where nobody needs its probabilities."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.tuning import tunes
from brew.ops.cuda.site import Site
from brew.ops.fused.attention import Attention


@tunes("cuda", Attention, when=lambda op, *_: not op.wants(1))
def attention(op: Attention, site: Site) -> Kernel:
    stored, batch = site.outputs[0].dtype, site.outputs[0].shape[:-2]

    def kernel(
        q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, factor: Tensor | None
    ) -> list[Tensor | None]:
        # A mask of -1e9 would turn infinite in half, and so mean something else.
        dtype = stored if mask is None or mask.dtype == stored else torch.float32
        k = k if op.trans_b else k.mT
        q, k, v = (x.to(dtype).expand(*batch, *x.shape[-2:]) for x in (op.scaled(q, factor), k, v))
        if mask is None:
            return [F.scaled_dot_product_attention(q, k, v, scale=op.scale), None]
        mask = torch.atleast_2d(mask.to(dtype))
        y = F.scaled_dot_product_attention(q, k, v, mask, scale=op.scale)
        # The softmax of a row that is all masked is NaN, where torch's kernels give 0.
        return [y.masked_fill(mask.isneginf().all(-1, keepdim=True), math.nan), None]

    return kernel
