"""Keypoints from heat maps."""

from collections.abc import Callable

import torch
from torch import Tensor

from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Spec
from brew.ops.detection.boxes import Boxes, Numbers

# A surface flatter than this has no peak to move to, and no peak is further away than that.
_FLAT, _FURTHEST = 1e-4, 1.5


@register("heatmaps boxes -> keypoints")
class HeatmapMaxKeypoint(ConstantOperator):
    """The peak of each square map of `(N, K, S, S)`, in the image that its box lies in.

    The result is `(N, 4, K)`: x, y, score, and with `should_output_softmax` the probability of
    the best cell. A quadratic through that cell and its neighbours places the peak between cells.
    """

    should_output_softmax: bool = False

    def infer(self, maps: Spec, boxes: Spec) -> Spec:
        if maps.ndim != 4 or maps.shape[2] != maps.shape[3] or maps.shape[2] < 2:
            maps.fail("square maps (N, K, S, S) of at least 2 cells a side")
        if boxes.ndim != 2 or boxes.shape[0] != maps.shape[0] or boxes.shape[1] < 4:
            boxes.fail(f"one row (x1, y1, x2, y2) for each of {maps.label}, which is {maps}")
        return maps.wide([maps.shape[0], 4, maps.shape[1]])

    def peaks(
        self, cells: Callable[[Numbers], Numbers], best: Numbers, size: int, boxes: Boxes
    ) -> list[Numbers]:
        """x, y and score. `cells` reads each map at a flat position, such as `best`."""
        row = best // size
        column = best - row * size

        def near(down: int, right: int) -> Numbers:
            # A map is mirrored at its edges.
            y, x = (size - 1 - (size - 1 - at).abs() for at in (row + down, column + right))
            return cells(y.abs() * size + x.abs())

        top, left, right, above, below = (
            near(*step) for step in ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))
        )
        slope_x, slope_y = (right - left) / 2, (below - above) / 2
        xx, yy = left - top * 2 + right, above - top * 2 + below
        xy = (near(1, 1) - near(1, -1) - near(-1, 1) + near(-1, -1)) / 4
        determinant = xx * yy - xy * xy
        dx, dy = (
            (each / determinant).where(determinant.abs() >= _FLAT, 0.0)
            for each in (xy * slope_y - yy * slope_x, xy * slope_x - xx * slope_y)
        )
        excess = (dx.abs().clamp(dy.abs()) / _FURTHEST).clamp(1)
        dx, dy = dx / excess, dy / excess
        score = top + slope_x * dx + slope_y * dy + (xx * dx * dx + yy * dy * dy) / 2 + xy * dx * dy
        x1, y1, x2, y2 = boxes
        x = x1 + (column.to(top.dtype) + 0.5 + dx) * (x2 - x1).clamp(1) / size
        y = y1 + (row.to(top.dtype) + 0.5 + dy) * (y2 - y1).clamp(1) / size
        return [x, y, score]

    def run(self, maps: Tensor, boxes: Tensor) -> Tensor:
        flat, corners = maps.flatten(2), boxes[:, :4, None, None].unbind(1)
        top, best = flat.max(2, keepdim=True)
        found = self.peaks(lambda at: flat.gather(2, at), best, maps.shape[2], corners)
        share = torch.zeros_like(top)
        if self.should_output_softmax:
            share = 1 / (flat - top).exp().sum(2, keepdim=True)
        return torch.cat([*found, share], 2).transpose(1, 2)
