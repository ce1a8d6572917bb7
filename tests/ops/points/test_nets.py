"""Whole sparse nets: a new number of sites on every step, files, and bad input."""

import re
import tracemalloc

import numpy as np
import pytest
import torch

import brew
from brew import optimizer, workspace
from brew.plan import stages
from tests.support.common import assert_matches, feed, randn, run
from tests.support.sparse import random_coords, random_list, run_list

SHAPE = (16, 16, 16)
fetch = workspace.FetchBlob


def segmenter(build=optimizer.build_adam, channels=4, storage=None):
    """Dense operators before, between and after the sparse ones, and beside them on the labels."""
    model = brew.ModelHelper("segmenter", storage=storage)
    x = brew.fc(model, brew.SparseBlob("coords", "x", SHAPE), "embedded", 2, channels)
    x = brew.submanifold_conv(model, x, "conv", channels, channels, 3)
    x = brew.relu(model, brew.spatial_bn(model, x, "normal", channels), "normal")
    coarse = brew.sparse_max_pool(model, x, "pool", 2, stride=2)
    coarse = brew.dropout(model, coarse, "dropped", is_test=False)
    back = brew.sparse_inverse_conv(model, coarse, "back", channels, channels, 2, stride=2, onto=x)
    logits = brew.fc(model, brew.sum(model, [x, back], "sum"), "logits", channels, 2)
    label = model.net.Cast("truth", "label", to=brew.core.DataType.INT32)
    _, loss = model.net.SoftmaxWithLoss([logits.features, label], ["prob", "loss"])
    model.AddGradientOperators([loss])
    brew.accuracy(model, ["prob", label], "accuracy")
    optimizer.add_weight_decay(model, 1e-4)
    build(model, 0.05 if build is optimizer.build_adam else 0.3)
    workspace.RunNetOnce(model.param_init_net)
    return model


def cloud(sites):
    x = randn(sites, 2)
    coords = random_coords(np.random.default_rng(sites), sites, SHAPE)
    return {"coords": coords, "x": x, "truth": x[:, 0] > 0}


def train(model, sizes):
    for sites in sizes:
        feed(cloud(sites))
        workspace.RunNet(model.net)


@pytest.fixture
def plans(monkeypatch):
    """The types of the operators in each plan that is made."""
    made, plan = [], stages.Plan.__init__

    def counted(self, program, *others, **keywords):
        made.append([node.definition.type for node in program.nodes])
        plan(self, program, *others, **keywords)

    monkeypatch.setattr(stages.Plan, "__init__", counted)
    return made


@pytest.mark.parametrize(
    "build, update, keep, storage",
    [
        (optimizer.build_adam, "Adam", None, None),
        (optimizer.build_sgd, "WeightedSum", ["loss", "accuracy", "conv"], None),
        (optimizer.build_adam, "Adam", ["loss", "accuracy", "conv"], "float16"),
    ],
)
def test_new_sites_need_no_new_plan(plans, build, update, keep, storage):
    model = segmenter(build, storage=storage)
    workspace.CreateNet(model.net, keep=keep)
    train(model, [50])
    first, loss = len(plans), fetch("loss")
    train(model, [0, 1, *range(60, 400, 7)])
    assert len(plans) == first
    assert fetch("conv").dtype == (storage or "float32")
    assert sum(types.count(update) for types in plans) >= len(model.params)
    assert fetch("loss") < loss / 2 and fetch("accuracy") > 0.85


def test_features_changed_in_place_need_no_plan(plans):
    model, x = brew.ModelHelper(), brew.SparseBlob("coords", "x", SHAPE)
    x = brew.dropout(model, brew.relu(model, x, x), x, is_test=False)
    brew.sparse_max_pool(model, brew.fc(model, x, "wide", 2, 3), "pool", 2)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    train(model, [5, 6])
    assert not plans


@pytest.mark.parametrize("bridge", ["dense", "global"])
def test_a_dense_head_is_planned_once(plans, bridge):
    model = brew.ModelHelper()
    x = brew.sparse_conv(model, brew.SparseBlob("coords", "x", SHAPE), "conv", 2, 3, 4, stride=4)
    if bridge == "dense":
        logits = brew.fc(model, brew.sparse_to_dense(model, x, "dense"), "logits", 3 * 64, 2)
    else:
        logits = brew.fc(model, brew.sparse_global_pool(model, x, "global"), "logits", 3, 2)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])[1]])
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("label", np.int32([0, 1]))
    workspace.CreateNet(model.net)
    train(model, range(30, 40))
    assert sum(types.count("FC") + types.count("FCGradient") for types in plans) == 2


def test_memory_does_not_grow():
    model = segmenter(channels=64)
    workspace.CreateNet(model.net, keep=["loss"])
    train(model, [50])
    tracemalloc.start()
    train(model, [2500])
    one_step = tracemalloc.get_traced_memory()[1]
    train(model, range(1200, 2400, 60))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2 * one_step


def test_planned_and_interpreted_training_agree():
    results = []
    for options in ({"interpret": True}, {"keep": ["loss"]}):
        workspace.ResetWorkspace()
        brew.seed(0)
        model = segmenter(optimizer.build_sgd)
        workspace.CreateNet(model.net, **options)
        train(model, [70, 40, 90])
        results.append(workspace.FetchBlobs([*model.GetAllParams(), "loss"]))
    for want, got in zip(*results, strict=True):
        assert_matches(got, want)
    with pytest.raises(brew.BlobError, match="Add it to keep"):
        fetch("pool")


def test_a_failed_step_changes_no_state_and_leaves_nothing_stale():
    model = segmenter()
    workspace.CreateNet(model.net)
    train(model, [50])
    before = workspace.FetchBlobs(model.GetAllParams())
    feed(cloud(60) | {"truth": np.zeros(50, bool)})
    with pytest.raises(brew.OperatorError, match="label"):
        workspace.RunNet(model.net)
    for want, got in zip(before, workspace.FetchBlobs(model.GetAllParams()), strict=True):
        np.testing.assert_array_equal(got, want)
    with pytest.raises(brew.BlobError, match="did not finish"):
        fetch("loss")


def test_checkpoint_and_export(tmp_path):
    model = segmenter()
    workspace.CreateNet(model.net)
    train(model, [50, 80])
    brew.save_checkpoint(model, tmp_path / "run.ckpt")
    train(model, [90, 60])
    want = workspace.FetchBlobs(model.GetAllParams())
    workspace.ResetWorkspace()
    model = brew.load_checkpoint(tmp_path / "run.ckpt")
    workspace.CreateNet(model.net)
    train(model, [90, 60])
    for straight, resumed in zip(want, workspace.FetchBlobs(model.GetAllParams()), strict=True):
        np.testing.assert_array_equal(resumed, straight)
    brew.export(model, tmp_path / "net", inputs=["coords", "x"], outputs=["logits", "conv"])
    predictor, data = brew.load(tmp_path / "net"), cloud(33)
    results = predictor(coords=data["coords"], x=data["x"])
    assert predictor(coords=data["coords"][:0], x=data["x"][:0])["logits"].shape == (0, 2)
    train(model, [33])
    assert_matches(results["conv"], fetch("conv"))


def test_a_torch_module_gets_the_same_gradients(tmp_path):
    model = brew.ModelHelper()
    x = brew.submanifold_conv(model, brew.SparseBlob("coords", "x", SHAPE), "a", 2, 3, 3)
    y = brew.sparse_max_pool(model, brew.relu(model, x, x), "b", 4, stride=4)
    y = brew.sparse_inverse_conv(model, y, "c", 3, 2, 4, stride=4, onto=x)
    grads = model.AddGradientOperators([brew.sparse_global_pool(model, y, "d")])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, data := cloud(200))
    brew.export(model, tmp_path, inputs=["coords", "x"], outputs=["d"])
    module, features = brew.load(tmp_path).to_torch(), torch.tensor(data["x"], requires_grad=True)
    module(torch.tensor(data["coords"]), features).sum().backward()
    leaves = dict(module.named_parameters()) | {"x": features}
    assert set(leaves) == {"x", *model.params}
    for name, leaf in leaves.items():
        assert_matches(leaf.grad.numpy(), fetch(grads[name]), name)


def test_an_empty_cloud(interpret):
    model = brew.ModelHelper()
    x = brew.voxelize(model, "points", "points", "x", SHAPE, 1.0)
    y = brew.sparse_conv(
        model, brew.submanifold_conv(model, x, "a", 3, 2, 3), "b", 2, 2, 2, stride=2
    )
    y = brew.sparse_max_pool(
        model, brew.sparse_conv_transpose(model, y, "c", 2, 2, 2, 2), "d", 2, 2
    )
    y = brew.sparse_inverse_conv(model, y, "e", 2, 2, 2, stride=2, onto=x)
    y = brew.dense_to_sparse(model, brew.sparse_to_dense(model, y, "f"), "g", SHAPE)
    grads = model.AddGradientOperators([brew.sparse_global_pool(model, y, "h", batch_size=2)])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"points": np.empty((0, 3), np.float32)}, interpret=interpret)
    assert fetch("h").tolist() == [[0, 0], [0, 0]]
    assert fetch(grads["points"]).shape == (0, 3)
    for param in model.params:
        assert_matches(fetch(grads[param]), np.zeros_like(fetch(param)))


def refused(*parts):
    return pytest.raises(brew.BrewError, match="(?s)" + ".*".join(map(re.escape, parts)))


@pytest.mark.parametrize(
    "row, message",
    [
        ([0, 1, 1], "holds (0, 1, 1) in row 0 and again in row 2"),
        ([0, 5, 0], "holds (0, 5, 0) in row 2, but expected a batch item and then a cell"),
        ([0, 0, -1], "holds (0, 0, -1) in row 2"),
        ([0, 2**32, 0], "holds (0, 4294967296, 0) in row 2"),
        ([-1, 0, 0], "holds (-1, 0, 0) in row 2, but expected it to start with a batch item"),
    ],
)
@pytest.mark.parametrize("layer", ["pool", "dense", "onto"])
def test_bad_coordinates_name_the_blob_and_the_row(layer, row, message):
    model, x = brew.ModelHelper(), brew.SparseBlob("where", "x", (5, 6))
    if layer == "pool":
        brew.sparse_max_pool(model, x, "y", 2)
    elif layer == "dense":
        brew.sparse_to_dense(model, x, "y")
    else:
        brew.sparse_inverse_conv(model, brew.SparseBlob("good", "x", (4, 5)), "y", 1, 1, 2, onto=x)
    blobs = {"where": np.array([[0, 1, 1], [0, 0, 0], row]), "good": np.int32([[0, 0, 0]])}
    with refused(f"'where' {message}") as error:
        run(model.net, blobs | {"x": randn(3, 1)})
    assert __file__ in str(error.value)


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("neighbors_row_splits", [1, 2, 3, 4], "starts row 0 at 1"),
        ("neighbors_row_splits", [0, 3, 2, 4], "has row 1 run from 3 to 2"),
        (
            "neighbors_row_splits",
            [0, 1, 5, 6],
            "ends row 1 at 5, but expected the rows to end at 4",
        ),
        ("neighbors_row_splits", [0, 1, 2, 3], "ends row 2 at 3"),
        ("neighbors_row_splits", [0, 2**63 - 1, -2, 4], "has row 1 run from"),
        ("neighbors_index", [0, 1, 5, 0], "holds 5 at position 2, in row 2"),
        ("neighbors_index", [-1, 1, 1, 0], "holds -1 at position 0, in row 0"),
        ("neighbors_index", [0, 2**32, 1, 0], "holds 4294967296 at position 1, in row 2"),
        ("neighbors_kernel_index", np.uint8([0, 0, 0, 2]), "holds 2 at position 3, in row 2"),
        ("neighbors_kernel_index", np.uint8([0, 0, 0]), "is uint8 of shape (3,)"),
        ("neighbors_importance", np.ones(3), "is float64 of shape (3,)"),
        ("out_importance", np.ones(5), "is float64 of shape (5,)"),
        ("inp_neighbors_row_splits", [0, 1, 3, 2, 4, 4], "has row 2 run from 3 to 2"),
        (
            "filter",
            randn(2, 4, 2),
            "is float32 of shape (2, 4, 2), but expected shape (kernel..., 3",
        ),
    ],
)
@pytest.mark.parametrize("kind", ["list_conv_transpose", "list_conv_transpose_backprop_filter"])
def test_a_bad_list_names_the_blob_and_the_row(kind, name, values, message):
    blobs = random_list(np.random.default_rng(0), 5, 3, 4, 2, (3, 2))
    blobs["neighbors_row_splits"] = np.array([0, 1, 1, 4])
    with refused(f"{name!r} {message}"):
        run_list(kind, blobs | {name: np.asarray(values)})


@pytest.mark.parametrize("rows", [2, 4])
def test_features_must_have_a_row_for_each_site(rows):
    model = brew.ModelHelper()
    brew.sparse_max_pool(model, brew.SparseBlob("coords", "x", SHAPE), "y", 2)
    with refused(f"'x' is float32 of shape ({rows}, 2), but expected 3 rows", "'coords'"):
        run(model.net, cloud(3) | {"x": randn(rows, 2)})


@pytest.mark.parametrize("helper", [brew.sparse_to_dense, brew.sparse_global_pool])
def test_a_result_that_the_data_makes_too_large_is_refused(helper):
    model = brew.ModelHelper()
    helper(model, brew.SparseBlob("coords", "x", SHAPE), "y")
    with refused("its output would be", "tensor_bytes"):
        run(model.net, {"coords": np.int32([[2 * 10**9, 0, 0, 0]]), "x": randn(1, 64)})


def test_a_point_outside_the_grid_is_refused():
    model = brew.ModelHelper()
    brew.voxelize(model, "points", "points", "x", (4, 4), 0.5)
    with refused("'points' holds (2, 1) in row 1", "from (0, 0) to under (2, 2)", "drop_outside"):
        run(model.net, {"points": np.float32([[1, 1], [2, 1]])})


def test_mistakes_are_refused_when_the_layer_is_built():
    model, x = brew.ModelHelper(), brew.SparseBlob("coords", "x", (8, 8))
    coarse = brew.sparse_max_pool(model, x, "pool", 2, stride=2)
    with refused("kernels is (2, 2)", "odd"):
        brew.submanifold_conv(model, x, "y", 1, 1, 2)
    with refused("stride is (1, 2, 3)", "2 of them"):
        brew.sparse_conv(model, x, "y", 1, 1, 3, stride=(1, 2, 3))
    with refused("makes a grid of (0, 0) from (8, 8)"):
        brew.sparse_max_pool(model, x, "y", 9)
    with refused("makes a grid of (7, 7) from (8, 8), but the input's is (4, 4)"):
        brew.sparse_inverse_conv(model, coarse, "y", 1, 1, 2, onto=x)
    with refused("onto is None"):
        brew.sparse_inverse_conv(model, coarse, "y", 1, 1, 2, stride=2)
    with refused("'x' lies in one of (8, 8)", "'pool' in one of (4, 4)"):
        brew.sum(model, [x, coarse], "y")
    with refused("is 'x', but expected a brew.SparseBlob"):
        brew.sparse_max_pool(model, "x", "y", 2)
    with refused("at most 2**62 cells"):
        brew.sparse_max_pool(model, x._replace(spatial_shape=[2**30] * 3), "y", 2)
    with pytest.raises(TypeError, match="Pass its features"):
        brew.softmax(model, x, "y")
    assert not model.params
