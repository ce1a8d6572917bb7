"""Caffe2's data parallelism: a copy of the model per device, in scopes `gpu_0/`, `gpu_1/`, ...

Processes are joined by a `rendezvous`, or else by `torchrun`. New code is simpler with
`brew.distributed`, which has one device per process and no scopes.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from brew import distributed, workspace
from brew.errors import BlobError, BrewError
from brew.graph.blob import Blob, BlobOrBlobs, BlobReference, blob_names, one_or_more
from brew.graph.net import Net, definition_of
from brew.graph.placement import IsGPUDeviceType
from brew.graph.rewrite import all_operators
from brew.graph.scope import CurrentDeviceScope, EmptyDeviceScope, EmptyNameScope
from brew.model import extract
from brew.model.helper import ModelHelper
from brew.ops.training.world import TIMEOUT
from brew.proto.caffe2_pb2 import PROTO_CPU, PROTO_CUDA, PROTO_IDEEP, DeviceOption, NetDef
from brew.runtime.current import current_workspace
from brew.train.batch_norm import combine_batch_norms
from brew.train.buckets import Peers, share_computed
from brew.train.replicas import Replicas
from caffe2.python import memonger

__all__ = [
    "AddBlobSync",
    "ConvertNetForDevice",
    "CreateNet",
    "ExtractPredictorNet",
    "FinalizeAfterCheckpoint",
    "GetCheckpointParams",
    "GetLearningRateBlobNames",
    "OptimizeGradientMemory",
    "Parallelize",
    "Parallelize_CPU",
    "Parallelize_GPU",
    "Parallelize_iDeep",
    "RunInitNet",
    "RunNet",
    "Synchronize",
    "stripBlobName",
]

Builder = Callable[..., Any]

_PREFIXES: dict[int, str] = {PROTO_CPU: "cpu", PROTO_IDEEP: "ideep"}


def Parallelize_GPU(*args: Any, **kwargs: Any) -> None:
    """`Parallelize` over GPUs."""
    kwargs["cpu_device"] = False
    Parallelize(*args, **kwargs)


def Parallelize_CPU(*args: Any, **kwargs: Any) -> None:
    """`Parallelize` with all copies on the CPU."""
    kwargs["cpu_device"] = True
    Parallelize(*args, **kwargs)


def Parallelize_iDeep(*args: Any, **kwargs: Any) -> None:
    """`Parallelize` with all copies on the CPU, in scopes `ideep_0/` and so on."""
    kwargs["ideep"] = True
    Parallelize(*args, **kwargs)


def Parallelize(
    model_helper_obj: ModelHelper,
    input_builder_fun: Builder,
    forward_pass_builder_fun: Builder,
    param_update_builder_fun: Builder | None = None,
    optimizer_builder_fun: Builder | None = None,
    post_sync_builder_fun: Builder | None = None,
    pre_grad_net_transformer_fun: Builder | None = None,
    net_transformer_fun: Builder | None = None,
    devices: Iterable[int] | None = None,
    rendezvous: Mapping[str, Any] | None = None,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    optimize_gradient_memory: bool = False,
    dynamic_memory_management: bool = False,
    blobs_to_keep: Iterable[Blob] | None = None,
    use_nccl: bool = False,
    max_concurrent_distributed_ops: int = 16,
    cpu_device: bool = False,
    ideep: bool = False,
    num_threads_per_device: int = 4,
    shared_model: bool = False,
    combine_spatial_bn: bool = False,
    barrier_net_timeout_sec: float = 300,
) -> None:
    """Build a copy of the model on each device, and sum the gradients of all copies.

    With neither function for the update, the model only predicts. The options about threads are
    accepted and have no effect.

    Args:
        model_helper_obj: The model to build in.
        input_builder_fun: `f(model)` adds one device's input operators.
        forward_pass_builder_fun: `f(model, loss_scale)` adds one device's layers, and returns
            its losses, multiplied by `loss_scale`.
        param_update_builder_fun: `f(model)` adds one device's update.
        optimizer_builder_fun: `f(model)` is called once, and adds an optimizer for all devices.
        post_sync_builder_fun: `f(model)` is called for each device once parameters are the same.
        pre_grad_net_transformer_fun: `f(model)` edits the net before it is differentiated.
        net_transformer_fun: `f(model, devices, prefix, device_type)` edits it after that.
        devices: The devices' numbers. By default all, or under `torchrun` the process's own.
        rendezvous: `kv_handler`, `shard_id`, `num_shards` and perhaps `timeout_sec`.
        broadcast_computed_params: After each step, give all the first device's statistics.
        optimize_gradient_memory: The gradients of activations will not be fetched.
        dynamic_memory_management: Nor will any blob that the net reads again, but for the losses.
        blobs_to_keep: The exceptions to that, named without their device's scope.
        use_nccl: Sum with `NCCLAllreduce`, and not with `Sum` and `Copy`.
        shared_model: All copies use the first one's trained parameters.
        combine_spatial_bn: Normalise by the statistics of all devices' batches.
    """
    model = model_helper_obj
    if param_update_builder_fun and optimizer_builder_fun:
        raise BrewError("Pass param_update_builder_fun or optimizer_builder_fun, but not both.")
    trains = bool(param_update_builder_fun or optimizer_builder_fun)
    device_type = PROTO_CPU if cpu_device else PROTO_IDEEP if ideep else PROTO_CUDA
    numbers = _default_devices(device_type) if devices is None else list(devices)
    if not numbers or len(set(numbers)) < len(numbers):
        raise BrewError(f"devices is {numbers}, but expected one or more different numbers.")
    processes = rendezvous["num_shards"] if rendezvous else distributed.world_size()
    peers = _meet(model, rendezvous) if trains and rendezvous else Peers(processes if trains else 1)
    replicas = Replicas(model, numbers, device_type, _PREFIXES.get(device_type, "gpu"), peers)
    # Scripts read these.
    vars(model).update(
        _replicas=replicas,
        _devices=numbers,
        _device_type=device_type,
        _device_prefix=replicas.prefix,
        _rendezvous=rendezvous,
        _shared_model=shared_model,
        _optimizer=None,
    )
    model.Proto().type = net_type
    model.Proto().num_workers = num_threads_per_device * len(numbers)
    starts: list[int] = []

    def forward(model: ModelHelper) -> list[Blob]:
        starts.append(len(model.Proto().op))
        input_builder_fun(model)
        losses = forward_pass_builder_fun(model, 1 / (len(numbers) * processes))
        return [loss for loss in one_or_more(losses) if loss is not None]

    losses = vars(model)["_losses_by_gpu"] = replicas.for_each(forward)
    if trains:
        if combine_spatial_bn:
            replicas.align_batch_norms(starts)
        if pre_grad_net_transformer_fun:
            pre_grad_net_transformer_fun(model)
        if not all(losses.values()):
            raise BrewError("forward_pass_builder_fun returned no losses to train on.")
        model.AddGradientOperators(_losses(model))
    if net_transformer_fun:
        net_transformer_fun(model, len(numbers), replicas.prefix, device_type)
    if trains:
        if combine_spatial_bn and len(numbers) * processes > 1:
            combine_batch_norms(model.net, len(numbers), peers)
        replicas.sum_gradients(use_nccl=use_nccl, shared=shared_model)
        if broadcast_computed_params:
            computed = replicas.groups(model.computed_params)
            share_computed(model, [group[0] for group in computed], peers)
            replicas.spread(model.net, computed)
    if shared_model:
        replicas.share_parameters()
    if optimizer_builder_fun:
        vars(model)["_optimizer"] = optimizer_builder_fun(model)
    elif param_update_builder_fun:
        for device in numbers[:1] if shared_model else numbers:
            with replicas.inside(device):
                param_update_builder_fun(model)
    if trains:
        replicas.synchronise(model.param_init_net, replicas.filled())
        if post_sync_builder_fun:
            replicas.for_each(post_sync_builder_fun)
    if dynamic_memory_management:
        kept = [*_on_each_device(model, blobs_to_keep or ()), *_losses(model)]
        _adopt(model, memonger.release_blobs_when_used(model.net, kept))
    elif optimize_gradient_memory and trains:
        OptimizeGradientMemory(model, {}, (), False)


def _on_each_device(model: ModelHelper, names: Iterable[Blob]) -> list[BlobReference]:
    replicas = _replicas(model)
    return [copy for name in blob_names(names) for copy in replicas.copies(replicas.first + name)]


def _losses(model: ModelHelper) -> list[Blob]:
    return [loss for each in vars(model)["_losses_by_gpu"].values() for loss in each]


def _adopt(model: ModelHelper, optimized: NetDef) -> None:
    """Only the arguments differ. The `NetDef` stays the one that the script may be holding."""
    del model.Proto().arg[:]
    model.Proto().arg.extend(optimized.arg)


def _default_devices(device_type: int) -> list[int]:
    if distributed.world_size() > 1:
        return [distributed.device().device_id]
    count = workspace.NumCudaDevices() if device_type == PROTO_CUDA else os.cpu_count()
    return list(range(count or 1))


def _meet(model: ModelHelper, rendezvous: Mapping[str, Any]) -> Peers:
    with EmptyNameScope(), EmptyDeviceScope():
        world = model.param_init_net.CreateCommonWorld(
            rendezvous["kv_handler"],
            f"{model.net}_common_world",
            size=rendezvous["num_shards"],
            rank=rendezvous["shard_id"],
            timeout_ms=int(1000 * rendezvous.get("timeout_sec", TIMEOUT)),
        )
    return Peers(rendezvous["num_shards"], world=(str(world),))


def _replicas(model: ModelHelper) -> Replicas:
    if "_replicas" not in vars(model):
        raise BrewError(f"Model {model.name!r} has not been through Parallelize.")
    return vars(model)["_replicas"]


def stripBlobName(param: Blob) -> str:
    """A blob's name without its device's scope."""
    return str(param).split("/", 1)[-1]


def GetCheckpointParams(model: ModelHelper) -> set[Blob]:
    """The blobs to save: the first device's parameters and optimizer state, and the iteration."""
    replicas = _replicas(model)
    counters = [op.output[0] for op in model.Proto().op if op.type in ("Iter", "AtomicIter")]
    return {group[0] for group in replicas.filled()} | {
        name for name in counters if replicas.unscoped(name) is None
    }


def FinalizeAfterCheckpoint(
    model: ModelHelper, blobs: Iterable[Blob] | None = None, cpu_mode: bool = False
) -> None:
    """Give every device and process what has been loaded for the first: all of it, or `blobs`."""
    replicas, net = _replicas(model), Net("checkpoint_sync_net")
    names = sorted(map(str, GetCheckpointParams(model) if blobs is None else blobs))
    known = {replicas.unscoped(group[0]): group for group in replicas.filled()}
    groups: dict[str, list[BlobReference]] = {}
    for name in names:
        group = known.get(replicas.unscoped(name) or name) or replicas.copies(name)
        if not current_workspace().has_value(str(group[0])):
            raise BlobError(f"The workspace has no {str(group[0])!r}: load the checkpoint first.")
        groups[str(group[0])] = group
    replicas.synchronise(net, list(groups.values()))
    workspace.RunNetOnce(net)


def GetLearningRateBlobNames(model: ModelHelper) -> list[str]:
    """The blobs that hold the learning rate."""
    return blob_names(op.output[0] for op in model.Proto().op if op.type == "LearningRate")


def AddBlobSync(model: ModelHelper, blobs: BlobOrBlobs, net: Net | None = None) -> None:
    """Append operators that give all devices the first one's `blobs`, named without their scope."""
    replicas = _replicas(model)
    groups = [_on_each_device(model, [name]) for name in blob_names(blobs)]
    replicas.synchronise(model.net if net is None else net, groups)


def Synchronize(model: ModelHelper, timeout_sec: float = 300) -> None:
    """Wait until every process has called it."""
    net = Net("sync_barrier_net")
    net.Barrier(list(map(BlobReference, _replicas(model).peers.world)), [])
    workspace.RunNetOnce(net)


def CreateNet(model: ModelHelper, overwrite: bool = False) -> None:
    """`workspace.CreateNet` of the model's net."""
    workspace.CreateNet(model.net, overwrite)


def RunInitNet(model: ModelHelper) -> None:
    """Fill the parameters and create the net."""
    workspace.RunNetOnce(model.param_init_net)
    CreateNet(model)


def RunNet(model: ModelHelper, num_iterations: int) -> None:
    """`workspace.RunNet` of the model's net."""
    workspace.RunNet(model.net, num_iterations)


def OptimizeGradientMemory(
    model: ModelHelper, input_shapes: Any, excluded_blobs: Any, recycle_activations: bool
) -> None:
    """`memonger.share_grad_blobs` on every device. `excluded_blobs` have no device's scope."""
    kept, grads = _on_each_device(model, excluded_blobs), model.param_to_grad.values()
    for device in model.GetDevices():
        scope = f"{_replicas(model).prefix}_{device}"
        _adopt(model, memonger.share_grad_blobs(model.net, _losses(model), grads, scope, kept))


def ExtractPredictorNet(
    model: ModelHelper, inputs: BlobOrBlobs, outputs: BlobOrBlobs, device: DeviceOption | None
) -> tuple[Net, list[str]]:
    """The first device's net and its weights. `inputs` and `outputs` lose their scope."""
    first = _replicas(model).first
    scoped = [[first + name for name in blob_names(names)] for names in (inputs, outputs)]
    renames = {name: name.removeprefix(first) for names in scoped for name in names}
    return extract.ExtractPredictorNet(model.Proto(), scoped[0], scoped[1], device, renames)


def ConvertNetForDevice(net: Net, device: DeviceOption | None = None) -> Net:
    """A copy of a net with its blobs in a device's scope: by default, the current device's."""
    device = device or CurrentDeviceScope() or DeviceOption()
    kind = "gpu" if IsGPUDeviceType(device.device_type) else _PREFIXES[device.device_type]
    used = {name for op in all_operators(definition_of(net)) for name in (*op.input, *op.output)}
    names = {name: f"{kind}_{device.device_id}/{name}" for name in used | net.UsedBlobNames()}
    copy = net.Clone(net.Name(), names)
    for op in all_operators(copy.Proto()):
        op.device_option.CopyFrom(device)
    return copy
