"""What a step assumes of a machine with GPUs, and what it leaves of torch's own settings."""

import contextlib
import os
import subprocess
import sys
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import triton

from brew import core, distributed, workspace
from brew.errors import BrewWarning
from brew.ops.base.operator import instantiate
from brew.ops.devices.toolchain import triton_obstacle
from brew.ops.math.trigonometry import Atan
from brew.ops.points import neighbour_list
from brew.ops.training import world
from brew.ops.training.collective import Transfer
from brew.plan import devices, stages
from brew.plan.precision import exact_float32
from brew.runtime.current import current_workspace
from tests.long import gpu_check
from tests.support import gpu
from tests.support import gpu_models as models
from tests.support.common import ROOT, assert_matches, feed, randn, run

IN_A_BARE_PROCESS = """
import sys
sys.modules.update(dict.fromkeys(["lmdb", "onnx", "onnxruntime", "pytest"]))
import gpu_speed, torch, brew
from brew.runtime.current import current_workspace
from tests.long import gpu_check
from brew.proto import db
from brew.plan.precision import exact_float32

def after_each(*owners):
    for owner in owners:
        for value in ("ieee", "tf32", "none"):
            owner.fp32_precision = value
            with exact_float32:
                assert cudnn.conv.fp32_precision == "ieee"
            yield cudnn.conv.fp32_precision

cudnn = torch.backends.cudnn
with exact_float32:
    pass
print(*after_each(torch.backends, cudnn, cudnn.conv))
try:
    db.create_db("lmdb", "db", db.Mode.new)
except brew.BrewError as error:
    print(error)
"""


def test_a_process_without_lmdb_whose_precision_nobody_has_set(tmp_path):
    """cuDNN's setting follows the general ones only until it is first written."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'benchmarks'}"}
    command = [sys.executable, "-c", IN_A_BARE_PROCESS]
    output = subprocess.check_output(command, text=True, cwd=tmp_path, env=environment)
    assert output.splitlines() == [
        "ieee tf32 tf32 ieee tf32 tf32 ieee tf32 none",
        "An LMDB needs the package lmdb: pip install lmdb",
    ]


def test_cudnn_chooses_by_rule_during_a_step(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    with exact_float32:
        assert (cudnn.benchmark, cudnn.deterministic) == (False, True)
    assert (cudnn.benchmark, cudnn.deterministic) == (True, False)


@pytest.fixture
def two_gpus():
    with gpu.stand_in():
        yield


def test_a_process_of_a_job_makes_its_gpu_current(two_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert distributed.device().device_id == 1
    assert devices.available(torch.device("cuda")) == torch.device("cuda", 1)


def test_gradients_arrive_on_a_gpu_that_is_not_current(two_gpus):
    wait = instantiate(core.CreateOperator("WaitAllreduce", ["sent", "grad"], "grad"))
    part = torch.ones(2, device="cuda:1")
    (arrived,) = wait.run(Transfer(world.ALONE, None, [part]), part)
    assert (arrived.device, arrived.tolist()) == (part.device, [1, 1])


@pytest.mark.parametrize("has_nccl, backend", [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_nccl_is_asked_for_where_torch_has_it(has_nccl, backend, two_gpus, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(world, "rendezvous", lambda *_, **__: iter([[dist.HashStore()]]))
    with mock.patch.object(dist, "init_process_group") as start:
        distributed.init()
    assert start.call_args.args == (backend,)


def test_a_group_of_nccl_alone_is_given_nothing_from_the_host():
    group = mock.Mock(size=lambda: 2)
    with gpu.stand_in():
        assert world.World(group, torch.device("cuda", 0)).sum(torch.ones(2)).is_cpu
        assert group.allreduce.call_args.args[0][0].is_cuda


def test_without_a_c_compiler_the_plain_kernels_run(monkeypatch, request):
    for cached in (stages._gpu_plan_type, neighbour_list._has_triton):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    monkeypatch.setenv("CC", "no-such-compiler")
    model, batches = models.resnet_block(), [models.batch()]
    wanted = models.train(model, model.net, batches, interpret=True)
    with gpu.stand_in() as log, triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = False
        with pytest.warns(BrewWarning, match="no C compiler.*plain kernels"):
            got = models.train(model, gpu.on_gpu(model.net), batches)
        assert triton_obstacle() and not neighbour_list._has_triton()
    models.assert_close(got, wanted, "float32")
    assert not log.launches


def test_graphs_share_one_stream_and_never_a_cublas_workspace(monkeypatch):
    @contextlib.contextmanager
    def capturing(graph, stream, **_):
        events.append(stream)
        yield

    events = []
    forget = lambda: events.append("forget")  # noqa: E731
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", forget, raising=False)
    with gpu.stand_in(), mock.patch.object(torch.cuda, "graph", capturing):
        gpu_check.graphs_outlive_each_other(count=2, size=2)
    assert events == ["forget", mock.ANY, "forget"] * 2
    assert events[1] is events[4] is not None


def test_a_failed_capture_lets_go_of_its_memory(monkeypatch):
    def fail_in_the_third_run(_, x):
        y = x.atan()  # which ends the trace
        held.append([each() is not None for each in inputs])
        inputs.append(weakref.ref(x))
        if len(inputs) == 3:
            raise torch.OutOfMemoryError
        return y

    inputs, held, net = [], [], core.Net("net")
    net.Atan(net.Tanh("x", "inner"), "y")
    monkeypatch.setattr(Atan, "run", fail_in_the_third_run)
    with pytest.warns(BrewWarning, match="could not be captured"):
        gpu.run_until_replayed(net, {"x": randn(2)}, keep=["y"])
    assert held[3] == [False] * 3


def test_a_gradient_that_no_branch_touched_joins_one_on_the_gpu():
    net, taken, untaken, inner = map(core.Net, ["net", "taken", "untaken", "inner"])
    inner.Mul(["y", "w"], "y")
    taken.If(["no", "y", "w"], ["y"], then_net=inner.Proto())
    untaken.Negative("w", "w")
    net.If(["yes", "no", "y", "w"], ["y", "w"], then_net=taken.Proto(), else_net=untaken.Proto())
    net.AddGradientOperators([net.Add(["y", "w"], "z")])
    feed(blobs := {"yes": np.array(True), "no": np.array(False), "y": randn(2), "w": randn(2)})
    workspace.RunNetOnce(net)
    wanted = workspace.FetchBlobs(["y_grad", "w_grad"])
    workspace.ResetWorkspace()
    feed(blobs)
    with gpu.stand_in():
        workspace.RunNetOnce(gpu.on_gpu(net))
    np.testing.assert_equal(workspace.FetchBlobs(["y_grad", "w_grad"]), wanted)


@pytest.mark.parametrize(
    "name, outputs",
    [
        ("FloatToFused8BitRowwiseQuantized", ["y"]),
        ("FloatToRowwiseQuantized8Bits", ["y", "scales"]),
    ],
)
def test_quantised_bytes_do_not_depend_on_how_numbers_divide(name, outputs):
    feed({"table": randn(100, 8)})
    results = []
    for device in (None, gpu.CUDA):
        with gpu.stand_in():
            workspace.RunOperatorOnce(
                core.CreateOperator(name, "table", outputs, device_option=device)
            )
            assert current_workspace().read("y").is_cuda == bool(device)
        results.append(workspace.FetchBlobs(outputs))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("arguments", [{}, {"average": 1, "weight_decay": 0.25}])
def test_repeated_rows_are_added_in_order(arguments):
    (net := core.Net("net")).MergeRepeats(["table", "rows", "grad"], "y", **arguments)
    run(
        net,
        {
            "table": randn(4, 130),
            "rows": np.int32([[3, 0, -1], [1, 0, 3]]),
            "grad": randn(2, 3, 130),
        },
    )
    wanted = workspace.FetchBlob("y")
    with gpu.stand_in() as log:
        run(gpu.on_gpu(net))
    assert_matches(workspace.FetchBlob("y"), wanted)
    assert "_merge_repeats" in log.kernels


def test_the_checks_for_a_real_gpu_pass_on_the_stand_in():
    with gpu.stand_in() as log:
        gpu_check.drawn_cases(shares=150)
        gpu_check.sparse_cases(share=39, shares=100)
        gpu_check.sparse_storage(links=2, dtypes=[torch.float16])
        gpu_check.same_bits([models.dense])
    assert "_sparse_convolve" in log.kernels
