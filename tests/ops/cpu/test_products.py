"""Matrix products in the plan, against the interpreter, with operands that lie in any way."""

import numpy as np
import pytest
import torch

from brew import core, workspace
from brew.plan.cpu.placement import Placement
from brew.plan.cpu.site import PlanSite
from tests.support import gpu
from tests.support.both_ways import check_both_ways
from tests.support.common import assert_matches, assert_plan_matches_interpreter, randn, run


@pytest.fixture
def commands(monkeypatch):
    """The type and the task of each command that is planned. No operator may be left to Python."""
    listed, plain = [], PlanSite.run

    def noted(site, kernel, *arguments, **options):
        listed.append((site._node.definition.type, kernel.symbol.rpartition(".")[2]))
        plain(site, kernel, *arguments, **options)

    monkeypatch.setattr(PlanSite, "run", noted)
    monkeypatch.delattr(Placement, "add_call")
    return listed


def shuffled(net, blobs, name, shape, random):
    """A blob of that shape, whose axes lie in memory in a random order."""
    axes = random.permutation(len(shape))
    blobs[name] = randn(*np.array(shape)[np.argsort(axes)], seed=len(blobs))
    return net.Transpose(name, name + "_view", axes=axes.tolist())


def random_product(seed):
    random = np.random.default_rng(seed)
    rows, depth, columns = (int(random.choice([1, 2, 3, 7, 32, 45, 130])) for _ in range(3))
    trans_a, trans_b = random.integers(2, size=2).tolist()
    batch = random.integers(1, 4, random.integers(4))
    shapes = []
    for matrix, turned in (((rows, depth), trans_a), ((depth, columns), trans_b)):
        own = np.where(random.random(len(batch)) < 0.25, 1, batch)[random.choice([0, 0, 0, 1, 3]) :]
        shapes.append([depth] if random.random() < 0.1 else [*own, *matrix[:: 1 - 2 * turned]])
    net, blobs = core.Net("product"), {}
    a, b = (shuffled(net, blobs, *each, random) for each in zip("ab", shapes, strict=True))
    net.BatchMatMul([a, b], "y", trans_a=trans_a, trans_b=trans_b, broadcast=1)
    return net, blobs


@pytest.mark.parametrize("seed", range(120))
def test_random_batched_products(seed, commands):
    check_both_ways(*random_product(seed))


@pytest.mark.parametrize("seed", range(60))
def test_the_gradient_of_batched_products_is_autograds(seed):
    net, blobs = random_product(seed)
    *views, product = net.Proto().op
    leaves = [torch.from_numpy(blobs[name]).requires_grad_() for name in "ab"]
    turned = {each.name: each.i for each in product.arg}
    a, b = (x.permute(*view.arg[0].ints) for x, view in zip(leaves, views, strict=True))
    a = a.mT if turned["trans_a"] and a.ndim > 1 else a
    y = torch.atleast_1d(a @ (b.mT if turned["trans_b"] and b.ndim > 1 else b))
    y.backward(dy := torch.from_numpy(randn(*y.shape, seed=2)))
    net.AddGradientOperators({"y": "dy"})
    run(net, blobs | {"dy": dy}, interpret=True)
    for name, leaf in zip("ab", leaves, strict=True):
        assert_matches(workspace.FetchBlob(name + "_grad"), leaf.grad.numpy(), atol=1e-4)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float16, 1e-2)])
def test_the_gradient_of_a_broadcast_operand_on_both_devices(dtype, error):
    (net := core.Net("product")).BatchMatMul(["a", "b"], "y", broadcast=1)
    net.AddGradientOperators(["y"])
    a, b = randn(2, 3, 4).astype(dtype), randn(4, 5).astype(dtype)
    want = np.broadcast_to(a.sum((0, 1), np.float32)[:, None], b.shape).astype(dtype)
    with gpu.stand_in():
        for each in (net, gpu.on_gpu(net)):
            run(each, {"a": a, "b": b})
            assert_matches(workspace.FetchBlob("b_grad"), want, atol=error)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 400, 300), (2, 300, 530)),
        ((3, 100, 20), (3, 20, 16)),
        ((1, 600), (600, 700)),
        ((40, 60, 9), (9, 12)),
        ((9, 12), (40, 12, 60)),
        ((500, 1, 24), (500, 24, 1)),
    ],
)
def test_products_of_several_blocks(a, b, commands):
    (net := core.Net("large")).BatchMatMul(["a", "b"], "y", broadcast=1)
    check_both_ways(net, {"a": randn(*a), "b": randn(*b, seed=1)})


@pytest.mark.parametrize("seed", range(24))
def test_random_flattened_products(seed, commands):
    random = np.random.default_rng(seed)
    rows, depth, columns = (random.choice([1, 3, 20], random.integers(1, 3)) for _ in range(3))
    a, b = (rows, depth)[:: 1 - seed % 2 * 2], (depth, columns)[:: 1 - (seed & 2)]
    net, blobs = core.Net("product"), {}
    net.MatMul(
        [shuffled(net, blobs, n, np.concatenate(s), random) for n, s in (("a", a), ("b", b))],
        "y", trans_a=seed % 2, trans_b=seed // 2 % 2, axis_a=len(a[0]), axis_b=len(b[0]),
    )  # fmt: skip
    check_both_ways(net, blobs)


@pytest.mark.parametrize("op_type", ["FC", "FCTransposed"])
@pytest.mark.parametrize(("time", "features", "outputs"), [(1, 70, 9), (9, 1, 1), (50, 300, 130)])
def test_fully_connected_products_over_time(op_type, time, features, outputs, commands):
    getattr(net := core.Net("layer"), op_type)(["x", "w", "b"], "y", axis=2)
    w = randn(outputs, features) if op_type == "FC" else randn(features, outputs)
    check_both_ways(net, {"x": randn(2, time, features, seed=1), "w": w, "b": randn(outputs)})


def test_products_follow_a_right_operand_that_is_fed_again():
    (net := core.Net("fed")).BatchMatMul(["a", "b"], "y", broadcast=1)
    run(net, {"a": (a := randn(2, 9, 20)), "b": randn(20, 30)})
    workspace.FeedBlob("b", b := randn(20, 30, seed=1))
    workspace.RunNet(net)
    assert_matches(workspace.FetchBlob("y"), a @ b)


@pytest.mark.parametrize("keys_turned", [False, True])
@pytest.mark.parametrize("queries", [1, 20])
def test_the_products_of_attention_copy_no_heads(queries, keys_turned, commands):
    net = core.Net("attention")

    def heads(name, axes=(0, 2, 1, 3)):
        split, _ = net.Reshape(name, [name + "_split", name + "_shape"], shape=[2, -1, 4, 16])
        return net.Transpose(split, name + "_heads", axes=axes)

    keys = heads("k", (0, 2, 3, 1)) if keys_turned else heads("k")
    scores = net.BatchMatMul([heads("q"), keys], "scores", trans_b=int(not keys_turned))
    mixed = net.Transpose(net.BatchMatMul([scores, heads("v")], "mixed"), "m", axes=(0, 2, 1, 3))
    net.Reshape(mixed, ["y", "shape"], shape=[2, -1, 64])
    blobs = {"q": randn(2, queries, 64), "k": randn(2, 30, 64, seed=1), "v": randn(2, 30, 64)}
    net.AddGradientOperators({"y": "dy"})
    blobs["dy"] = randn(2, queries, 64, seed=2)
    assert_plan_matches_interpreter(net, blobs, keep=["y", "q_grad", "k_grad", "v_grad"])
    assert [task.startswith("_multiply_") for _, task in commands] == [True] * 6


def test_products_copy_no_heads_of_one_example_that_are_stacked(commands):
    net = core.Net("attention")
    heads, _ = net.Reshape(net.Transpose("v", "t", axes=(0, 2, 1, 3)), 2, shape=[4, 30, 16])
    mixed, _ = net.Reshape(net.BatchMatMul(["p", heads], "mixed"), 2, shape=[1, 4, 20, 16])
    net.Reshape(net.Transpose(mixed, "m", axes=(0, 2, 1, 3)), ["y", "shape"], shape=[20, 64])
    blobs = {"p": randn(4, 20, 30), "v": randn(1, 30, 4, 16)}
    assert_plan_matches_interpreter(net, blobs, keep=["y"])
    assert commands == [("BatchMatMul", "_multiply_tiles")]
