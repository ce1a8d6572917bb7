"""Attention is recognised from its parts, on both devices, and gives what the parts give."""

import numpy as np
import pytest

from brew import core, workspace
from tests.support import gpu
from tests.support.common import (
    assert_matches,
    assert_plan_matches_interpreter,
    planned_steps,
    randn,
    run,
)

SCALINGS = {
    "none": lambda net, x: x,
    "Scale": lambda net, x: net.Scale(x, "scaled", scale=0.3),
    "Mul": lambda net, x: net.Mul(["factor", x], "scaled"),
    "Div": lambda net, x: net.Div([x, "factor"], x, broadcast=1),
}


def attention(queries=13, keys=21, width=10, scaling="Scale", mask=None, trans_b=1, shared=False):
    """Two examples of three heads, split from the columns. The heads may share keys and values."""
    net, own = core.Net("attention"), 1 if shared else 3
    blobs = {"q": randn(2, queries, 3, width), "k": randn(2, keys, own, width, seed=1)}
    blobs |= {"v": randn(2, keys, own, width + 7), "factor": np.float32([1.7])}
    q, v = (net.Transpose(name, f"{name}_t", axes=[0, 2, 1, 3]) for name in "qv")
    k = net.Transpose("k", "k_t", axes=[0, 2, 1, 3] if trans_b else [0, 2, 3, 1])
    x = SCALINGS[scaling](net, net.BatchMatMul([q, k], "scores", trans_b=trans_b, broadcast=1))
    if mask:
        shape = {"causal": (queries, keys), "padding": (2, 1, 1, keys), "keys": (keys,)}[mask]
        blobs["mask"] = np.where(randn(*shape) > 0.5, -np.inf, randn(*shape, seed=3))
        blobs["mask"][..., 0] = 0
        x = net.Add(["mask", x] if mask == "keys" else [x, "mask"], "masked")
    y = net.BatchMatMul([net.Softmax(x, "p", axis=3), v], "mixed", broadcast=1)
    net.Transpose(y, "y", axes=[0, 2, 1, 3])
    return net, {name: x for name, x in blobs.items() if net.UsesBlob(name)}


CASES = [
    {},
    {"scaling": "none", "mask": "causal", "trans_b": 0},
    {"scaling": "Mul", "mask": "padding", "shared": True},
    {"scaling": "Div", "mask": "keys"},
    {"queries": 110, "keys": 700, "width": 33, "mask": "causal"},
    {"queries": 50, "keys": 1, "width": 300},
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_one_kernel_for_inference_and_for_training(case):
    net, blobs = attention(**case)
    for keep in ["y"], ["y", "p"]:
        workspace.ResetWorkspace()
        assert_plan_matches_interpreter(net, blobs, keep=keep)
        assert set(planned_steps(net)) <= {"Attention", "Transpose"}
    grads = net.AddGradientOperators({"y": "dy"})
    blobs["dy"] = randn(*workspace.FetchBlob("y").shape, seed=2)
    workspace.ResetWorkspace()
    assert_plan_matches_interpreter(net, blobs, keep=["y", *(grads[name] for name in "qkv")])
    # A scale that is a blob has a gradient, which reads the scores.
    assert ("Attention" in planned_steps(net)) == ("factor" not in blobs)


@pytest.mark.parametrize("kept", ["scores", "scaled", "masked"])
def test_scores_that_are_kept_are_made(kept):
    net, blobs = attention(mask="causal")
    assert_plan_matches_interpreter(net, blobs, keep=["y", kept])


def test_a_softmax_over_more_than_the_keys_is_no_attention():
    net, blobs = attention()
    next(op for op in net.Proto().op if op.type == "Softmax").arg[0].i = 2
    assert_plan_matches_interpreter(net, blobs, keep=["y"])


@pytest.mark.parametrize("case", CASES[:4], ids=str)
def test_on_both_devices_a_row_that_is_all_masked_is_not_a_number(case):
    net, blobs = attention(**case | {"mask": "causal"})
    blobs["mask"][4], blobs["mask"][6] = -np.inf, -1e9
    run(net, blobs, interpret=True)
    want = workspace.FetchBlob("y")
    assert np.isnan(want[:, 4]).all() and np.isnan(want).sum() == want[:, 4].size
    run(net, blobs, keep=["y"])
    assert_matches(workspace.FetchBlob("y"), want)
    with gpu.stand_in():
        run(on_gpu := gpu.on_gpu(net), blobs, keep=["y"])
        assert_matches(workspace.FetchBlob("y"), want)
        (plan,) = gpu.plans_of(on_gpu)
    assert "Attention" in [node.operator.definition.type for node in gpu.nodes_of(plan)]
