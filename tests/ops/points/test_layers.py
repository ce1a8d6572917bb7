"""Sparse layers against their dense equivalents, and the ways into and out of a `SparseBlob`."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import brew
from brew import workspace
from tests.support.common import assert_matches, randn, run
from tests.support.sparse import HELPERS, random_coords

fetch = workspace.FetchBlob


def cells(dense, coords):
    return dense.movedim(1, -1)[tuple(coords.T)]


def densified(features, coords, shape, empty=0.0):
    dense = features.new_full((2, *shape, features.shape[1]), empty)
    return dense.index_put(tuple(torch.tensor(coords.T).long()), features).movedim(-1, 1)


def random_window(random, kind, axes):
    def sizes(low, high):
        return random.integers(low, high + 1, axes).tolist()

    if kind == "subm_conv":
        return {"kernel": [2 * n + 1 for n in sizes(0, 2)], "dilation": sizes(1, 2)}
    window = {
        "kernel": sizes(1, 4),
        "stride": sizes(1, 3),
        "pad": sizes(0, 2),
        "dilation": sizes(1, 2),
    }
    if kind == "transposed_conv":
        window["adj"] = [int(random.integers(stride)) for stride in window["stride"]]
    return window


def dense_convolution(kind, dense, w, window, out_shape):
    axes, kernel, dilation = dense.ndim - 2, window["kernel"], window["dilation"]
    stride = window.get("stride", [1] * axes)
    pad = window.get("pad", [d * (k // 2) for k, d in zip(kernel, dilation, strict=True)])
    if kind not in ("transposed_conv", "inverse_conv"):
        w = w.movedim((-1, -2), (0, 1))
        return getattr(F, f"conv{axes}d")(dense, w, None, stride, pad, dilation)
    transpose = getattr(F, f"conv_transpose{axes}d")
    whole = F.pad(
        transpose(
            dense.contiguous(),
            w.movedim((-2, -1), (0, 1)).contiguous(),
            None,
            stride,
            0,
            0,
            1,
            dilation,
        ),
        [0, 4] * axes,
    )
    return whole[(..., *(slice(p, p + n) for p, n in zip(pad, out_shape, strict=True)))]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", HELPERS)
def test_layer_equals_the_dense_one(kind, seed):
    random = np.random.default_rng([seed, len(kind)])
    axes, dtype = 2 + seed % 2, np.float64 if seed % 4 > 1 else np.float32
    dim_in, dim_out = random.choice([1, 3, 8, 13, 16, 33, 40], 2).tolist()
    shape, window = random.integers(7, 10, axes).tolist(), random_window(random, kind, axes)
    model, options, blobs = brew.ModelHelper(), dict(window), {}
    if kind == "inverse_conv":
        options["onto"] = fine = brew.SparseBlob("fine", "unread", shape)
        shape = brew.sparse_max_pool(brew.ModelHelper(), fine, "pool", **window).spatial_shape
        blobs["fine"] = random_coords(random, 60, fine.spatial_shape)
    coords = random_coords(random, random.integers(1, 120), shape)
    blobs |= {"coords": coords, "x": random.standard_normal((len(coords), dim_in)).astype(dtype)}
    if kind != "max_pool":
        options |= {"dim_in": dim_in, "dim_out": dim_out}
        blobs["y_w"] = random.standard_normal((*window["kernel"], dim_in, dim_out)).astype(dtype)
        blobs["y_b"] = random.standard_normal(dim_out).astype(dtype)
    y = HELPERS[kind](model, brew.SparseBlob("coords", "x", shape), "y", **options)
    grads = model.AddGradientOperators({y.features: model.net.Sin(y.features, "dy")})
    run(model.net, blobs)

    floats = [name for name in ("x", "y_w", "y_b") if name in blobs]
    x, *params = leaves = [torch.tensor(blobs[name]).double().requires_grad_() for name in floats]
    out_coords, occupied = fetch(y.coords), densified(torch.ones(len(x), 1), coords, shape)
    if kind in ("subm_conv", "inverse_conv"):
        assert_matches(out_coords, blobs.get("fine", coords))
    else:
        ones = torch.ones(*window["kernel"], 1, 1)
        reached = dense_convolution(kind, occupied, ones, window, y.spatial_shape)[:, 0]
        assert reached.shape[1:] == y.spatial_shape
        assert sorted(out_coords.tolist()) == (reached > 0.5).nonzero().tolist()
    if kind == "max_pool":
        pads = np.repeat(window["pad"][::-1], 2).tolist()
        padded = F.pad(densified(x, coords, shape, -np.inf), pads, value=-np.inf)
        pool = getattr(F, f"max_pool{axes}d")
        want = cells(
            pool(padded, window["kernel"], window["stride"], 0, window["dilation"]), out_coords
        )
    else:
        dense = dense_convolution(
            kind, densified(x, coords, shape), params[0], window, y.spatial_shape
        )
        want = cells(dense, out_coords) + params[1]
    want.backward(torch.tensor(fetch("dy")).double())
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if dtype is np.float32 else {"rtol": 0, "atol": 1e-11}
    assert_matches(fetch("y"), want.detach().numpy().astype(dtype), **tolerance)
    for name, leaf in zip(floats, leaves, strict=True):
        assert_matches(fetch(grads[name]), leaf.grad.numpy().astype(dtype), name, **tolerance)


def test_more_than_256_taps():
    model, coords = brew.ModelHelper(), random_coords(np.random.default_rng(0), 90, [7, 7, 7])
    brew.submanifold_conv(
        model, brew.SparseBlob("coords", "x", [7, 7, 7]), "y", 2, 3, 7, no_bias=True
    )
    x, w = randn(90, 2), randn(7, 7, 7, 2, 3)
    run(model.net, {"coords": coords, "x": x, "y_w": w})
    dense = densified(torch.tensor(x), coords, [7, 7, 7])
    want = F.conv3d(dense, torch.tensor(w).movedim((-1, -2), (0, 1)), padding=3)
    assert_matches(fetch("y"), cells(want, coords).numpy())
    assert fetch("y_neighbors_kernel_index").max() > 255


@pytest.mark.parametrize("kind", ["conv", "subm_conv", "transposed_conv"])
def test_a_huge_grid_gives_what_a_small_one_does(kind):
    coords, results = random_coords(np.random.default_rng(0), 200, [8, 8, 8]), []
    options = {} if kind == "subm_conv" else {"stride": 2}
    for side, offset in ((20, 4), (40_000, 39_984)):
        model = brew.ModelHelper()
        x = brew.SparseBlob("coords", "x", [side] * 3)
        HELPERS[kind](model, x, "y", 2, 2, 3, no_bias=True, **options)
        moved = coords + np.array([0, offset, offset, offset])
        run(model.net, {"coords": moved, "x": randn(200, 2), "y_w": randn(3, 3, 3, 2, 2)})
        results.append(fetch("y"))
    np.testing.assert_array_equal(*results)


def rulebooks(model):
    return sum(op.type == "Rulebook" for op in model.net.Proto().op)


def test_layers_of_one_geometry_share_a_rulebook():
    model, x = brew.ModelHelper(), brew.SparseBlob("coords", "x", [8, 8])
    a = brew.relu(model, brew.submanifold_conv(model, x, "a", 2, 2, 3), "a")
    b = brew.submanifold_conv(model, a, "b", 2, 2, [3, 3], dilation=(1, 1))
    assert rulebooks(model) == 1
    down = brew.sparse_conv(model, b, "down", 2, 2, 3, stride=2)
    pool = brew.sparse_max_pool(model, x, "pool", 3, stride=2)
    assert (rulebooks(model), down.coords) == (2, pool.coords)
    brew.submanifold_conv(model, down, "c", 2, 2, 3)
    brew.submanifold_conv(model, x, "d", 2, 2, 3, dilation=2)
    assert rulebooks(model) == 4
    model.net.Copy("other_coords", "coords")
    brew.submanifold_conv(model, x, "e", 2, 2, 3)
    assert rulebooks(model) == 5


def test_a_reused_layer_name_shares_weights_but_overwrites_no_sites():
    model = brew.ModelHelper()
    with brew.core.NameScope("net"):
        first = brew.sparse_conv(model, brew.SparseBlob("coords", "x", [9, 9]), "y", 2, 2, 3)
        second = brew.sparse_conv(model, first, "y", 2, 2, 3)
    assert model.params == ["net/y_w", "net/y_b"]
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"net/coords": np.array([[0, 4, 4]]), "net/x": randn(1, 2)})
    assert (len(fetch(first.coords)), len(fetch(second.coords))) == (9, 25)


def test_dense_helpers_work_on_the_features():
    model, x = brew.ModelHelper(), brew.SparseBlob("coords", "x", (6, 6))
    normal = brew.spatial_bn(model, x, "normal", 3, is_test=False)
    positive = brew.relu(model, blob_in=normal, blob_out=normal)
    kept = brew.dropout(model, positive, "kept", ratio=0.5, is_test=False)
    shortcut = brew.sparse_conv(model, x, "shortcut", 3, 3, 1)
    both = brew.concat(model, [brew.sum(model, [kept, shortcut], "sum"), x], "both")
    assert both == ("coords", "both", (6, 6))
    workspace.RunNetOnce(model.param_init_net)
    features = randn(30, 3)
    run(model.net, {"coords": random_coords(np.random.default_rng(0), 30, (6, 6)), "x": features})
    want = 2 * np.maximum((features - features.mean(0)) / features.std(0), 0) * fetch("_kept_mask")
    want += features @ fetch("shortcut_w")[0, 0]
    assert_matches(fetch("both"), np.hstack([want, features]), atol=1e-4)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_to_dense_and_back(order, interpret):
    model, shape = brew.ModelHelper(arg_scope={"order": order}), (4, 5, 6)
    x = brew.SparseBlob("coords", "x", shape)
    dense = brew.sparse_to_dense(model, x, "dense", batch_size=3)
    found = brew.dense_to_sparse(model, dense, "found", shape)
    same = brew.dense_to_sparse(model, dense, "same", onto=x)
    brew.sparse_to_dense(model, x, "shortest")
    grads = model.AddGradientOperators({found.features: "found", same.features: "same"})
    coords, features = random_coords(np.random.default_rng(0), 30, shape), randn(30, 2)
    run(model.net, {"coords": coords, "x": features}, interpret=interpret)
    want = densified(torch.tensor(features), coords, shape).movedim(1, 1 if order == "NCHW" else -1)
    assert_matches(fetch("shortest"), want.numpy())
    assert_matches(fetch("dense"), torch.cat([want, 0 * want[:1]]).numpy())
    ascending = np.lexsort(coords.T[::-1])
    assert_matches(fetch(found.coords), coords[ascending])
    assert_matches(fetch("found"), features[ascending])
    assert_matches(fetch("same"), features)
    assert_matches(fetch(grads["x"]), 2 * features)


@pytest.mark.parametrize("mode", ["average", "max"])
def test_global_pooling(mode):
    model = brew.ModelHelper()
    y = brew.sparse_global_pool(model, brew.SparseBlob("coords", "x", (9, 9)), "y", 4, mode)
    grads = model.AddGradientOperators({y: "dy"})
    coords = random_coords(np.random.default_rng(0), 40, (9, 9)) * np.int32([2, 1, 1])
    x, dy = torch.tensor(randn(40, 3) - 5, requires_grad=True), randn(4, 3)
    run(model.net, {"coords": coords, "x": x, "dy": dy})
    reduce = torch.mean if mode == "average" else torch.amax
    rows = [x[coords[:, 0] == item] for item in range(4)]
    want = torch.stack([reduce(each, 0) if len(each) else torch.zeros(3) for each in rows])
    want.backward(torch.tensor(dy))
    assert_matches(fetch(y), want.detach().numpy())
    assert_matches(fetch(grads["x"]), x.grad.numpy())


@pytest.mark.parametrize(
    "mode, merged, slopes", [("average", 3, [1, 0.5, 0, 0.5, 0, 1]), ("max", 4, [1, 0, 0, 1, 0, 1])]
)
def test_voxelize(mode, merged, slopes):
    model = brew.ModelHelper()
    options = {"origin": (-1, 0), "batch": "batch", "mode": mode, "drop_outside": True}
    x = brew.voxelize(model, "points", "colour", "x", (4, 4), 0.5, **options)
    grads = model.AddGradientOperators([x.features])
    points = [[0.9, 0.1], [-0.2, 1.2], [-1.1, 0], [-0.4, 1], [np.nan, 0], [-0.2, 1.2]]
    colour = np.arange(1, 7, dtype=np.float32)[:, None]
    run(model.net, {"points": np.array(points), "colour": colour, "batch": np.int32([0] * 5 + [1])})
    assert fetch(x.coords).tolist() == [[0, 1, 2], [0, 3, 0], [1, 1, 2]]
    assert fetch("x")[:, 0].tolist() == [merged, 1, 6]
    assert fetch("x_site_of_point").tolist() == [1, 0, -1, 0, -1, 2]
    assert fetch(grads["colour"])[:, 0].tolist() == slopes


@pytest.mark.parametrize(
    ("points", "origin", "cells"),
    [
        # On a map grid, float32 would move the origin by two cells.
        (np.float64([[500000.17, 5400000.25]]), (500000.12, 5400000.2), [[0, 0]]),
        (np.float64([[0.1, 0.3], [0.35, 0.35]]), (0.1, 0.3), [[0, 0], [2, 0]]),
        (np.float32([[0.7, 0.9]]), (0.7, 0.9), [[0, 0]]),
        (np.float64([[0.1, 0.5]]), 0, [[1, 5]]),
        (np.float32([[0.1, 0.5]]), 0, [[1, 5]]),
    ],
)
def test_voxelize_keeps_the_precision_of_the_points(points, origin, cells, tmp_path):
    model = brew.ModelHelper()
    x = brew.voxelize(model, "points", "points", "x", (9, 9), 0.1, origin)
    brew.export(model, tmp_path, ["points"], [x.coords])
    assert brew.load(tmp_path).run([points])[0][:, 1:].tolist() == cells


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("cells", "size", "origin"), [(1600, 0.05, -40), (40, 0.1, -3), (496, 0.16, -39.68), (3, 1, -3)]
)
def test_the_last_point_below_the_upper_bound_is_in_the_last_cell(cells, size, origin, dtype):
    model, end = brew.ModelHelper(), dtype(origin + cells * size)
    x = brew.voxelize(model, "points", "points", "x", (cells,) * 2, size, origin, drop_outside=True)
    run(model.net, {"points": dtype([[np.nextafter(end, dtype(-np.inf)), origin], [end, origin]])})
    assert fetch(x.coords).tolist() == [[0, cells - 1, 0]]
    assert fetch("x_site_of_point").tolist() == [0, -1]


def test_dropped_points_get_zeros_on_the_way_back(interpret):
    model = brew.ModelHelper()
    x = brew.voxelize(model, "points", "colour", "x", (4, 4), 1.0, drop_outside=True)
    grads = model.AddGradientOperators([brew.devoxelize(model, brew.relu(model, x, "y"), "back")])
    points, colour = np.float32([[1, 1], [99, 1], [3, 2], [1, 1]]), np.float32([[1], [2], [3], [7]])
    run(model.net, {"points": points, "colour": colour}, interpret=interpret)
    assert fetch("back")[:, 0].tolist() == [4, 0, 3, 4]
    assert fetch(grads["colour"])[:, 0].tolist() == [1, 0, 1, 1]
    run(model.net, {"points": points + 50}, interpret=interpret)
    assert fetch("back").tolist() == [[0]] * 4


def test_other_ways_back_from_voxels_are_refused():
    model = brew.ModelHelper()
    x = brew.voxelize(model, "points", "points", "x", (4, 4), 1.0, drop_outside=True)
    with pytest.raises(brew.BrewError, match="sparse_inverse_conv"):
        brew.devoxelize(model, brew.sparse_max_pool(model, x, "pool", 2, stride=2), "back")
    model.net.Gather([x.features, "x_site_of_point"], "back")
    run(model.net, {"points": np.float32([[3, 2], [1, 1]])})
    assert fetch("back").tolist() == [[3, 2], [1, 1]]
    with pytest.raises(brew.OperatorError, match="devoxelize"):
        run(model.net, {"points": np.float32([[3, 2], [9, 1]])})


def test_a_nan_reaches_only_the_rows_that_link_to_it():
    model, x = brew.ModelHelper(), brew.SparseBlob("coords", "x", (1, 9))
    brew.submanifold_conv(model, x, "conv", 1, 1, (1, 3))
    brew.sparse_max_pool(model, x, "pool", (1, 3), stride=3)
    workspace.RunNetOnce(model.param_init_net)
    coords = np.array([[0, 0, at] for at in (0, 1, 2, 4)])
    run(model.net, {"coords": coords, "x": np.float32([[1], [np.nan], [2], [-np.inf]])})
    assert np.isnan(fetch("conv")[:, 0]).tolist() == [True, True, True, False]
    np.testing.assert_array_equal(fetch("pool")[:, 0], [np.nan, -np.inf])
