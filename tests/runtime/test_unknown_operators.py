"""A net with operators that do not exist is refused before any of it runs."""

import pytest

import brew
from brew import core, workspace
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from tests.support.common import randn, run


def net_of(*op_types):
    return NetDef(op=[OperatorDef(type=name, input=["x"], output=["y"]) for name in op_types])


def test_all_are_listed_with_the_reason(interpret):
    net = net_of("Relu", "DeformConv", "Int8Conv", "Int8Conv", "Sigmiod", "If")
    net.op[-1].arg.add(name="then_net", n=net_of("DeformConvGradient"))
    with pytest.raises(brew.OperatorError) as caught:
        run(net, {"x": randn(2)}, interpret=interpret)
    detection = (
        "It is one of Caffe2's operators for rarer kinds of detection, which brewnet leaves out."
    )
    assert str(caught.value).split("\n  ")[1:] == [
        f"'DeformConv'. {detection}",
        f"'Int8Conv'. {detection.replace('rarer kinds of detection', 'int8 and packed weights')}",
        "'Sigmiod'. Did you mean 'Sigmoid'?",
        f"'DeformConvGradient'. {detection}",
    ]
    assert not workspace.HasBlob("y")


def test_those_of_both_files_are_listed(tmp_path):
    init = NetDef(op=[OperatorDef(type="Int8GivenTensorFill", output=["x"])])
    (tmp_path / "init_net.pb").write_bytes(init.SerializeToString())
    (tmp_path / "predict_net.pb").write_bytes(net_of("Int8Relu").SerializeToString())
    with pytest.raises(brew.BrewError, match=r"(?s)'Int8GivenTensorFill'.*'Int8Relu'"):
        brew.load(tmp_path)


@pytest.mark.parametrize("builder", [core.Net, brew.ModelHelper])
def test_adding_one_says_that_it_is_left_out(builder):
    with pytest.raises(AttributeError, match="video input, which brewnet leaves out"):
        builder("net").VideoInput()
