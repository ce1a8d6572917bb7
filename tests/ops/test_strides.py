"""A result never depends on how the inputs lie in memory.

Fed blobs are contiguous, but a `Transpose` hands on any order of axes, and an axis of size 1 may
have any stride at all. torch's kernels tell layouts apart by strides, and some are misled.
"""

import itertools
import zlib

import numpy as np
import pytest
import torch

import brew
from brew import core, workspace
from brew.errors import BrewError
from brew.runtime.current import current_workspace
from tests.support.common import assert_matches, cases, randn


def is_array(blob):
    return isinstance(blob, np.ndarray) and blob.dtype.kind in "biuf"


def has_layouts(case):
    return any(is_array(each) and each.ndim > 1 for each in case.group("in").values())


CASES = list(filter(has_layouts, cases("ops/*", "graphs/*", "drawn/*", "nested/*")))


def laid_out(array, order, unit_stride=None):
    """A tensor whose axes lie in this order, and whose axes of size 1 may have another stride."""
    dense = torch.tensor(array).permute(order).clone(memory_format=torch.contiguous_format)
    tensor = dense.permute(np.argsort(order).tolist())
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.as_strided(tensor.shape, [(n == 1 and unit_stride) or s for n, s in axes])


def shuffled(array, random):
    order = random.permutation(array.ndim).tolist()
    return laid_out(array, order, [None, None, 1, 7][random.integers(4)])


def results(net, blobs, interpret=True):
    workspace.ResetWorkspace()
    brew.seed(0)
    for name, blob in blobs.items():
        if isinstance(blob, torch.Tensor):
            current_workspace().blobs[name] = blob
        else:
            workspace.FeedBlob(name, blob)
    workspace.CreateNet(net, interpret=interpret)
    workspace.RunNet(net)
    fetched = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
    return {name: blob for name, blob in fetched.items() if is_array(blob)}


def cut_down(inputs):
    """For each axis of the largest input, the inputs with that axis cut to size 1.

    Which axes of the others go with it is a guess from their sizes, and the net may refuse it.
    """
    shape = max((each.shape for each in inputs.values()), key=len)
    for axis, size in enumerate(shape):
        if size > 1:
            cut = {}
            for name, each in inputs.items():
                places = enumerate(each.shape)
                goes = [n == size and (at == axis or each.ndim < len(shape)) for at, n in places]
                cut[name] = each[(*(slice(1 if one else None) for one in goes), ...)]
            yield cut


def variants(case):
    """The net with its gradients, and for the case and each cut of it, its blobs and results."""
    net, seeds = core.Net(case.net()), {name: f"{name}_grad" for name in case.group("gout")}
    if seeds:
        net.AddGradientOperators(seeds)
    whole = case.group("in")
    for inputs in [whole, *cut_down(whole)]:
        try:
            outputs = results(case.net(), inputs)
        except BrewError:
            assert inputs is not whole
            continue
        grads = {seeds[y]: randn(*outputs[y].shape).astype(outputs[y].dtype) for y in seeds}
        yield net, inputs | grads, results(net, inputs | grads)


@pytest.mark.filterwarnings("ignore::brew.errors.BrewWarning")
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_recorded_cases_in_other_layouts(case):
    random = np.random.default_rng(zlib.crc32(case.name.encode()))
    for net, blobs, wanted in variants(case):
        for interpret in (True, False):
            moved = {n: shuffled(a, random) if is_array(a) else a for n, a in blobs.items()}
            layouts = {
                n: (blobs[n].shape, t.stride()) for n, t in moved.items() if torch.is_tensor(t)
            }
            got = results(net, moved, interpret)
            for name, want in wanted.items():
                assert_matches(got[name], want, f"{name}, {interpret=}, {layouts}", atol=1e-4)


@pytest.mark.parametrize("is_test", [0, 1])
@pytest.mark.parametrize("shape", [(1, 3, 4, 5), (2, 3, 1, 5), (2, 3, 4, 1)])
def test_batch_norm_gradient_in_every_layout(shape, is_test):
    net, statistics = core.Net("norm"), ["mean", "var", "saved_mean", "saved_inv_std"]
    outputs = ["y"] if is_test else ["y", *statistics]
    net.SpatialBN(["x", "scale", "bias", "mean", "var"], outputs, is_test=is_test)
    net.AddGradientOperators({"y": "dy"})
    blobs = {name: 1 + randn(3, seed=at) ** 2 for at, name in enumerate(net.Proto().op[0].input)}
    blobs |= {"x": randn(*shape), "dy": randn(*shape, seed=1)}
    wanted = results(net, blobs)
    assert_matches(wanted["bias_grad"], blobs["dy"].sum((0, 2, 3)))
    for name, order in itertools.product(["x", "dy"], itertools.permutations(range(4))):
        got = results(net, blobs | {name: laid_out(blobs[name], order)})
        for grad in ("x_grad", "scale_grad", "bias_grad"):
            assert_matches(got[grad], wanted[grad], f"{grad}, with {name} in order {order}")
