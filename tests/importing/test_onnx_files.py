"""ONNX files that are large, damaged, foreign or hostile, and the command on them."""

import json

import numpy as np
import onnx
import pytest

import brew
from brew.cli import main
from tests.support.common import assert_matches, randn
from tests.support.onnx_cases import in_runtime
from tests.support.onnx_models import parsed, saved

X, W = randn(2, 3), randn(3, 400)
OUTSIDE = {"save_as_external_data": True, "location": "weights.bin"}


def product():
    nodes = "a = MatMul(x, w)  n = Shape<end=1>(x)  s = Concat<axis=0>(n, rest)  y = Reshape(a, s)"
    return parsed(f"g (float[n, 3] x) => (float[] y) {{ {nodes} }}", w=W, rest=[-1, 4])


def assert_works(path):
    assert_matches(brew.load(path)(x=X)["y"], (X @ W).reshape(2, -1, 4))


def test_it_opens_under_any_name_and_by_its_folder(tmp_path):
    assert_works(saved(product(), tmp_path, "download.bin", format="protobuf"))
    assert_works(saved(product(), tmp_path, **OUTSIDE).parent)


def test_external_data_may_be_linked_as_in_the_hubs_cache(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    saved(product(), tmp_path / "blobs", **OUTSIDE)
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_works(tmp_path / "snapshot" / "model.onnx")


@pytest.mark.parametrize("location", ["../secret", "ABSOLUTE", "link"])
def test_external_data_lies_in_the_models_own_folder(location, tmp_path):
    (secret := tmp_path / "secret").write_bytes(W.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(secret)
    model = onnx.load(path := saved(product(), folder, **OUTSIDE), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.replace("ABSOLUTE", str(secret))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(brew.FileFormatError, match="outside its folder"):
        brew.load(path)


def test_external_data_that_is_short_or_missing(tmp_path):
    path = saved(product(), tmp_path, **OUTSIDE)
    (tmp_path / "weights.bin").write_bytes(W.tobytes()[:-4])
    with pytest.raises(brew.FileFormatError, match="cut short"):
        brew.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(brew.FileFormatError, match=r"'weights.bin', which is missing"):
        brew.load(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "HTML"),
        (product().SerializeToString()[:900], "cut short"),
        (product().SerializeToString()[:-6], "cut short"),
        (parsed("g (float x) => (float y) { y = Neg(z) }").SerializeToString(), "reads 'z' before"),
        (parsed("g (float x) => (float y) { y = Add(x) }").SerializeToString(), "not valid, 'Add"),
        (parsed("g (float x) => (float y) { y = Neg(x) }", 99).SerializeToString(), "opset 99"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_named_for_what_it_is(data, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(brew.FileFormatError, match=message):
        brew.load(tmp_path / "model.onnx")


def test_all_that_is_unsupported_is_named_and_can_be_cut_away(tmp_path):
    source = parsed(
        """g (float[n] x, bool flag) => (float[] y, float[] z) {
        a = Relu(x)  b = com.microsoft.FastGelu(a)  c = Cast<to=12>(b)  d = Cast<to=1>(c)
        y = If(flag) <then_branch = t () => (float[] u) { u = Save(d) },
                      else_branch = e () => (float[] v) { s = SequenceConstruct(d) v = Neg(d) }>
        z = ai.onnx.ml.Binarizer(x) }""",
        imports=', "com.microsoft" : 1, "ai.onnx.ml" : 1',
    )
    for open_it in (brew.load, brew.from_onnx):
        with pytest.raises(brew.OperatorError) as caught:
            open_it(saved(source, tmp_path))
        for name in ("com.microsoft.FastGelu", "Cast on uint32", "ai.onnx.Save", "ml.Binarizer"):
            assert name in str(caught.value)
    assert brew.load(tmp_path, outputs="a")(x=np.float32([-1, 2]))["a"].tolist() == [0, 2]


def test_torchs_functions_are_limited_to_the_list():
    text = 'g (float[n] x) => (float[] y) {{ y = ATen<operator="{}", dim=0>(x) }}'
    model = brew.from_onnx(parsed(text.format("cumprod")))
    predictor = brew.workspace.Predictor(model.param_init_net, model.net)
    assert predictor.run([np.float32([2, 3])])[0].tolist() == [2, 6]
    with pytest.raises(brew.OperatorError, match="'from_file' is not among"):
        brew.workspace.RunNetOnce(brew.from_onnx(parsed(text.format("from_file"))).net)


@pytest.mark.parametrize(("last", "message"), [("Neg", "1,000,000 nodes"), ("my.F0", "nested")])
def test_functions_that_multiply_or_never_end_are_refused(last, message):
    names = [*(f"my.F{at}" for at in range(1, 25)), last]
    header = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
    functions = (
        f"{header} F{at} (x) => (y) {{ a = {f}(x) y = {f}(a) }}" for at, f in enumerate(names)
    )
    text = f"g (float x) => (float y) {{ y = my.F0(x) }} {' '.join(functions)}"
    with pytest.raises(brew.FileFormatError, match=message):
        brew.from_onnx(parsed(text, imports=', "my" : 1'))


def test_a_huge_constant_is_refused_before_it_is_made():
    source = parsed(
        "g (float x) => (float[] y) { c = ConstantOfShape(s) y = Add(x, c) }", s=[2**20] * 2
    )
    with pytest.raises(brew.BrewError, match="the limit is"):
        brew.from_onnx(source)


def test_every_command_takes_the_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(product(), tmp_path)
    np.save("x.npy", X)
    assert not main(["info", "model.onnx", "--json"])
    assert "[1, 100, 4]" in json.dumps(json.loads(capsys.readouterr().out)["outputs"])
    for words in (
        "run model.onnx -i x.npy",
        "profile model.onnx",
        "draw model.onnx --to net.dot",
        "convert model.onnx --to pair/",
        "convert model.onnx --to model.minidb",
        "convert model.onnx --to weights.safetensors",
        "convert model.onnx --to again.onnx",
    ):
        assert not main(words.split()), words
    for path in ("pair", "model.minidb", "again.onnx"):
        assert_works(path)
    assert_matches(brew.read_weights("weights.safetensors")["w"], W)
    assert in_runtime(onnx.load("again.onnx"), {"x": X})[0].shape == (2, 100, 4)
