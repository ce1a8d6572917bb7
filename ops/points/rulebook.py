"""From coordinates to the output sites of a sparse layer, and the list that links the two."""

import math
from typing import Literal

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import CPU, ConstantOperator, register
from brew.ops.base.spec import Shape, ShapeUnknown, Spec
from brew.ops.base.unplanned import kernel_module
from brew.ops.points import plain_kernels
from brew.ops.points.voxel_keys import (
    LARGEST,
    MOST_CELLS,
    Reach,
    SiteOperator,
    Sites,
    coords_of,
    most_items,
)

Geometry = Literal["ordinary", "submanifold", "transposed", "inverse"]

_MOST_TAPS = 1 << 20


@register(
    "coords:int onto:int? -> out_coords neighbors_index neighbors_kernel_index neighbors_row_splits"
)
class Rulebook(SiteOperator, ConstantOperator):
    """The output sites of a window over `coords`, and a row of links for each.

    Tap `k` links two sites of one batch item when `fine = coarse * stride - pad + k * dilation`
    on every axis. `ordinary` goes from fine sites to every coarse cell that has a link, and
    `transposed` the other way; both give sorted sites. `submanifold` centres the window on the
    input's own sites. `inverse` goes from coarse sites to the fine sites `onto`, in a grid of
    `onto_shape`. Those two keep the order of the sites that they land on.
    """

    spatial_shape: tuple[int, ...]
    kernels: tuple[int, ...]
    geometry: Geometry = "ordinary"
    strides: tuple[int, ...] = (1,)
    pads: tuple[int, ...] = (0,)
    dilations: tuple[int, ...] = (1,)
    adjs: tuple[int, ...] = (0,)
    onto_shape: tuple[int, ...] = ()

    def setup(self) -> None:
        self.check_grid("spatial_shape")
        kernel, stride, dilation = (
            self._per_axis(n, 1) for n in ("kernels", "strides", "dilations")
        )
        pad, adj = self._per_axis("pads", 0), self._per_axis("adjs", 0)
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        self.check_argument("kernels", math.prod(kernel) <= _MOST_TAPS, "at most 2**20 taps")
        self.check_argument("dilations", max(spans) <= LARGEST, "a window of under 2**31 cells")
        self.check_argument("adjs", self.geometry == "transposed" or not any(adj), "0 here")
        if (self.geometry == "inverse") != (len(self.definition.input) == 2):
            raise OperatorError("it takes the input onto with geometry='inverse', and only then.")
        if self.geometry == "submanifold":
            centred = tuple(span // 2 for span in spans)
            self.check_argument("kernels", all(k % 2 for k in kernel), "odd sizes, with a centre")
            self.check_argument("strides", max(stride) == 1, "1 in a submanifold layer")
            self.check_argument("pads", not any(pad) or pad == centred, f"none, or {centred}")
            pad = centred
        fine = coarse = self.spatial_shape
        if self.geometry == "transposed":
            axes = zip(coarse, stride, pad, spans, adj, strict=True)
            fine = tuple((n - 1) * s - 2 * p + span + extra for n, s, p, span, extra in axes)
        else:
            if self.geometry == "inverse":
                self.check_grid("onto_shape")
                self.check_argument("onto_shape", len(self.onto_shape) == len(fine), "as many axes")
                fine = self.onto_shape
            windows = zip(fine, stride, pad, spans, strict=True)
            coarse = tuple((n + 2 * p - span) // s + 1 for n, s, p, span in windows)
        if self.geometry == "inverse" and coarse != self.spatial_shape:
            raise OperatorError(
                f"this window makes a grid of {coarse} from {fine}, but the input's is "
                f"{self.spatial_shape}. Give the kernel, stride, pad and dilation of the layer "
                "that is to be undone."
            )
        ones, shift = (1,) * len(fine), tuple(-p for p in pad)
        down = Reach(coarse, fine, kernel, dilation, stride, ones, shift, mirrored=False)
        # From an output site to its inputs.
        self._reach = down if self.geometry in ("ordinary", "submanifold") else down.reversed()
        self.out_shape = shape = self._reach.size
        if min(shape) < 1 or max(shape) > LARGEST or math.prod(shape) > MOST_CELLS:
            raise OperatorError(
                f"this window makes a grid of {shape} from {self.spatial_shape}, but expected "
                "sizes from 1 to 2**31 - 1, and at most 2**62 cells."
            )

    def _per_axis(self, name: str, lowest: int) -> Shape:
        values, axes = getattr(self, name), len(self.spatial_shape)
        self.check_argument(name, len(values) in (1, axes), f"one value, or {axes}")
        fits = lowest <= min(values) and max(values) <= LARGEST
        self.check_argument(name, fits, f"values from {lowest} to 2**31 - 1")
        return values * (axes // len(values))

    def infer(self, coords: Spec, onto: Spec | None) -> None:
        for sites in filter(None, (coords, onto)):
            self.expect_coords(sites, len(self.spatial_shape))
        raise ShapeUnknown

    def run(self, coords: Tensor, onto: Tensor | None) -> tuple[Tensor, ...]:
        kernels = kernel_module("cpu.sparse.rulebook") if self.device == CPU else plain_kernels
        items = most_items(self.spatial_shape, self.out_shape)
        inputs = self.checked_sites("coords", coords, self.spatial_shape, items)
        if onto is not None:
            outputs, out_coords = self.checked_sites("onto", onto, self.out_shape, items), onto
        elif self.geometry == "submanifold":
            outputs, out_coords = inputs, coords
        else:
            outputs = Sites(kernels.reached_keys(inputs, self._reach.reversed()), None)
            out_coords = coords_of(outputs.keys, self.out_shape)
        return out_coords.int(), *kernels.link(outputs, inputs, self._reach)
