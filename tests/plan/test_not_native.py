"""A profile says which steps run in Python, and why."""

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.ops.base import tuning
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile
from tests.support.common import randn, run


def reasons(net, blobs, **options):
    run(net, blobs, **options)
    steps = profile(current_workspace(), net, runs=1).steps
    return {step.operators[0]: step.not_native for step in steps}


def product():
    net = core.Net("product")
    net.FC(["x", "w", "b"], "y")
    return net, {"x": randn(2, 3), "w": randn(4, 3), "b": randn(4)}


def test_a_native_net_lists_nothing(capsys):
    net, blobs = product()
    assert reasons(net, blobs) == {"FC": None}
    workspace.BenchmarkNet(net, 0, 1, True)
    assert "Not native" not in capsys.readouterr().out


def test_steps_with_one_reason_share_a_line(capsys):
    net, blobs = product()
    net.FC(["x", "w", "b"], "z")
    blobs = {name: x.astype(np.float64) for name, x in blobs.items()}
    assert reasons(net, blobs) == {"FC": "it works on float64"}
    workspace.BenchmarkNet(net, 0, 1, True)
    printed = capsys.readouterr().out
    assert "Not native: 2 of 2 steps, 100.0% of the time" in printed
    assert printed.count("FC: it works on float64") == 1


def test_interpreted_and_empty():
    net, blobs = product()
    assert "interpret=True" in reasons(net, blobs, interpret=True)["FC"]
    assert "empty" in reasons(net, blobs | {"x": randn(0, 3)})["FC"]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (None, "has no native kernel"),
        (tuning._Entry(lambda *_: None, lambda *_: False), "does not take these"),
        (tuning._Entry(lambda *_: None, None), "leaves this case to torch"),
    ],
)
def test_what_the_kernel_lacks(monkeypatch, entry, reason):
    net = core.Net("sorting")
    net.TopK("x", ["values", "indices"], k=2)
    run(net, {"x": randn(2, 3)})
    kind = type(current_workspace().created_net(net).program.nodes[0].operator)
    monkeypatch.setattr(tuning, "_TUNERS", {("cpu", kind): entry} if entry else {})
    monkeypatch.setattr(kind, "untraced", property(lambda _: None, lambda *_: None), raising=False)
    assert reason in reasons(net, {})["TopK"]


def test_an_operator_gives_its_own_reason(monkeypatch):
    net = core.Net("sorting")
    net.TopK("x", ["values", "indices"], k=2)
    run(net, {"x": randn(2, 3)})
    kind = type(current_workspace().created_net(net).program.nodes[0].operator)
    fixed = property(lambda _: "it sorts", lambda *_: None)
    monkeypatch.setattr(kind, "untraced", fixed, raising=False)
    assert reasons(net, {}) == {"TopK": "it sorts"}


def test_shapes_from_data_and_standing_alone():
    net = core.Net("masking")
    net.Print(net.Relu(net.BooleanMask(["x", "mask"], "some"), "y"), [])
    found = reasons(net, {"x": randn(40), "mask": randn(40) > 0})
    assert found["BooleanMask"] == found["Relu"] == "its shapes depend on data"
    assert "stands alone" in found["Print"]


def test_ragged():
    model = brew.ModelHelper()
    brew.relu(model, brew.voxelize(model, "points", "features", "voxels", [16] * 3, 0.5), "y")
    found = reasons(model.net, {"points": abs(randn(20, 3)), "features": randn(20, 2)})
    assert "ragged" in found["Relu"]
