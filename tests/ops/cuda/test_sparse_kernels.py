"""The sparse operators' GPU path, on the stand-in, against the CPU's."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, workspace
from brew.runtime.current import current_workspace
from tests.support.common import assert_matches, cases, randn, run
from tests.support.sparse import (
    all_list_operators,
    check_recorded_case,
    random_coords,
    random_list,
    run_list,
    stored,
)

pytest.importorskip("triton")
from tests.support import gpu

KERNELS = {"_sparse_convolve", "_sparse_correlate", "_add_in_order", "_sparse_pool"}
# Each kind of layer and of list. The interpreter takes too long over all of them.
SOME = [
    "conv_2d_dilated",
    "inverse_conv_2d",
    "transposed_conv_2d",
    "subm_conv_2d",
    "max_pool_ties",
    "max_pool_negative",
    "list_conv_no_neighbors",
    "list_conv_flat_filter",
    "list_conv_transpose_flat_filter",
    "list_conv_transpose_backprop_filter_zero_importance_sum",
]


def without_triton():
    return mock.patch("brew.ops.points.neighbour_list._has_triton", return_value=False)


@pytest.mark.parametrize("case", cases(*(f"sparse/{name}" for name in SOME)), ids=repr)
def test_recorded_case_in_triton(case):
    with gpu.stand_in() as log, core.DeviceScope(gpu.CUDA):
        check_recorded_case(case)
    assert log.kernels and log.kernels <= KERNELS


@pytest.mark.parametrize("case", cases("sparse/*"), ids=repr)
def test_recorded_case_without_triton(case):
    with gpu.stand_in() as log, core.DeviceScope(gpu.CUDA), without_triton() as checked:
        check_recorded_case(case)
    assert not log.kernels and checked.called


def results(net, tensors):
    workspace.ResetWorkspace()
    current_workspace().blobs.update(tensors)
    run(net)
    return {name: blob for name, blob in current_workspace().blobs.items() if name not in tensors}


@pytest.mark.parametrize(
    "dtype, tolerance, links, triton",
    [
        (torch.float64, 1e-13, 20, True),
        (torch.float32, 1e-5, 20, True),
        (torch.float16, 2**-9, 20, True),
        (torch.bfloat16, 2**-6, 20, True),
        (torch.float16, 2**-9, 400, False),
    ],
)
def test_each_storage_matches_the_cpu(dtype, tolerance, links, triton):
    net, blobs = all_list_operators(links)
    want = results(net, stored(blobs, dtype))
    with gpu.stand_in() as log, contextlib.nullcontext() if triton else without_triton():
        got = results(gpu.on_gpu(net), stored(blobs, dtype))
    assert log.kernels - {"_region"} == (KERNELS if triton else set())
    assert got["list_conv"].dtype == got["feats_grad"].dtype == dtype
    for name, blob in want.items():
        largest = float(blob.abs().max())
        torch.testing.assert_close(got[name], blob, rtol=0, atol=tolerance * largest, msg=name)


def test_the_scratch_limit_changes_no_bit(monkeypatch):
    monkeypatch.setattr("brew.ops.cuda.sparse_conv._PASS", 16)
    blobs = random_list(np.random.default_rng(0), 200, 40, 60, 2, (3, 2))
    want, got, launches = run_list("list_conv", blobs, normalize=True), {}, {}
    for limit in (0, 64):
        with gpu.stand_in() as log, core.DeviceScope(gpu.CUDA):
            got[limit] = run_list("list_conv", blobs, normalize=True, max_temp_mem_MB=limit)
        launches[limit] = len(log.launches)
    assert launches == {0: 12, 64: 4}
    for name in want:
        assert_matches(got[0][name], want[name], name)
        np.testing.assert_array_equal(got[0][name], got[64][name], name)


@pytest.mark.parametrize("mode", ["average", "max"])
def test_long_rows_and_nans(mode):
    net = core.Net("global")
    net.AddGradientOperators([net.SparseGlobalPool(["x", "coords"], "y", mode=mode, batch_size=3)])
    x = randn(300, 40) - 9
    x[7, 0], x[:, 1] = np.nan, -np.inf
    blobs = stored(
        {"x": x, "coords": random_coords(np.random.default_rng(0), 300, (20, 20))}, torch.float32
    )
    want = results(net, blobs)
    with gpu.stand_in() as log:
        got = results(gpu.on_gpu(net), blobs)
    assert log.launches[0][1]["LINKS"] > 1
    torch.testing.assert_close(got, want, equal_nan=True)


def test_no_list_operator_mixes_devices():
    net, blobs = all_list_operators()
    with gpu.stand_in(computes=False) as log:
        got = results(gpu.on_gpu(net), stored(blobs, torch.float16))
        assert all(blob.is_cuda for blob in got.values())
    assert log.kernels - {"_region"} == KERNELS


def unet(storage=None):
    model = brew.ModelHelper(storage=storage)
    x = brew.voxelize(model, "points", "points", "x", (6, 6), 1 / 6)
    fine = brew.submanifold_conv(model, x, "fine", 2, 4, (1, 3))
    fine = brew.relu(model, brew.spatial_bn(model, fine, "normal", 4), "normal")
    y = brew.sparse_max_pool(model, fine, "pool", 2, stride=2)
    y = brew.sparse_inverse_conv(model, y, "back", 4, 2, 2, stride=2, onto=fine)
    y = brew.dense_to_sparse(model, brew.sparse_to_dense(model, y, "dense"), "again", (6, 6))
    model.net.SoftmaxWithLoss([brew.sparse_global_pool(model, y, "logits"), "label"], ["p", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.5)
    workspace.ResetWorkspace()
    brew.seed(0)
    workspace.RunNetOnce(model.param_init_net)
    return model


def losses(net, counts):
    workspace.CreateNet(net, keep=["loss", "back"])
    workspace.FeedBlob("label", np.int32([1]))
    for count in counts:
        workspace.FeedBlob("points", np.random.default_rng(count).random((count, 2), np.float32))
        workspace.RunNet(net)
        yield float(workspace.FetchBlob("loss"))


def test_a_net_trains_in_half_storage_and_keeps_its_plans():
    want = list(losses(unet().net, [20, 12, 30]))
    with gpu.stand_in() as log:
        steps = losses(net := gpu.on_gpu(unet("float16").net), [20, 12, 30])
        got, plans = [next(steps)], gpu.plans_of(net)
        got += steps
        assert plans and gpu.plans_of(net) == plans
    assert log.kernels >= KERNELS
    assert workspace.FetchBlob("back").dtype == np.float16
    np.testing.assert_allclose(got, want, rtol=0.02)
    assert got[-1] < got[0] / 2


def test_operators_that_depend_on_data_make_tensors_only_beside_their_inputs():
    net = unet().net
    want = next(losses(net, [20]))
    net = gpu.on_gpu(unet().net)
    workspace.FeedBlob("points", np.random.default_rng(20).random((20, 2), np.float32))
    workspace.FeedBlob("label", np.int32([1]))
    with gpu.stand_in(), without_triton():
        workspace.RunNetOnce(net)
    assert workspace.FetchBlob("loss") == pytest.approx(want)
