"""Joining tensors along an axis and splitting them, in whatever layout they come."""

from collections.abc import Sequence

from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.site import Site, strides_of


def concatenate(site: Site, axis: int) -> None:
    layout = site.layout(0)
    target, strides = site.write(0, layout), strides_of(site.outputs[0].shape, layout)
    for at, part in enumerate(site.inputs):
        own = site.layout(at)
        copy(site, part.shape, site.read(at, own), strides_of(part.shape, own), target, strides)
        target += part.shape[axis] * strides[axis] * F


def split(site: Site, axis: int, wanted: Sequence[bool]) -> None:
    layout = site.layout(0)
    source, strides = site.read(0, layout), strides_of(site.inputs[0].shape, layout)
    for at, part in enumerate(site.outputs):
        if wanted[at]:
            copy(
                site,
                part.shape,
                source,
                strides,
                site.write(at, layout),
                strides_of(part.shape, layout),
            )
        source += part.shape[axis] * strides[axis] * F
