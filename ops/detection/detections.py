"""From a detector's predictions for regions to its final boxes."""

import math
from collections.abc import Sequence
from typing import Literal, NoReturn

import torch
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
from brew.ops.detection.suppression import best_first, expect_numbers, soft_survivors, survivors


@register("rois deltas im_info -> boxes batch_splits?")
class BBoxTransform(Regressing):
    """Each region moved by its `deltas` for each class, and clipped to its image.

    A row of `rois` is a box, after its image's number if there are several. `deltas` are divided
    by `weights`. The boxes are in the pixels of the image before it was scaled, unless
    `apply_scale`. `batch_splits` counts each image's regions.
    """

    weights: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    apply_scale: bool = True
    rotated: bool = False

    def setup(self) -> None:
        super().setup()
        self.check_argument("weights", len(self.weights) == 4, "four numbers")
        self.width = 4 + self.rotated

    def infer(self, rois: Spec, deltas: Spec, info: Spec) -> tuple[Spec, Spec]:
        width = self.width
        expect_rows(rois, [width, width + 1], f"of {width} per box, or {width + 1} with its image")
        if deltas.ndim != 2 or deltas.shape[0] != rois.shape[0] or deltas.shape[1] % width:
            deltas.fail(f"{width} columns per class, and a row for each of {rois.label}")
        expect_image_info(info)
        return deltas.wide(), deltas.wide(info.shape[:1])

    def transformed(self, rois: Boxes, deltas: Boxes, info: Sequence[Numbers]) -> Boxes:
        height, width, scale = info
        boxes = self.moved(
            [*(x / scale for x in rois[:4]), *rois[4:]],
            [*(x / weight for x, weight in zip(deltas, self.weights, strict=False)), *deltas[4:]],
        )
        boxes = self.clipped(boxes, (height / scale + 0.5).floor(), (width / scale + 0.5).floor())
        return [*(x * scale for x in boxes[:4]), *boxes[4:]] if self.apply_scale else boxes

    def run(self, rois: Tensor, deltas: Tensor, info: Tensor) -> tuple[Tensor, Tensor]:
        numbered = rois.shape[1] > self.width
        images = (rois[:, 0] if numbered else rois.new_zeros(len(rois))).long()
        self.check_indices("rois", images, len(info))
        if self.output_count > 1 and (images.diff() < 0).any():
            raise OperatorError(
                f"{self.label_of('rois')} is not in the order of the images, so no batch_splits "
                "can say which boxes are whose."
            )
        boxes = self.transformed(
            rois[:, -self.width :, None].unbind(1),
            deltas.unflatten(1, (-1, self.width)).unbind(2),
            info[images, :, None].unbind(1),
        )
        return torch.stack(list(boxes), 2).flatten(1), images.bincount(minlength=len(info))


@register(
    "scores boxes batch_splits:number? -> scores boxes classes batch_splits? keeps? keeps_size?"
)
class BoxWithNMSLimit(BoxOperator):
    """Each image's `detections_per_im` best boxes after suppression within each class.

    `scores` has a column per class, and `boxes` a box per class. The background, which is never
    found, is the first class; without `input_boxes_include_bg_cls` it is the last, and has no box.
    `batch_splits` counts each image's rows. The results come by image, then class, then score.
    `keeps` has their rows within the image, and `keeps_size` counts them by image and class.

    Only scores above `score_thresh` count. With `soft_nms_enabled`, a box that overlaps a better
    one is not dropped but has its score lowered, until that is under `soft_nms_min_score_thres`.
    """

    score_thresh: float = 0.05
    nms: float = 0.3
    detections_per_im: int = 100
    soft_nms_enabled: bool = False
    soft_nms_method: Literal["linear", "gaussian"] = "linear"
    soft_nms_sigma: float = 0.5
    soft_nms_min_score_thres: float = 0.001
    rotated: bool = False
    cls_agnostic_bbox_reg: bool = False
    input_boxes_include_bg_cls: bool = True
    output_classes_include_bg_cls: bool = True

    def setup(self) -> None:
        self.width = 4 + self.rotated

    def infer(self, scores: Spec, boxes: Spec, splits: Spec | None) -> NoReturn:
        if scores.ndim < 2 or not scores.shape[1] or math.prod(scores.shape[2:]) != 1:
            scores.fail("one row per region, with a score for each class")
        rows, classes = scores.shape[:2]
        count = 1 if self.cls_agnostic_bbox_reg else classes - (not self.input_boxes_include_bg_cls)
        if boxes.shape[:2] != (rows, count * self.width) or math.prod(boxes.shape[2:]) != 1:
            boxes.fail(f"shape {rows, count * self.width} for {scores.label}, which is {scores}")
        if splits is not None and splits.ndim != 1:
            splits.fail("one count per image")
        raise ShapeUnknown

    def lowered(self, scores: Numbers, overlaps: Numbers) -> tuple[Numbers, Numbers]:
        """The scores of boxes that overlap a better one so much, and which of the boxes stay."""
        if not self.soft_nms_enabled:
            return scores, overlaps <= self.nms
        if self.soft_nms_method == "linear":
            scores = (scores * (1 - overlaps)).where(overlaps > self.nms, scores)
        else:
            scores = scores * (-overlaps * overlaps / self.soft_nms_sigma).exp()
        return scores, scores >= self.soft_nms_min_score_thres

    def run(self, scores: Tensor, boxes: Tensor, splits: Tensor | None) -> list[Tensor]:
        counts = [len(scores)] if splits is None else splits.long().tolist()
        if sum(counts) != len(scores) or min(counts, default=0) < 0:
            raise OperatorError(
                f"{self.label_of('batch_splits')} holds {counts!s:.60}, but expected counts that "
                f"add up to the {len(scores)} rows of {self.label_of('scores')}."
            )
        expect_numbers(self, "scores", scores)
        expect_numbers(self, "boxes", boxes)
        first, total = int(self.input_boxes_include_bg_cls), scores.shape[1]
        scores = scores.flatten(1)[:, first : total - 1 + first]
        boxes = boxes.flatten(1).unflatten(1, (-1, self.width))
        boxes = boxes.expand(-1, total - 1, -1) if self.cls_agnostic_bbox_reg else boxes[:, first:]
        images = list(map(self._detect, scores.split(counts or [0]), boxes.split(counts or [0])))
        found, rectangles, classes, rows = map(torch.cat, zip(*images, strict=True))
        sizes = torch.stack([(each[2] + 1).bincount(minlength=total) for each in images])
        sizes, classes = sizes[: len(counts)].int(), classes + self.output_classes_include_bg_cls
        return [found, rectangles, classes.to(found), sizes.sum(1).to(found), rows.int(), sizes]

    def _detect(self, scores: Tensor, boxes: Tensor) -> list[Tensor]:
        """One image's scores, boxes, classes and rows."""
        rows, classes = (scores > self.score_thresh).nonzero().unbind(1)
        order = best_first(scores[rows, classes])
        rows, classes, most = rows[order], classes[order], self.detections_per_im
        scores, boxes = scores[rows, classes], boxes[rows, classes]
        if self.soft_nms_enabled:
            kept, scores = soft_survivors(self, boxes, scores, classes, most, self.lowered)
        else:
            kept = survivors(self, boxes, self.nms, most, classes)
            scores = scores[kept]
        by_class = classes[kept].argsort(stable=True)
        return [scores[by_class], *(each[kept[by_class]] for each in (boxes, classes, rows))]
