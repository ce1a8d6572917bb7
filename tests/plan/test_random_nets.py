"""Seeded random nets, on which the plan must leave what the plain interpreter leaves."""

from contextlib import nullcontext

import numpy as np
import pytest

import brew
from brew import optimizer, workspace
from tests.support.common import assert_plan_matches_interpreter, feed, randn
from tests.support.plain_passes import passes_without_kernels

SIDE, RUNS = 7, 3
_CUTS = {"NCHW": [-1, SIDE, SIDE], "NHWC": [SIDE, SIDE, -1]}


def add_layer(model, random, pick, out, channels):
    x, order = pick(), model.arg_scope["order"]
    layer = f"layer{len(model.net.Proto().op)}"
    match random.integers(22):
        case 0:
            y = brew.conv(
                model, x, layer, channels, channels, 3, pad=1, group=int(random.choice([1, 2]))
            )
            return model.net.Copy(y, out) if random.random() < 0.3 else y
        case 1:
            return brew.relu(model, x, out)
        case 2:
            return brew.tanh(model, x, out)
        case 3:
            return brew.dropout(model, x, out, ratio=0.2, is_test=False)
        case 4:
            return brew.lrn(model, x, out, size=3, alpha=0.1, beta=0.75)
        case 5:
            return brew.average_pool(model, x, out, kernel=3, pad=1)
        case 6:
            return brew.max_pool_with_index(model, x, out, kernel=3, pad=1)
        case 7:
            return brew.sum(model, [x, pick()], out)
        case 8:
            return brew.spatial_bn(model, x, layer, channels, is_test=False, epsilon=0.1)
        case 9:
            return brew.transpose(
                model, x, out, axes=[0, 1, 3, 2] if order == "NCHW" else [0, 2, 1, 3]
            )
        case 10:
            y = brew.spatial_bn(model, x, layer, channels, is_test=False, epsilon=0.1)
            return brew.relu(
                model, brew.sum(model, [y, pick()], y) if random.random() < 0.5 else y, y
            )
        case 11:
            y = brew.conv(
                model, x, layer, channels, channels, 3, pad=1, no_bias=random.random() < 0.5
            )
            return model.net.Sigmoid(model.net.Add([pick(), y], y), out)
        case 12:
            return brew.max_pool(model, x, out, kernel=3, pad=1)
        case 13:
            y = brew.concat(model, [x, pick()], f"{layer}_joined")
            return brew.conv(model, y, layer, 2 * channels, channels, 1, activation="Tanh")
        case 14:
            return brew.spatial_bn(model, x, layer, channels, is_test=True)
        case 15:
            y = brew.conv(model, x, layer, channels, channels, 3, pad=1, group=channels)
            return model.net.Swish(y, out)
        case 16:
            return brew.conv_transpose(model, x, layer, channels, channels, 3, pad=1)
        case 17:
            return brew.spatial_gn(model, x, layer, channels, group=2, epsilon=0.1)
        case 18:
            y = model.net.PadImage(x, f"{layer}_padded", pad=1, mode="reflect", order=order)
            return model.net.Slice(y, out, starts=[0] * 4, ends=[-1, *_CUTS[order]])
        case 19:
            scores = model.net.BatchMatMul([x, x], f"{layer}_scores", trans_b=1)
            p = model.net.Softmax(model.net.Scale(scores, scores, scale=0.1), layer, axis=3)
            return model.net.BatchMatMul([p, pick()], out)
        case 20:
            y = brew.conv(model, x, layer, channels, channels, 1)
            return model.net.Mul([model.net.Gelu(y, f"{layer}_gelu"), model.net.Sin(pick())], out)
        case _:
            return model.net.Mul([x, model.net.Sigmoid(pick())], out)


def random_case(seed, random):
    workspace.ResetWorkspace()
    order = ["NCHW", "NHWC"][seed % 2]
    # With the larger number, convolutions are Winograd's.
    channels = 20 if seed % 3 == 1 else 6
    model = brew.ModelHelper(arg_scope={"order": order})
    live = [str(brew.conv(model, "data", "first", 2, channels, 3, pad=1))]

    def pick():
        return live[-1] if random.random() < 0.6 else str(random.choice(live))

    for index in range(random.integers(3, 10)):
        out = pick() if random.random() < 0.5 else f"blob{index}"
        live.append(str(add_layer(model, random, pick, out, channels)))
    logits = brew.fc(model, live[-1], "logits", channels * SIDE * SIDE, 4)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])[1]])
    optimizer.add_weight_decay(model, 0.01)
    optimizer.build_sgd(model, 0.001, momentum=0.9 * (seed % 3 > 0))
    workspace.RunNetOnce(model.param_init_net)
    feed({name: workspace.FetchBlob(name) + np.float32(0.1) for name in model.biases})
    shape = (3, 2, SIDE, SIDE) if order == "NCHW" else (3, SIDE, SIDE, 2)
    blobs = {"data": randn(*shape, seed=seed), "label": np.arange(3, dtype=np.int32)}
    if seed % 7 < 3:
        # A digit on a flat background.
        images = blobs["data"] if order == "NCHW" else blobs["data"].transpose(0, 3, 1, 2)
        images[:, :, 2:], images[:, :, :, 3:] = 0, 0
    if seed % 5 == 0:
        blobs["first_w"] = workspace.FetchBlob("first_w")
    keep = None if seed % 4 < 2 else ["loss", pick()]
    return model.net, blobs, keep


def distances_to_kinks(op, averaged):
    """How far the operator's input is from where its gradient jumps."""
    x = workspace.FetchBlob(op.input[0])
    if op.type == "Relu":
        return np.abs(x[x != 0])
    if any(argument.s == b"NHWC" for argument in op.arg):
        x = x.transpose(0, 3, 1, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)).reshape(-1, 9)
    gaps = np.sort(windows.max(1, keepdims=True) - windows)[:, 1:]
    # An exact tie must survive the plan, unless it is one of sums taken in different orders.
    return gaps if averaged else gaps[gaps != 0]


def rounding_can_flip_a_gradient(net, blobs):
    start = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
    brew.seed(0)
    nearest = np.inf
    for _ in range(RUNS):
        feed(blobs)
        averaged = False
        for op in net.Proto().op:
            averaged |= op.type == "AveragePool"
            if op.type in ("Relu", "MaxPool", "MaxPoolWithIndex"):
                nearest = distances_to_kinks(op, averaged).min(initial=nearest)
            workspace.RunOperatorOnce(op)
    workspace.ResetWorkspace()
    feed(start)
    return nearest < 1e-5


@pytest.mark.parametrize("seed", range(100))
def test_plan_matches_interpreter(seed):
    random = np.random.default_rng(seed)
    net, blobs, keep = random_case(seed, random)
    while rounding_can_flip_a_gradient(net, blobs):
        net, blobs, keep = random_case(seed, random)
    start = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
    for kernels in nullcontext, passes_without_kernels:
        workspace.ResetWorkspace()
        feed(start)
        with kernels():
            assert_plan_matches_interpreter(net, blobs, runs=RUNS, keep=keep)
