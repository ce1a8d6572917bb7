"""What all optimizers share: the iteration counter, the learning rate and state blobs."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from brew.errors import BrewError, user_line
from brew.graph.blob import Blob, BlobReference, GradientSlice, ScopedBlobReference, gradient_values
from brew.graph.net import Net, definition_of, origins_of, writer
from brew.graph.scope import CurrentDeviceScope, DeviceOption, DeviceScope
from brew.model.options import check_option, checked_policy
from brew.model.parameters import ParameterInfo
from brew.proto import caffe2_pb2
from brew.proto.arguments import make_argument
from brew.proto.caffe2_pb2 import PROTO_CPU, PROTO_CUDA, TensorProto

# They read a gradient only for its rows.
_REGULARIZERS = ("EnsureClipped", "SparseNormalize", "SparseLpRegularizer")

_instance_numbers: "defaultdict[str, itertools.count[int]]" = defaultdict(itertools.count)


def reset_optimizer_instance_count() -> None:
    """Number new optimizers from 0 again. The numbers are in the names of their blobs."""
    _instance_numbers.clear()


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
        self._local_lr_multiplier: Blob | None = None
        # It has been applied to a whole model.
        self._is_finished = False

    @property
    def attributes(self) -> dict[str, Any]:
        """The optimizer's settings and state, by name."""
        hidden = ("_instance_num", "_is_finished", "_model")
        return {name: value for name, value in vars(self).items() if name not in hidden}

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

    def _check(self, net: Net, rows: Sequence[ParameterInfo]) -> None:
        """Refuse a setting that would be lost on these parameters, which are all that it has."""

    @property
    def _clips_by_rate(self) -> bool:
        """Whether scaling the rate does what scaling the gradient would, which costs more."""
        return False

    @property
    def _averages_repeats(self) -> bool:
        return False

    @property
    def _needs_dense(self) -> bool:
        return False

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name for this optimizer and the current device, such as `SgdOptimizer_0_lr_cpu`."""
        device = _current_device()
        if device.device_type == PROTO_CUDA:
            return self.get_gpu_blob_name(base_str, device.device_id, device.node_name)
        return self.get_cpu_blob_name(base_str, device.node_name)

    def get_cpu_blob_name(self, base_str: str, node_name: str = "") -> str:
        """The name that `make_unique_blob_name` gives on the CPU."""
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_cpu"

    def get_gpu_blob_name(self, base_str: str, gpu_id: int, node_name: str) -> str:
        """The name that `make_unique_blob_name` gives on a GPU."""
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_gpu{gpu_id}"

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Blob | None = None,
        policy: str | None = None,
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """The rate, negated as in Caffe2, and the iteration. Their operators are added once."""
        base_lr = -float(base_learning_rate)
        policy = checked_policy(self, policy, kwargs)
        iteration = iteration_counter(net, param_init_net, iter_val)
        name = learning_rate_blob or self._rate_name(net, base_lr)
        lr = ScopedBlobReference(name, net)
        if not net.BlobIsDefined(lr):
            net.LearningRate(iteration, lr, base_lr=base_lr, policy=policy, **kwargs)
        lr = self._scaled(net, lr, self._lr_multiplier, "scaled_lr")
        return self._scaled(net, lr, self._local_lr_multiplier, "local_scaled_lr"), iteration

    def _rate_name(self, net: Net, base_lr: float, stem: str = "lr") -> str:
        """Numbered if the net has another rate by that name, as after a change of the rate."""
        name = self.make_unique_blob_name(stem)
        old, wanted = (
            writer(net, ScopedBlobReference(name)),
            make_argument("base_lr", float(base_lr)),
        )
        taken = old is not None and old.type == "LearningRate" and wanted not in old.arg
        return self._rate_name(net, base_lr, f"{stem}_1") if taken else name

    def _scaled(self, net: Net, lr: BlobReference, factor: Blob | None, name: str) -> BlobReference:
        if factor is None:
            return lr
        scaled = ScopedBlobReference(self.make_unique_blob_name(name), net)
        inputs, last = [lr, ScopedBlobReference(factor)], writer(net, scaled)
        if last is None or inputs != list(last.input):
            net.Mul(inputs, scaled, broadcast=1)
        return scaled

    def add_lr_multiplier(self, lr_multiplier: Blob | None) -> None:
        """Multiply the learning rate by a blob of one number."""
        self._lr_multiplier = lr_multiplier

    def _add_local_lr_multiplier(
        self, local_lr_multiplier: Blob | None, is_gpu_blob: bool = False
    ) -> None:
        """A further factor, for one parameter."""
        self._local_lr_multiplier = local_lr_multiplier

    def _clear_local_lr_multiplier(self) -> None:
        self._local_lr_multiplier = None

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the rate of the updates that are added from now on."""
        raise NotImplementedError(f"{type(self).__name__} has no learning rate to scale.")

    def create_lars_inputs(
        self, param_init_net: Net, weight_decay: float, trust: float, lr_max: float
    ) -> tuple[BlobReference, ...]:
        """The last three inputs of a `Lars` operator."""
        values = {"weight_decay": weight_decay, "trust": trust, "lr_max": lr_max}
        return tuple(named_constant(param_init_net, *each) for each in values.items())

    @staticmethod
    def dedup(net: Net, sparse_dedup_aggregator: str | None, grad: GradientSlice) -> GradientSlice:
        """A sparse gradient with the "sum" or "mean" of each repeated row; for None, as it is."""
        if not sparse_dedup_aggregator:
            return grad
        check_aggregator(sparse_dedup_aggregator)
        return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator)

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        """The blobs that hold this optimizer's state."""
        return self._aux_params

    def _state(
        self,
        param_init_net: Net,
        param: BlobReference,
        suffix: str,
        like: Blob | None = None,
        **fill: Any,
    ) -> BlobReference:
        """Zeros like the parameter, unless `fill` has another `shape` or `value`."""
        inputs = [] if "shape" in fill else [like or param]
        state = param_init_net.ConstantFill(inputs, param + suffix, **({"value": 0.0} | fill))
        self._aux_params.local.append(state)
        return state

    def _row_state(
        self, param_init_net: Net, info: ParameterInfo, suffix: str, **fill: Any
    ) -> BlobReference:
        """A number for each row of the parameter."""
        if info.shape:
            return self._state(param_init_net, info.blob, suffix, shape=info.shape[:1], **fill)
        rows = param_init_net.Shape(info.blob, info.blob + "_numrows", axes=[0])
        return self._state(param_init_net, info.blob, suffix, rows, input_as_shape=True, **fill)

    def _share(self, blob: BlobReference) -> BlobReference:
        if blob not in self._aux_params.shared:
            self._aux_params.shared.append(blob)
        return blob


def check_aggregator(name: str | None) -> None:
    known = not name or name.lower() in ("sum", "mean")
    check_option("sparse_dedup_aggregator", name, known, "'sum', 'mean' or None")


def values_of(info: ParameterInfo) -> BlobReference:
    """The blob that holds the numbers of a parameter's gradient."""
    assert info.grad is not None
    return gradient_values(info.grad)


def update_position(net: Net, info: ParameterInfo) -> int | None:
    """Where the net already changes a parameter by its gradient."""
    if writer(net, info.blob) is None:
        return None
    grad = str(values_of(info))
    reached, found = {grad}, None
    for at, op in enumerate(definition_of(net).op):
        if op.is_gradient_op and grad in op.output:
            reached, found = {grad}, None
        elif not (reached.isdisjoint(op.input) or op.type.endswith(_REGULARIZERS)):
            reached.update(op.output)
            found = at if found is None and info.name in op.output else found
    return found


def refuse_to_follow(net: Net, position: int | None, message: str) -> None:
    """If there is an operator at `position`, raise with its line and the present one."""
    if position is not None:
        first = origins_of(net).of(definition_of(net).op)[position]
        raise BrewError(
            f"{message} To change a model's training, as when a notebook cell is run again, build "
            "the model anew: fit goes on from the weights in the workspace."
            + f"\n  the first was added at {first}" * bool(first)
            + f"\n  the second at {user_line()}"
        )


def dense_grad(info: ParameterInfo, user: str) -> BlobReference:
    if not isinstance(info.grad, BlobReference):
        raise BrewError(
            f"{user} needs dense gradients, and that of {info.name!r} is sparse. "
            "Pass dense_gradient=True to the Gather that reads it."
        )
    return info.grad


def densified(net: Net, info: ParameterInfo) -> ParameterInfo:
    """The parameter with a gradient of its own shape."""
    if not isinstance(info.grad, GradientSlice):
        return info
    dense = copy.copy(info)
    dense.grad = net.SparseToDense([*info.grad, info.blob], info.blob + "_grad_dense")
    return dense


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
