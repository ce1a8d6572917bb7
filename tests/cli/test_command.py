"""The `brewnet` command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pydot
import pytest
import safetensors.numpy

import brew
from brew import core
from brew.cli import main
from brew.proto import caffe2_pb2, write_net
from tests.support.common import REFERENCE, Case, assert_matches, randn
from tests.support.conversions import session_of

FILES = REFERENCE / "files"
MODELS = [
    FILES / "mobile_export",
    FILES / "onnx_export",
    FILES / "predictor_export" / "model.minidb",
]
MOBILE = MODELS[0]
HOSTILE = ['a"];evil[label="b\\', "<img src=x onerror=alert(1)>&amp;\\N", "../up\x1b[2J:port"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def brewnet(capsys):
    """Runs the command. Gives its output, or with `fails` its one line of error."""

    def call(*arguments, fails=0):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert status == fails, err
        assert err.count("\n") == bool(fails), err
        return err if fails else out

    return call


def recorded(model):
    case = Case((model if model.is_dir() else model.parent) / "expected.npz")
    np.save("x.npy", case.group("in")["data"])
    return case


def check(case, outputs):
    assert set(outputs) == set(case.group("out"))
    for name, want in case.group("out").items():
        case.check(outputs[name], want, name)


def write_model(*ops, init=(), folder="model"):
    write_net(caffe2_pb2.NetDef(name="init", op=init), Path(folder, "init_net.pb"))
    write_net(caffe2_pb2.NetDef(op=ops), Path(folder, "predict_net.pb"))
    return folder


def op(op_type, inputs, outputs):
    return caffe2_pb2.OperatorDef(type=op_type, input=inputs, output=outputs)


def test_info(brewnet):
    text = brewnet("info", MOBILE, "--input", "data=2x3x8x8")
    assert text.splitlines()[2].split() == ["Conv", "conv1", "2x4x8x8", "112", "27,648"]
    facts = json.loads(brewnet("info", MOBILE, "-i", "2,3,8,8", "--json"))
    assert facts["inputs"] == [{"name": "data", "shape": [2, 3, 8, 8], "type": "float32"}]
    assert facts["outputs"] == [{"name": "softmax", "shape": [2, 5], "type": "float32"}]
    assert facts["parameter_counts"] == {"total": 453, "weight": 432, "bias": 13, "computed": 8}
    assert (facts["flops"], facts["unsupported_operators"]) == (27648 + 2 * 2 * 64 * 5, [])


def test_info_with_less_to_go_on(brewnet):
    assert json.loads(brewnet("info", MODELS[2], "--json"))["outputs"][0]["shape"] == [2, 5]
    unshaped = json.loads(brewnet("info", MOBILE, "--json"))
    assert (unshaped["flops"], unshaped["parameter_counts"]["total"]) == (None, 453)
    alone = json.loads(brewnet("info", MOBILE / "predict_net.pb", "--json"))
    assert [each["name"] for each in alone["inputs"]] == ["data"]
    assert (len(alone["parameters"]), alone["parameter_counts"]["total"]) == (8, None)


def test_unsupported_operators_are_listed_and_do_not_stop_a_look(brewnet):
    ops = [op("Relu", ["x"], ["r"]), op("Int8Conv", ["r", "w"], ["y"]), op("Relu", ["y"], ["z"])]
    model = write_model(*ops, init=[op("Int8GivenTensorFill", [], ["w"])])
    facts = json.loads(brewnet("info", model, "-i", "2x3", "--json"))
    assert facts["unsupported_operators"] == ["Int8Conv", "Int8GivenTensorFill"]
    assert [each["outputs"][0]["shape"] for each in facts["operators"]] == [[2, 3], None, None]
    assert "Int8Conv" in brewnet("draw", model)
    brewnet("convert", model, "--to", "text.pbtxt")
    assert "Int8Conv" in brewnet("run", model, "-i", "2x3", fails=1)
    assert "Int8GivenTensorFill" in brewnet("convert", model, "--to", "w.safetensors", fails=1)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_run(brewnet, model):
    case = recorded(model)
    brewnet("run", model, "--input", "data=x.npy", "--output", "out.npz")
    check(case, dict(np.load("out.npz")))
    printed = json.loads(brewnet("run", model, "-i", "x.npy", "--json"))["outputs"]
    check(case, {each["name"]: np.array(each["values"], each["type"]) for each in printed})


def test_run_on_files_as_people_save_them(brewnet):
    case, x = recorded(MOBILE), np.load("x.npy")
    np.save("a=b.npy", np.asfortranarray(x).astype(">f8"))
    np.savez("named.npz", data=x)
    np.savez("unnamed.npz", x)
    for given in ("a=b.npy", "data=a=b.npy", "named.npz", "data=unnamed.npz"):
        brewnet("run", MOBILE, "-i", given, "-o", "deep/out.npy")
        check(case, {"softmax": np.load("deep/out.npy")})
    assert "pool1: float32 of shape (2, 4, 4, 4)" in brewnet(
        "run", MOBILE, "-i", "x.npy", "--fetch", "pool1"
    )


def test_made_up_inputs_have_the_types_that_the_net_wants(brewnet):
    fill = core.CreateOperator("ConstantFill", [], "table", shape=[4, 1], value=-1.0)
    model = write_model(
        op("Gather", ["table", "ids"], ["rows"]), op("Log", ["rows"], ["file"]), init=[fill]
    )
    (output,) = json.loads(brewnet("run", model, "-i", "ids=2", "--json"))["outputs"]
    assert output["values"] == [["nan"], ["nan"]]
    brewnet("run", model, "-i", "ids=3:int64", "-o", "out.npz")
    assert np.load("out.npz")["file"].shape == (3, 1)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_round_of_conversions(brewnet, model):
    case, x = recorded(model), np.load("x.npy")
    steps = [
        ([model], ["text", "--format", "text"], ["text"]),
        (["text"], ["m.minidb"], ["m.minidb"]),
        (["m.minidb"], ["m.pbtxt"], ["m_init.pbtxt", "m.pbtxt"]),
        (["m_init.pbtxt", "m.pbtxt"], ["w.safetensors"], ["w.safetensors", "m.pbtxt"]),
        (["w.safetensors", "m.pbtxt"], ["v1.0/"], ["v1.0"]),
        (["v1.0"], ["new/predict_net.pb"], ["new"]),
    ]
    for source, target, written in steps:
        brewnet("convert", *source, "--to", *target)
        predictor = brew.load(*written)
        assert predictor.inputs == ["data"]
        check(case, predictor(data=x))
    brewnet("convert", "new", "--input", "data=1x3x8x8", "--to", "m.onnx")
    check(
        case, dict(zip(predictor.outputs, session_of("m.onnx").run(None, {"data": x}), strict=True))
    )


def test_profile(brewnet):
    arguments = ["profile", MOBILE, "--input", "data=2x3x8x8", "--runs", 2]
    facts = json.loads(brewnet(*arguments, "--json"))
    assert facts["flops"] == json.loads(brewnet("info", MOBILE, "-i", "2x3x8x8", "--json"))["flops"]
    assert {"Conv", "MaxPool", "FC"} <= {
        each for step in facts["steps"] for each in step["operators"]
    }
    assert "ms per run" in brewnet(*arguments)
    assert "--runs" in brewnet("profile", MOBILE, "--runs", 0, fails=2)


def test_convert_one_file(brewnet):
    brewnet("convert", MOBILE / "predict_net.pb", "--to", "net.prototxt")
    assert brew.proto.read_net("net.prototxt") == brew.proto.read_net(MOBILE / "predict_net.pb")
    assert 'type: "Conv"' in Path("net.prototxt").read_text()
    brewnet("convert", MOBILE / "init_net.pb", "--to", "w.safetensors")
    want = brew.read_weights(MOBILE / "init_net.pb")["conv1_w"]
    assert_matches(safetensors.numpy.load_file("w.safetensors")["conv1_w"], want)
    assert "lacks 8 weights" in brewnet("convert", "net.prototxt", "--to", "w.safetensors", fails=1)


def test_drawing_has_shapes_and_needs_no_graphviz_for_source(brewnet, monkeypatch):
    monkeypatch.setenv("PATH", "")
    brewnet("draw", MOBILE, "-i", "2x3x8x8", "--to", "net.dot")
    source = Path("net.dot").read_text()
    assert "2x4x4x4" in source and "conv1_w  4x3x3x3" in source
    assert "install graphviz" in brewnet("draw", MOBILE, "--to", "net.svg", fails=1)
    assert not Path("net.svg").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
def test_names_stay_text(brewnet, tmp_path):
    model = write_model(
        op("Relu", HOSTILE[:1], HOSTILE[1:2]), op("Relu", HOSTILE[1:2], HOSTILE[2:])
    )
    (graph,) = pydot.graph_from_dot_data(brewnet("draw", model, "-i", "2"))
    assert {node.get_name() for node in graph.get_nodes()} == {
        "node",
        "edge",
        "n0",
        "n1",
        "n2",
        "n3",
    }
    assert "\x1b" not in brewnet("info", model) + brewnet("run", model, "-i", "2", "-o", "out.npz")
    assert "\x1b" not in brewnet("run", model, "-i", "2", "--fetch", "../up\x1b", fails=1)
    assert list(np.load("out.npz")) == HOSTILE[2:]
    assert [each.name for each in tmp_path.iterdir()] == ["here"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_picture_shows_names_as_they_are(brewnet):
    brewnet("draw", write_model(op("Relu", HOSTILE[:1], HOSTILE[1:2])), "--to", "net.svg")
    texts = [each.text for each in ElementTree.parse("net.svg").iterfind(".//{*}text")]
    assert sorted(texts) == sorted([*HOSTILE[:2], f"Relu: {HOSTILE[1]}"])


COMMANDS = [
    ["info"],
    ["run"],
    ["draw"],
    ["profile"],
    *(["convert", "--to", f"out.{each}"] for each in ("pb", "onnx", "minidb", "safetensors")),
]


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_operators_that_open_files_need_trust(brewnet, command):
    init = [
        core.CreateOperator("ConstantFill", [], "w", shape=[2], value=1.0),
        core.CreateOperator("Save", "w", [], db="touched", db_type="minidb"),
    ]
    arguments = [*command, write_model(op("Add", ["x", "w"], ["y"]), init=init), "-i", "x=1x2"]
    error = brewnet(*arguments, fails=1)
    assert "Save" in error and "--trusted" in error and not Path("touched").exists()
    brewnet(*arguments, "--trusted")
    assert Path("touched").exists()
    if command[0] not in ("run", "profile") and "out.onnx" not in command:
        assert "--trusted" in brewnet(*command, "model/init_net.pb", fails=1)


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ([], 2, "COMMAND"),
        (["convert", MOBILE], 2, "--to"),
        (["info", "a", "b", "c"], 2, "one path or two"),
        (["info", "nowhere"], 1, "no file or folder nowhere"),
        (["info", "page.html"], 1, "HTML"),
        (["info", MOBILE, "-i", "date=1x3x8x8"], 1, "Did you mean 'data'"),
        (["info", MOBILE, "-i", "data=1x4x8x8"], 1, "expected 3 channels"),
        (["run", MOBILE], 1, "add --input data="),
        (["run", MOBILE, "-i", "date=x.npy"], 1, "Did you mean 'data'"),
        (["run", MOBILE, "-i", "data=missing.npy"], 1, "no file and no shape"),
        (["run", MOBILE, "-i", "data=page.html"], 1, "HTML"),
        (["run", MOBILE, "-i", "data=cut.npy"], 1, "cut short"),
        (["run", MOBILE, "-i", "data=objects.npy"], 1, "holds objects"),
        (["run", MOBILE, "-i", "data=1x3x8x8:float"], 1, "float32"),
        (["run", MOBILE, "-i", "data=9999999999x3x8x8"], 1, "limit"),
        (["run", MOBILE, "-i", "data=x.npy", "-i", "data=x.npy"], 1, "twice"),
        (["run", MOBILE, "-i", "x.npy", "--device", "abacus"], 1, "abacus"),
        (["run", MOBILE, "-i", "x.npy", "-o", "x.npy/out.npz"], 1, "x.npy"),
        (
            ["run", MOBILE, "-i", "x.npy", "-o", "y.npy", "--fetch", "pred", "--fetch", "bn1"],
            1,
            ".npz",
        ),
        (["convert", MOBILE, "--to", "m.onnx"], 1, "add --input data="),
        (["convert", MOBILE, "--to", "m.tflite"], 1, "names no format"),
        (["draw", MOBILE, "--to", "net.docx"], 1, ".svg"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_are_one_line(brewnet, arguments, status, message):
    Path("page.html").write_text("<!DOCTYPE html>\n<html></html>")
    np.save("x.npy", randn(1, 3, 8, 8))
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:200])
    before = set(Path().iterdir())
    assert message in brewnet(*arguments, fails=status)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "package, arguments, extra",
    [
        ("pydot", ["draw", MOBILE], "drawing"),
        ("safetensors.torch", ["convert", MOBILE, "--to", "w.safetensors"], "safetensors"),
    ],
)
def test_missing_extra(brewnet, monkeypatch, package, arguments, extra):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install 'brewnet[{extra}]'" in brewnet(*arguments, fails=1)


def test_help(brewnet):
    for command in ("info", "run", "convert", "draw", "profile"):
        assert command in brewnet("--help")
        assert f"brewnet {command} squeezenet/" in brewnet(command, "--help")


def test_as_a_program_it_imports_no_extra():
    extras = "{'onnx', 'pydot', 'safetensors'}"
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({extras}));"
        "runpy.run_module('brew', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "info", MOBILE], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "453 in 8 blobs" in done.stdout


def test_array_that_numpy_named(brewnet):
    case = recorded(MOBILE)
    np.savez("x.npz", case.group("in")["data"])
    brewnet("run", MOBILE, "--input", "x.npz", "--output", "out.npz")
    for name, got in np.load("out.npz").items():
        case.check(got, case.group("out")[name], name)


def test_run_from_an_inner_blob(brewnet):
    case, inner = recorded(MOBILE), brew.proto.read_net(MOBILE / "predict_net.pb").op[-1].input[0]
    brewnet("run", MOBILE, "--input", "x.npy", "--fetch", inner, "--output", "inner.npz")
    brewnet("run", MOBILE, "--input", "inner.npz", "--output", "out.npz")
    for name, got in np.load("out.npz").items():
        case.check(got, case.group("out")[name], name)


def test_axes_of_an_onnx_model_can_be_chosen(brewnet):
    net = core.Net("pooled")
    net.MaxPool("data", "y", kernel=2)
    Path("model.pb").write_bytes(net.Proto().SerializeToString())
    Path("model_init.pb").write_bytes(core.Net("init").Proto().SerializeToString())
    brewnet(
        "convert", ".", "--input", "data=1x3x4x5", "--dynamic-axes", "data=2,3", "--to", "m.onnx"
    )
    assert session_of("m.onnx").run(None, {"data": randn(1, 3, 7, 3)})[0].shape == (1, 3, 6, 2)
