"""Regions on a GPU: a generated kernel for each sweep. Nothing is atomic, so results repeat."""

import math

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.layout import layout_of, strides_of
from brew.ops.base.operator import Kernel
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import BLOCK, launch
from brew.ops.cuda.region_source import Structure, kernel_of
from brew.ops.cuda.site import Site
from brew.ops.cuda.tail import MOST_STRIPES
from brew.ops.fused.region import Region
from brew.ops.fused.sweep_axes import merged, partial_sums
from brew.ops.fused.sweeps import Buffer, Sweep

# A reduction is cut into parts, to fill the GPU, only where each has at least this many tiles.
_FEWEST_TILES = 16


@tunes("cuda", Region)
def region(op: Region, site: Site) -> Kernel:
    def kernel(*given: Tensor) -> list[Tensor | None]:
        # Layouts are known only now. They settle in the first run, and sweeps are kept by them.
        inputs = list(map(_without_gaps, given))
        if not (sweeps := op.sweeps([layout_of(x.stride()) for x in inputs])):
            return op.run(*inputs)
        tensors = {
            buffer: inputs[buffer.input]
            for sweep in sweeps
            for buffer, _ in sweep.loads
            if buffer.input is not None
        }
        for sweep in sweeps:
            _run(merged(sweep), tensors, op.device)
        outputs = {buffer.output: x for buffer, x in tensors.items()}
        return list(map(outputs.get, range(op.output_count)))

    return kernel


def _without_gaps(x: Tensor) -> Tensor:
    axes = zip(x.shape, x.stride(), strides_of(x.shape, layout_of(x.stride())), strict=True)
    return x if all(size == 1 or own == dense for size, own, dense in axes) else x.contiguous()


def _run(sweep: Sweep, tensors: dict[Buffer, Tensor], device: torch.device) -> None:
    """It adds its targets to `tensors`."""
    axes = list(zip(sweep.sizes, sweep.reduced, strict=True))
    terms = math.prod(size for size, reduced in axes if reduced)
    results = math.prod(sweep.sizes) // terms
    # The innermost axis has the first claim on a tile. Few sizes, since each is compiled.
    inner = terms if sweep.reduced[-1] else results
    along = BLOCK if terms == 1 or inner >= BLOCK else 128 if inner >= 128 else 32
    kept = BLOCK // along if sweep.reduced[-1] else along
    tiles, reduced = -(-results // kept), BLOCK // kept
    parts = max(min(MOST_STRIPES // tiles, terms // (_FEWEST_TILES * reduced)), 1)
    part_size = -(-terms // (parts * reduced)) * reduced
    parts, rest = -(-terms // part_size), None
    if parts > 1:
        sizes = [1 if own else size for size, own in axes]
        sizes[sweep.reduced.index(True)] = parts
        rest = partial_sums(sweep, sizes)
        sweep = sweep._replace(targets=rest.loads)
    for buffer, _ in sweep.targets:
        tensors[buffer] = torch.empty_strided(
            buffer.shape, buffer.strides, dtype=buffer.dtype, device=device
        )
    operands = (*sweep.loads, *sweep.targets)
    moves = tuple(tuple(np.flatnonzero(strides).tolist()) for _, strides in operands)
    with np.errstate(over="ignore"):
        numbers = np.array(sweep.numbers, np.float32).tolist()
    launch(
        kernel_of(Structure(sweep.reduced, sweep.steps, sweep.stores, moves)),
        tiles * parts,
        *(tensors[buffer] for buffer, _ in operands),
        *(stride for _, strides in operands for stride in strides if stride),
        *sweep.sizes,
        *numbers,
        results,
        terms,
        part_size,
        KEPT=kept,
        REDUCED=reduced,
        # A value that two sweeps work out must have the same bits in both, or ties would break.
        enable_fp_fusion=False,
        extent=results * terms,
    )
    if rest:
        _run(merged(rest), tensors, device)
