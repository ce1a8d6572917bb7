"""Convolution and its gradients as matrix products, on channels-last images of any rank.

The windows are never copied out: the product reads them through its tables of offsets. Filters lie
as `[*kernel, in / group, out]`.
"""

import math
from typing import NamedTuple

from brew.ops.base.layout import strides_of
from brew.ops.base.spec import Shape
from brew.ops.base.window import Window
from brew.ops.cpu.elementwise.copy import clear, copy
from brew.ops.cpu.elementwise.tail import Tail
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.products.gemm import Gathered, multiply, scatter_product
from brew.ops.cpu.products.panels import Matrix, panel_table
from brew.ops.cpu.site import Site, offsets
from brew.proto.tensors import Array


class Geometry(NamedTuple):
    batch: int
    window: Window
    groups: int
    # Channels per group.
    inputs: int
    outputs: int

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.window.output)

    @property
    def taps(self) -> int:
        return math.prod(self.window.kernel)

    def shape(self, spatial: Shape) -> Shape:
        return (self.batch, *spatial, self.groups * self.inputs)

    @property
    def is_padded(self) -> bool:
        return self.window.padded != self.window.input

    @property
    def strides(self) -> Shape:
        """Those of the padded images."""
        return strides_of(self.shape(self.window.padded))

    @property
    def corner(self) -> int:
        """The bytes from the padded images to the images."""
        return F * sum(map(math.prod, zip(self.window.before, self.strides[1:-1], strict=True)))

    def _spaced(self, steps: Shape) -> list[int]:
        return [step * stride for step, stride in zip(steps, self.strides[1:-1], strict=True)]

    def window_offsets(self) -> Array:
        return offsets(
            (self.batch, *self.window.output), [self.strides[0], *self._spaced(self.window.stride)]
        )

    def tap_offsets(self, channels: int) -> Array:
        return offsets((*self.window.kernel, channels), [*self._spaced(self.window.dilation), 1])


def padded(site: Site, geometry: Geometry, x: int, x_strides: Shape) -> int:
    """The address of the images with `geometry.strides`. `x` may have any."""
    shape = geometry.shape(geometry.window.input)
    rearranged = any(
        n > 1 and a != b for n, a, b in zip(shape, x_strides, strides_of(shape), strict=True)
    )
    if geometry.is_padded or rearranged:
        size = geometry.batch * geometry.strides[0]
        images, x = x, site.scratch(size)
        if geometry.is_padded:
            clear(site, x, size)
        copy(site, shape, images, x_strides, x + geometry.corner, geometry.strides)
    return x


def _windows(site: Site, geometry: Geometry, x: int, x_strides: Shape) -> Gathered:
    """The first group's windows, a row for each."""
    x = padded(site, geometry, x, x_strides)
    return Gathered(x, geometry.window_offsets(), geometry.tap_offsets(geometry.inputs))


def forward(site: Site, geometry: Geometry, x: int, x_strides: Shape, w: int, tail: Tail) -> None:
    windows, row = _windows(site, geometry, x, x_strides), geometry.groups * geometry.outputs
    for group in range(geometry.groups):
        own = windows._replace(address=windows.address + group * geometry.inputs * F)
        first = group * geometry.outputs
        multiply(
            site,
            own,
            Matrix(w + first * F, row),
            geometry.outputs,
            tail.moved(first),
            row,
            source=1,
        )


def filter_gradient(
    site: Site, geometry: Geometry, x: int, x_strides: Shape, dy: int, dw: int
) -> None:
    windows, row = _windows(site, geometry, x, x_strides), geometry.groups * geometry.outputs
    for group in range(geometry.groups):
        own = windows._replace(address=windows.address + group * geometry.inputs * F)
        first = group * geometry.outputs * F
        multiply(site, own.T, Matrix(dy + first, row), geometry.outputs, Tail(dw + first), row)


def input_gradient(site: Site, geometry: Geometry, dy: int, w: int, dx: int) -> None:
    """Each output pixel adds its whole window's gradient into the images."""
    window, inputs, row = geometry.window, geometry.inputs, geometry.groups * geometry.outputs
    pointwise = geometry.taps == 1 and window.output == window.input == window.padded
    size = geometry.batch * geometry.strides[0]
    target = site.scratch(size) if geometry.is_padded else dx
    if not pointwise:
        clear(site, target, size)
    # A window's row is one run of memory, unless groups or dilation leave gaps in it.
    joined = window.kernel[-1] if geometry.groups == window.dilation[-1] == 1 else 1
    panels = panel_table(joined * inputs, geometry.tap_offsets(1)[::joined])
    for group in range(geometry.groups):
        first, own = group * geometry.outputs * F, target + group * inputs * F
        grads = Gathered.of(Matrix(dy + first, row), geometry.pixels, geometry.outputs)
        filters = Matrix(w + first, row).T
        if pointwise:
            multiply(site, grads, filters, inputs, Tail(own), geometry.groups * inputs, source=1)
        else:
            scatter_product(
                site,
                grads,
                filters,
                panels,
                own,
                geometry.window_offsets(),
                math.prod(window.output),
                source=1,
            )
    if geometry.is_padded:
        shape = geometry.shape(window.input)
        copy(site, shape, target + geometry.corner, geometry.strides, dx, strides_of(shape))
