"""Queues of blobs, through which loader threads hand batches to the thread that trains."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import (
    CPU,
    Blobs,
    ConstantOperator,
    Creating,
    WorkspaceOperator,
    register,
)
from brew.ops.base.reading import read_blob
from brew.ops.base.signals import deliver_overdue_signals
from brew.ops.base.spec import Spec

# A wait is cut into pieces this long: Ctrl-C may reach another thread and not wake this one.
_WAKE_SECONDS = 0.1

Record = list[Any]


class BlobsQueue:
    """A bounded queue of records, each of `width` blobs. Once it is closed, nobody waits."""

    def __init__(self, capacity: int, width: int) -> None:
        self.capacity, self.width, self.closed = capacity, width, False
        self._records: deque[Record] = deque()
        self._lock = threading.RLock()
        self._changed, self._waiters = threading.Condition(self._lock), 0

    def put(self, record: Record) -> bool:
        """False if the queue is full and closed."""
        with self._lock:
            if len(self._records) >= self.capacity and not self._wait(self._has_room, math.inf):
                return False
            self._records.append(record)
            if self._waiters:
                self._changed.notify_all()
        return True

    def take(self, timeout: float = math.inf) -> Record | None:
        """None if the queue is empty, and closed or out of time."""
        with self._lock:
            if not self._records and not self._wait(lambda: bool(self._records), timeout):
                return None
            if self._waiters:
                self._changed.notify_all()
            return self._records.popleft()

    def _has_room(self) -> bool:
        return len(self._records) < self.capacity

    def put_back(self, records: Sequence[Record]) -> None:
        """Undo the taking of records, even if their room has been filled since."""
        with self._changed:
            self._records.extendleft(reversed(records))
            self._changed.notify_all()

    def waiting(self) -> list[Record]:
        """The records that are in the queue now, oldest first."""
        with self._changed:
            return list(self._records)

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not (ready() or self.closed) and (left := deadline - time.monotonic()) > 0:
            self._waiters += 1
            try:
                self._changed.wait(min(left, _WAKE_SECONDS))
            finally:
                self._waiters -= 1
            deliver_overdue_signals()
        return ready()


class QueueOperator(ConstantOperator):
    stands_alone = True
    keeps_storage = True

    def is_at_home(self, blob: Any) -> bool:
        if not isinstance(blob, Tensor) or (self.device is CPU and blob.is_cpu):
            return True
        return blob.device == self.device

    def checked(self, queue: Any, width: int | None = None) -> BlobsQueue:
        name = self.input_names[0]
        if not isinstance(queue, BlobsQueue):
            found = "is not in the workspace" if queue is None else f"is {Spec.of(queue)}"
            raise OperatorError(
                f"input queue {name!r} {found}, but expected a queue. CreateBlobsQueue makes one."
            )
        if width not in (None, queue.width):
            raise OperatorError(
                f"it moves {width} blob{'s' * (width != 1)} at a time, but the queue {name!r} "
                f"was made with num_blobs={queue.width}."
            )
        return queue


@register(" -> queue")
class CreateBlobsQueue(QueueOperator, Creating):
    """A queue with room for `capacity` records, each of `num_blobs` blobs."""

    capacity: int = 1
    num_blobs: int = 1

    # They name Caffe2's inner blobs and its statistics, and a queue here has neither.
    ignored_arguments = ("enforce_unique_name", "field_names")

    def setup(self) -> None:
        self.check_argument("capacity", self.capacity > 0, "a positive number")
        self.check_argument("num_blobs", self.num_blobs > 0, "a positive number")

    def run(self) -> BlobsQueue:
        return BlobsQueue(self.capacity, self.num_blobs)


@register("queue:any -> ")
class CloseBlobsQueue(QueueOperator):
    """Ends all waiting on a queue, now and later. The records in it can still be taken."""

    def run(self, queue: Any) -> list[Any]:
        self.checked(queue).close()
        return []


class _Enqueue(WorkspaceOperator, QueueOperator):
    # The outputs that follow the blobs.
    flags = 0

    def setup(self) -> None:
        self._names, outputs = self.input_names[1:], list(self.definition.output)
        if len(outputs) != len(self._names) + self.flags:
            raise OperatorError(
                f"it enqueues {len(self._names)} blob{'s' * (len(self._names) != 1)} and outputs "
                f"{len(outputs) - self.flags}, but expected the same blobs as outputs."
            )
        pairs = zip(outputs, self._names, strict=False)
        self._copies = {output: name for output, name in pairs if output != name}

    def writes(self) -> Sequence[str]:
        return [*self._copies, *self.definition.output[len(self._names) :]]

    def put(self, blobs: Blobs) -> bool:
        queue = self.checked(blobs.get(self.input_names[0]), len(self._names))
        taken = queue.put([self._copy(blobs, name) for name in self._names])
        if self._copies:
            blobs.update({new: self._copy(blobs, old) for new, old in self._copies.items()})
        return taken

    def _copy(self, blobs: Blobs, name: str) -> Any:
        blob = read_blob(blobs, name)
        if not isinstance(blob, Tensor):
            return blob
        return blob.clone() if self.is_at_home(blob) else blob.to(self.device)


@register("queue:any X:any* -> X*")
class EnqueueBlobs(_Enqueue):
    """Adds copies of blobs to a queue as one record. It waits for room, and fails if closed."""

    def run_in(self, blobs: Blobs) -> None:
        if not self.put(blobs):
            raise OperatorError(
                f"the queue {self.definition.input[0]!r} is closed and full. "
                "SafeEnqueueBlobs reports that in a blob instead."
            )


@register("queue:any X:any* -> X* failed")
class SafeEnqueueBlobs(_Enqueue):
    """`EnqueueBlobs` with a last output that is true if the queue was closed and full."""

    flags = 1

    def run_in(self, blobs: Blobs) -> None:
        blobs[self.definition.output[-1]] = torch.tensor(not self.put(blobs), device=self.device)


class _Dequeue(WorkspaceOperator, QueueOperator):
    def setup(self) -> None:
        self._outputs = list(self.definition.output)

    def source(self, blobs: Blobs, names: Sequence[str]) -> BlobsQueue:
        return self.checked(blobs.get(self.input_names[0]), len(names))

    def deliver(self, record: Record, blobs: Blobs, names: Sequence[str]) -> None:
        for name, blob in zip(names, record, strict=True):
            blobs[name] = blob if self.is_at_home(blob) else blob.to(self.device)


@register("queue:any -> X*")
class DequeueBlobs(_Dequeue):
    """Takes a queue's oldest record. It waits for one, for at most `timeout_secs` if given."""

    timeout_secs: float = 0.0

    def run_in(self, blobs: Blobs) -> None:
        names = self._outputs
        queue = self.source(blobs, names)
        record = queue.take(self.timeout_secs if self.timeout_secs > 0 else math.inf)
        if record is None:
            cause = (
                "is closed and empty. SafeDequeueBlobs reports that in a blob instead"
                if queue.closed
                else f"stayed empty for timeout_secs={self.timeout_secs:g}"
            )
            raise OperatorError(f"the queue {self.definition.input[0]!r} {cause}.")
        self.deliver(record, blobs, names)


@register("queue:any -> X* failed")
class SafeDequeueBlobs(_Dequeue):
    """Takes up to `num_records` records and joins them on axis 0, waiting until the queue closes.

    If there were none, the last output is true and the others keep their values.
    """

    num_records: int = 1

    def setup(self) -> None:
        super().setup()
        self.check_argument("num_records", self.num_records > 0, "a positive number")

    def run_in(self, blobs: Blobs) -> None:
        *names, status = self._outputs
        queue, records = self.source(blobs, names), list[Record]()
        try:
            while len(records) < self.num_records and (record := queue.take()) is not None:
                records.append(record)
            if records:
                columns = zip(names, zip(*records, strict=True), strict=True)
                self.deliver([self.joined(name, parts) for name, parts in columns], blobs, names)
        except BaseException:
            queue.put_back(records)
            raise
        for name in names:
            blobs.setdefault(name, torch.empty(0, device=self.device))
        blobs[status] = torch.tensor(not records, device=self.device)

    def joined(self, name: str, parts: Sequence[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        first, *others = (Spec.of(part, f"a record's {name!r}") for part in parts)
        first.axis(0)
        for spec in others:
            if not spec.ndim or replace(spec, shape=(first.shape[0], *spec.shape[1:])) != first:
                spec.fail(f"rows like those of the first record, which is {first}")
        if first.opaque:
            return np.concatenate(parts)
        return torch.cat([part.to(self.device) for part in parts])
