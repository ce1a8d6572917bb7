"""Copying nets, Python operators, and plans of execution steps."""

import threading

import numpy as np
import pytest

import brew
from brew import core, model_helper, rnn_cell, workspace
from brew.proto import caffe2_pb2
from tests.support.common import assert_matches, feed, randn, run


def calls(net):
    return [(op.type, list(op.input), list(op.output)) for op in net.Proto().op]


def branching():
    net = core.Net("branching")
    net.AddExternalOutput(net.FC(["x", "w", "b"], "h").Relu([], "r").Tanh([], "t"))
    net.Sigmoid("h", "s")
    return net


def test_clone_renames_and_picks():
    net = branching()
    clone = net.Clone("picked", {"h": "g"}, op_id_mask=[1, 2], update_external_list=True)
    assert calls(clone) == [("Relu", ["g"], ["r"]), ("Tanh", ["r"], ["t"])]
    assert (clone.external_inputs, clone.external_outputs) == (["g"], ["t"])
    assert calls(net) == calls(branching())


def test_partial_clone_shares_parameters():
    clone, outputs = branching().ClonePartial("part", {"x": "z"}, ["s"])
    assert calls(clone) == [
        ("FC", ["z", "w", "b"], ["part/h"]),
        ("Sigmoid", ["part/h"], ["part/s"]),
    ]
    assert (clone.external_inputs, outputs) == (["z", "w", "b"], ["part/s"])


def test_clone_renames_inside_a_step_net():
    model = brew.ModelHelper()
    out, *_ = rnn_cell.LSTM(model, "x", "lengths", None, 2, 3, scope="lstm")
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(4, 2, 2), "lengths": np.int32([4, 2])})
    remap = {name: f"twin/{name}" for name in model.net.UsedBlobNames()}
    blobs = {remap[str(name)]: workspace.FetchBlob(name) for name in model.net.external_inputs}
    want = workspace.FetchBlob(out)
    workspace.ResetWorkspace()
    run(model.net.Clone("twin", remap), blobs)
    assert_matches(workspace.FetchBlob(remap[str(out)]), want)


def test_copied_operators_keep_their_lines():
    first = core.Net("first")
    first.Relu("q", "x")
    joined = first.AppendNet(branching().Clone("renamed", {"w": "v"}))
    assert (joined.external_inputs, joined.external_outputs) == (["q", "v", "b"], ["t"])
    with pytest.raises(brew.OperatorError, match=r"'v' is not in(.|\n)*added at.*net\.FC"):
        run(joined, {"q": randn(1, 2)})


@pytest.mark.parametrize(
    "value",
    [
        np.float32(1.5),
        np.int32([[1, 2]]),
        np.int64(2**40),
        np.array([True, False]),
        np.array([b"a"], object),
    ],
)
def test_constant(value):
    net = core.Net("constants")
    blob = net.Const(value)
    run(net)
    assert_matches(workspace.FetchBlob(blob), np.asarray(value))


def test_next_blob_is_never_given_twice():
    net = branching()
    with core.NameScope("s"):
        names = [net.NextBlob("h"), net.NextBlob("h"), net.NextScopedBlob("h")]
    assert names == ["h_auto_0", "h_auto_1", "s/h"]


def test_copies_between_devices():
    init, net, gpu = core.Net("init"), core.Net("net"), core.DeviceOption(caffe2_pb2.CUDA, 1)
    init.ConstantFill([], "w", shape=[1])
    net.Add(["w", "w"], "y", device_option=gpu).Relu([], "z")
    (_, placed), devices = core.InjectDeviceCopiesAmongNets([init, net])
    assert calls(placed) == [
        ("CopyCPUToGPU", ["w"], ["w_gpu_1"]),
        ("Add", ["w_gpu_1", "w_gpu_1"], ["y"]),
        ("CopyGPUToCPU", ["y"], ["y_cpu"]),
        ("Relu", ["y_cpu"], ["z"]),
    ]
    assert devices["y"] == gpu


def test_extracted_net_drops_disabled_branches_and_refuses_training():
    model = brew.ModelHelper()
    towers = [brew.fc(model, name, f"{name}_fc", 2, 2) for name in ("a", "b")]
    brew.dropout(model, brew.sum(model, towers, "sum"), "dropped", is_test=0)
    net, params = model_helper.ExtractPredictorNet(model.Proto(), "a", "sum", disabled_inputs=["b"])
    assert (params, calls(net)[-1]) == (["a_fc_w", "a_fc_b"], ("Sum", ["a_fc"], ["sum"]))
    with pytest.raises(brew.OperatorError, match=r"is_test=0(.|\n)*brew\.dropout"):
        model_helper.ExtractPredictorNet(model.Proto(), ["a", "b"], ["dropped"])


def test_python_operator_in_place_and_with_the_workspace(interpret):
    def double(inputs, outputs, blobs):
        outputs[0].data[...] *= blobs.fetch_blob("factor")
        outputs[1].init([2], caffe2_pb2.TensorProto.INT32)
        outputs[1].data[0] = inputs[0].data.max()

    net = core.Net("python")
    net.Python(double, pass_workspace=True)(net.Relu("x", "y"), ["y", "top"])
    net.Add(["y", "x"], "z")
    run(net, {"x": np.float32([-1, 2]), "factor": np.float32(2)}, interpret=interpret)
    workspace.RunNet(net)
    assert workspace.FetchBlob("z").tolist() == [-1, 6]
    assert_matches(workspace.FetchBlob("top"), np.int32([4, 0]))


def test_python_operator_mistakes():
    net = core.Net("python")
    net.Python(lambda inputs, outputs: 1 / 0)("x", "y")
    with pytest.raises(brew.OperatorError, match=r"ZeroDivisionError(.|\n)*added at") as error:
        run(net, {"x": randn(1)})
    assert isinstance(error.value.__cause__, ZeroDivisionError)
    with pytest.raises(brew.OperatorError, match="no grad_f"):
        net.AddGradientOperators(["y"])
    with pytest.raises(brew.OperatorError, match="positions below 1"):
        net.Python(print, print, grad_input_indices=[1])("x", "z")
    with pytest.raises(brew.OperatorError, match="not known to this process"):
        workspace.RunOperatorOnce(core.CreateOperator("Python", "x", "y", token="f"))


def calling(function, output=()):
    net = core.Net("calling")
    net.Python(lambda _, outputs: function(*outputs))([], output)
    return net


def test_stop_blob_is_seen_after_every_net():
    log = []
    stopper = calling(lambda stop: stop.feed(len(log) == 2), "stop")
    body = [stopper, calling(lambda: log.append("body"))]
    report = calling(lambda: log.append("report"))
    workspace.RunPlan(
        core.execution_step(
            "loop", body, should_stop_blob="stop", report_net=report, report_interval=999
        )
    )
    assert log == ["body", "body", "report"]


def test_concurrent_steps_overlap_and_report_errors():
    barrier = threading.Barrier(3, timeout=20)
    meet = calling(barrier.wait)
    single = core.execution_step("single", meet, num_iter=2)
    pair = core.execution_step("pair", single, num_concurrent_instances=2)
    workspace.RunPlan(core.execution_step("all", [pair, single], concurrent_substeps=True))
    endless = core.execution_step("endless", calling(lambda: None), should_stop_blob="never")
    failing = core.to_execution_step(calling(lambda: 1 / 0))
    with pytest.raises(brew.OperatorError, match="ZeroDivisionError"):
        workspace.RunPlan(core.execution_step("all", [endless, failing], concurrent_substeps=True))


def test_plan_in_the_background_reports_its_end_and_its_error():
    go = threading.Event()
    step = core.execution_step("late", calling(lambda x: x.feed(go.wait(20)), "x"))
    running = workspace.RunPlanInBackground(step)
    assert not running.is_done()
    go.set()
    assert running.is_succeeded() and running.is_done()
    assert workspace.FetchBlob("x")
    failing = workspace.RunPlanInBackground(core.to_execution_step(calling(lambda: 1 / 0)))
    with pytest.raises(brew.OperatorError, match="ZeroDivisionError"):
        failing.is_succeeded()
    assert failing.is_done()


def test_step_with_a_workspace_updates_only_existing_blobs():
    net = core.Net("doubling")
    net.Copy(net.Add(["x", "x"], "local"), "x")
    feed({"x": np.float32([1])})
    plan = core.Plan(core.execution_step("step", net, num_iter=3, create_workspace=True))
    workspace.RunPlan(plan.Proto().SerializeToString())
    assert dict(workspace.blobs) == {"x": 8}


def test_scoped_reference_scopes_a_reference_too():
    net = core.Net("net")
    blob = net.Relu("x", "y")
    with core.NameScope("gpu_1"):
        assert core.ScopedBlobReference(blob) == b"gpu_1/y"
        assert net.Relu(blob, blob) == "y"
    assert blob._from_net is net
