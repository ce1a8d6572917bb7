"""Normalisations and dropout."""

from typing import Any

import torch

from brew.importing.assembly import Ref, Unsupported
from brew.importing.nodes.arithmetic import as_weight
from brew.importing.nodes.table import Site, translates


def training_batch_norm(
    x: Ref, scale: Ref, bias: Ref, mean: Ref, var: Ref, **arguments: float
) -> list[Ref]:
    """The result and the new statistics. Stored ones are kept up to date in their own blobs."""
    new = [x.assembly.variable(name, x.dtype) for name in ("y", "mean", "var", "saved", "saved")]
    if mean.role and var.role:
        new[1:3] = mean, var
    x.assembly.write("SpatialBN", [x, scale, bias, mean, var], new, is_test=0, **arguments)
    return new[:3]


@translates("BatchNormalization")
def _batch_norm(
    x: Ref,
    *vectors: Ref,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    site: Site,
) -> list[Ref]:
    if not spatial or site.outputs > 3:
        raise Unsupported("with saved statistics, or statistics for each position")
    for each in vectors:
        as_weight(each)
    if not training_mode and site.outputs == 1:
        return [x.op("SpatialBN", *vectors, is_test=1, epsilon=epsilon, momentum=momentum)]
    rows = x.reshape([0, 0, -1])
    pairs = zip(vectors[2:], rows.ops("Moments", 2, axes=[0, 2], keepdims=0), strict=True)
    running = [old * momentum + new * (1 - momentum) for old, new in pairs]
    return [training_batch_norm(x, *vectors, epsilon=epsilon, momentum=momentum)[0], *running]


@translates("InstanceNormalization")
def _instance_norm(x: Ref, scale: Ref, bias: Ref, *, epsilon: float = 1e-5) -> Ref:
    # Exporters write a group norm as this, with ones and zeros, and then its own scale.
    if x.maker and "Reshape" in x.maker.type and set(scale.numbers or ()) == {1}:
        scale, bias = scale.detached(), bias.detached()
    return x.ops("InstanceNorm", 3, as_weight(scale), as_weight(bias), epsilon=epsilon)[0]


@translates("GroupNormalization")
def _group_norm(
    x: Ref,
    scale: Ref,
    bias: Ref,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: int = 1,
    site: Site,
) -> Ref:
    if site.opset < 21:
        # Then the scale and the bias had one value for each group.
        sizes = [num_groups, x.size(1) / num_groups]
        scale, bias = (y.unsqueeze(1).op("Expand", sizes).op("FlattenToVec") for y in (scale, bias))
    return x.ops("GroupNorm", 3, scale, bias, group=num_groups, epsilon=epsilon)[0]


@translates("LayerNormalization")
def _layer_norm(
    x: Ref,
    scale: Ref | None = None,
    bias: Ref | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    site: Site,
) -> Any:
    if site.outputs > 1:
        return NotImplemented
    if scale and bias and axis == -1 and scale.rank == 1 and bias.shape == scale.shape != (1,):
        return x.ops("LayerNorm", 3, scale, bias, axis=-1, epsilon=epsilon, elementwise_affine=1)[0]
    y = x.ops("LayerNorm", 3, axis=axis, epsilon=epsilon)[0]
    return (y * scale if scale else y) + (bias or 0)


@translates("LRN")
def _local_response(
    x: Ref, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Ref:
    return x.op("LRN", size=size, alpha=alpha, beta=beta, bias=bias)


@translates("Dropout")
def _dropout(
    x: Ref,
    ratio: Ref | None = None,
    training: Ref | None = None,
    *,
    seed: int | None = None,
    site: Site,
) -> list[Ref]:
    mode, share = training.numbers if training else [False], ratio.numbers if ratio else [0.5]
    if mode is None or (mode[0] and share is None):
        raise Unsupported("whose mode or ratio is computed")
    y, mask = x.ops(
        "Dropout",
        2,
        ratio=share[0] if share and share[0] < 1 else 0.5,
        is_test=not mode[0],
        random_seed=None if seed is None else seed % 2**32,
    )
    mask.dtype = torch.bool
    if site.outputs == 1 and y.maker:
        y.maker.outputs.pop()
    return [y, mask.to(x.dtype) if site.opset < 10 and site.outputs > 1 else mask]
