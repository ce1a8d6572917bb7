"""Choosing among boxes, beyond the small cases that were recorded from Caffe2."""

import numpy as np
import pytest
import torch

import brew
from brew import core, workspace
from brew.ops.base.operator import instantiate
from tests.support.common import assert_matches, assert_plan_matches_interpreter, randn, run
from tests.support.conversions import session_of
from tests.support.single_operators import one_operator

INFO = np.float32([[64, 64, 1]])


def overlap(a, b):
    op = instantiate(core.CreateOperator("BoxWithNMSLimit", ["s", "b"], ["x", "y", "z"]))
    return float(op.overlap(*(torch.tensor(box, dtype=torch.float32).unbind() for box in (a, b))))


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        ([500, 300, 8, 4, 33], [500, 300, 8, 4, 33], 1),
        ([0, 0, 8, 4, 10], [0, 0, 4, 8, 100], 1),
        ([0, 0, 2, 2, 0], [2, 0, 2, 2, 0], 0),
        ([0, 0, 2, 2, 0], [1, 0, 2, 2, 180], 1 / 3),
        ([0, 0, 2, 2, 0], [0, 0, 2, 2, 45], 2**-0.5),
        ([0, 0, 10, 10, 70], [1, 1, 2, 1, -20], 0.02),
        ([3, 33, 5, 5, 10], [6, 43, 12, 0, 15], 0),
    ],
)
def test_rotated_overlap_where_edges_meet(a, b, want):
    assert (overlap(a, b), overlap(b, a)) == pytest.approx((want, want), abs=1e-5)


@pytest.mark.parametrize("most", [0, 300])
def test_suppression_among_many_is_greedy(most):
    random = np.random.default_rng(0)
    corners = random.integers(300, size=(900, 2))
    boxes = np.hstack([corners, corners + random.integers(5, 30, (900, 2))]).astype(np.float32)
    # With ties, of which the first counts as better.
    scores = random.integers(1, 100, 900).astype(np.float32)
    want, others = [], np.argsort(-scores, kind="stable")
    while len(others):
        want.append(best := others[0])
        inner = np.minimum(boxes[best, 2:], boxes[others, 2:]) + 1
        shared = (inner - np.maximum(boxes[best, :2], boxes[others, :2])).clip(0).prod(1)
        areas = (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)
        others = others[shared / (areas[best] + areas[others] - shared) <= np.float32(0.3)]
    inputs = [np.stack([0 * scores, scores], 1), np.hstack([boxes, boxes])]
    run(*one_operator("BoxWithNMSLimit", inputs, 6, detections_per_im=most))
    assert 300 < len(want) < 800
    assert workspace.FetchBlob("out4").tolist() == want[: most or None]


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "message"),
    [
        ("BoxWithNMSLimit", [np.float32([[0, np.nan]]), randn(1, 8)], 3, "'in0' holds NaN"),
        ("BoxWithNMSLimit", [randn(2, 2), randn(2, 4)], 3, r"shape \(2, 8\)"),
        ("BoxWithNMSLimit", [randn(2, 2), randn(2, 8), np.float32([3])], 3, "add up to the 2"),
        (
            "GenerateProposals",
            [randn(1, 1, 1, 1), randn(1, 4, 1, 1) * np.nan, INFO, randn(1, 4)],
            2,
            "'in1' holds NaN",
        ),
        (
            "GenerateProposals",
            [randn(1, 2, 1, 1), randn(1, 4, 1, 1), INFO, randn(2, 4)],
            2,
            r"shape \(1, 8, 1, 1\)",
        ),
        ("BBoxTransform", [np.float32([[1, 0, 0, 5, 5]]), randn(1, 4), INFO], 1, "holds 1"),
        (
            "BBoxTransform",
            [np.float32([[1] * 5, [0] * 5]), randn(2, 4), INFO[[0, 0]]],
            2,
            "order of the images",
        ),
        ("DistributeFpnProposals", [randn(1, 5)], 3, "expected 5 for levels 2 to 5"),
        ("CollectRpnProposals", [randn(1, 5), randn(1)], 1, "expected 10"),
    ],
)
def test_bad_inputs_are_named(op_type, inputs, outputs, message):
    with pytest.raises(brew.OperatorError, match=message):
        run(*one_operator(op_type, inputs, outputs))


def detector(soft):
    """Two levels of a pyramid, and a head that pools in each of the ways that ONNX is given."""
    model, proposals, levels = brew.ModelHelper(), [], {}
    net, top = model.net, brew.conv(model, "data", "top", 3, 4, kernel=8, stride=8)
    levels[2] = net.SpatialNarrowAs(
        [net.UpsampleNearest(top), brew.conv(model, "data", "small", 3, 4, kernel=4, stride=4)]
    )
    levels[3] = top
    for level, x in levels.items():
        logits = brew.conv(model, x, f"logits{level}", 4, 4, kernel=1)
        scores = net.Slice(
            net.GroupSpatialSoftmax(logits, num_classes=2),
            starts=[0, 1, 0, 0],
            ends=[-1, 3, -1, -1],
        )
        anchors = model.param_init_net.Const(
            np.float32([[-1, -2, 2, 3], [-2, -1, 3, 2]]) * 2**level
        )
        inputs = [scores, brew.conv(model, x, f"deltas{level}", 4, 8, kernel=1), "im_info", anchors]
        proposals.append(
            net.GenerateProposals(inputs, 2, spatial_scale=0.5**level, post_nms_topN=9, min_size=2)
        )
    rois, *by_level, order = net.CollectAndDistributeFpnRpnProposals(
        [blob for each in zip(*proposals, strict=True) for blob in each],
        4,
        rpn_max_level=3,
        roi_max_level=3,
        roi_canonical_scale=40,
    )
    pooled = [
        net.RoIPoolF([levels[2], by_level[0]], 2, spatial_scale=0.25)[0],
        net.RoIAlign([levels[3], by_level[1]], spatial_scale=0.125),
    ]
    x = net.BatchPermutation([net.Concat(pooled, 2, axis=0)[0], order])
    votes = net.PSRoIPool([top, rois], 2, spatial_scale=0.125, group_size=2, output_dim=1)[0]
    probs = brew.softmax(
        model, net.Sum([brew.fc(model, x, "a", 4, 3), brew.fc(model, votes, "b", 4, 3)]), "probs"
    )
    boxes = net.BBoxTransform(
        [rois, brew.fc(model, x, "deltas", 4, 12), "im_info"], weights=[9.0] * 4
    )
    net.BoxWithNMSLimit(
        [probs, boxes], ["scores", "boxes", "classes"], soft_nms_enabled=soft, detections_per_im=7
    )
    return model


def picture(height, width):
    return {"data": randn(1, 3, height, width), "im_info": np.float32([[height, width, 1]])}


@pytest.mark.parametrize("soft", [False, True])
def test_a_detector_goes_to_onnx_for_images_of_any_size(soft, tmp_path):
    model, outputs = detector(soft), ["scores", "boxes", "classes"]
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, picture(32, 48))
    brew.export(model, tmp_path / "model", inputs=["data", "im_info"], outputs=outputs)
    predictor = brew.load(tmp_path / "model")
    axes = {"data": {2: "height", 3: "width"}}
    session = session_of(predictor.to_onnx(None, picture(32, 48), dynamic_axes=axes))
    # In an image of one pixel nothing is large enough.
    for inputs, count in [
        (picture(64, 40), 7),
        (picture(8, 8) | {"im_info": np.ones((1, 3), "f")}, 0),
    ]:
        want = predictor(inputs)
        assert len(want["scores"]) == count
        for name, got in zip(outputs, session.run(None, inputs), strict=True):
            assert_matches(got, want[name], name, atol=1e-4)


def test_the_noise_of_style_transfer_is_the_same_in_every_frame():
    frames = np.zeros((2, 30, 41, 4), np.uint8)
    op_type = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess"
    net, blobs = one_operator(op_type, [frames, np.zeros(3, np.float32)], noise_std=5.0)
    assert_plan_matches_interpreter(net, blobs)
    first, second = workspace.FetchBlob("out0").reshape(2, -1)
    assert first.std() == pytest.approx(5, rel=0.1)
    assert (first == second).all() and (first[:-491] == first[491:]).all()
