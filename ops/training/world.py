"""The processes that train together, and the operators that bring them together."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import FileStore, PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from brew.errors import BrewError
from brew.ops.base.operator import HostOperator, register
from brew.ops.base.spec import Spec

# Seconds for which a process waits for another that is alive but silent.
TIMEOUT = 600.0


@dataclass(frozen=True)
class World:
    """Processes that make the same calls in the same order. With no group, this one alone."""

    group: Any = None
    # For a group of NCCL alone, which takes no tensors from the host: the GPU that they go by.
    carrier: torch.device | None = None

    @property
    def rank(self) -> int:
        return 0 if self.group is None else self.group.rank()

    @property
    def size(self) -> int:
        return 1 if self.group is None else self.group.size()

    def start_sum(self, tensor: Tensor) -> Any:
        """Begin to sum a contiguous tensor in place. Pass the result to `finish`."""
        return None if self.size == 1 else self.group.allreduce([tensor])

    def finish(self, work: Any) -> None:
        with contact(self.rank, self.size):
            if work is not None:
                work.wait()

    def _sendable(self, tensor: Tensor) -> Tensor:
        device = self.carrier if self.carrier and tensor.is_cpu else tensor.device
        return tensor.to(device, copy=True, memory_format=torch.contiguous_format)

    def sum(self, tensor: Tensor) -> Tensor:
        total = self._sendable(tensor)
        self.finish(self.start_sum(total))
        return total.to(tensor.device)

    def broadcast(self, tensor: Tensor, root: int = 0) -> Tensor:
        copy = self._sendable(tensor)
        if self.size > 1:
            options = dist.BroadcastOptions()
            options.rootRank = root
            # As bytes, because the backends each lack some element types.
            self.finish(self.group.broadcast([copy.view(-1).view(torch.uint8)], options))
        return copy.to(tensor.device)

    def gather(self, tensor: Tensor) -> list[Tensor]:
        """Each process's tensor, all of one shape."""
        own = self._sendable(tensor)
        if self.size == 1:
            return [own.to(tensor.device)]
        parts = [torch.empty_like(own) for _ in range(self.size)]
        self.finish(self.group.allgather([parts], [own]))
        return [part.to(tensor.device) for part in parts]

    def gather_rows(self, tensor: Tensor) -> list[Tensor]:
        """Each process's tensor, which may have any number of rows."""
        counts = [int(count) for count in self.gather(torch.tensor(len(tensor)))]
        padded = tensor.new_zeros(max(counts), *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        return [part[:count] for part, count in zip(self.gather(padded), counts, strict=True)]

    def gather_bytes(self, data: bytes) -> list[bytes]:
        # One more byte, because torch takes no empty buffer.
        own = torch.frombuffer(bytearray(data + b"\0"), dtype=torch.uint8)
        return [part[:-1].numpy().tobytes() for part in self.gather_rows(own)]

    def barrier(self) -> None:
        self.sum(torch.zeros(1))


ALONE = World()
WORLD_SPEC = Spec.of(ALONE)


@contextmanager
def contact(rank: int, size: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BrewError(
            f"Process {rank} of {size} cannot reach the others: one has died, has not started or "
            f"is stuck. Its own output says why.\n  {str(error).splitlines()[0]}"
        ) from None


def job(timeout: float = TIMEOUT) -> World:
    """torch's default group, which is started here if `torchrun` has started this process."""
    if not dist.is_initialized() and (size := int(os.environ.get("WORLD_SIZE", 1))) > 1:
        _join_job(int(os.environ.get("RANK", 0)), size, timedelta(seconds=timeout))
    if not dist.is_initialized():
        return ALONE
    if dist.get_backend() in ("nccl", "cuda:nccl"):
        return World(dist.group.WORLD, torch.device("cuda", torch.cuda.current_device()))
    return World(dist.group.WORLD)


def _join_job(rank: int, size: int, timeout: timedelta) -> None:
    # gloo takes a GPU's tensors too, by way of the host.
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    with contact(rank, size):
        store, *_ = next(rendezvous("env://", timeout=timeout))
        # torchrun keeps its store when it restarts a job, with the dead workers' addresses in it.
        attempt = PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        dist.init_process_group(backend, timeout=timeout, store=attempt, rank=rank, world_size=size)
    atexit.register(_leave_job)


def _leave_job() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@dataclass(frozen=True)
class StoreHandler:
    """Where processes that `torchrun` did not start find each other."""

    store: Store


class _Meeting(HostOperator):
    ignored_arguments = ("status_blob", "transport", "interface", "sync", "mpi_rendezvous")


@register(" -> handler")
class FileStoreHandlerCreate(_Meeting):
    """A meeting place in the shared folder `path`. Each run needs a `prefix` of its own."""

    path: str
    prefix: str = ""

    needs_trust = True

    def infer(self) -> Spec:
        return Spec((), opaque="a StoreHandler")

    def run(self) -> StoreHandler:
        folder = Path(self.path, self.prefix)
        folder.mkdir(parents=True, exist_ok=True)
        return StoreHandler(FileStore(str(folder / "store"), -1))


@register("handler:any -> world")
class CreateCommonWorld(_Meeting):
    """Waits for `size` processes to meet at a store, and connects them through gloo."""

    size: int
    rank: int
    timeout_ms: int = int(TIMEOUT * 1000)

    needs_trust = True

    def setup(self) -> None:
        self.check_argument("size", self.size > 0, "at least 1")
        self.check_argument("rank", 0 <= self.rank < self.size, f"0 to {self.size - 1}")

    def infer(self, handler: Spec) -> Spec:
        if handler.opaque != "a StoreHandler":
            handler.fail("a store", "FileStoreHandlerCreate makes one.")
        return WORLD_SPEC

    def run(self, handler: StoreHandler) -> World:
        name = self.definition.name or self.definition.output[0]
        # A net that is run again must not find the addresses of its last run.
        meeting = handler.store.add(f"{name}/meetings/{self.rank}", 1)
        store = PrefixStore(f"{name}/{meeting}", handler.store)
        timeout = timedelta(milliseconds=self.timeout_ms)
        with contact(self.rank, self.size):
            return World(dist.ProcessGroupGloo(store, self.rank, self.size, timeout))


def expect_world(spec: Spec) -> Spec:
    if spec != WORLD_SPEC:
        spec.fail("a group of processes", "CreateCommonWorld makes one.")
    return WORLD_SPEC


@register("world:any -> clone")
class CloneCommonWorld(_Meeting):
    """The same processes. Operators start their transfers in net order, so one group serves all."""

    def infer(self, world: Spec) -> Spec:
        return expect_world(world)

    def run(self, world: World) -> World:
        return world


@register("world:any? -> ")
class Barrier(_Meeting):
    """Waits until every process has reached it."""

    def infer(self, world: Spec | None) -> tuple[()]:
        expect_world(world or WORLD_SPEC)
        return ()

    def run(self, world: World | None) -> tuple[()]:
        (world or job()).barrier()
        return ()
