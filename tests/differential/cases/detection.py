import numpy as np

from tests.differential.call import EXEMPT, Call, calls
from tests.differential.cases.convolution import ORDERS
from tests.differential.cases.resize import images

EXEMPT |= dict.fromkeys(
    [
        *("GroupSpatialSoftmax", "PSRoIPool", "RoIPoolF", "SampleAs", "SelectSmoothL1Loss"),
        *("SigmoidCrossEntropyLoss", "SigmoidFocalLoss", "SmoothL1Loss", "SoftmaxFocalLoss"),
        "SpatialNarrowAs",
    ],
    "Caffe2 runs it only on a GPU",
)
# Coordinates are in the hundreds.
PIXELS = {"seeded": (), "atol": 2e-4}


def upright(random, count, within=60, longest=40):
    corner = random.between(-3, within, count, 2)
    return np.hstack([corner, corner + random.between(0, longest, count, 2)])


def rotated(random, count, within=60, longest=40):
    # Angles near 0 are those that get clipped.
    angles = random.between(-100, 100, count, 1) * random.pick(1, 1, 0.02)
    sides = random.between(0.5, longest, count, 2)
    return np.hstack([random.between(-3, within, count, 2), sides, angles])


def numbered(random, boxes, batch):
    owners = np.sort(random.indices(batch, len(boxes)))
    return np.hstack([owners[:, None].astype(np.float32), boxes])


def distinct(random, *shape):
    """Scores with no ties, whose order Caffe2 leaves open."""
    count = int(np.prod(shape))
    return ((random.permutation(count) + 0.5) / max(count, 1)).astype(np.float32).reshape(shape)


def image_info(random, batch):
    return np.hstack([random.between(40, 90, batch, 2), random.between(0.5, 2, batch, 1)])


def regression(random):
    low, high = random.pick((None, None), (-180, 180), (-45, 135))
    return {
        "legacy_plus_one": random.maybe(0),
        "angle_bound_on": random.maybe(0),
        "angle_bound_lo": low,
        "angle_bound_hi": high,
        "clip_angle_thresh": random.pick(None, -1.0, 20.0),
    }


@calls("GenerateProposals", "GenerateProposalsCPP")
def proposals(random, op_type):
    batch, count, size = random.size(1, 3), random.size(1, 3), random.shape(2, 2)
    anchors = random.pick(upright, rotated)(random, count, 3)
    deltas = random.floats(batch, anchors.size, *size) * random.pick(0.1, 0.5)
    arguments = regression(random) | {
        "spatial_scale": random.maybe(0.125),
        "pre_nms_topN": random.pick(None, 0, 12),
        "post_nms_topN": random.pick(None, 0, 4),
        "nms_thresh": random.maybe(0.3),
        "min_size": random.pick(None, 0.0, 4.0),
    }
    if anchors.shape[1] == 5 and arguments["legacy_plus_one"] == 0:
        # In Caffe2 a rotated box with no area suppresses boxes that it does not touch.
        arguments["min_size"] = 0.5
    inputs = [distinct(random, batch, count, *size), deltas, image_info(random, batch), anchors]
    return Call(inputs, arguments, 2, **PIXELS)


@calls("BBoxTransform")
def transform(random, op_type):
    batch, count, is_rotated = random.size(1, 3), random.size(0, 6), random.flag()
    boxes = (rotated if is_rotated else upright)(random, count)
    rois = boxes if batch == 1 and random.flag() else numbered(random, boxes, batch)
    deltas = random.floats(count, boxes.shape[1] * random.size(1, 3)) * random.pick(0.3, 3)
    arguments = regression(random) | {
        "rotated": is_rotated,
        "weights": random.maybe([10.0, 10.0, 5.0, 5.0]),
        "apply_scale": random.maybe(0),
    }
    return Call([rois, deltas, image_info(random, batch)], arguments, random.size(1, 2), **PIXELS)


@calls("BoxWithNMSLimit")
def suppression(random, op_type):
    counts = [random.size(0, 12) for _ in range(random.size(1, 3))]
    rows, classes, is_rotated = sum(counts), random.size(2, 4), random.flag()
    agnostic, with_background = random.pick(0, 0, 1), random.pick(1, 1, 0)
    per_row = 1 if agnostic else classes - 1 + with_background
    boxes = (rotated if is_rotated else upright)(random, rows * per_row, 20)
    arguments = {
        "rotated": is_rotated,
        "score_thresh": random.maybe(0.3),
        "nms": random.maybe(0.1),
        "detections_per_im": random.pick(None, 0, 5),
        "soft_nms_enabled": random.flag(),
        "soft_nms_method": random.maybe("gaussian"),
        "soft_nms_sigma": random.maybe(0.1),
        "soft_nms_min_score_thres": random.maybe(0.2),
        "cls_agnostic_bbox_reg": agnostic,
        "input_boxes_include_bg_cls": with_background,
        "output_classes_include_bg_cls": random.maybe(0),
        "legacy_plus_one": random.maybe(0),
    }
    inputs = [distinct(random, rows, classes), boxes.reshape(rows, per_row * boxes.shape[1])]
    inputs += [np.float32(counts)] * random.flag()
    return Call(inputs, arguments, random.pick(3, 4, 6), **PIXELS)


@calls("CollectRpnProposals", "DistributeFpnProposals", "CollectAndDistributeFpnRpnProposals")
def pyramid(random, op_type):
    counts, levels = [random.size(0, 6) for _ in range(random.size(1, 4))], random.size(1, 4)
    rois = [numbered(random, upright(random, count, 50, 500), 2) for count in counts]
    scores = np.split(distinct(random, sum(counts)), np.cumsum(counts)[:-1])
    collecting = {"rpn_max_level": 1 + len(counts), "rpn_post_nms_topN": random.maybe(5)}
    distributing = {
        "roi_max_level": 1 + levels,
        "roi_canonical_scale": random.maybe(100),
        "roi_canonical_level": random.maybe(3),
        "legacy_plus_one": random.maybe(0),
    }
    if op_type == "CollectRpnProposals":
        return Call(rois + scores, collecting, seeded=())
    if op_type == "DistributeFpnProposals":
        return Call([np.vstack(rois)], distributing, levels + 1, seeded=())
    return Call(rois + scores, collecting | distributing, levels + 2, seeded=())


@calls("HeatmapMaxKeypoint")
def keypoints(random, op_type):
    count, size = random.size(1, 3), random.size(2, 7)
    maps = random.floats(count, random.size(), size, size) * random.pick(1, 1, 1e-3)
    arguments = {"should_output_softmax": random.maybe(1)}
    return Call([maps, upright(random, count)], arguments, **PIXELS)


def bins(random):
    return {
        "spatial_scale": random.maybe(0.5),
        "pooled_h": random.maybe(random.size(1, 7)),
        "pooled_w": random.maybe(random.size(1, 7)),
    }


def sampling(random, order):
    return bins(random) | {
        "order": order,
        "sampling_ratio": random.pick(None, 0, 1, 2),
        "aligned": random.maybe(1),
    }


@calls("RoIAlignRotated")
def align_rotated(random, op_type):
    order = random.pick(*ORDERS)
    x, rois = images(random, order, least=3), rotated(random, random.size(1, 4), 8, 7)
    rois = rois if len(x) == 1 and random.flag() else numbered(random, rois, len(x))
    # Caffe2 has its gradient only on a GPU.
    return Call([x, rois], sampling(random, order), seeded=())


@calls("RoIPool")
def pool(random, op_type):
    x, is_test = images(random, "NCHW", least=8), random.flag()
    boxes = upright(random, random.size(1, 4), 10, 12)
    boxes = boxes.round() if random.flag() else boxes
    inputs = [x.round() if random.flag() else x, numbered(random, boxes, len(x))]
    return Call(inputs, bins(random) | {"is_test": is_test}, 2 - is_test, seeded=())


@calls("UpsampleNearest")
def upsample(random, op_type):
    return Call([images(random, "NCHW")], {"scale": random.pick(None, 1, 3)}, seeded=())


@calls("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
def preprocess(random, op_type):
    pixels = random.indices(256, *random.shape(3, 3), 4, dtype=np.uint8)
    return Call([pixels, random.between(0, 255, 3)], {"noise_std": 0.0}, seeded=())


@calls("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
def deprocess(random, op_type):
    planes = random.floats(random.size(), 3, *random.shape(2, 2)) * 100
    return Call([planes, random.between(0, 255, 3)], seeded=())
