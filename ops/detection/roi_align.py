"""Pooling bilinear samples over regions of interest."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Spec
from brew.ops.detection.boxes import RADIANS, Boxes, Numbers
from brew.ops.detection.regions import RegionOperator

# The part of a channels-last batch that a region reads, and the weights of its rows and columns.
_Region = tuple[tuple[int, slice, slice], Tensor, Tensor]


class _Sampling(RegionOperator):
    sampling_ratio: int = -1
    aligned: bool = False

    def infer(self, x: Spec, rois: Spec, dy: Spec | None = None) -> Spec:
        if dy is None:
            return self.output_spec(x, rois)
        dy.expect_like(self.output_spec(x, rois))
        return x.like()

    def samples_in(self, step: Numbers) -> int:
        """Along one side of a bin that is `step` pixels long."""
        return self.sampling_ratio if self.sampling_ratio > 0 else math.ceil(step)


class _Align(_Sampling):
    def regions(self, images: Tensor, rois: Tensor) -> Iterator[_Region]:
        height, width = images.shape[2:]
        for position, image, box in self.rows(images, rois):
            number = box.dtype.type
            x1, y1, x2, y2 = box * number(self.spatial_scale) - number(self.aligned / 2)
            if self.aligned and (x2 < x1 or y2 < y1):
                raise self.bad_region(rois, position, "x1 <= x2 and y1 <= y2")
            rows, vertical = self.weights(y1, y2, self.pooled_h, height)
            columns, horizontal = self.weights(x1, x2, self.pooled_w, width)
            yield (image, rows, columns), vertical.to(images), horizontal.to(images)

    def weights(self, start: float, end: float, bins: int, size: int) -> tuple[slice, Tensor]:
        """Along one axis: the pixels that are read, and what each counts for in each bin."""
        step = (end - start if self.aligned else max(end - start, 1)) / np.float32(bins)
        count = self.samples_in(step)
        Spec((bins, count, size), torch.float64).within_limit()
        # Samples more than a pixel outside the image count as zeros.
        offsets = (np.arange(count) + 0.5) / max(count, 1)
        samples = start + (np.arange(bins)[:, None] + offsets) * step
        inside, samples = (samples >= -1) & (samples <= size), samples.clip(0, size - 1)
        first = int(samples.min(initial=max(size - 1, 0)))
        pixels = np.arange(first, min(int(samples.max(initial=first)) + 2, size))
        shares = (1 - abs(samples[..., None] - pixels)).clip(0) * inside[..., None]
        return slice(first, first + len(pixels)), torch.from_numpy(shares.sum(1) / max(count, 1))


@register("X rois -> Y")
class RoIAlign(_Align):
    """Each region's `pooled_h` by `pooled_w` bins, as means of bilinear samples of `X`.

    A row of `rois` is `(image, x1, y1, x2, y2)`, in units of `1 / spatial_scale` pixels. A bin
    has `sampling_ratio` samples a side, or by default one per pixel. `aligned` shifts the
    regions by half a pixel, and lets them be smaller than one.
    """

    def run(self, x: Tensor, rois: Tensor) -> Tensor:
        images = self.channels_first(x)
        y, pixels = self.blank(images, rois), images.movedim(1, -1).contiguous()
        for position, (part, vertical, horizontal) in enumerate(self.regions(images, rois)):
            y[position] = _resampled(pixels[part], vertical, horizontal).movedim(-1, 0)
        return self.in_order(y)


@register("X rois dY -> dX")
class RoIAlignGradient(_Align, GradientOperator):
    def run(self, x: Tensor, rois: Tensor, dy: Tensor) -> Tensor:
        images, dy = self.channels_first(x), self.channels_first(dy).movedim(1, -1)
        dx = x.new_zeros(images.movedim(1, -1).shape)
        for position, (part, vertical, horizontal) in enumerate(self.regions(images, rois)):
            dx[part] += _resampled(dy[position], vertical.T, horizontal.T)
        return self.in_order(dx.movedim(-1, 1))


def _resampled(pixels: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    """With the channels last it takes a few large products, and not two for each channel."""
    return horizontal @ (vertical @ pixels.flatten(1)).unflatten(1, pixels.shape[1:])


class _Rotated(_Sampling):
    coordinates = ("x", "y", "width", "height", "angle")

    def sides(self, box: Boxes) -> list[Numbers]:
        """The region's height and width in pixels."""
        return [(side * self.spatial_scale).clamp(int(not self.aligned)) for side in box[3:1:-1]]

    def taps(
        self, box: Boxes, down: Numbers, across: Numbers, height: Numbers, width: Numbers
    ) -> Iterator[tuple[Numbers, Numbers]]:
        """The four pixels round each sample, as flat positions, each with its weight.

        `down` and `across` place the samples in the region, from -1/2 to 1/2.
        """
        cos, sin = (box[4] * RADIANS).cos(), (box[4] * RADIANS).sin()
        down, across = (a * b for a, b in zip((down, across), self.sides(box), strict=True))
        x, y = (centre * self.spatial_scale - self.aligned / 2 for centre in box[:2])
        x, y = across * cos + down * sin + x, down * cos - across * sin + y
        inside = ((y >= -1) & (y <= height) & (x >= -1) & (x <= width)).to(x.dtype)
        for row, share in _neighbours(y, height):
            for column, part in _neighbours(x, width):
                yield row * width.to(torch.int64) + column, share * part * inside

    def regions(self, images: Tensor, rois: Tensor) -> Iterator[tuple[int, int, Tensor, Tensor]]:
        """Each region's position and image, and for each bin its pixels and their weights."""
        size, bins = (
            torch.tensor(images.shape[2:], dtype=rois.dtype),
            (self.pooled_h, self.pooled_w),
        )
        for position, image, row in self.rows(images, rois):
            if self.aligned and min(row[2:4]) < 0:
                raise self.bad_region(rois, position, "a width and a height of 0 or more")
            box = torch.tensor(row).unbind()
            counts = [self.samples_in(a / b) for a, b in zip(self.sides(box), bins, strict=True)]
            Spec((*bins, *counts, 4, images.shape[1])).within_limit()
            if all(counts):
                down, across = (
                    ((torch.arange(n * k, dtype=rois.dtype) + 0.5) / (n * k) - 0.5).reshape(n, k)
                    for n, k in zip(bins, counts, strict=True)
                )
                taps = self.taps(box, down[:, None, :, None], across[:, None], *size)
                pixels, weights = (
                    torch.cat(each, 2).flatten(2).to(images.device)
                    for each in zip(*taps, strict=True)
                )
                yield position, image, pixels, weights / math.prod(counts)


def _neighbours(at: Numbers, size: Numbers) -> list[tuple[Numbers, Numbers]]:
    at = at.clamp(0).clamp(None, size - 1)
    before = at.floor()
    after = (before + 1).clamp(None, size - 1)
    return [(before.to(torch.int64), 1 - (at - before)), (after.to(torch.int64), at - before)]


@register("X rois -> Y")
class RoIAlignRotated(_Rotated):
    """`RoIAlign` for rows `(image, x, y, width, height, angle)`.

    Each is a box about the centre `(x, y)`, turned anticlockwise by an angle in degrees.
    """

    def run(self, x: Tensor, rois: Tensor) -> Tensor:
        images = self.channels_first(x)
        y, table = self.blank(images, rois), images.movedim(1, -1).flatten(1, 2).contiguous()
        for position, image, pixels, weights in self.regions(images, rois):
            y[position] = torch.einsum("hwk,hwkc->chw", weights, table[image][pixels])
        return self.in_order(y)


@register("X rois dY -> dX")
class RoIAlignRotatedGradient(_Rotated, GradientOperator):
    def run(self, x: Tensor, rois: Tensor, dy: Tensor) -> Tensor:
        images, dy = self.channels_first(x), self.channels_first(dy).movedim(1, -1)
        dx = x.new_zeros(images.movedim(1, -1).shape)
        for position, image, pixels, weights in self.regions(images, rois):
            parts = (weights[..., None] * dy[position, :, :, None]).flatten(0, 2)
            dx[image].flatten(0, 1).index_add_(0, pixels.flatten(), parts)
        return self.in_order(dx.movedim(-1, 1))
