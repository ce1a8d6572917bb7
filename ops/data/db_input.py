"""Operators that read batches from a database."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from google.protobuf.message import DecodeError, Message

from brew.errors import FileFormatError
from brew.ops.base.operator import CPU, ConstantOperator, register
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.proto.caffe2_pb2 import TensorProtos
from brew.proto.reader import DBReader
from brew.proto.stores import Position, Record, open_store
from brew.proto.tensors import Array, tensor_proto_to_array

AnyMessage = TypeVar("AnyMessage", bound=Message)


class OpensDB(ConstantOperator):
    """Base of operators whose arguments say which database to read."""

    db: str = ""
    db_type: str = "leveldb"
    num_shards: int = 1
    shard_id: int = 0

    stands_alone = True

    def setup(self) -> None:
        self.check_argument("num_shards", self.num_shards > 0, "at least 1")
        last = self.num_shards - 1
        self.check_argument("shard_id", 0 <= self.shard_id <= last, f"0 to {last}")
        # Opened on the first run, and kept for as long as the net is.
        self.opened: DBReader | None = None

    def own_reader(self) -> DBReader:
        if self.opened is None:
            self.check_argument("db", bool(self.db), "the path of a database")
            store = open_store(self.db_type, self.db)
            store.require()
            self.opened = DBReader(store, self.num_shards, self.shard_id)
        return self.opened

    def resume(self, saved: DBReader) -> None:
        """Go on from where `saved` is, if it reads the same database."""
        if Path(self.db).absolute() == saved.store.path:
            same = (self.num_shards, self.shard_id) == (saved.num_shards, saved.shard_id)
            own = DBReader(saved.store, self.num_shards, self.shard_id)
            self.opened = saved if same else own.following(saved)


@register(" -> reader")
class CreateDB(OpensDB):
    """A reader of the database `db`, or of every `num_shards`-th record from `shard_id`.

    A created net opens it once, so a net that both opens and reads a database moves through it.
    """

    needs_trust = True
    fixed_device = CPU

    def infer(self) -> Spec:
        return Spec((), opaque="a DBReader")

    def run(self) -> DBReader:
        return self.own_reader()


class _ReadAhead(threading.Thread):
    """Decodes one batch and ends, so that no thread is left to stop."""

    def __init__(self, operator: "BatchInput", reader: DBReader) -> None:
        super().__init__(name="brew-prefetch")
        self._operator, self._reader, self._from = operator, reader, reader.position
        self._batch: tuple[list[Any], Position] | None = None

    def run(self) -> None:
        # The run that needs this batch meets the error again, and reports it.
        with suppress(Exception):
            self._batch = self._operator.read_batch(self._reader, self._from)
        del self._operator

    def batch_for(self, reader: DBReader) -> tuple[list[Any], Position] | None:
        """The batch, unless the reader has been replaced or moved in the meantime."""
        self.join()
        return self._batch if reader is self._reader and reader.position == self._from else None


class BatchInput(ConstantOperator):
    """Base of operators that decode the next batch while the net works on this one.

    A reader moves only when a batch is used, so reading ahead never changes what a net sees.
    """

    batch_size: int = 0
    no_prefetch: bool = False

    stands_alone = True

    def setup(self) -> None:
        self.check_argument("batch_size", self.batch_size >= 0, "no negative size")
        self._ahead: _ReadAhead | None = None
        self._has_run = False

    def infer(self, reader: Spec | None) -> Any:
        if reader is not None and reader.opaque != "a DBReader":
            reader.fail("a reader from CreateDB")
        raise ShapeUnknown

    def decode(self, record: Record) -> Any:
        """One record as arrays. It may run on another thread."""
        raise NotImplementedError

    def read_batch(self, reader: DBReader, start: Position) -> tuple[list[Any], Position]:
        records, examples = reader.peek(start, self.batch_size or 1), []
        for record in records:
            try:
                examples.append(self.decode(record))
            except FileFormatError as error:
                key = record.key.decode(errors="replace")
                raise FileFormatError(f"record {key!r} of {reader.store.name}: {error}") from None
        return examples, records[-1].after

    def next_batch(self, reader: DBReader) -> list[Any]:
        with reader.lock:
            batch = self._ahead.batch_for(reader) if self._ahead else None
            self._ahead = None
            examples, reader.position = batch or self.read_batch(reader, reader.position)
            reader.taken += len(examples)
            # An operator that has run only once may never run again.
            if self._has_run and not self.no_prefetch:
                self._ahead = _ReadAhead(self, reader)
                self._ahead.start()
            self._has_run = True
        return examples

    def stacked(self, output: int, arrays: Sequence[Array]) -> Any:
        kinds = sorted({f"{array.dtype} of shape {array.shape}" for array in arrays})
        if len(kinds) > 1:
            raise FileFormatError(
                f"the records of one batch differ for output {self.definition.output[output]!r}: "
                f"one has {kinds[0]}, and another {kinds[1]}."
            )
        batch = np.stack(arrays) if self.batch_size else arrays[0]
        return batch if batch.dtype == object else torch.from_numpy(batch).to(self.device)


def parse_record(kind: type[AnyMessage], record: Record) -> AnyMessage:
    try:
        return kind.FromString(record.value)
    except DecodeError:
        raise FileFormatError(f"it is not a serialized {kind.__name__}.") from None


@register("reader:any -> outputs*")
class TensorProtosDBInput(BatchInput):
    """The next `batch_size` records, each a `TensorProtos`, stacked into one output per tensor.

    Reading wraps round at the end. With `batch_size=0` it gives one record, with no batch axis.
    """

    def decode(self, record: Record) -> list[Array]:
        tensors = parse_record(TensorProtos, record).protos
        if len(tensors) != self.output_count:
            raise FileFormatError(
                f"it holds {len(tensors)} tensors, but the operator has {self.output_count} "
                "outputs." + " A CaffeDatum is read by ImageInput." * (not tensors)
            )
        return [tensor_proto_to_array(tensor) for tensor in tensors]

    def run(self, reader: DBReader) -> list[Any]:
        columns = zip(*self.next_batch(reader), strict=True)
        return [self.stacked(output, arrays) for output, arrays in enumerate(columns)]
