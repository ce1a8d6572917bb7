"""Files from strangers: what they may not do, how large they may be, and what they really are."""

import io
import os
import pickle
import zipfile
from pathlib import Path

import pytest
import torch

import brew
from brew import proto, workspace
from brew.ops.base.operator import operator_class, registered_operators
from brew.proto.caffe2_pb2 import Argument, NetDef, OperatorDef
from brew.proto.limits import Limits
from brew.proto.metanet_pb2 import MetaNetDef, NetsMap
from brew.proto.wire import undecoded
from tests.support.common import assert_matches, randn, run
from tests.support.files import FILES, PREDICT, B, W, X, Y, fills, loaded, op

FC = op("FC", ["x", "w", "b"], "y")
INIT = FILES / "mobile_export" / "init_net.pb"
YES = op("ConstantFill", [], "yes", value=1, dtype=5)
WHERE = {"db": "touched", "db_type": "minidb"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def net_of(*operators):
    return NetDef(op=operators, external_input=["x"])


NEED_TRUST = [
    op("Save", "w", [], **WHERE),
    op("Load", [], "w", **WHERE),
    op("Load", "!!PREDICTOR_DBREADER", "w", **WHERE),
    op("Checkpoint", ["i", "w"], [], **WHERE),
    op("CreateDB", [], "reader", **WHERE),
    op("DBExists", [], "there", db_name="touched", db_type="minidb"),
    op("ImageInput", [], ["image", "label"], batch_size=1, crop=1, scale=1, **WHERE),
    op("Print", "w", [], to_file=1),
    op("Summarize", "w", [], to_file=1),
    op("Python", "w", "z", token="any"),
    op("PythonGradient", "w", "z", token="any"),
]
HOLDERS = {
    "bare": lambda inner: inner,
    "else": lambda inner: op("If", "yes", [], then_net=NetDef(), else_net=net_of(inner)),
    "do in while": lambda inner: op(
        "While", "yes", [], loop_net=net_of(op("Do", "scope", "scope", net=net_of(inner)))
    ),
    "step": lambda inner: op("RecurrentNetwork", "x", "z", step_net=net_of(inner)),
    "list": lambda inner: op(
        "ControlGradient", ["t", "g"], "z", backward_nets=[NetDef(), net_of(inner)]
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_operators_that_need_trust_are_refused_at_any_depth(holder):
    for inner in NEED_TRUST:
        held, init = HOLDERS[holder](inner), fills(YES, w=W, b=B)
        for nets in ((net_of(*init.op, held), net_of(FC)), (init, net_of(FC, held))):
            with pytest.raises(brew.BrewError, match=rf"(?s)  {inner.type}\(.*trusted=True"):
                loaded(*nets)
    assert sorted(os.listdir()) == ["first.bin", "second.txt"]


def test_every_operator_that_names_a_file_needs_trust():
    classes = [operator_class(name) for name in registered_operators()]
    naming = [cls for cls in classes if {"db", "db_name", "to_file", "path"} & set(cls.arguments)]
    assert len(naming) >= 8
    assert [cls for cls in naming if cls.needs_trust is False] == []


def test_init_net_may_not_loop_or_wait():
    queue = op("CreateBlobsQueue", [], "queue")
    for endless in (op("While", "yes", [], loop_net=NetDef()), op("DequeueBlobs", "queue", "z")):
        with pytest.raises(brew.BrewError, match=f"never end.*{endless.type}"):
            loaded(fills(YES, queue, endless, w=W, b=B), net_of(FC))


@pytest.mark.parametrize(
    "operators",
    [
        [op("ConstantFill", [], "z", shape=[10**12])],
        [op("GaussianFill", [], "z", shape=[10**6, 10**6])],
        [op("ConstantFill", [], "z", shape=[2**62] * 4, value="text")],
        [op("ConstantFill", [], "z", shape=[1]), op("Tile", "z", "z", tiles=10**12, axis=0)],
        [op("ConstantFill", [], "n", value=10**12), op("Range", "n", "z")],
        [
            op("GivenTensorInt64Fill", [], "n", shape=[1], values=[10**12]),
            op("ConstantFill", "n", "z", input_as_shape=1),
        ],
        [YES, op("If", "yes", [], then_net=net_of(op("XavierFill", [], "z", shape=[10**12])))],
    ],
    ids=range(7),
)
def test_huge_tensors_are_refused(operators, interpret):
    with pytest.raises(brew.OperatorError, match=r"limit is 64 GiB.*brew\.limits\.tensor_bytes"):
        loaded(fills(*operators, w=W, b=B), net_of(FC), trusted=True)
    with pytest.raises(brew.OperatorError, match=r"brew\.limits\.tensor_bytes"):
        run(net_of(*operators), interpret=interpret)


def test_limits_on_size_can_be_changed(monkeypatch):
    many = [op("ConstantFill", [], f"z{index}", shape=[2**28]) for index in range(100)]
    with pytest.raises(brew.FileFormatError, match=r"100 GiB.*BREWNET_LIMIT_MODEL_BYTES"):
        loaded(fills(*many, w=W, b=B), net_of(FC))
    for name, enough in (("tensor_bytes", Y.nbytes), ("model_bytes", W.nbytes + B.nbytes)):
        monkeypatch.setattr(brew.limits, name, enough - 1)
        with pytest.raises(brew.BrewError, match=name):
            loaded(fills(w=W, b=B), net_of(FC))(x=X)
        monkeypatch.setattr(brew.limits, name, enough)
        assert_matches(loaded(fills(w=W, b=B), net_of(FC))(x=X)["y"], Y)


def test_limits_from_the_environment(monkeypatch):
    monkeypatch.setenv("BREWNET_LIMIT_TENSOR_BYTES", "1e12")
    assert Limits().tensor_bytes == 10**12
    monkeypatch.setenv("BREWNET_LIMIT_NESTING", "deep")
    with pytest.raises(brew.BrewError, match="BREWNET_LIMIT_NESTING is 'deep'"):
        Limits()
    with pytest.raises(AttributeError):
        brew.limits.tensor_byte = 1


def encoded(kind, **fields):
    parts = {name: [part] for name, part in fields.items()}
    return undecoded(kind.DESCRIPTOR)(**parts).SerializeToString()


def nested(levels):
    """A net's bytes, put together here because protobuf would refuse to copy such a net."""
    data, head = net_of(FC).SerializeToString(), op("If", "yes", "y").SerializeToString()
    for _ in range(levels):
        argument = encoded(Argument, name=b"then_net", n=data)
        data = encoded(NetDef, op=head + encoded(OperatorDef, arg=argument))
    return data + NetDef(external_output=["y"]).SerializeToString()


def nested_text(levels):
    start = b'op { type: "If" input: "yes" arg { name: "then_net" n {\n'
    return start * levels + b"} } }\n" * levels


@pytest.mark.parametrize("levels", [31, 40, 1000])
def test_deep_nets_are_refused(levels):
    proto.write_net(fills(YES, w=W, b=B), "init")
    meta = encoded(MetaNetDef, nets=encoded(NetsMap, key=b"PREDICT_NET_TYPE", value=nested(levels)))
    workspace.FeedBlob("!!META_NET_DEF", meta)
    workspace.RunOperatorOnce(op("Save", "!!META_NET_DEF", [], db="db", db_type="minidb"))
    Path("binary").write_bytes(nested(levels))
    Path("text").write_bytes(nested_text(levels))
    for paths in (["init", "binary"], ["init", "text"], ["db"]):
        with pytest.raises(brew.FileFormatError, match=r"more than 30 deep.*limits\.nesting"):
            brew.load(*paths)
    Path("binary").write_bytes(nested(30))
    assert_matches(brew.load("init", "binary")(x=X)["y"], Y)


def test_deep_net_that_was_built_in_memory():
    net = inner = NetDef()
    for _ in range(1000):
        inner = inner.op.add(type="If", input=["yes"]).arg.add(name="then_net").n
    for use in (workspace.RunNetOnce, workspace.CreateNet, lambda n: workspace.Predictor(b"", n)):
        with pytest.raises(brew.BrewError, match="more than 30 deep"):
            use(net)


def test_limit_on_nesting_can_be_raised(monkeypatch):
    proto.write_net(fills(YES, w=W, b=B), "init")
    Path("deep").write_bytes(nested(45))
    Path("deeper").write_bytes(nested(3000))
    monkeypatch.setattr(brew.limits, "nesting", 45)
    assert_matches(brew.load("init", "deep")(x=X)["y"], Y)
    with pytest.raises(brew.FileFormatError, match="more than 45 deep"):
        brew.load("init", "deeper")
    Path("cut").write_bytes(nested(3000)[:-1])
    with pytest.raises(brew.FileFormatError, match="cut short"):
        brew.load("init", "cut")


def test_small_files_that_unpack_to_large_ones(monkeypatch):
    monkeypatch.setattr(brew.limits, "model_bytes", 10**5)
    Path("pickle").write_bytes(pickle.dumps(dict.fromkeys(map(str, range(100)), randn(1000))))
    with zipfile.ZipFile("zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(10**6))
    for path in ("pickle", "zip"):
        with pytest.raises(brew.FileFormatError, match="model_bytes"):
            brew.read_weights(path)


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02}r\xff\xff\xff\x7f.",
        b"\x80\x05\x96" + (2**40).to_bytes(8, "little") + b".",
        b"\x80\x02})" + b"\x85" * 100_000 + b"K\x01s.",
    ],
    ids=["huge index", "huge length", "deep key"],
)
def test_pickles_that_would_exhaust_memory_or_the_stack(data):
    Path("pickle").write_bytes(data)
    with pytest.raises(brew.FileFormatError, match="pickled weights"):
        brew.read_weights("pickle")


def written_by(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf<!-- saved from url -->\n<html>", "HTML"),
        (b'{"error": "not found"}', "JSON"),
        (bytes(5000), "all zeros"),
        (b"\x08\x09:\x02\x12\x00B\x02\x10\x11", "ONNX"),
        (b'ir_version: 9\ngraph { name: "g" }', "ONNX"),
        (b"\n\x05LeNet\xa2\x06\x06\n\x04data", "for Caffe,"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "an image"),
        (written_by(lambda file: torch.save({"w": torch.ones(1)}, file)), r"torch\.save"),
    ],
    ids=range(10),
)
def test_mistaken_file_is_named_wherever_it_is_passed(data, message):
    Path("wrong").write_bytes(data)
    load = op("Load", [], "w", db="wrong", db_type="minidb")
    for call in (
        lambda: brew.load("wrong"),
        lambda: brew.load("wrong", PREDICT),
        lambda: brew.load(INIT, "wrong"),
        lambda: brew.load_checkpoint("wrong"),
        lambda: brew.read_weights("wrong"),
        lambda: workspace.RunOperatorOnce(load),
    ):
        with pytest.raises(brew.BrewError, match=f"wrong .*{message}"):
            call()


def test_models_that_are_no_checkpoints():
    for path in (INIT, INIT.parent, FILES / "checkpoint" / "checkpoint.minidb"):
        with pytest.raises(brew.FileFormatError, match=r"not a brewnet checkpoint.*brew\.load"):
            brew.load_checkpoint(path)


def test_init_net_that_lacks_a_weight():
    with pytest.raises(brew.BlobError, match=r"first\.bin lacks 1 .*\['b'\]"):
        loaded(fills(w=W), net_of(FC))
    assert_matches(loaded(fills(w=W), net_of(FC), inputs=["x", "b"])(x=X, b=B)["y"], Y)
    assert loaded(NetDef(name="no weights"), net_of(FC)).inputs == ["x", "w", "b"]
    divided = net_of(FC, op("SquareRootDivide", ["y", "lengths"], "z"))
    assert loaded(fills(w=W, b=B), divided).inputs == ["x", "lengths"]


def test_export_whose_weight_is_an_input():
    model = brew.ModelHelper()
    model.net.FC(["x", "w", "b"], "y")
    brew.export(model, ".", ["x", "w", "b"], "y")
    assert_matches(brew.load(".").run([X, W, B])[0], Y)


def test_one_net_given_twice():
    for path in (INIT, PREDICT):
        with pytest.raises(brew.FileFormatError, match="the same net"):
            brew.load(path, path)


def test_nets_that_end_between_two_operators():
    init, predict = proto.read_net(INIT), proto.read_net(PREDICT)
    with pytest.raises(brew.BlobError, match=r"lacks 6 .*cut short"):
        loaded(NetDef(op=init.op[:2]), predict)
    with pytest.raises(brew.FileFormatError, match="no operators"):
        loaded(init, NetDef(name=predict.name))
    start = NetDef(op=predict.op[:2])
    with pytest.raises(brew.FileFormatError, match=r"may be cut short.*pred_w.*outputs="):
        loaded(init, start)
    assert loaded(init, start, outputs=start.op[1].output[0]).inputs == ["data"]
