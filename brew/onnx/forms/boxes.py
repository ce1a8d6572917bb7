"""Proposals and detections. The geometry is the operators' own, run on values of the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from brew.onnx.forms.regions import with_images
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Size, Value

# Where ONNX is to see every box that has no area. In Caffe2 those suppress only each other.
_NOWHERE = (-2e6, -2e6, -1e6, -1e6)


def _best_first(scores: Value, most: int = 0) -> Value:
    count = scores.graph.value(scores.size(0))
    count = count.clamp(None, most) if most > 0 else count
    return scores.graph.ops("TopK", 2, scores, [count], axis=0)[1]


def _in_rising_order(keys: Value) -> Value:
    return _best_first(-keys.to(torch.float32))


def _where(holds: Value) -> Value:
    return holds.op("NonZero").unbind()[0]


def _counts(values: Value, limit: Size) -> Value:
    """How often each integer below `limit` comes."""
    matches = values.graph.arange(limit).unsqueeze(1).equals(values)
    return matches.to(torch.int64).sum([1]).shaped([limit])


def _suppressed(
    op: Any, boxes: Value, scores: Value, threshold: float, most: int, least: float | None = None
) -> list[Value]:
    """The groups and rows of the survivors, for upright boxes `(groups, rows, 4)`."""
    graph, past = boxes.graph, float(op.legacy_plus_one)
    has_area = (op.area(boxes.unbind(2)) > 0).unsqueeze(2)
    boxes = boxes + graph.constant([0, 0, past, past], boxes.dtype)
    boxes = boxes.where(has_area, graph.constant(_NOWHERE, boxes.dtype))
    found = graph.op(
        "NonMaxSuppression",
        boxes.to(torch.float32),
        scores.unsqueeze(1).to(torch.float32),
        [most if most > 0 else scores.size(1)],
        torch.tensor([min(max(threshold, 0.0), 1.0)]),
        None if least is None else torch.tensor([least]),
    )
    return found.shaped([None, 3]).unbind(1)[::2]


def _taken_in_turn(
    op: Any,
    boxes: Value,
    scores: Value,
    classes: Value,
    most: int,
    lowered: Callable[[Value, Value], tuple[Value, Value]],
) -> list[Value]:
    """`soft_survivors`, for what ONNX's own suppression cannot do."""
    graph, columns = boxes.graph, boxes.unbind(1)
    positions = graph.arange(scores.size(0))

    def any_of(waiting: Value) -> Value:
        return waiting.to(torch.int64).sum() > 0

    def step(_: Value, scores: Value, waiting: Value, kept: Value) -> tuple[Value, list[Value]]:
        best = scores.where(waiting, -torch.inf).op("ArgMax", axis=0)
        waiting = waiting & ~positions.equals(best)
        rivals = waiting & classes.equals(classes.take(best))
        new, stays = lowered(scores, op.overlap([x.take(best) for x in columns], columns))
        waiting = waiting & (stays | ~rivals)
        return any_of(waiting), [new.where(rivals, scores), waiting, graph.concat([kept, best], 0)]

    first = [scores, positions >= 0, graph.constant([], torch.int64)]
    scores, _, kept = graph.loop(most if most > 0 else None, any_of(first[1]), first, step)
    return [kept, scores.take(kept)]


@form("GenerateProposals", "GenerateProposalsCPP")
def generate_proposals(
    graph: Graph, op: Any, scores: Value, deltas: Value, info: Value, anchors: Value
) -> list[Value]:
    (count, width), columns = anchors.fixed([0, 1]), scores.size(3)

    def of_image(image: Value) -> list[Value]:
        listed = scores.take(image).movedim(0, -1).flatten()
        best = _best_first(listed, op.pre_nms_topN)
        cell = best // count
        y = cell // columns
        moved, large = op.candidates(
            anchors.take(best - cell * count).unbind(1),
            (cell - y * columns).to(scores.dtype),
            y.to(scores.dtype),
            deltas.take(image).movedim(0, -1).reshape([listed.size(0), width]).take(best).unbind(1),
            info.take(image).unbind(),
        )
        large = _where(large)
        boxes, probs = graph.stack(moved, 1).take(large), listed.take(best.take(large))
        if width == 4:
            batch = boxes.unsqueeze(0), probs.unsqueeze(0)
            _, kept = _suppressed(op, *batch, op.nms_thresh, op.post_nms_topN)
        else:
            kept, _ = _taken_in_turn(
                op, boxes, probs, large * 0, op.post_nms_topN, lambda x, y: (x, y <= op.nms_thresh)
            )
        rois = boxes.take(kept).op("Pad", [0, 1, 0, 0], image.to(boxes.dtype))
        return [rois.shaped([None, width + 1]), probs.take(kept)]

    return graph.joined(scores.size(0), of_image)


@form("CollectRpnProposals")
def collect(graph: Graph, op: Any, *blobs: Value) -> Value:
    scores = graph.concat([each.flatten() for each in blobs[op.levels :]], 0)
    return graph.concat(blobs[: op.levels], 0).take(_best_first(scores, op.rpn_post_nms_topN))


@form("DistributeFpnProposals")
def distribute(graph: Graph, op: Any, rois: Value) -> list[Value]:
    levels = op.level_of(rois.unbind(1)[1:])
    members = [_where(levels.equals(level)) for level in op.targets]
    return [*map(rois.take, members), _in_rising_order(graph.concat(members, 0))]


@form("CollectAndDistributeFpnRpnProposals")
def collect_and_distribute(graph: Graph, op: Any, *blobs: Value) -> list[Value]:
    rois = collect(graph, op, *blobs)
    return [rois, *distribute(graph, op, rois)]


@form("BBoxTransform")
def bbox_transform(graph: Graph, op: Any, rois: Value, deltas: Value, info: Value) -> list[Value]:
    numbers, *boxes = with_images(rois, op.width).unsqueeze(2).unbind(1)
    images = numbers.to(torch.int64)
    by_class = deltas.reshape([deltas.size(0), deltas.size(1) // op.width, op.width])
    moved = op.transformed(boxes, by_class.unbind(2), info.take(images).unbind(2))
    return [graph.stack(moved, 2).reshape(deltas.sizes), _counts(images.squeeze(1), info.size(0))]


@form("BoxWithNMSLimit")
def box_with_nms_limit(
    graph: Graph, op: Any, scores: Value, boxes: Value, splits: Value | None
) -> list[Value]:
    (total,), first, count = scores.fixed([1]), int(op.input_boxes_include_bg_cls), scores.size(0)
    scores = scores.reshape([count, total]).cut(1, first, total - 1 + first)
    boxes = boxes.reshape([count, boxes.size(1) // op.width, op.width])
    agnostic = op.cls_agnostic_bbox_reg
    boxes = boxes.expand([count, total - 1, op.width]) if agnostic else boxes.cut(1, first)

    def results(scores: Value, boxes: Value) -> list[Value]:
        found, rectangles, classes, rows = _detect(op, scores, boxes)
        sizes = _counts(classes + 1, total).unsqueeze(0)
        classes += int(op.output_classes_include_bg_cls)
        return [found, rectangles, classes, sizes.sum([1]), rows, sizes]

    if splits is None:
        return results(scores, boxes)
    counts = splits.to(torch.int64)
    ends = counts.op("CumSum", torch.tensor(0))

    def of_image(image: Value) -> list[Value]:
        span = ends.take(image) - counts.take(image), ends.take(image)
        return results(scores.cut(0, *span), boxes.cut(0, *span))

    return graph.joined(splits.size(0), of_image)


def _detect(op: Any, scores: Value, boxes: Value) -> Sequence[Value]:
    """One image's scores, boxes, classes and rows."""
    graph, most, is_plain = (
        scores.graph,
        op.detections_per_im,
        not (op.soft_nms_enabled or op.rotated),
    )
    if is_plain:
        by_class = boxes.movedim(1, 0), scores.movedim(1, 0)
        classes, rows = _suppressed(op, *by_class, op.nms, most, op.score_thresh)
    else:
        rows, classes = (scores > op.score_thresh).op("NonZero").unbind()
    cells = graph.stack([rows, classes], 1)
    scores, boxes = scores.op("GatherND", cells), boxes.op("GatherND", cells)
    if is_plain:
        kept = _best_first(scores, most)
        scores = scores.take(kept)
    else:
        kept, scores = _taken_in_turn(op, boxes, scores, classes, most, op.lowered)
    order = _in_rising_order(classes.take(kept))
    kept = kept.take(order)
    return scores.take(order), boxes.take(kept), classes.take(kept), rows.take(kept)
