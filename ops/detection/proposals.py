"""Region proposals: making them from anchors, and sharing them among a feature pyramid's levels."""

import math
from collections.abc import Sequence
from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import register
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.detection.boxes import (
    Boxes,
    BoxOperator,
    Numbers,
    Regressing,
    expect_image_info,
    expect_rows,
)
from brew.ops.detection.suppression import best_first, expect_numbers, survivors

_REGION = "(image, x1, y1, x2, y2) per region"


@register(
    "scores deltas im_info anchors -> rois probs", "GenerateProposals", "GenerateProposalsCPP"
)
class GenerateProposals(Regressing):
    """Each image's best boxes, as rows `(image, *box)`, and their scores.

    `scores` is `(N, A, H, W)`, for the `A` boxes of `anchors` at each cell, and `deltas` is
    `(N, A * 4, H, W)`. Rows of five make the boxes rotated. `im_info` has each image's height,
    width and scale. The `pre_nms_topN` best are moved and clipped, those under `min_size` times
    the scale are dropped, and at most `post_nms_topN` are left by suppression at `nms_thresh`.
    """

    spatial_scale: float = 1 / 16
    pre_nms_topN: int = 6000
    post_nms_topN: int = 300
    nms_thresh: float = 0.7
    min_size: float = 16.0

    def setup(self) -> None:
        super().setup()
        self.check_argument("spatial_scale", self.spatial_scale > 0, "a positive number")

    def infer(self, scores: Spec, deltas: Spec, info: Spec, anchors: Spec) -> NoReturn:
        if scores.ndim != 4:
            scores.fail("4 axes (N, anchors, H, W)")
        batch, count, *size = scores.shape
        expect_rows(anchors, [4, 5], "(x1, y1, x2, y2) or (x, y, width, height, angle) per anchor")
        anchors.expect_shape([count, anchors.shape[1]], f"for {scores.label}, which is {scores}")
        deltas.expect_shape([batch, anchors.size, *size], f"for {scores.label} and {anchors.label}")
        expect_image_info(info)
        info.expect_shape([batch, 3], f"for {scores.label}, which is {scores}")
        raise ShapeUnknown

    def candidates(
        self, anchors: Boxes, x: Numbers, y: Numbers, deltas: Boxes, info: Sequence[Numbers]
    ) -> tuple[Boxes, Numbers]:
        """The boxes from anchors at the cells `(x, y)`, and which of them are worth keeping."""
        (height, width, scale), stride = info, 1 / self.spatial_scale
        shifts = [x * stride, y * stride] * 2 if len(anchors) == 4 else [x * stride, y * stride]
        placed = [*(a + b for a, b in zip(anchors, shifts, strict=False)), *anchors[len(shifts) :]]
        boxes = self.clipped(self.moved(placed, deltas), height.floor(), width.floor())
        (x, y), (across, down), least = self.centre(boxes), self.sides(boxes), scale * self.min_size
        return boxes, (across >= least) & (down >= least) & (x < width) & (y < height)

    def run(
        self, scores: Tensor, deltas: Tensor, info: Tensor, anchors: Tensor
    ) -> tuple[Tensor, Tensor]:
        expect_numbers(self, "scores", scores)
        (count, width), columns = anchors.shape, scores.shape[3]
        rois, probs = [scores.new_zeros(0, width + 1)], [scores.new_zeros(0)]
        for image in range(len(scores)):
            listed = scores[image].movedim(0, -1).flatten()
            best = best_first(listed, self.pre_nms_topN)
            anchor, x, y = best % count, best // count % columns, best // count // columns
            chosen = deltas[image].unflatten(0, (count, width))[anchor, :, y, x]
            expect_numbers(self, "deltas", chosen)
            moved, large = self.candidates(
                anchors[anchor].unbind(1), x, y, chosen.unbind(1), info[image].unbind()
            )
            boxes = torch.stack(list(moved), 1)[large]
            kept = survivors(self, boxes, self.nms_thresh, self.post_nms_topN)
            rois.append(F.pad(boxes[kept], (1, 0), value=image))
            probs.append(listed[best[large][kept]])
        return torch.cat(rois), torch.cat(probs)


class _Collecting(BoxOperator):
    rpn_max_level: int = 6
    rpn_min_level: int = 2
    rpn_post_nms_topN: int = 2000

    def setup(self) -> None:
        super().setup()
        self.levels = self.rpn_max_level - self.rpn_min_level + 1
        if len(self.input_names) != 2 * self.levels:
            raise OperatorError(
                f"it has {len(self.input_names)} inputs, but expected {2 * self.levels}: the "
                f"regions of levels {self.rpn_min_level} to {self.rpn_max_level}, then the scores."
            )

    def infer(self, *specs: Spec) -> NoReturn:
        for rois, scores in zip(specs, specs[self.levels :], strict=False):
            expect_rows(rois, [5], _REGION)
            scores.expect_size(rois.shape[0], f"(one per row of {rois.label})")
        raise ShapeUnknown

    def collected(self, blobs: Sequence[Tensor]) -> Tensor:
        scores = torch.cat([each.flatten() for each in blobs[self.levels :]])
        expect_numbers(self, "inputs", scores)
        return torch.cat(list(blobs[: self.levels]))[best_first(scores, self.rpn_post_nms_topN)]


class _Distributing(BoxOperator):
    roi_canonical_scale: int = 224
    roi_canonical_level: int = 4
    roi_max_level: int = 5
    roi_min_level: int = 2

    # The outputs beside those of the levels.
    other_outputs = 1

    def setup(self) -> None:
        super().setup()
        self.check_argument("roi_canonical_scale", self.roi_canonical_scale > 0, "a positive size")
        self.targets = range(self.roi_min_level, self.roi_max_level + 1)
        self.check_argument("roi_max_level", len(self.targets) > 0, "roi_min_level or more")
        if self.output_count != len(self.targets) + self.other_outputs:
            raise OperatorError(
                f"it has {self.output_count} outputs, but expected "
                f"{len(self.targets) + self.other_outputs} for levels {self.roi_min_level} to "
                f"{self.roi_max_level}."
            )

    def level_of(self, boxes: Boxes) -> Numbers:
        size = self.area(boxes).clamp(0).sqrt() / self.roi_canonical_scale + 1e-6
        level = (size.log() / math.log(2) + self.roi_canonical_level).floor()
        return level.clamp(self.roi_min_level, self.roi_max_level)

    def distributed(self, rois: Tensor) -> list[Tensor]:
        expect_numbers(self, self.input_slots[0][0].name, rois)
        levels = self.level_of(rois[:, 1:].unbind(1))
        places = levels.argsort(stable=True).argsort().int()
        return [*(rois[levels == level] for level in self.targets), places]


@register("inputs* -> rois")
class CollectRpnProposals(_Collecting):
    """The `rpn_post_nms_topN` best regions of all levels and images, the best first.

    The inputs are each level's regions, and then each level's scores.
    """

    def run(self, *blobs: Tensor) -> Tensor:
        return self.collected(blobs)


@register("rois -> outputs*")
class DistributeFpnProposals(_Distributing):
    """The regions that belong to each level by their size, and then where each one went.

    One of `roi_canonical_scale` pixels a side belongs to `roi_canonical_level`. The last output
    gives each row of `rois` its place among the levels' rows, for `BatchPermutation`.
    """

    def infer(self, rois: Spec) -> NoReturn:
        expect_rows(rois, [5], _REGION)
        raise ShapeUnknown

    def run(self, rois: Tensor) -> list[Tensor]:
        return self.distributed(rois)


@register("inputs* -> outputs*")
class CollectAndDistributeFpnRpnProposals(_Collecting, _Distributing):
    """The output of `CollectRpnProposals`, and then those of `DistributeFpnProposals` on it."""

    other_outputs = 2

    def run(self, *blobs: Tensor) -> list[Tensor]:
        rois = self.collected(blobs)
        return [rois, *self.distributed(rois)]
