"""Print, Summarize and the checks: operators whose result is an effect."""

from urllib.parse import unquote

import numpy as np
import pytest

from brew import core, workspace
from brew.errors import BrewError
from tests.support.common import run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (inner := tmp_path / "inner").mkdir()
    monkeypatch.chdir(inner)
    return inner


def test_print_obeys_limit_and_every_n(capsys, interpret):
    net = core.Net("printing")
    net.Print(net.Scale("x", "y", scale=0.5), [], limit=3, every_n=2)
    workspace.CreateNet(net, interpret=interpret, keep=[])
    for step in range(3):
        workspace.FeedBlob("x", np.arange(4, dtype=np.float32).reshape(2, 2) + step)
        workspace.RunNet(net)
    assert capsys.readouterr().err.splitlines() == [
        "Tensor y of type float. Dims: (2,2,): 0,0.5,1",
        "Tensor y of type float. Dims: (2,2,): 1,1.5,2",
    ]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.array([True, False]), "Tensor x of type bool. Dims: (2,): 1,0"),
        (np.array(2**40), f"Tensor x of type long int. Dims: (): {2**40}"),
        (np.array([b"a", b"\xff"]), r"Tensor x of type string. Dims: (2,): a,\xff"),
        ("text", "Blob x is a string: text"),
    ],
)
def test_print_shows_any_blob(value, shown, capsys):
    net = core.Net("printing")
    net.Print("x", [])
    run(net, {"x": value})
    assert capsys.readouterr().err == shown + "\n"


def test_files_start_afresh_and_gain_a_line_per_run(folder, interpret):
    (folder / "x.log").write_text("from an earlier net\n")
    net = core.Net("logging")
    net.Print("x", [], to_file=1)
    net.Summarize(net.Copy("x", "gpu_0/x"), [], to_file=1)
    run(net, {"x": np.float32([1, 2, 4])}, interpret=interpret)
    workspace.RunNet(net)
    assert (folder / "x.log").read_text() == "Tensor x of type float. Dims: (3,): 1,2,4\n" * 2
    assert (folder / "gpu_0%2Fx.summary").read_text() == "1 4 2.33333 1.52753\n" * 2


@pytest.mark.parametrize("op_type", ["Print", "Summarize"])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "link/x", "{parent}/x", "..\\x", "a\0"])
def test_name_of_a_blob_is_never_a_path(op_type, name, folder):
    (folder / "link").symlink_to(folder.parent)
    name, net = name.format(parent=folder.parent), core.Net("logging")
    getattr(net, op_type)(name, [], to_file=1)
    run(net, {name: np.float32([1])})
    assert list(folder.parent.iterdir()) == [folder]
    (log,) = (path for path in folder.iterdir() if path.name != "link")
    assert log.is_file() and unquote(log.stem) == name


@pytest.mark.parametrize(
    ("op_type", "outputs", "arguments", "bad", "message"),
    [
        ("Assert", [], {"error_msg": "No rows."}, np.int32([[1, 0]]), r"0 at \(0, 1\).*No rows"),
        ("EnforceFinite", [], {}, np.float32([1, np.inf]), r"'x' holds inf at \(1,\)"),
        ("NanCheck", ["y"], {}, np.float32(np.nan), "'x' holds nan"),
    ],
)
def test_checks_run_although_nothing_is_kept(op_type, outputs, arguments, bad, message, interpret):
    net = core.Net("checked")
    getattr(net, op_type)("x", outputs, **arguments)
    run(net, {"x": np.ones_like(bad)}, interpret=interpret, keep=[])
    workspace.FeedBlob("x", bad)
    with pytest.raises(BrewError, match=message):
        workspace.RunNet(net)


def test_nan_check_also_checks_the_gradient(interpret):
    net = core.Net("checked")
    net.AddGradientOperators([net.Sqrt(net.NanCheck("x", "y"), "root")])
    with pytest.raises(BrewError, match="'y_grad' holds inf"):
        run(net, {"x": np.float32([1, 0])}, interpret=interpret)
