"""A stand-in for a machine with two GPUs, which computes and enforces devices.

It patches torch and Triton, so brew's own device code is what runs. Data stays on the CPU, while
tensors report `cuda:0` or `cuda:1`. Only the thread that enters it is held to CUDA's rules, and
when it ends, every tensor is the host's. Only this file knows anything of brew.
"""

import contextlib
from unittest import mock

import torch

from brew import core, workspace
from brew.ops.devices import faults
from brew.plan import stages
from brew.proto import caffe2_pb2
from brew.runtime.current import current_workspace
from tests.support.gpu import graphs, kernels
from tests.support.gpu.calls import Calls
from tests.support.gpu.machine import Machine
from tests.support.gpu.rules import Rules

CUDA = core.DeviceOption(caffe2_pb2.CUDA)


@contextlib.contextmanager
def stand_in(computes=True, launched=None):
    """Gives a log. A refusal that is caught and never cleared from it fails the test at the end.

    Without `computes`, a GPU's tensors take no memory and read as zeros, so a net of any size is
    quick. `launched(kernel, grid, arguments, constants)` is called before each Triton kernel.
    """
    machine = Machine(computes)
    with contextlib.ExitStack() as stack:
        for context in (
            *machine.patches(),
            *graphs.patches(machine),
            *kernels.patches(machine, launched),
            # What brew keeps for each GPU goes with the machine.
            mock.patch.multiple(faults, _words={}, _owed=type(faults._owed)()),
            # oneDNN is not what is tested, and some of its channels-last kernels are wrong.
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            Calls(machine),
            Rules(machine),
        ):
            stack.enter_context(context)
        yield machine.log
    assert not machine.log.refusals


def on_gpu(net):
    """A copy of a `Net` or `NetDef` that asks for CUDA."""
    net = core.Net(net) if isinstance(net, caffe2_pb2.NetDef) else net.Clone("on_gpu")
    net.RunAllOnGPU()
    return net


def plans_of(net):
    """The latest plan of each GPU stage of a created net."""
    executor = current_workspace().created_net(net)
    on_gpu = (each.stage for each in executor._stages if isinstance(each, stages.GpuStage))
    return [each._plans[0][1] for each in on_gpu if isinstance(each, stages.PlannedStage)]


def nodes_of(plan):
    """The node of each step."""
    return [step.node for step in plan.steps]


def run_until_replayed(net, blobs, keep=None, **options):
    """Run a net on the stand-in four times. Returns the log of the last three, and its plans."""
    with stand_in(**options) as log:
        net = on_gpu(net)
        workspace.CreateNet(net, overwrite=True, keep=keep)
        for run in range(4):
            for name, value in blobs.items():
                workspace.FeedBlob(name, value, CUDA)
            workspace.RunNet(net)
            if not run:
                log.clear()
        return log, plans_of(net)
