"""The operators for which a torch module needs more than the plain kernel.

Each function takes the operator, whether the module is training, and the kernel's inputs.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.modules.written_gradients import with_written_gradient
from brew.ops.base.window import with_ranks


def _dropout(op: Any, training: bool, x: Tensor) -> tuple[Tensor, Tensor | None]:
    if training:
        return torch.native_dropout(x, op.ratio, True)
    return x, torch.ones_like(x, dtype=torch.bool) if op.wants(1) else None


def _batch_norm(
    op: Any, training: bool, x: Tensor, scale: Tensor, bias: Tensor, *statistics: Any
) -> Any:
    mean, var, *sums = (each if each is None else each.detach() for each in statistics)
    if training and not op.is_test:
        return op.run(x, scale, bias, mean, var, *sums)
    # In test form it has no outputs for new statistics, so training updates them where they are.
    y = F.batch_norm(op.for_torch(x), mean, var, scale, bias, training, 1 - op.momentum, op.epsilon)
    y = op.from_torch(y, x)
    return y if op.is_test else (y, mean, var, mean, (var + op.epsilon).rsqrt())


def _max_pool(op: Any, training: bool, x: Tensor) -> Tensor:
    """Several times faster than the plain kernel. The first of tied maxima gets the gradient."""
    if op.global_pooling or x.ndim > 5:
        return op.run(x)
    window, images = op.window_over(x), op.channels_first(x)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[x.ndim - 3]
    pads = zip(window.before, window.after, window.kernel, strict=True)
    if all(0 <= before == after <= size // 2 for before, after, size in pads):
        padding = window.before
    else:
        images, padding = window.pad(images, -math.inf), 0
    return op.in_order(pool(images, window.kernel, window.stride, padding, window.dilation))


def _reshape(op: Any, training: bool, x: Tensor, new_shape: Tensor | None) -> Any:
    if new_shape is not None or not torch.compiler.is_compiling():
        return op.run(x, new_shape)
    # Working out the -1 here would put limits on a dynamic batch.
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(op.shape)]
    return x.reshape(sizes), torch.tensor(x.shape)


def _negate_gradient(op: Any, training: bool, x: Tensor) -> Tensor:
    fixed = x.detach()
    return fixed - (x - fixed).nan_to_num() if x.requires_grad else x


def _weighted_sigmoid_loss(op: Any, training: bool, x: Tensor, *others: Tensor) -> Tensor:
    return op.run(x, *(each.detach() for each in others))


KERNELS: dict[str, Callable[..., Any]] = {
    "Dropout": _dropout,
    "SpatialBN": _batch_norm,
    "Reshape": _reshape,
    "NegateGradient": _negate_gradient,
    "WeightedSigmoidCrossEntropyWithLogits": _weighted_sigmoid_loss,
    **dict.fromkeys(with_ranks("MaxPool"), _max_pool),
    **dict.fromkeys(
        [
            "SparseConv",
            "SparseConvTranspose",
            "SparseMaxPool",
            "SparseAveragePool",
            "SparseGlobalPool",
        ],
        with_written_gradient,
    ),
}
