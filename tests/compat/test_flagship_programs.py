"""What Detectron, DLRM and seq2seq lean on, where Caffe2 has no numbers to record."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import brew
from brew import core, rnn_cell, workspace
from caffe2.python import dyndep, utils
from tests.support.common import assert_matches, assert_plan_matches_interpreter, feed, randn, run


def test_detectrons_library_is_found_where_its_tools_look(tmp_path):
    name = "libcaffe2_detectron_ops_gpu.so"
    (found,) = filter(Path.exists, {Path(folder, "torch/lib", name) for folder in sys.path})
    dyndep.InitOpsLibrary(found)
    (tmp_path / "libother.so").touch()
    with pytest.warns(brew.BrewWarning, match="was not loaded"):
        dyndep.InitOpsLibrary(tmp_path / "libother.so")
    usage = utils.GetGPUMemoryUsageStats()
    assert np.max(usage["max_by_gpu"][:8]) <= usage["max_total"]


@pytest.mark.parametrize(
    ("op_type", "shape"), [("SparseAdagrad", (4, 2)), ("RowWiseSparseAdagrad", (4,))]
)
def test_moments_may_start_as_integers(op_type, shape, interpret):
    net, results = core.Net("step"), []
    getattr(net, op_type)(["w", "moment", "rows", "grad", "lr"], ["w", "moment"])
    blobs = {"w": randn(4, 2), "rows": np.int32([3, 1]), "grad": randn(2, 2), "lr": randn(1)}
    for dtype in (np.float32, np.int64):
        run(net, blobs | {"moment": np.full(shape, 2, dtype)}, interpret=interpret)
        results.append(workspace.FetchBlobs(["w", "moment"]))
    for want, got in zip(*results, strict=True):
        assert_matches(got, want)


class Refusal(LookupError):
    def __init__(self, *, row):
        super().__init__(f"no row {row}")
        self.row = row

    def __reduce__(self):
        return LookupError, self.args


@pytest.mark.parametrize(
    "error",
    [Refusal(row=3), StopIteration(5), FileNotFoundError(2, "gone", "a.jpg"), KeyError("k")],
)
def test_an_error_of_a_python_operator_keeps_its_type_and_gains_the_line(error, interpret):
    def fail(inputs, outputs):
        raise error

    inner, net = core.Net("inner"), core.Net("outer")
    inner.Python(fail)([], ["y"], note="for the script's own tools")
    net.If([net.Const(True)], ["y"], then_net=inner.Proto())
    with pytest.raises(
        type(error), match=r"(?s)If: Python: .*test_flagship_programs\.py"
    ) as caught:
        run(net, interpret=interpret)
    assert isinstance(caught.value, brew.OperatorError) and caught.value.__cause__ is error
    for name in ("args", "row", "value", "errno", "filename"):
        assert getattr(caught.value, name, None) == getattr(error, name, None)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_gradient_of_a_python_operator_in_place_reads_its_result():
    def exponential(inputs, outputs):
        outputs[0].feed(np.exp(inputs[0].data))

    def slope(inputs, outputs):
        outputs[0].feed(inputs[0].data * inputs[2].data)

    op = core.CreatePythonOperator(exponential, ["x"], ["x"], grad_f=slope)
    backward, (grad,) = core.GradientRegistry.GetGradientForOp(op, ["dy"])
    feed({"x": randn(3), "dy": np.ones(3, np.float32)})
    workspace.RunOperatorsOnce([op, *backward])
    assert_matches(workspace.FetchBlob(grad), np.exp(randn(3)))
    with pytest.raises(brew.BrewError, match="before it is overwritten"):
        core.GradientRegistry.GetGradientForOp(core.CreateOperator("Div", ["x", "y"], "y"), ["dy"])


def test_a_step_net_reads_a_blob_that_its_operator_does_not_list(tmp_path):
    model = brew.ModelHelper()
    lengths = model.Copy("given_lengths", "lengths")
    output, *_ = rnn_cell.LSTM(model, "x", lengths, None, 2, 2, "lstm")
    model.AddGradientOperators(model.SumSqrElements(output))
    workspace.RunNetOnce(model.param_init_net)
    inputs = {"x": randn(3, 2, 2), "given_lengths": np.int32([3, 1])}
    run(model.net, inputs)
    want = workspace.FetchBlobs([output, "x_grad"])
    for op in model.Proto().op:
        if op.type.startswith("RecurrentNetwork"):
            op.input.remove("lengths")
    assert_plan_matches_interpreter(model.net, inputs)
    brew.export(model, tmp_path / "model", inputs=list(inputs), outputs=output)
    got = brew.load(tmp_path / "model")(inputs)[str(output)], workspace.FetchBlob("x_grad")
    for pair in zip(got, want, strict=True):
        assert_matches(*pair)


def test_a_list_of_one_declared_input_serves_as_that_blob():
    model = brew.ModelHelper()
    with core.NameScope("scope"):
        x = model.net.AddScopedExternalInputs("x")
        model.Add([x, x], "y")
    workspace.FeedBlob(x, np.float32([2]))
    workspace.RunNetOnce(model.net)
    assert workspace.FetchBlob("scope/y") == 4
