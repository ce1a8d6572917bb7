"""Operators that combine tensors across devices and processes.

Their tensors are one process's copies, one per device. A first input from `CreateCommonWorld`
names the processes; without it they are those of the `torchrun` job, if there is one.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from brew.errors import OperatorError
from brew.ops.base.operator import CPU, Operator, is_registered, operator_class, register
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.devices import faults
from brew.ops.devices.replay import needs_host
from brew.ops.training.world import WORLD_SPEC, World, job
from brew.proto.caffe2_pb2 import OperatorDef


class Collective(Operator):
    """Base of the operators that all processes must run, in the same order."""

    differentiable = False
    mixes_precision = True
    stands_alone = True
    ignored_arguments = ("gpu_direct", "status_blob")

    def tensor_specs(self, inputs: Sequence[Spec]) -> Sequence[Spec]:
        tensors = inputs[inputs[0] == WORLD_SPEC :]
        for spec in tensors or inputs:
            if spec.opaque:
                spec.fail("a numeric tensor")
        return tensors

    def check_copies(self, copies: Sequence[Spec]) -> None:
        for copy in copies:
            copy.expect_like(copies[0])

    def one_output_each(self, inputs: Sequence[Spec]) -> list[Spec]:
        copies = self.tensor_specs(inputs)
        self.check_copies(copies)
        if self.output_count != len(copies):
            raise OperatorError(
                f"it has {self.output_count} outputs, but expected {len(copies)}: one per tensor."
            )
        return [copy.like() for copy in copies]

    def split(self, inputs: Sequence[Any]) -> tuple[World, Sequence[Tensor]]:
        return (inputs[0], inputs[1:]) if isinstance(inputs[0], World) else (job(), inputs)


def is_collective(definition: OperatorDef) -> bool:
    return is_registered(definition.type) and issubclass(
        operator_class(definition.type), Collective
    )


@dataclass(frozen=True)
class Transfer:
    """A bucket on its way, in memory of its own."""

    world: World
    work: Any
    parts: list[Tensor]
    # On a GPU: how many of the processes have found a bad index. All then skip the update.
    faulty: Tensor | None = None


_TRANSFER_SPEC = Spec.of(Transfer(World(), None, []))
_BAD_INDEX_ELSEWHERE = (
    f"Another process had a label or an index out of range: see its output. {faults.OUTCOME}"
)


@register("X:any* -> Y:any*", "Allreduce", "NCCLAllreduce")
class Allreduce(Collective):
    """Every output is the sum of all the inputs of all processes, or with `average` their mean.

    With `bucket` the inputs are different tensors, each summed over the processes. They go in one
    message while the net runs on, and the one output is for `WaitAllreduce`. A `size` other than
    0 is the number of processes that the net was built for.
    """

    average: bool = False
    bucket: bool = False
    size: int = 0

    def setup(self) -> None:
        if self.bucket:
            if self.output_count != 1:
                raise OperatorError(f"it has {self.output_count} outputs, but a bucket has one.")
            # A cut in the plan would keep it from fusing the forward and backward passes.
            self.stands_alone = False  # type: ignore[misc]

    def infer(self, *inputs: Spec) -> Any:
        for spec in self.tensor_specs(inputs):
            if not spec.dtype.is_floating_point and (self.average or self.bucket):
                spec.fail("floats, for average or bucket")
        return _TRANSFER_SPEC if self.bucket else self.one_output_each(inputs)

    def run(self, *inputs: Any) -> Any:
        world, tensors = self.split(inputs)
        if self.size not in (0, world.size):
            raise OperatorError(
                f"the net was built for {self.size} processes, but there are {world.size}. "
                "Build the model again in this job."
            )
        if not self.bucket:
            total = world.sum(functools.reduce(torch.add, tensors))
            return [total / (len(tensors) * world.size) if self.average else total] * len(tensors)
        needs_host(f"{self.definition.type} talks to other processes")
        sizes = [tensor.numel() for tensor in tensors]
        flat = tensors[0].new_empty(sum(sizes) + (self.device != CPU))
        data, last = flat[: sum(sizes)], flat[sum(sizes) :]
        faulty = last.copy_(faults.is_pending(flat.device)) if len(last) else None
        parts = [
            torch.mul(tensor, 1 / world.size if self.average else 1, out=part.view(tensor.shape))
            for tensor, part in zip(tensors, data.split(sizes), strict=True)
        ]
        return Transfer(world, world.start_sum(flat), parts, faulty)


@register("transfer:any X:shape* -> Y*")
class WaitAllreduce(Operator):
    """The results of an `Allreduce` with `bucket`, one for each `X` that it was given."""

    differentiable = False

    def infer(self, transfer: Spec, *tensors: Spec) -> list[Spec]:
        if transfer != _TRANSFER_SPEC:
            transfer.fail("the output of an Allreduce with bucket")
        return [spec.like() for spec in tensors]

    def run(self, transfer: Transfer, *tensors: Tensor) -> list[Tensor]:
        needs_host("WaitAllreduce waits for other processes")
        transfer.world.finish(transfer.work)
        if transfer.faulty is not None:
            faults.raise_later_if(transfer.faulty != 0, _BAD_INDEX_ELSEWHERE)
        # The parts of a bucket do not overlap, so each can be a blob without being copied. Given
        # a tensor and not a capsule, `from_dlpack` refuses any GPU but the current one.
        return [from_dlpack(to_dlpack(part)) for part in transfer.parts]


@register("X:any* -> Y:tensor*", "Broadcast", "NCCLBroadcast")
class Broadcast(Collective):
    """Every output is copy number `root`, where the copies are counted process by process."""

    root: int = 0

    keeps_storage = True

    def infer(self, *inputs: Spec) -> list[Spec]:
        return self.one_output_each(inputs)

    def run(self, *inputs: Any) -> list[Tensor]:
        world, copies = self.split(inputs)
        count = world.size * len(copies)
        self.check_argument("root", 0 <= self.root < count, f"0 to {count - 1}")
        process, copy = divmod(self.root, len(copies))
        return [world.broadcast(copies[copy], process)] * len(copies)


@register("X:any* -> Y:tensor")
class Allgather(Collective):
    """One vector with the elements of all the inputs of all processes, process by process."""

    def infer(self, *inputs: Spec) -> Spec:
        self.check_copies(self.tensor_specs(inputs))
        raise ShapeUnknown

    def run(self, *inputs: Any) -> Tensor:
        world, copies = self.split(inputs)
        return torch.cat(world.gather(torch.stack(list(copies)))).flatten()


@register("X:any* -> indices:int values")
class AllreduceSparse(Collective):
    """The sum, or with `average` the mean, of sparse gradients: all their rows, one after another.

    The inputs are the indices and the values of each copy in turn.
    """

    average: bool = False

    def infer(self, *inputs: Spec) -> Any:
        tensors = self.tensor_specs(inputs)
        if len(tensors) % 2:
            raise OperatorError("its inputs are not pairs of indices and values.")
        for indices, values in zip(tensors[::2], tensors[1::2], strict=True):
            values.expect_shape(
                indices.shape + values.shape[indices.ndim :], "with a row per index"
            )
        raise ShapeUnknown

    def run(self, *inputs: Any) -> tuple[Tensor, Tensor]:
        world, tensors = self.split(inputs)
        pairs = list(zip(tensors[::2], tensors[1::2], strict=True))
        own = (
            torch.cat([at.flatten() for at, _ in pairs]),
            torch.cat([rows.reshape(at.numel(), *rows.shape[at.ndim :]) for at, rows in pairs]),
        )
        indices, values = (torch.cat(world.gather_rows(part)) for part in own)
        return indices, values / (len(pairs) * world.size) if self.average else values
