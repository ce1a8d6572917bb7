"""Choosing among the ways to convolve, for an operator whose inputs begin `X W`."""

import math
from typing import NamedTuple

from brew.ops.base.layout import strides_of
from brew.ops.base.spec import Shape
from brew.ops.cpu.convolutions import (
    depthwise,
    direct,
    few_filters,
    transposed,
    winograd,
    winograd_gradient,
)
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.elementwise.tail import Tail
from brew.ops.cpu.site import Site


class Layouts(NamedTuple):
    images: Shape
    filters: Shape
    # The input over which the windows slide: `dY`, in the gradient of a transposed convolution.
    input: int = 0

    def read(self, site: Site) -> int:
        return site.read(self.input, self.images)


def suits(geometry: Geometry) -> bool:
    window = geometry.window
    fills_vectors = geometry.groups == 1 or geometry.outputs >= 8
    # The direct way pads a copy of the images, most of which strides may then step over.
    cells = math.prod(window.input) + math.prod(window.output)
    pads_little = min(window.before) >= 0 and math.prod(window.padded) <= 16 * cells + 4096
    return depthwise.fits(geometry) or (fills_vectors and pads_little)


def _images(site: Site, geometry: Geometry, layouts: Layouts) -> tuple[int, Shape]:
    """`X` and its strides, channels last. Padding copies it anyway, so any layout will do then."""
    layout = site.layout(layouts.input) if geometry.is_padded else layouts.images
    strides = strides_of(site.inputs[layouts.input].shape, layout)
    return site.read(layouts.input, layout), tuple(strides[axis] for axis in layouts.images)


def forward(site: Site, geometry: Geometry, layouts: Layouts, tail: Tail, keeps_ties: bool) -> None:
    w = site.read(1, layouts.filters, settle=True)
    variant = None if keeps_ties else winograd.best_variant(geometry, geometry.window.output)
    if depthwise.fits(geometry):
        depthwise.convolve(site, geometry, layouts.read(site), w, tail)
    elif few_filters.pays(geometry):
        few_filters.forward(site, geometry, *_images(site, geometry, layouts), w, tail)
    elif variant is None:
        direct.forward(site, geometry, *_images(site, geometry, layouts), w, tail)
    else:
        winograd.forward(site, geometry, variant, layouts.read(site), w, tail)


def transposed_forward(
    site: Site, geometry: Geometry, layouts: Layouts, tail: Tail, keeps_ties: bool
) -> None:
    x, w = layouts.read(site), site.read(1, layouts.filters, settle=True)
    if depthwise.fits(geometry):
        depthwise.convolve(site, geometry, x, w, tail, backward=True)
    else:
        transposed.forward(site, geometry, x, w, tail, keeps_ties)


def filter_gradient(site: Site, geometry: Geometry, layouts: Layouts, dy: int, dw: int) -> None:
    variant = winograd.best_variant(geometry, geometry.window.output)
    if depthwise.fits(geometry):
        depthwise.filter_gradient(site, geometry, layouts.read(site), dy, dw)
    elif variant is None:
        direct.filter_gradient(site, geometry, *_images(site, geometry, layouts), dy, dw)
    else:
        winograd_gradient.filter_gradient(site, geometry, variant, layouts.read(site), dy, dw)


def input_gradient(site: Site, geometry: Geometry, layouts: Layouts, dy: int, dx: int) -> None:
    w = site.read(1, layouts.filters, settle=True)
    variant = winograd.best_variant(geometry, geometry.window.input)
    if depthwise.fits(geometry):
        depthwise.convolve(site, geometry, dy, w, Tail(dx), backward=True)
    elif geometry.outputs < 8 and max(geometry.window.dilation) == 1 < geometry.taps:
        # Adding each window into the images would load and store for every few products.
        transposed.forward(site, geometry, dy, w, Tail(dx), keeps_ties=False)
    elif variant is None:
        direct.input_gradient(site, geometry, dy, w, dx)
    else:
        winograd.input_gradient(site, geometry, variant, dy, w, dx)
