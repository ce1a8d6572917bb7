"""Caffe2's module names and retired spellings, and the modules that only it has."""

import importlib
import itertools
import pickle
import sys

import numpy as np
import pydot
import pytest

import brew
from caffe2.proto import caffe2_pb2
from caffe2.python import (
    cnn,
    core,
    dyndep,
    gradient_checker,
    net_drawer,
    test_util,
    utils,
    visualize,
    workspace,
)
from tests.support.common import feed

SHARED = "core workspace scope model_helper optimizer regularizer rnn_cell gru_cell recurrent"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *((f"python.{name}", f"brew.{name}") for name in SHARED.split()),
        ("python.brew", "brew"),
        ("python._import_c_extension", "brew._c"),
        ("python.modeling.initializers", "brew.initializers"),
        ("proto.caffe2_pb2", "brew.proto.caffe2_pb2"),
        ("proto.metanet_pb2", "brew.proto.metanet_pb2"),
    ],
)
def test_there_is_one_of_each_module(theirs, ours):
    package, _, name = f"caffe2.{theirs}".rpartition(".")
    module = importlib.import_module(f"caffe2.{theirs}")
    assert module is sys.modules[ours] is getattr(sys.modules[package], name)


def test_helper_modules_hold_the_bare_helpers():
    from caffe2.python.helpers import arg_scope
    from caffe2.python.helpers.conv import conv

    model = brew.ModelHelper(arg_scope={"order": "NHWC"})
    with arg_scope.arg_scope([conv], stride=2):
        conv(model, "x", "bare", 3, 4, 2)
        brew.conv(model, "x", "scoped", 3, 4, 2)
    workspace.RunNetOnce(model.param_init_net)
    assert workspace.FetchBlob("bare_w").shape == (4, 3, 2, 2)
    assert workspace.FetchBlob("scoped_w").shape == (4, 2, 2, 3)
    strided = [any(each.name == "stride" for each in op.arg) for op in model.Proto().op]
    assert strided == [False, True]


@pytest.mark.parametrize(
    "statement",
    [
        "from caffe2.python import schema",
        "from caffe2.python.layers.tags import Tags",
    ],
)
def test_modules_out_of_scope_say_so(statement):
    with pytest.raises(ImportError, match="out of scope"):
        exec(statement)


def test_cuda_gpu_id_is_device_id():
    assigned = caffe2_pb2.OperatorDef().device_option
    assigned.device_type, assigned.cuda_gpu_id = caffe2_pb2.CUDA, 2
    assert assigned == caffe2_pb2.DeviceOption(device_type=1, cuda_gpu_id=2)
    assert assigned == core.DeviceOption(caffe2_pb2.CUDA, cuda_gpu_id=2)
    assert assigned.device_id == pickle.loads(pickle.dumps(assigned)).cuda_gpu_id == 2
    assigned.ClearField("cuda_gpu_id")
    assert not assigned.HasField("cuda_gpu_id")
    with pytest.raises(ValueError, match="old name"):
        caffe2_pb2.DeviceOption(device_id=1, cuda_gpu_id=2)
    with pytest.raises(AttributeError):
        assigned.gpu_id = 1


def test_arguments_of_old_files_are_ignored_quietly():
    stale = utils.MakeArgument("long_forgotten", 1)
    net = core.Net("old").extend_ops([core.CreateOperator("Relu", "x", "y", arg=[stale])])
    net.Proto().type = "async_scheduling"
    feed({"x": np.float32([-1, 1])})
    workspace.CreateNet(net.Proto().SerializeToString())
    workspace.RunNet(net)
    assert workspace.FetchBlob("y").tolist() == [0, 1]


def test_cnn_model_helper_warns_at_the_users_line():
    with pytest.warns(DeprecationWarning, match="ModelHelper") as warnings:
        model = cnn.CNNModelHelper()
    assert warnings[0].filename == __file__
    model.order = "NHWC"
    model.Conv("x", "y", 2, 4, 3)
    assert model.get_param_info("y_w").shape == [4, 3, 3, 2]


def chain(*names):
    net = core.Net("chain")
    for name, following in itertools.pairwise(names):
        net.Relu(name, following)
    return net


def test_drawing_keeps_names_as_text():
    names = ['a" -> "b', "gpu_0/x:0", "<b>&lt;</b>", "ends\\", "ends\\", "node"]
    (graph,) = pydot.graph_from_dot_data(net_drawer.GetPydotGraph(chain(*names), 'q"').to_string())
    labels = [node.get_label() for node in graph.get_nodes() if node.get_shape() == "octagon"]
    escaped = ['a\\" -> \\"b', "gpu_0/x:0", "<b>&amp;lt;</b>", "ends\\\\", "ends\\\\", "node"]
    assert labels == [f'"{name}"' for name in escaped]
    assert len(graph.get_edges()) == 10


def test_minimal_drawing_and_plan_drawing():
    net = chain("a", "b", "c")
    net.Add(["b", "c"], "d")
    for minimal, edges in [(False, 3), (True, 2)]:
        graph = net_drawer.GetPydotGraphMinimal(net.Proto().op, minimal_dependency=minimal)
        assert (len(graph.get_nodes()), len(graph.get_edges())) == (3, edges)
    plan = core.Plan(core.execution_step("twice", [net, net]))
    assert len(net_drawer.GetPlanGraph(plan.Proto()).get_edges()) == 3


def test_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydot", None)
    with pytest.raises(ImportError, match=r"pip install 'brewnet\[drawing\]'"):
        net_drawer.GetPydotGraph(chain("a", "b"))


def test_patches_are_laid_out_in_a_grid(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    grid = visualize.NCHW.ShowMultiple(np.arange(12.0).reshape(3, 1, 2, 2))
    assert grid[1:4].tolist() == [[2, 3, 5.5, 6, 7], [5.5] * 5, [8, 9, 5.5, 5.5, 5.5]]
    assert visualize.NCHW.ShowChannels(np.ones((2, 3, 4))).shape == (3, 9)
    assert visualize.NHWC.ShowImages(np.arange(24).reshape(2, 12)).max() == 1


def test_compiled_library_is_not_loaded(tmp_path):
    (library := tmp_path / "libops.so").touch()
    with pytest.warns(brew.BrewWarning, match="brew.ops.register"):
        dyndep.InitOpsLibrary(library)
    assert dyndep.GetImportedOpsLibraries() == set()


def test_gradient_checkers_tell_right_from_wrong():
    def square(inputs, outputs):
        outputs[0].feed(inputs[0].data ** 2)

    def gradient(factor):
        return lambda inputs, outputs: outputs[0].feed(factor * inputs[0].data * inputs[2].data)

    x, checker = np.float64([1, 2]), gradient_checker.GradientChecker(1e-3, 1e-3)
    right, wrong = (core.CreatePythonOperator(square, "x", "y", gradient(k)) for k in (2, 3))
    assert [checker.CheckSimple(op, [x], 0, [0])[0] for op in (right, wrong)] == [True, False]
    assert checker.CheckSimple(right, [x], 0, [0], gradient_checker.getGradientForOp(right)[0])[0]
    nets = [core.Net("checked").extend_ops([op]) for op in (right, wrong)]
    check = gradient_checker.NetGradientChecker
    assert check.Check(nets[0], ["y"], {"x": x}, "x")[0].tolist() == [2, 4]
    with pytest.raises(AssertionError):
        check.Check(nets[1], ["y"], {"x": x}, "x")
    with pytest.raises(AssertionError):
        check.CompareNets(nets, [["y"], ["y"]], [0], ["x"], {"x": x})
    assert not workspace.Blobs()


def test_messages_are_read_in_either_form(tmp_path):
    (tmp_path / "text").write_text('name: "n" op { type: "Relu" arg { name: "a" ints: 1 } }')
    utils.ConvertProtoToBinary(caffe2_pb2.NetDef, tmp_path / "text", tmp_path / "binary")
    net = utils.TryReadProtoWithClass(caffe2_pb2.NetDef, (tmp_path / "binary").read_bytes())
    assert utils.ArgsToDict(net.op[0].arg) == {"a": [1]}


class TestBaseClass(test_util.TestCase):
    def test_has_a_workspace_of_its_own(self):
        self.ws.create_blob("x").feed(test_util.rand_array(2))
        self.ws.run(core.CreateOperator("Relu", "x", "y"))
        assert self.ws.blobs["y"].fetch().shape == (2,)
        assert self.make_tempdir().is_dir() and not workspace.Blobs()
