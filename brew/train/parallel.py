"""Data parallelism: each process trains the same model on its own share of each batch."""

import itertools
import json
import os

import torch

from brew.errors import BrewError
from brew.graph.net import definition_of
from brew.graph.scope import DeviceOption
from brew.helpers.common import expect_model
from brew.model.helper import ModelHelper, all_computed, all_parameters
from brew.ops.training.collective import is_collective
from brew.ops.training.world import TIMEOUT, World, job
from brew.plan.devices import available
from brew.proto import caffe2_pb2
from brew.train.batch_norm import combine_batch_norms
from brew.train.buckets import BUCKET_MB, Peers, allreduce_gradients, share_computed


def init(timeout: float = TIMEOUT) -> None:
    """Join the job, and wait at most `timeout` seconds for another process from then on.

    The other functions call it if need be. It does nothing outside `torchrun`, or after
    `torch.distributed.init_process_group`.
    """
    job(timeout)


def rank() -> int:
    """This process's number, from 0."""
    return job().rank


def world_size() -> int:
    """The number of processes: 1 outside `torchrun`."""
    return job().size


def barrier() -> None:
    """Wait until every process has called it."""
    job().barrier()


def device() -> caffe2_pb2.DeviceOption:
    """This process's own GPU, or the CPU on a machine with none. For `core.DeviceScope`.

    Under `torchrun` it also makes that GPU torch's current one, which `"cuda"` then stands for.
    """
    if not torch.cuda.is_available():
        return DeviceOption(caffe2_pb2.PROTO_CPU)
    if "LOCAL_RANK" not in os.environ:
        return DeviceOption(caffe2_pb2.PROTO_CUDA, 0)
    index = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(available(torch.device("cuda", index)))
    return DeviceOption(caffe2_pb2.PROTO_CUDA, index)


def parallelize(
    model: ModelHelper, *, bucket_mb: float = BUCKET_MB, combine_spatial_bn: bool = False
) -> None:
    """Add the operators that keep the model the same in every process. Alone, it adds none.

    `param_init_net` gives all processes the parameters of process 0. `net` averages the gradients
    and the computed parameters. Call it after `AddGradientOperators`.

    Args:
        model: The model, built in the same way by every process.
        bucket_mb: Gradients are sent as soon as this many megabytes of them are ready.
        combine_spatial_bn: Normalise by the statistics of all processes' batches, not by each's.
    """
    expect_model(model, "distributed.parallelize")
    if not model.gradient_ops_added:
        raise BrewError("Call model.AddGradientOperators([loss]) before parallelize.")
    if any(map(is_collective, definition_of(model.net).op)):
        raise BrewError(f"Model {model.name!r} has been parallelized already.")
    world = job()
    if world.size == 1:
        return
    _expect_one_model(model, world)
    peers = Peers(world.size, average=True, bucket_mb=bucket_mb)
    if combine_spatial_bn:
        combine_batch_norms(model.net, 1, peers)
    allreduce_gradients(model, [[param] for param in model.param_to_grad], peers)
    share_computed(model, all_computed(model), peers)
    forms = [[info.blob, *(info.blob_copy or {}).values()] for info in all_parameters(model)]
    peers.broadcast(model.param_init_net, itertools.chain(*forms))


def _expect_one_model(model: ModelHelper, world: World) -> None:
    """Otherwise the backend would abort, or sum unrelated numbers."""
    rows = [
        f"{info.name!r} of shape {info.shape and tuple(map(int, info.shape))}"
        + " with a gradient" * (info.blob in model.param_to_grad)
        for info in all_parameters(model)
    ]
    first, *others = map(json.loads, world.gather_bytes(json.dumps([*rows, "no more"]).encode()))
    for number, other in enumerate(others, 1):
        for ours, theirs in zip(first, other, strict=False):
            if ours != theirs:
                raise BrewError(
                    f"The processes have built different parameters: where process 0 has {ours}, "
                    f"process {number} has {theirs}."
                )
