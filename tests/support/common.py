"""What several test files need: recorded cases, and short ways to run a net."""

import json
from pathlib import Path

import numpy as np

import brew
from brew import core, workspace
from brew.proto import caffe2_pb2
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "tests" / "reference"


class Case:
    def __init__(self, path):
        self.name = path.stem
        with np.load(path, allow_pickle=False) as file:
            self.arrays = dict(file)
        self.meta = json.loads(self.arrays["meta"].tobytes())

    def __repr__(self):
        return self.name

    def net(self, key="net"):
        return caffe2_pb2.NetDef.FromString(self.arrays[key].tobytes())

    def group(self, prefix):
        return {
            key.partition("/")[2]: value
            for key, value in self.arrays.items()
            if key.startswith(prefix + "/")
        }

    def recorded_gradients(self):
        """Where Caffe2's gradient operators leave each input's gradient."""
        return {
            name: grad if isinstance(grad, str) else core.GradientSlice(**grad)
            for name, grad in self.meta["grad_blobs"].items()
        }

    def check(self, got, want, name):
        assert_matches(got, want, name, self.meta["rtol"], self.meta["atol"])


def cases(*patterns):
    found = [
        Case(path) for pattern in patterns for path in sorted(REFERENCE.glob(pattern + ".npz"))
    ]
    assert found
    return found


def assert_matches(got, want, name="", rtol=1e-4, atol=1e-5):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), name
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=name)
    else:
        np.testing.assert_array_equal(got, want, err_msg=name)


def randn(*shape, seed=None):
    generator = np.random.default_rng(sum(shape) if seed is None else seed)
    return generator.standard_normal(shape, np.float32)


def feed(blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)


def run(net, blobs=None, **options):
    feed(blobs or {})
    workspace.CreateNet(net, overwrite=True, **options)
    workspace.RunNet(net)


def planned_steps(net):
    """The kinds of step that a created net runs as."""
    return [step.kind for step in profile(current_workspace(), net, runs=1, warmup=0).steps]


def fetch_gradient(grad, like):
    """A gradient as a dense array."""
    if not isinstance(grad, core.GradientSlice):
        return workspace.FetchBlob(grad)
    dense = np.zeros_like(like)
    np.add.at(dense, *workspace.FetchBlobs(grad))
    return dense


def numeric_gradient(net, blobs, loss, name, step=1e-6):
    """Central differences of the sum of `loss`, for float64 blobs."""
    grad = np.zeros_like(blobs[name])
    for index in np.ndindex(grad.shape):
        for sign in (1, -1):
            moved = blobs[name].copy()
            moved[index] += sign * step
            feed(blobs | {name: moved})
            workspace.RunNetOnce(net)
            grad[index] += sign * workspace.FetchBlob(loss).sum() / (2 * step)
    return grad


def assert_plan_matches_interpreter(net, blobs, runs=1, keep=None):
    """Starting both from the workspace as it is, compare every array that they leave."""
    start = {name: workspace.FetchBlob(name) for name in workspace.Blobs()} | blobs
    results = []
    for options in ({"interpret": True}, {"keep": keep}):
        brew.seed(0)
        feed(start)
        workspace.CreateNet(net, overwrite=True, **options)
        for _ in range(runs):
            feed(blobs)
            workspace.RunNet(net)
        names = workspace.Blobs() if keep is None else [*keep, *start]
        results.append({name: workspace.FetchBlob(name) for name in names})
    for name, want in results[0].items():
        if isinstance(want, np.ndarray):
            largest = (
                np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
            )
            assert_matches(results[1][name], want, name, atol=1e-6 + 1e-5 * largest)


def check_outputs(case):
    for name, want in case.group("out").items():
        case.check(workspace.FetchBlob(name), want, name)


def inputs_and_seeds(case):
    return case.group("in") | {f"{name}_grad": grad for name, grad in case.group("gout").items()}


def check_gradients(case, grads):
    expected = case.group("gin")
    assert {name for name in case.group("in") if name in grads} == set(expected)
    for name, want in expected.items():
        case.check(fetch_gradient(grads[name], want), want, f"gradient of {name}")
