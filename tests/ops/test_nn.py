"""What the comparison with Caffe2 cannot show: forms that it lacks, empty batches and errors."""

import numpy as np
import pytest

import brew
from brew import core, workspace
from tests.support.common import assert_matches, numeric_gradient, randn, run


def net_of(op_type, inputs, outputs=1, **arguments):
    """A net of one operator, and its inputs. A shape stands for random float32 values."""
    blobs = {
        f"in{i}": randn(*each, seed=i) if isinstance(each, tuple) else each
        for i, each in enumerate(inputs)
    }
    names = [f"out{i}" for i in range(outputs)]
    net = core.Net("layer")
    getattr(net, op_type)(list(blobs), names, **arguments)
    return net, blobs


ROIS = np.float32([[1, 0.5, 0.2, 3, 2.5], [0, -1, 1, 2, 6]])


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments"),
    [
        ("Conv3D", [(1, 3, 2, 2, 2), (2, 2, 1, 2, 2)], {"kernels": [2, 1, 2], "order": "NHWC"}),
        ("LC1D", [(2, 4, 2), (3, 2, 2, 2), (3, 2)], {"kernels": [2], "order": "NHWC"}),
        ("LpPool", [(1, 2, 5)], {"kernels": [3], "pads": [1, 0], "p": 3}),
        ("LRN", [(1, 5, 1, 2)], {"size": 4, "alpha": 0.5, "beta": 0.75}),
        ("MatMul", [(2, 2, 3), (3, 1, 2)], {"axis_a": 2}),
        ("BatchMatMul", [(2, 3, 2), (3,)], {"trans_a": 1}),
        ("BatchMatMul", [(3,), (3,)], {}),
        ("BatchMatMul", [(2, 1, 2, 3), (2, 3, 1)], {"broadcast": 1}),
        ("LayerNorm", [(2, 3), (3,), (3,)], {"elementwise_affine": 1}),
        ("GroupNorm", [(2, 4, 2), (4,), (4,)], {"group": 2}),
        ("ResizeNearest3D", [(1, 2, 2, 2, 1)], {"temporal_scale": 1.5, "order": "NHWC"}),
        ("UpsampleBilinear", [(1, 2, 3, 2)], {"height_scale": 2, "order": "NHWC"}),
        ("PadImage", [(1, 2, 3)], {"pads": [2, 1], "mode": "reflect"}),
        ("RoIAlign", [(2, 4, 3, 2), ROIS], {"pooled_w": 2, "order": "NHWC"}),
    ],
)
def test_gradient_that_caffe2_lacks(op_type, inputs, arguments, interpret):
    net, blobs = net_of(op_type, inputs, **arguments)
    blobs = {name: value.astype(np.float64) for name, value in blobs.items()}
    total = net.SumElements(net.Exp(net.Tanh("out0")), "total")
    forward = core.Net(net.Proto())
    net.AddGradientOperators([total])
    run(net, blobs, interpret=interpret)
    varied = [f"in{i}" for i, each in enumerate(inputs) if isinstance(each, tuple)]
    for name, got in zip(varied, workspace.FetchBlobs([f"{n}_grad" for n in varied]), strict=True):
        assert_matches(got, numeric_gradient(forward, blobs, total, name), name, 1e-5, 1e-6)


BATCH_NORM = {"s": randn(3), "b": randn(3, seed=1), "m": randn(3, seed=2), "v": randn(3) ** 2}


def test_batch_norm_over_two_halves_is_batch_norm_over_the_whole(interpret):
    x, dy = randn(4, 3, 2), randn(4, 3, 2, seed=1)
    whole = core.Net("whole")
    whole.SpatialBN(["x", "s", "b", "m", "v"], ["y", "m", "v", "sm", "siv"], is_test=0)
    whole.AddGradientOperators({"y": "y_grad"})
    run(whole, BATCH_NORM | {"x": x, "y_grad": dy})
    names = ["y", "m", "v", "x_grad", "s_grad", "b_grad"]
    expected = workspace.FetchBlobs(names)

    net = core.Net("halves")
    halves = net.Split("x", ["x0", "x1"], axis=0)
    statistics = [net.ChannelStats(half, [half + "_sum", half + "_squares"]) for half in halves]
    sums = [net.Sum(list(each)) for each in zip(*statistics, strict=True)]
    for half, running in zip(halves, [["m0", "v0"], ["m", "v"]], strict=True):
        outputs = [half + "_y", *running, half + "_sm", half + "_siv"]
        net.SpatialBN([half, *BATCH_NORM, *sums], outputs, is_test=0, num_batches=2)
    net.Concat(["x0_y", "x1_y"], ["y", "sizes"], axis=0)
    net.AddGradientOperators({"y": "y_grad"})
    run(net, BATCH_NORM, interpret=interpret)
    for name, want in zip(names, expected, strict=True):
        assert_matches(workspace.FetchBlob(name), want, name)


def test_batch_norm_gradient_in_test_mode_reads_the_running_variance(interpret):
    net = core.Net("frozen")
    net.SpatialBNGradient(["x", "s", "dy", "m", "v"], ["dx", "ds", "db"], is_test=1)
    x, dy = randn(2, 3, 2, 2), randn(2, 3, 2, 2, seed=1)
    run(net, BATCH_NORM | {"x": x, "dy": dy}, interpret=interpret)
    s, m, v = (BATCH_NORM[name][:, None, None] for name in "smv")
    std = np.sqrt(v + np.float32(1e-5))
    assert_matches(workspace.FetchBlob("dx"), dy * s / std)
    assert_matches(workspace.FetchBlob("ds"), (dy * (x - m) / std).sum((0, 2, 3)))


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "shape"),
    [
        ("InstanceNorm", [(0, 2, 3, 3), (2,), (2,)], {}, (0, 2, 3, 3)),
        ("GroupNorm", [(0, 3, 4), (4,), (4,)], {"group": 2, "order": "NHWC"}, (0, 3, 4)),
        ("LayerNorm", [(0, 3)], {"outputs": 3}, (0, 3)),
        ("RMSNorm", [(0, 3), (3,), (3,)], {"outputs": 2}, (0, 3)),
        ("AffineChannel", [(0, 2, 3), (2,), (2,)], {"is_learnable": 1}, (0, 2, 3)),
        ("ElementwiseLinear", [(0, 2), (2,), (2,)], {}, (0, 2)),
        ("FCTransposed", [(0, 2), (2, 3), (3,)], {}, (0, 3)),
        ("CosineSimilarity", [(0, 2), (0, 2)], {}, (0,)),
        ("LC", [(0, 1, 2, 2), (1, 1, 3, 1, 2, 2)], {"kernel": 2}, (0, 3, 1, 1)),
        ("Im2Col", [(0, 1, 2, 2)], {"kernel": 2}, (0, 4, 1, 1)),
        ("LpPool", [(0, 1, 2, 2)], {"kernel": 2}, (0, 1, 1, 1)),
        ("PadImage", [(0, 1, 2, 2)], {"pad": 1, "mode": "edge"}, (0, 1, 4, 4)),
        ("ResizeNearest", [(0, 1, 2, 2)], {"width_scale": 2}, (0, 1, 2, 4)),
        ("UpsampleBilinear", [(0, 1, 2, 2)], {"width_scale": 2}, (0, 1, 2, 4)),
        ("RoIAlign", [(1, 2, 3, 3), (0, 5)], {}, (0, 2, 1, 1)),
    ],
)
def test_empty_batch(op_type, inputs, arguments, shape, interpret):
    net, blobs = net_of(op_type, inputs, **arguments)
    grads = net.AddGradientOperators(["out0"])
    run(net, blobs, interpret=interpret)
    assert workspace.FetchBlob("out0").shape == shape
    for name in filter(grads.__contains__, blobs):
        assert_matches(workspace.FetchBlob(grads[name]), np.zeros_like(blobs[name]), name)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("GroupNorm", [(1, 6, 2), (6,), (6,)], {"group": 4}, "group=4 equal groups"),
        ("InstanceNorm", [(1, 2, 3), (3,), (3,)], {}, r"scale 'in1'.*shape \(2,\)"),
        ("LayerNorm", [(2, 3)], {"elementwise_affine": 1}, "scale and bias"),
        ("LC", [(1, 1, 3, 3), (4, 1, 2, 2)], {"kernel": 2}, r"\(2, 2, filters, 1, 2, 2\)"),
        ("Col2Im", [(1, 4, 3, 3), (1, 1, 3, 3)], {"kernel": 2}, r"shape \(1, 4, 2, 2\)"),
        ("BatchMatMul", [(3,), (2, 2)], {}, "inner size of 3"),
        ("DotProductWithPadding", [(1, 2), (1, 3)], {"replicate": 1}, "a multiple"),
        ("PadImage", [(1, 1, 2, 2)], {"pad": 2, "mode": "reflect"}, "to reflect them"),
        ("PadImage", [(1, 1, 2, 2)], {"pad": 1, "mode": "edges"}, "Did you mean 'edge'"),
        ("ResizeNearest", [(1, 1, 2, 2), np.float32([1, -2])], {}, "positive numbers"),
        ("RoIAlign", [(1, 1, 4, 4), ROIS], {}, "row 0.*one of the 1 images"),
        ("RoIAlign", [(1, 1, 4, 4), np.float32([[0, 0, np.inf, 1]])], {}, "finite box"),
        ("PairWiseLoss", [(3,), (3,), np.int32([2, 2])], {}, "do not split 3 scores"),
        ("SpatialSoftmaxWithLoss", [(1, 2, 1, 1), np.int32([2])], {"outputs": 2}, "-1 to 1"),
    ],
)
def test_bad_input_is_named(op_type, inputs, arguments, message, interpret):
    with pytest.raises(brew.OperatorError, match=message):
        run(*net_of(op_type, inputs, **arguments), interpret=interpret)
