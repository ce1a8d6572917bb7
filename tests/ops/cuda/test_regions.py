"""Regions as Triton kernels, in Triton's interpreter, against the plain interpreter."""

import numpy as np
import pytest
import torch

from brew import core, workspace
from tests.support import gpu
from tests.support.common import assert_matches, randn, run
from tests.support.regions import FUNCTIONS, all_of_float32, masking_net, random_net


def on_both(net, blobs, keep=None):
    """Everything that the net leaves, from the interpreter and from the GPU's plan."""

    def results(net, **options):
        workspace.ResetWorkspace()
        run(net, blobs, **options)
        return {name: workspace.FetchBlob(name) for name in keep or workspace.Blobs()}

    wanted = results(net, interpret=True)
    with gpu.stand_in() as log:
        got = results(gpu.on_gpu(net), keep=keep)
    assert log.kernels == {"_region"}
    return got, wanted


def assert_agree(net, blobs, keep=None):
    got, wanted = on_both(net, blobs, keep)
    for name, want in wanted.items():
        largest = np.nanmax(np.abs(want), initial=0)
        assert_matches(got[name], want, name, atol=1e-6 + 1e-5 * largest)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_over_all_of_float32(name):
    net, x = core.Net("apply"), all_of_float32(600)
    net.Apply("x", "y", function=name)
    want = FUNCTIONS[name](torch.from_numpy(x).double()).float().numpy()
    np.testing.assert_allclose(on_both(net, {"x": x})[0]["y"], want, rtol=2e-6, atol=2e-38)


@pytest.mark.parametrize("seed", range(12))
def test_random_nets(seed):
    assert_agree(*random_net(np.random.default_rng(seed), sizes=[1, 2, 3, 8]))


def test_truth_values_are_loaded_and_stored():
    got, wanted = on_both(*masking_net((7, 19)))
    for name, want in wanted.items():
        assert_matches(got[name], want, name)


@pytest.mark.parametrize("op_type", ["ReduceMean", "ReduceMax"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 33_000), [1]), ((1100, 3), [0]), ((40, 2, 30, 3), [0, 2])]
)
def test_long_reductions_go_by_parts_and_keep_a_nan(op_type, shape, axes):
    net, x = core.Net("long"), randn(*shape)
    x.flat[-2] = np.nan
    getattr(net, op_type)("x", "y", axes=axes)
    assert_agree(net, {"x": x})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_values_are_rounded_between_operators_whether_or_not_they_are_kept(dtype):
    net, x = core.Net("half"), torch.from_numpy(randn(5, 9)).to(dtype)
    net.Sub([net.Scale("x", "scaled", scale=1.001), "x"], "y")
    for keep in None, ["y"]:
        got, wanted = on_both(net, {"x": x}, keep)
        np.testing.assert_array_equal(got["y"], wanted["y"])
