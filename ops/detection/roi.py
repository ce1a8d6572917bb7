"""Pooling over regions of interest."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Spec

# The part of the batch that a region reads, and the weights of its rows and of its columns.
_Region = tuple[tuple[int, slice, slice, slice], Tensor, Tensor]


class _Align(ImageOperator):
    spatial_scale: float = 1.0
    pooled_h: int = 1
    pooled_w: int = 1
    sampling_ratio: int = -1
    aligned: bool = False

    def setup(self) -> None:
        for name in ("spatial_scale", "pooled_h", "pooled_w"):
            self.check_argument(name, getattr(self, name) > 0, "a positive number")

    def output_spec(self, x: Spec, rois: Spec) -> Spec:
        self.expect_images(x, 2)
        if rois.size and (rois.ndim != 2 or rois.shape[1] not in (4, 5)):
            rois.fail("one row (image, x1, y1, x2, y2) or (x1, y1, x2, y2) per region")
        count = rois.shape[0] if rois.size else 0
        return x.like(
            self.join_shape(count, self.expect_channels(x), (self.pooled_h, self.pooled_w))
        )

    def regions(self, images: Tensor, rois: Tensor) -> Iterator[_Region]:
        batch, _, height, width = images.shape
        for position, row in enumerate(rois.detach().cpu().numpy() if rois.numel() else ()):
            image = row[0] if len(row) == 5 else 0
            x1, y1, x2, y2 = row[-4:] * row.dtype.type(self.spatial_scale) - row.dtype.type(
                self.aligned / 2
            )
            inverted = self.aligned and (x2 < x1 or y2 < y1)
            if not np.isfinite(row).all() or not 0 <= image < batch or inverted:
                raise OperatorError(
                    f"input rois {self.definition.input[1]!r} holds {row.tolist()} in row "
                    f"{position}, but expected a finite box in one of the {batch} images"
                    + ", with x1 <= x2 and y1 <= y2." * self.aligned
                    + "." * (not self.aligned)
                )
            rows, vertical = self.weights(y1, y2, self.pooled_h, height)
            columns, horizontal = self.weights(x1, x2, self.pooled_w, width)
            yield (
                (int(image), slice(None), rows, columns),
                vertical.to(images),
                horizontal.to(images),
            )

    def weights(self, start: float, end: float, bins: int, size: int) -> tuple[slice, Tensor]:
        """Along one axis: the pixels that are read, and what each counts for in each bin."""
        step = (end - start if self.aligned else max(end - start, 1)) / np.float32(bins)
        count = self.sampling_ratio if self.sampling_ratio > 0 else math.ceil(step)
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

    def infer(self, x: Spec, rois: Spec) -> Spec:
        return self.output_spec(x, rois)

    def run(self, x: Tensor, rois: Tensor) -> Tensor:
        images = self.channels_first(x)
        y = x.new_empty(
            len(rois) if rois.numel() else 0, images.shape[1], self.pooled_h, self.pooled_w
        )
        for position, (part, vertical, horizontal) in enumerate(self.regions(images, rois)):
            y[position] = vertical @ images[part] @ horizontal.T
        return self.in_order(y)


@register("X rois dY -> dX")
class RoIAlignGradient(_Align, GradientOperator):
    def infer(self, x: Spec, rois: Spec, dy: Spec) -> Spec:
        dy.expect_like(self.output_spec(x, rois))
        return x.like()

    def run(self, x: Tensor, rois: Tensor, dy: Tensor) -> Tensor:
        dx, dy = torch.zeros_like(self.channels_first(x)), self.channels_first(dy)
        for position, (part, vertical, horizontal) in enumerate(self.regions(dx, rois)):
            dx[part] += vertical.T @ dy[position] @ horizontal
        return self.in_order(dx)
