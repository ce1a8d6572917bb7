"""What all optimizers share: the iteration counter, the learning rate and state blobs."""

import itertools
from collections import defaultdict
from typing import Any, NamedTuple

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, GradientSlice, ScopedBlobReference
from brew.graph.net import Net, writer
from brew.graph.scope import CurrentDeviceScope, DeviceOption, DeviceScope
from brew.model.parameters import ParameterInfo
from brew.proto import caffe2_pb2
from brew.proto.arguments import make_argument
from brew.proto.caffe2_pb2 import PROTO_CPU, PROTO_CUDA, TensorProto

_instance_numbers: "defaultdict[str, itertools.count[int]]" = defaultdict(itertools.count)


class AuxOptimizerParams(NamedTuple):
    """An optimizer's state: the blobs of single parameters, and those that all of them use."""

    local: list[BlobReference]
    shared: list[BlobReference]


class Optimizer:
    """Appends the operators that update a parameter. A subclass implements `_run`."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num = next(_instance_numbers[type(self).__name__])
        self._lr_multiplier: Blob | None = None

    def __call__(
        self,
        net: Net,
        param_init_net: Net,
        param: ParameterInfo | Blob,
        grad: BlobReference | GradientSlice | None = None,
    ) -> None:
        """Update one parameter, given as its `ParameterInfo` or as a blob and its gradient."""
        if not isinstance(param, ParameterInfo):
            param = ParameterInfo(None, BlobReference(param), grad=grad)
        if param.grad is None:
            raise BrewError(f"Parameter {param.name!r} has no gradient to be updated with.")
        self._run(net, param_init_net, param)

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        raise NotImplementedError

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name for this optimizer and the current device, such as `SgdOptimizer_0_lr_cpu`."""
        device = _current_device()
        place = f"gpu{device.device_id}" if device.device_type == PROTO_CUDA else "cpu"
        return f"{type(self).__name__}_{self._instance_num}_{base_str}_{place}"

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Blob | None = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """The learning rate and the iteration. Their operators are added the first time."""
        iteration = iteration_counter(net, param_init_net, iter_val)
        lr = ScopedBlobReference(learning_rate_blob or self.make_unique_blob_name("lr"), net)
        if not net.BlobIsDefined(lr):
            net.LearningRate(
                iteration, lr, base_lr=float(base_learning_rate), policy=policy, **kwargs
            )
        if self._lr_multiplier is None:
            return lr, iteration
        scaled = ScopedBlobReference(self.make_unique_blob_name("scaled_lr"), net)
        if not net.BlobIsDefined(scaled):
            net.Mul([lr, self._lr_multiplier], scaled, broadcast=1)
        return scaled, iteration

    def add_lr_multiplier(self, lr_multiplier: Blob | None) -> None:
        """Multiply the learning rate by a blob of one number."""
        self._lr_multiplier = lr_multiplier

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        """The blobs that hold this optimizer's state."""
        return self._aux_params

    def _state(self, param_init_net: Net, param: BlobReference, suffix: str) -> BlobReference:
        state = param_init_net.ConstantFill(param, param + suffix, value=0.0)
        self._aux_params.local.append(state)
        return state

    def _share(self, blob: BlobReference) -> BlobReference:
        if blob not in self._aux_params.shared:
            self._aux_params.shared.append(blob)
        return blob


def constant(param_init_net: Net, stem: str, value: float) -> BlobReference:
    """One number on the current device."""
    device = _current_device()
    return named_constant(param_init_net, f"{stem}_{device.device_type}_{device.device_id}", value)


def named_constant(param_init_net: Net, name: str, value: float) -> BlobReference:
    """One number, filled once. Its name is numbered if that one holds another value."""
    blob, fill = ScopedBlobReference(name, param_init_net), make_argument("value", float(value))
    if (existing := writer(param_init_net, blob)) is None:
        return param_init_net.ConstantFill([], blob, shape=[1], value=float(value))
    return blob if fill in existing.arg else named_constant(param_init_net, f"{name}_1", value)


def _current_device() -> caffe2_pb2.DeviceOption:
    return CurrentDeviceScope() or DeviceOption(PROTO_CPU)


def iteration_counter(net: Net, param_init_net: Net, first: int = 0) -> BlobReference:
    """The count of steps that all optimizers share. Its operators are added the first time."""
    iteration = ScopedBlobReference("optimizer_iteration", net)
    mutex = ScopedBlobReference("iteration_mutex", net)
    with DeviceScope(DeviceOption(PROTO_CPU)):
        if writer(param_init_net, iteration) is None:
            param_init_net.ConstantFill(
                [], iteration, shape=[1], value=first, dtype=TensorProto.INT64
            )
            param_init_net.CreateMutex([], mutex)
        if writer(net, iteration) is None:
            net.AtomicIter([mutex, iteration], iteration)
    return iteration
