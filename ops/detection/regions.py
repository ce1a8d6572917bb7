"""What the operators that pool over regions of interest share."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.layout import ImageOperator
from brew.ops.base.spec import Spec


class RegionOperator(ImageOperator):
    """A row of its input `rois` is a box, after the number of its image if there are several."""

    spatial_scale: float = 1.0
    pooled_h: int = 1
    pooled_w: int = 1

    coordinates: ClassVar[tuple[str, ...]] = ("x1", "y1", "x2", "y2")

    def setup(self) -> None:
        for name in ("spatial_scale", "pooled_h", "pooled_w"):
            self.check_argument(name, getattr(self, name) > 0, "a positive number")

    def output_spec(self, x: Spec, rois: Spec) -> Spec:
        self.expect_images(x, 2)
        width, box = len(self.coordinates), ", ".join(self.coordinates)
        if rois.size and (rois.ndim != 2 or rois.shape[1] not in (width, width + 1)):
            rois.fail(f"one row (image, {box}) or ({box}) per region")
        count = rois.shape[0] if rois.size else 0
        return x.like(
            self.join_shape(count, self.expect_channels(x), (self.pooled_h, self.pooled_w))
        )

    def blank(self, images: Tensor, rois: Tensor, channels: int | None = None) -> Tensor:
        """Zeros for the result, with channels first in shape and last in memory."""
        count = len(rois) if rois.numel() else 0
        shape = count, self.pooled_h, self.pooled_w, channels or images.shape[1]
        return images.new_zeros(shape).movedim(-1, 1)

    def rows(self, images: Tensor, rois: Tensor) -> Iterator[tuple[int, int, Any]]:
        """Each region's position, its image, and its box as numpy's numbers."""
        width = len(self.coordinates)
        for position, row in enumerate(rois.detach().cpu().numpy() if rois.numel() else ()):
            image = row[0] if len(row) > width else 0
            if not np.isfinite(row).all() or not 0 <= image < len(images):
                raise self.bad_region(
                    rois, position, f"a finite box in one of the {len(images)} images"
                )
            yield position, int(image), row[-width:]

    def bad_region(self, rois: Tensor, position: int, expected: str) -> OperatorError:
        return OperatorError(
            f"{self.label_of('rois')} holds {rois[position].tolist()} in row {position}, "
            f"but expected {expected}."
        )
