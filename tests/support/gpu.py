"""Two stand-ins for a GPU. Under either, a net that asks for CUDA takes a GPU's path.

`interpreted()` computes: Triton's interpreter runs the kernels on the CPU, and a CUDA graph is
a list of operations that is replayed on the same tensors, without the Python that made it.
`on_meta()` computes nothing, but sees devices: it notes every stray host tensor and every wait.
"""

import contextlib
import inspect
import sys
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from brew import core, workspace
from brew.ops.base.operator import CPU
from brew.ops.cuda import faults
from brew.plan import devices, stages
from brew.plan.cuda import capture
from brew.plan.cuda.watch import tensors_in, waits_for_device
from brew.proto import caffe2_pb2
from brew.runtime.current import current_workspace

CUDA = core.DeviceOption(caffe2_pb2.CUDA)
aten = torch.ops.aten


@dataclass
class Log:
    # The names of the kernels that were launched, and the constants of each launch.
    launches: list = field(default_factory=list)
    # Operations that mix devices; that copy to the device; that wait for it.
    strays: list = field(default_factory=list)
    uploads: list = field(default_factory=list)
    waits: list = field(default_factory=list)
    captures: int = 0
    replays: int = 0

    @property
    def kernels(self):
        return {name for name, _ in self.launches}

    def clear(self):
        for entries in (self.launches, self.strays, self.uploads, self.waits):
            entries.clear()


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


@contextlib.contextmanager
def _standing_in(device, start, log, graph_type):
    real = devices.available

    def available(asked):
        return device if asked.type == "cuda" else real(asked)

    def logged(kernel, programs, arguments, constants):
        assert 0 < programs < 2**31
        log.launches.append((kernel.fn.__name__, constants))
        start(kernel, programs, arguments, constants)

    @contextlib.contextmanager
    def capturing(graph, **options):
        signature.bind(graph, **options)
        log.captures += 1
        with graph:
            yield

    signature = inspect.signature(torch.cuda.graph)
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("brew.") and vars(module).get("available") is real:
                stack.enter_context(mock.patch.object(module, "available", available))
        for target, replacement in {
            "brew.ops.cuda.launch.start": logged,
            "brew.plan.cuda.capture.gc": mock.Mock(),
            "torch.cuda.CUDAGraph": lambda: graph_type(log),
            "torch.cuda.graph": capturing,
            "torch.cuda.Stream": lambda device: None,
            "torch.cuda.stream": contextlib.nullcontext,
            "torch.cuda.device": contextlib.nullcontext,
        }.items():
            stack.enter_context(mock.patch(target, replacement))
        stack.enter_context(mock.patch.dict(faults._words, clear=True))
        stack.enter_context(mock.patch.object(faults, "_owed", type(faults._owed)()))
        capture._capture_stream.cache_clear()
        yield


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which saves importing it


class _ReplayedGraph(_Mode):
    """Like a real capture, recording leaves every tensor as it was; and replays count no writes."""

    recording = None

    def __init__(self, log):
        super().__init__()
        self.log, self.steps, self.undo = log, [], []

    def __enter__(self):
        _ReplayedGraph.recording = self
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        _ReplayedGraph.recording = None
        for tensor, contents in reversed(self.undo):
            tensor.data.copy_(contents)

    def will_write(self, tensors):
        self.undo += [(x, x.clone()) for x in tensors_in(tensors) if 0 not in x.stride()]

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function._schema.is_mutable:
            self.will_write(args[0])
        result = function(*args, **kwargs)
        if not function.is_view:
            args, kept = _uncounted(args), _uncounted(result)

            def step():
                again = function(*args, **kwargs)
                for old, new in zip(tensors_in(kept), tensors_in(again), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)

            self.steps.append(step)
        return result

    def replay(self):
        self.log.replays += 1
        for step in self.steps:
            step()


def _uncounted(nested):
    if isinstance(nested, list | tuple):
        return type(nested)(map(_uncounted, nested))
    return nested.data if isinstance(nested, torch.Tensor) else nested


@contextlib.contextmanager
def _rounding_to_bfloat16():
    """Triton's interpreter truncates, where torch and a GPU round."""
    import triton.language as tl
    from triton.runtime import interpreter

    def convert(values, source, target, rounding):
        if (source, target) != (tl.float32, tl.bfloat16):
            return real(values, source, target, rounding)
        return torch.tensor(values).bfloat16().view(torch.uint16).numpy()

    real = interpreter._convert_float
    with mock.patch.object(interpreter, "_convert_float", convert):
        yield


@contextlib.contextmanager
def interpreted():
    from brew.ops.cuda.launch import start

    def run(kernel, programs, arguments, constants):
        def step():
            with np.errstate(all="ignore"):
                start(kernel, programs, arguments, constants)

        with _disable_current_modes():
            arguments = _uncounted(arguments)
            if graph := _ReplayedGraph.recording:
                graph.will_write(arguments)
                graph.steps.append(step)
            step()

    def initialise(stage, nodes, keep, **options):
        # "cpu:0" has sent the nodes here, but tensors do not keep that index. Ragged operators
        # choose their kernels by it as they run.
        for node in nodes:
            if not node.operator.ragged:
                node.operator.device = CPU
        real(stage, nodes, keep, **options)

    log, real = Log(), stages.GpuStage.__init__
    with (
        _standing_in(torch.device("cpu", 0), run, log, _ReplayedGraph),
        mock.patch.object(stages.GpuStage, "__init__", initialise),
        _rounding_to_bfloat16(),
        # oneDNN is not what is tested, and some of its channels-last kernels are wrong.
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
    ):
        yield log


class _DeviceCheck(_Mode):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = list(tensors_in([args, list(kwargs.values())]))
        on_device = any(tensor.is_meta for tensor in tensors)
        if function is aten._to_copy.default and kwargs.get("device") not in (None, args[0].device):
            if on_device:
                self.log.waits.append(function)
                return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
            (self.log.uploads if kwargs.get("non_blocking") else self.log.waits).append(function)
        elif on_device and function is aten.lift_fresh.default:
            self.log.waits.append(function)
        elif on_device and waits_for_device(function, args, kwargs):
            self.log.waits.append(function)
            if function is aten._local_scalar_dense.default:
                return torch.zeros((), dtype=args[0].dtype).item()
        elif on_device and any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.log.strays.append(function)
        return function(*args, **kwargs)


class _EmptyGraph(contextlib.nullcontext):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def replay(self):
        self.log.replays += 1


@contextlib.contextmanager
def on_meta(launched=None):
    """`launched(kernel, programs, arguments, constants)` is called in place of each kernel."""

    def stub(kernel, programs, arguments, constants):
        if not all(tensor.is_meta for tensor in tensors_in(arguments)):
            log.strays.append(kernel.fn.__name__)
        if launched:
            launched(kernel, programs, arguments, constants)

    def lifting(make):
        # `meta` alone skips the `lift_fresh` that ends the making of a tensor from Python data.
        def made(data, *args, **kwargs):
            tensor = make(data, *args, **kwargs)
            return aten.lift_fresh(tensor) if tensor.is_meta and tensor is not data else tensor

        return made

    log = Log()
    with (
        _standing_in(torch.device("meta"), stub, log, _EmptyGraph),
        mock.patch.multiple(
            torch, tensor=lifting(torch.tensor), as_tensor=lifting(torch.as_tensor)
        ),
        _DeviceCheck(log),
    ):
        yield log


def check_on_meta(net, blobs, keep=None):
    """Run a net until it would be captured. Returns the log of its later runs, and its plans."""
    with on_meta() as log:
        net = on_gpu(net)
        workspace.CreateNet(net, overwrite=True, keep=keep)
        for run in range(4):
            for name, value in blobs.items():
                workspace.FeedBlob(name, value, CUDA)
            workspace.RunNet(net)
            assert not log.strays
            if not run:
                log.clear()
        return log, plans_of(net)
