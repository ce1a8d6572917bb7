"""What Caffe2 runs only on a GPU, against loops over the formulas and finite differences."""

import math

import numpy as np
import pytest

import brew
from brew import workspace
from tests.support import gpu
from tests.support.common import assert_matches, numeric_gradient, randn, run
from tests.support.single_operators import doubles, one_operator

RANDOM = np.random.default_rng(0)
ROIS = np.array(
    [[1, 1.2, 0.4, 9.5, 7.7], [0, -4, 3, 2.5, 30], [1, 40, 40, 50, 50], [0, 3, 3, 3, 3]]
)
TURNED = np.array([[1, 3.2, 2.1, 4.5, 3.3, 25], [0, 0.5, 4, 6, 0.4, -100]])
PLACES = np.array([[0, 4, 1, 2], [1, 0, 0, 0], [0, 4, 1, 2]], float)


def labels(low, high, *shape):
    return RANDOM.integers(low, high + 1, shape, np.int32)


def smooth(error, beta):
    return 0.5 * error**2 / beta if abs(error) < beta else abs(error) - 0.5 * beta


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def smooth_l1(x, target, inside, outside, beta, scale):
    terms = (outside[i] * smooth(inside[i] * (x[i] - target[i]), beta) for i in np.ndindex(x.shape))
    return scale * sum(terms) / len(x)


def selected(x, target, places, count, beta, scale):
    rows = zip(places.astype(int), target, strict=True)
    terms = (
        smooth(x[n, c + j, h, w] - row[j], beta) for (n, c, h, w), row in rows for j in range(4)
    )
    return scale * sum(terms) / max(count.item(), 1)


def cross_entropy(x, targets, scale, normalize=1):
    pairs = [(sigmoid(v), t) for v, t in zip(x.flat, targets.flat, strict=True) if t != -1]
    total = -sum(math.log(p if t else 1 - p) for p, t in pairs)
    return scale * total / (max(len(pairs), 1) if normalize else 1)


def anchors_of(x, classes, num_classes):
    for n, a, h, w in np.ndindex(classes.shape):
        if classes[n, a, h, w] != -1:
            yield x[n, a * num_classes : (a + 1) * num_classes, h, w], classes[n, a, h, w]


def sigmoid_focal(x, classes, count, gamma, alpha, scale, num_classes):
    total = 0
    for logits, label in anchors_of(x, classes, num_classes):
        for number, p in enumerate(map(sigmoid, logits), 1):
            right, weight = (p, alpha) if number == label else (1 - p, 1 - alpha)
            total -= weight * (1 - right) ** gamma * math.log(right)
    return scale * total / max(count.item(), 1)


def softmax_focal(x, classes, count, gamma, alpha, scale, num_classes):
    total = 0
    for logits, label in anchors_of(x, classes, num_classes):
        p = softmax(logits)[label]
        total -= (alpha if label else 1 - alpha) * (1 - p) ** gamma * math.log(p)
    return scale * total / max(count.item(), 1)


def grouped_softmax(x, num_classes):
    groups = np.split(x, x.shape[1] // num_classes, 1)
    return np.concatenate([np.apply_along_axis(softmax, 1, group) for group in groups], 1)


def nearest(number):
    return math.copysign(math.floor(abs(number) + 0.5), number)


def covered(first, last):
    return slice(max(math.floor(first), 0), max(math.ceil(last), 0))


def largest(x, rois, spatial_scale, pooled_h, pooled_w):
    y = np.zeros((len(rois), x.shape[1], pooled_h, pooled_w))
    for r, c, i, j in np.ndindex(y.shape):
        x1, y1, x2, y2 = (nearest(v * spatial_scale) for v in rois[r, 1:])
        down, across = max(y2 - y1 + 1, 1) / pooled_h, max(x2 - x1 + 1, 1) / pooled_w
        rows = covered(y1 + i * down, y1 + (i + 1) * down)
        part = x[int(rois[r, 0]), c, rows, covered(x1 + j * across, x1 + (j + 1) * across)]
        y[r, c, i, j] = part.max() if part.size else 0
    return y


def position_sensitive(x, rois, spatial_scale, group_size, output_dim):
    y = np.zeros((len(rois), output_dim, group_size, group_size))
    for r, d, i, j in np.ndindex(y.shape):
        x1, y1, x2, y2 = np.add([*map(nearest, rois[r, 1:])], [0, 0, 1, 1]) * spatial_scale
        down, across = max(y2 - y1, 0.1) / group_size, max(x2 - x1, 0.1) / group_size
        plane = x[int(rois[r, 0]), (d * group_size + i) * group_size + j]
        part = plane[covered(y1 + i * down, y1 + (i + 1) * down)]
        part = part[:, covered(x1 + j * across, x1 + (j + 1) * across)]
        y[r, d, i, j] = part.mean() if part.size else 0
    return y


def focal(op_type, formula, gamma, count, highest):
    inputs = [doubles(2, 6, 2, 1) * 2, labels(-1, highest, 2, 2, 2, 1), np.array([count])]
    arguments = {"gamma": gamma, "alpha": 0.25, "scale": 0.5, "num_classes": 3}
    return op_type, inputs, arguments, formula


SMOOTH, BINS = {"beta": 0.75, "scale": 2.0}, {"spatial_scale": 0.5, "pooled_h": 2, "pooled_w": 4}
LOGITS = [doubles(2, 2, 3) * 3, labels(-1, 1, 2, 2, 3)]
CASES = [
    ("SmoothL1Loss", list(doubles(4, 3, 4)), SMOOTH, smooth_l1),
    (
        "SelectSmoothL1Loss",
        [doubles(2, 8, 2, 3), doubles(3, 4), PLACES, np.array(3.0)],
        SMOOTH,
        selected,
    ),
    (
        "SelectSmoothL1Loss",
        [doubles(1, 4, 1, 2), doubles(0, 4), PLACES[:0], np.array(0.0)],
        SMOOTH,
        selected,
    ),
    ("SigmoidCrossEntropyLoss", LOGITS, {"scale": 0.5}, cross_entropy),
    ("SigmoidCrossEntropyLoss", LOGITS, {"scale": 0.5, "normalize": 0}, cross_entropy),
    ("SigmoidCrossEntropyLoss", [doubles(1, 2), labels(-1, -1, 1, 2)], {"scale": 1}, cross_entropy),
    focal("SigmoidFocalLoss", sigmoid_focal, 2.0, 5.0, 3),
    focal("SigmoidFocalLoss", sigmoid_focal, 0.5, 0.0, 3),
    focal("SoftmaxFocalLoss", softmax_focal, 2.0, 5.0, 2),
    focal("SoftmaxFocalLoss", softmax_focal, 0.0, 0.5, 2),
    ("GroupSpatialSoftmax", [doubles(2, 6, 1, 2)], {"num_classes": 3}, grouped_softmax),
    (
        "SpatialNarrowAs",
        [doubles(2, 2, 4, 3), doubles(2, 2, 2, 2)],
        {},
        lambda a, b: a[..., :2, :2],
    ),
    ("SampleAs", [doubles(4, 2), np.int32([2, 0, -1, 1])], {}, lambda x, _: x[[0, 3]]),
    (
        "UpsampleNearest",
        [doubles(1, 2, 2, 3)],
        {"scale": 3},
        lambda x, scale: np.kron(x, np.ones((3, 3))),
    ),
    ("RoIPoolF", [doubles(2, 1, 5, 6), ROIS], BINS, largest),
    ("RoIPool", [doubles(2, 1, 5, 6), ROIS], BINS, largest),
    (
        "PSRoIPool",
        [doubles(2, 8, 3, 2), ROIS],
        {"spatial_scale": 0.25, "group_size": 2, "output_dim": 2},
        position_sensitive,
    ),
    # Caffe2 has its values, and only the gradient is in question.
    ("RoIAlignRotated", [doubles(2, 1, 5, 6), TURNED], {"pooled_h": 2, "pooled_w": 3}, None),
]


def built(op_type, inputs, **arguments):
    return one_operator(op_type, inputs, 1 + (op_type == "SoftmaxFocalLoss"), **arguments)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_values_and_gradients(case):
    op_type, inputs, arguments, formula = case
    net, blobs = built(op_type, inputs, **arguments)
    run(net, blobs, interpret=True)
    y = workspace.FetchBlob("out0")
    if formula:
        assert_matches(y, np.array(formula(*inputs, **arguments), float), op_type, 1e-9, 1e-12)
    seed = randn(*y.shape, seed=1).astype(float)
    weighted = net.Clone("weighted")
    weighted.Mul(["out0", "dy"], "total")
    want = numeric_gradient(weighted, blobs | {"dy": seed}, "total", "in0")
    grads = net.AddGradientOperators({"out0": "dy"})
    assert [name for name in blobs if name in grads] == ["in0"]
    # In float32 too, where a plan has kernels of its own.
    for dtype in (np.float64, np.float32):
        fed = blobs | {"dy": seed}
        run(net, {name: x.astype(dtype) if x.dtype == float else x for name, x in fed.items()})
        assert_matches(workspace.FetchBlob("out0"), y.astype(dtype))
        assert_matches(workspace.FetchBlob(grads["in0"]), want.astype(dtype))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_the_stand_in_for_a_gpu_agrees(case):
    op_type, inputs, arguments, _ = case
    inputs = [x.astype(np.float32) if x.dtype == float else x for x in inputs]
    net, blobs = built(op_type, inputs, **arguments)
    names = ["out0", net.AddGradientOperators(net.SumSqrElements("out0"))["in0"]]
    run(net, blobs, interpret=True)
    wanted = workspace.FetchBlobs(names)
    workspace.ResetWorkspace()
    gpu.run_until_replayed(net, blobs)
    for got, want in zip(workspace.FetchBlobs(names), wanted, strict=True):
        assert_matches(got, want)


@pytest.mark.parametrize("op_type", ["SigmoidFocalLoss", "SoftmaxFocalLoss"])
def test_focal_losses_of_certain_answers_stay_finite(op_type):
    logits = np.float32([200, -200, -200, 200]).reshape(2, 2, 1, 1)
    inputs = [logits, np.int32([1, 1]).reshape(2, 1, 1, 1), np.float32([1])]
    net, blobs = built(op_type, inputs, gamma=0.5, num_classes=2)
    net.AddGradientOperators("out0")
    run(net, blobs)
    assert workspace.FetchBlob("out0") == pytest.approx(100 if "Softmax" in op_type else 200)
    assert np.isfinite(workspace.FetchBlob("in0_grad")).all()


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        (
            "SigmoidFocalLoss",
            [randn(1, 2, 1, 1), labels(3, 3, 1, 1, 1, 1), randn(1)],
            {"num_classes": 2},
            "holds 3",
        ),
        (
            "SigmoidFocalLoss",
            [randn(1, 2, 1, 1), labels(0, 0, 1, 1, 1, 1), randn(1)],
            {},
            "num_classes",
        ),
        ("SigmoidCrossEntropyLoss", [randn(2), np.int32([0, 255])], {}, "holds 255"),
        (
            "SelectSmoothL1Loss",
            [randn(1, 4, 1, 1), randn(1, 4), np.float32([[0, 1, 0, 0]]), randn(1)],
            {},
            "holds 1",
        ),
        ("SpatialNarrowAs", [randn(1, 2, 4, 4), randn(1, 3, 2, 2)], {}, "channels of"),
        ("SpatialNarrowAs", [randn(1, 2, 4, 1), randn(1, 2, 2, 2)], {}, "at least its size"),
        ("RoIPool", [randn(1, 1, 4, 4), np.float32([[1, 0, 0, 2, 2]])], {}, "one of the 1 images"),
        (
            "RoIAlignRotated",
            [randn(1, 1, 4, 4), np.float32([[0, 0, 1e9, 1e9, 0]])],
            {},
            "tensor_bytes",
        ),
        (
            "PSRoIPool",
            [randn(1, 5, 4, 4), np.float32([[0, 0, 0, 2, 2]])],
            {"group_size": 2},
            "4 channels",
        ),
    ],
)
def test_bad_inputs_are_named(op_type, inputs, arguments, message):
    with pytest.raises(brew.OperatorError, match=message):
        run(*built(op_type, inputs, **arguments))
