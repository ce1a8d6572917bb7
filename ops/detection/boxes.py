"""The geometry of boxes, written once for torch's tensors and for the values of an ONNX graph.

An upright box is `(x1, y1, x2, y2)`. A rotated one is `(x, y, width, height, angle)` about its
centre, turned anticlockwise in degrees.
"""

import math
from collections.abc import Sequence
from typing import Any

from brew.ops.base.operator import CPU, ConstantOperator
from brew.ops.base.spec import Spec

# A `Tensor` or a `brew.onnx.Value`. Only the methods that both have are used here.
Numbers = Any
# One array per coordinate. The arrays of a call's boxes broadcast against each other.
Boxes = Sequence[Numbers]

RADIANS = math.pi / 180
# No box grows by more than from an anchor of 16 pixels to an image of 1000.
_MOST_GROWTH = math.log(1000 / 16)
# An edge that moves less than this along an axis is taken to move by this much.
_LEAST_RUN = 1e-12


class BoxOperator(ConstantOperator):
    """Base of operators on lists of boxes. Choosing among them is work for the host."""

    # A box covers the pixels of both its corners, so its width is `x2 - x1 + 1`.
    legacy_plus_one: bool = True

    fixed_device = CPU

    def sides(self, boxes: Boxes) -> tuple[Numbers, Numbers]:
        if len(boxes) == 5:
            return boxes[2], boxes[3]
        x1, y1, x2, y2 = boxes
        return x2 - x1 + int(self.legacy_plus_one), y2 - y1 + int(self.legacy_plus_one)

    def area(self, boxes: Boxes) -> Numbers:
        width, height = self.sides(boxes)
        return width * height

    def centre(self, boxes: Boxes) -> tuple[Numbers, Numbers]:
        if len(boxes) == 5:
            return boxes[0], boxes[1]
        width, height = self.sides(boxes)
        return boxes[0] + width * 0.5, boxes[1] + height * 0.5

    def overlap(self, a: Boxes, b: Boxes) -> Numbers:
        """Intersection over union. Of two upright boxes with no area it is NaN, as in Caffe2."""
        if len(a) == 5:
            # Rounding must not give a box with no area a share of another.
            shared = _rotated_intersection(a, b).clamp(None, self.area(a).clamp(None, self.area(b)))
            return shared / (self.area(a) + self.area(b) - shared).clamp(_LEAST_RUN)
        inner = [a[0].clamp(b[0]), a[1].clamp(b[1]), a[2].clamp(None, b[2]), a[3].clamp(None, b[3])]
        width, height = self.sides(inner)
        shared = width.clamp(0) * height.clamp(0)
        return shared / (self.area(a) + self.area(b) - shared)


class Regressing(BoxOperator):
    """Base of operators that move boxes by a net's predictions, and keep them in the image."""

    angle_bound_on: bool = True
    angle_bound_lo: int = -90
    angle_bound_hi: int = 90
    clip_angle_thresh: float = 1.0

    ignored_arguments = ("correct_transform_coords",)

    def setup(self) -> None:
        period = self.angle_bound_hi - self.angle_bound_lo
        self.check_argument(
            "angle_bound_hi",
            not self.angle_bound_on or (period > 0 and period % 180 == 0),
            "a multiple of 180 above angle_bound_lo",
        )

    def moved(self, boxes: Boxes, deltas: Boxes) -> Boxes:
        """`deltas` shift the centre in units of the sides, and add to the sides' logarithms."""
        (x, y), (width, height) = self.centre(boxes), self.sides(boxes)
        x, y = deltas[0] * width + x, deltas[1] * height + y
        width = deltas[2].clamp(None, _MOST_GROWTH).exp() * width
        height = deltas[3].clamp(None, _MOST_GROWTH).exp() * height
        if len(boxes) == 5:
            return x, y, width, height, self._bounded(deltas[4] / RADIANS + boxes[4])
        past = int(self.legacy_plus_one)
        return x - width * 0.5, y - height * 0.5, x + width * 0.5 - past, y + height * 0.5 - past

    def _bounded(self, angle: Numbers) -> Numbers:
        if not self.angle_bound_on:
            return angle
        low, high = self.angle_bound_lo, self.angle_bound_hi
        lowered = (angle - (high - low)).where(angle > high, angle)
        return (angle + (high - low)).where(angle < low, lowered)

    def clipped(self, boxes: Boxes, height: Numbers, width: Numbers) -> Boxes:
        """Within the image. A rotated box is cut only if it is all but upright."""
        past = int(self.legacy_plus_one)
        if len(boxes) == 4:
            limits = (width, height) * 2
            return [x.clamp(None, n - past).clamp(0) for x, n in zip(boxes, limits, strict=True)]
        x, y, across, down = boxes[0], boxes[1], (boxes[2] - past) / 2, (boxes[3] - past) / 2
        corners = self.clipped([x - across, y - down, x + across, y + down], height, width)
        cut = [(corners[0] + corners[2]) / 2, (corners[1] + corners[3]) / 2, *self.sides(corners)]
        upright = boxes[4].abs() <= self.clip_angle_thresh
        return [*(new.where(upright, old) for new, old in zip(cut, boxes, strict=False)), boxes[4]]


def expect_rows(boxes: Spec, widths: Sequence[int], meaning: str) -> None:
    if boxes.ndim != 2 or boxes.shape[1] not in widths:
        boxes.fail(f"one row {meaning}")


def expect_image_info(info: Spec) -> None:
    expect_rows(info, [3], "(height, width, scale) per image")


def _rotated_intersection(a: Boxes, b: Boxes) -> Numbers:
    """The integral of x dy round `b`, in the frame of `a` and with both held inside `a`.

    Unlike a list of the corners that the boxes share, that has no special case where edges meet.
    """
    cos, sin = (a[4] * RADIANS).cos(), (a[4] * RADIANS).sin()
    dx, dy, turn = b[0] - a[0], b[1] - a[1], (b[4] - a[4]) * RADIANS
    x, y = dx * cos - dy * sin, dx * sin + dy * cos
    cos, sin = turn.cos() * 0.5, turn.sin() * 0.5
    corners = [
        (x + b[2] * cos * i + b[3] * sin * j, y - b[2] * sin * i + b[3] * cos * j)
        for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    ]
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    total: Numbers = sum(_along_edge(*edge, a[2] * 0.5, a[3] * 0.5) for edge in edges)
    return total.abs()


def _along_edge(start: Boxes, end: Boxes, across: Numbers, down: Numbers) -> Numbers:
    dx, dy = end[0] - start[0], end[1] - start[1]
    first, last = _within(start[1], dy, down, 0, 1)
    # Between these four points of the edge, the x that is held inside is linear.
    points = [first, *_within(start[0], dx, across, first, last), last]
    held = [(start[0] + dx * t).clamp(-across).clamp(None, across) for t in points]
    pieces = ((held[i] + held[i + 1]) * (points[i + 1] - points[i]) for i in range(3))
    return dy * 0.5 * sum(pieces)


def _within(
    start: Numbers, run: Numbers, limit: Numbers, low: Numbers, high: Numbers
) -> tuple[Numbers, Numbers]:
    """The first and last `t` from `low` to `high` with `start + run * t` within `limit` of 0."""
    run = run.where(run.abs() > _LEAST_RUN, _LEAST_RUN)
    one, other = ((t / run).clamp(low).clamp(None, high) for t in (-limit - start, limit - start))
    return one.clamp(None, other), one.clamp(other)
