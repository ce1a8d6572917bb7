"""NaN, infinity and huge values spoil no more in a tuned kernel than in the plain one."""

import itertools

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.ops.cpu.convolutions import winograd, winograd_drowning
from tests.support.common import assert_matches, feed, randn, run

OUTLIERS = [np.nan, np.inf, -3.4e38, 1e20, 1e6, -9999]
LARGEST = np.finfo(np.float32).max


@pytest.fixture(params=range(len(winograd.VARIANTS)), ids=lambda at: str(winograd.VARIANTS[at]))
def kernel(request, monkeypatch):
    """Has each variant of Winograd's method chosen in turn, and gives its kernel's size."""
    monkeypatch.setattr(winograd, "best_variant", lambda *_: request.param)
    return winograd.VARIANTS[request.param][1]


class Convolution:
    """One plan for a convolution and both its gradients, beside the interpreter in float64."""

    def __init__(self, kernel, pad, shape=(2, 38, 13, 14), outputs=140, group=2):
        batch, inputs, *size = shape
        arguments = {"kernel": kernel, "pad": pad, "group": group}
        self.blobs = {
            "x": randn(*shape),
            "w": randn(outputs, inputs // group, kernel, kernel) / 16,
            "dy": randn(batch, outputs, *(n + 2 * pad - kernel + 1 for n in size)),
        }
        self.net = core.Net("winograd")
        self.net.Conv(["x", "w"], "y", **arguments)
        self.net.ConvGradient(["x", "w", "dy"], ["dw", "dx"], no_bias=1, **arguments)
        workspace.CreateNet(self.net)

    def results(self, blobs, run=workspace.RunNet):
        feed(blobs)
        run(self.net)
        return {name: workspace.FetchBlob(name) for name in ("y", "dw", "dx")}

    def check(self, **changed):
        """Each result's error must be small beside its own terms, whatever its neighbours' are.

        A factor that happens to be small counts as one of the usual size there, unless it is 0.
        """
        blobs = self.blobs | changed
        wide = {name: array.astype(np.float64) for name, array in blobs.items()}
        wanted = self.results(wide, workspace.RunNetOnce)
        sizes = {n: abs(a).clip(abs(self.blobs[n]).mean()) * (a != 0) for n, a in wide.items()}
        terms = self.results(sizes, workspace.RunNetOnce)
        for name, got in self.results(blobs).items():
            want, fits, finite = wanted[name], terms[name] < LARGEST, np.isfinite(terms[name])
            assert_matches(got[~finite], want[~finite].astype(np.float32), name)
            assert (abs(got[fits] - want[fits]) <= 1e-4 + 3e-5 * terms[name][fits]).all(), name


def with_value(array, place, value):
    array = array.copy()
    array[place] = value
    return array


PLACES = {
    "pixel": np.s_[1, :, 5, 6],
    "channel": np.s_[0, 20, 4, 4],
    "edge": np.s_[0, :, 1, 0],
    "region": np.s_[:, :, :7, 2:],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["x", "dy"])
def test_a_bad_pixel_spoils_only_the_windows_that_cover_it(kernel, name, place):
    conv = Convolution(kernel, pad=1)
    for value in OUTLIERS:
        conv.check(**{name: with_value(conv.blobs[name], PLACES[place], value)})


def test_a_bad_weight_spoils_only_its_own_products(kernel):
    conv = Convolution(kernel, pad=0)
    x, dy = (np.maximum(conv.blobs[name], 0) for name in ("x", "dy"))
    x[0], dy[0] = 0, 0
    for value in OUTLIERS:
        conv.check(x=x, dy=dy, w=with_value(conv.blobs["w"], (67, 3, 1, 0), value))


def test_outliers_among_zeros(kernel):
    conv = Convolution(kernel, pad=kernel // 2)
    x, dy = conv.blobs["x"], conv.blobs["dy"]
    for value in OUTLIERS:
        spoilt = with_value(x, PLACES["pixel"], value)
        conv.check(x=with_value(0 * x, PLACES["pixel"], value))
        conv.check(x=spoilt, dy=with_value(dy, np.s_[1, :, 3:8, 4:9], 0))
        conv.check(x=spoilt, dy=np.maximum(dy, 0))
        conv.check(x=np.maximum(x, 0), dy=with_value(dy, PLACES["pixel"], value))


def test_outliers_are_judged_by_the_scale_of_the_data(kernel):
    conv = Convolution(kernel, pad=1)
    x = conv.blobs["x"] / 2**20
    clean, spoilt = (
        conv.results(conv.blobs | {"x": each})["y"] * 2**20
        for each in (x, with_value(x, PLACES["pixel"], 1))
    )
    covering = np.s_[1, :, 7 - kernel : 7, 8 - kernel : 8]
    assert_matches(with_value(spoilt, covering, 0), with_value(clean, covering, 0), atol=1e-4)


def test_outliers_in_few_tiles_and_in_many_give_the_same_bits_each_time(kernel):
    for shape in [(1, 70, 6, 7), (5, 16, 40, 41)]:
        conv = Convolution(kernel, 1, shape, group=1)
        x = with_value(conv.blobs["x"], np.s_[-1, 3, 4, 3::9], 1e6)
        conv.check(x=x)
        first, second = (conv.results(conv.blobs | {"x": x}) for _ in range(2))
        assert all(np.array_equal(first[name], second[name]) for name in first)
        workspace.ResetWorkspace()


def test_ordinary_data_seldom_takes_the_direct_way(kernel, monkeypatch):
    """The two ways round differently, which tells them apart."""
    shape, results = (2, 64, 30, 30), []
    rectified = np.maximum(randn(*shape), 0)
    framed = [
        with_value(np.full_like(rectified, level), np.s_[..., 5:22, 6:23], 1) for level in (0, 0.1)
    ]
    for ratio in (winograd_drowning.RATIO, 1e18):
        monkeypatch.setattr(winograd_drowning, "RATIO", ratio)
        workspace.ResetWorkspace()
        conv = Convolution(kernel, kernel // 2, shape, 64, group=1)
        grads = conv.blobs["dy"], conv.blobs["dy"] * (randn(*shape, seed=1) > 1.5)
        pairs = itertools.product([rectified, 1000 * rectified, *framed], grads)
        results.append([conv.results(conv.blobs | {"x": x, "dy": dy}) for x, dy in pairs])
    for checked, unchecked in zip(*results, strict=True):
        for name, got in checked.items():
            # A window of zeros takes no products.
            assert np.mean((got != unchecked[name]) & (got != 0)) < 0.01, name


def same_on_both_executors(net, blobs, names):
    """The plan is made once, so that it meets weights that have changed."""
    feed(blobs)
    workspace.RunNetOnce(net)
    wanted = workspace.FetchBlobs(names)
    workspace.RunNet(net)
    for name, want in zip(names, wanted, strict=True):
        assert_matches(workspace.FetchBlob(name), want, name, atol=1e-4)
    return wanted


@pytest.mark.parametrize(
    ("batch", "features", "outputs", "learns"),
    [(1, 503, 4301, False), (203, 70, 141, False), (203, 70, 141, True)],
)
def test_zero_times_a_bad_factor_is_not_skipped(batch, features, outputs, learns):
    net, x = core.Net("fc"), np.eye(batch, features, 3, np.float32)
    blobs = {
        "x": x,
        "w": randn(outputs, features),
        "b": randn(outputs),
        "dy": randn(batch, outputs),
    }
    y, names = net.FC(["x", "w", "b"], "y"), ["y", "w_grad"][: 1 + learns]
    if learns:
        net.AddGradientOperators({y: "dy"})
    run(net, blobs)
    for value, place in itertools.product([np.nan, np.inf, 1], [(0, 0), (-1, -1), (0, 3)]):
        bad = {name: with_value(blobs[name], place, value) for name in ("w", "dy")}
        for want in same_on_both_executors(net, bad, names):
            assert np.isfinite(want).all() == np.isfinite(value)


TAILS = {
    "relu": lambda model, y: brew.relu(model, y, y),
    "leaky": lambda model, y: model.net.LeakyRelu(y, y, alpha=0.1),
    "clip": lambda model, y: model.net.Clip(y, y, min=0.0, max=6.0),
    "sigmoid": lambda model, y: model.net.Sigmoid(y, y),
    "tanh": lambda model, y: brew.tanh(model, y, y),
    "residual": lambda model, y: brew.relu(model, brew.sum(model, [y, "x"], y), y),
    "folded norm": lambda model, y: brew.spatial_bn(model, y, "z", 16, is_test=True),
    "norm": lambda model, y: brew.relu(model, brew.spatial_bn(model, y, "z", 16, is_test=0), "z"),
    "max pool": lambda model, y: brew.max_pool(model, y, "z", kernel=3, stride=2, pad=1),
    "average pool": lambda model, y: brew.average_pool(model, y, "z", kernel=3, stride=2, pad=1),
    "lrn": lambda model, y: brew.lrn(model, y, "z", size=3, alpha=0.1, beta=0.75),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("group", [1, 16])
def test_what_follows_a_convolution_passes_bad_values_on(tail, learns, group):
    model = brew.ModelHelper()
    z = TAILS[tail](model, brew.conv(model, "x", "y", 16, 16, 3, pad=1, group=group))
    names, blobs = [str(z)], {"x": randn(2, 16, 12, 12)}
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, blobs)
    blobs["dz"] = randn(*workspace.FetchBlob(z).shape, seed=1)
    if learns:
        grads = model.net.AddGradientOperators({z: "dz"})
        names += [str(grads[name]) for name in ("x", "y_w", "y_b")]
    run(model.net, blobs, keep=names)
    for name, value in itertools.product(["x", "dz"][: 1 + learns], [np.nan, np.inf, -np.inf]):
        bad = with_value(blobs[name], (1, 2, 3, 3), value)
        same_on_both_executors(model.net, blobs | {name: bad}, names)
    if tail == "clip" and learns:
        same_on_both_executors(model.net, blobs | {"dz": np.nan * blobs["dz"]}, names)


def test_rms_prop_shows_an_overflowed_mean_square():
    net, state = core.Net("step"), {"grad": randn(20), "moment": randn(20), "lr": np.float32([1])}
    net.RmsProp(
        ["grad", "squares", "moment", "lr"], outputs := ["step", "new_squares", "new_moment"]
    )
    run(net, state | {"squares": np.ones(20, np.float32)})
    bad = {"squares": with_value(np.ones(20, np.float32), 3, np.inf)}
    assert np.isnan(same_on_both_executors(net, bad, outputs)[0][3])
