"""Blobs as the records of a database, in the form of Caffe2's `Save`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from google.protobuf.message import DecodeError

from brew.errors import BlobError, FileFormatError
from brew.ops.base.spec import Spec
from brew.ops.data.counter import Counter
from brew.ops.training.schedule import Mutex
from brew.proto.caffe2_pb2 import (
    PROTO_CPU,
    PROTO_CUDA,
    Argument,
    BlobProto,
    DBReaderProto,
    DeviceOption,
)
from brew.proto.reader import DBReader
from brew.proto.stores import Pair, Store, open_store
from brew.proto.tensors import (
    Array,
    array_to_tensor_proto,
    as_bfloat16_proto,
    is_shape_of,
    tensor_elements,
)
from brew.proto.wire import serialized

DEFAULT_CHUNK_SIZE = 1_000_000

_CHUNK_MARK = "#%"
_CHUNK_NUMBER = re.compile(rf"{_CHUNK_MARK}\d+\Z")
_STRING, _MUTEX, _READER = "std::string", "std::unique_ptr<std::mutex>", "DBReader"
_COUNTER = "std::unique_ptr<Counter<int64_t>>"


def blob_records(
    name: str, blob: Any, chunk_size: int = DEFAULT_CHUNK_SIZE, rounded: bool = False
) -> Iterator[Pair]:
    """A tensor gives one record for every `chunk_size` elements, or with 0 only one.

    `rounded` stores float32 as bfloat16.
    """
    if isinstance(blob, torch.Tensor | np.ndarray):
        yield from _tensor_records(name, blob, chunk_size, rounded)
        return
    if isinstance(blob, Counter):
        count = array_to_tensor_proto(np.array([blob.count], np.int64), name)
        yield name.encode(), BlobProto(name=name, type=_COUNTER, tensor=count).SerializeToString()
        return
    if isinstance(blob, bytes):
        kind, content = _STRING, blob
    elif isinstance(blob, Mutex):
        kind, content = _MUTEX, b""
    elif isinstance(blob, DBReader):
        described = DBReaderProto(name=name, source=blob.store.name, db_type=blob.store.db_type)
        # protobuf lets only UTF-8 into `key`. An argument's `s` has the same number, and is bytes.
        place = Argument(s=blob.next_key())
        kind, content = _READER, described.SerializeToString() + place.SerializeToString()
    else:
        raise BlobError(f"blob {name!r} is {Spec.of(blob)}, which cannot be saved.")
    yield name.encode(), BlobProto(name=name, type=kind, content=content).SerializeToString()


def _tensor_records(
    name: str, blob: torch.Tensor | Array, chunk_size: int, rounded: bool
) -> Iterator[Pair]:
    device = DeviceOption(device_type=PROTO_CPU)
    if isinstance(blob, torch.Tensor):
        if blob.is_cuda:
            device = DeviceOption(device_type=PROTO_CUDA, device_id=blob.device.index)
        # The format has no bfloat16, and float32 holds every such value exactly.
        blob = (blob.float() if blob.dtype == torch.bfloat16 else blob).numpy(force=True)
    flat, size = blob.reshape(-1), max(blob.size, 1)
    step = chunk_size or size
    for number, begin in enumerate(range(0, size, step)):
        part = flat[begin : begin + step]
        encode = (
            as_bfloat16_proto if rounded and part.dtype == np.float32 else array_to_tensor_proto
        )
        record = BlobProto(name=name, type="Tensor", tensor=encode(part, name))
        record.tensor.dims[:] = blob.shape
        record.tensor.segment.begin, record.tensor.segment.end = begin, begin + part.size
        record.tensor.device_detail.CopyFrom(device)
        data = serialized(record, f"A chunk of {name!r}", "Pass a smaller chunk_size.")
        yield f"{name}{_CHUNK_MARK}{number}".encode(), data


class _Chunk(NamedTuple):
    begin: int
    values: Array
    shape: tuple[int, ...]
    device: DeviceOption


class Stored(NamedTuple):
    """A blob that has been read, and the device that it was saved from."""

    blob: Any
    device: DeviceOption


def read_blobs(store: Store, wanted: Callable[[str], bool] = lambda _: True) -> dict[str, Stored]:
    """The blobs whose names `wanted` accepts. Tensors are put together on the CPU."""
    blobs: dict[str, Stored] = {}
    chunks: dict[str, list[_Chunk]] = {}
    with closing(store.records()) as records:
        for key, value, _ in records:
            name = _CHUNK_NUMBER.sub("", key.decode(errors="replace"))
            if not wanted(name):
                continue
            try:
                record = BlobProto.FromString(value)
            except DecodeError:
                record = BlobProto()
            if record.HasField("tensor") and record.type != _COUNTER:
                chunks.setdefault(name, []).append(_chunk(store, record))
            else:
                blobs[name] = Stored(_other_blob(store, name, record), DeviceOption())
    for name in list(chunks):
        blobs[name] = _joined(store, name, chunks.pop(name))
    return blobs


def _chunk(store: Store, record: BlobProto) -> _Chunk:
    tensor, device = record.tensor, DeviceOption()
    # A copy, because a part of a message keeps all of it in memory.
    device.CopyFrom(tensor.device_detail)
    try:
        return _Chunk(tensor.segment.begin, tensor_elements(tensor), tuple(tensor.dims), device)
    except FileFormatError as error:
        raise FileFormatError(f"{store.name} cannot be read. {error}") from None


def _joined(store: Store, name: str, chunks: Sequence[_Chunk]) -> Stored:
    chunks = sorted(chunks, key=lambda chunk: chunk.begin)
    first, end = chunks[0], 0
    for chunk in chunks:
        if (chunk.begin, chunk.shape, chunk.values.dtype) != (end, first.shape, first.values.dtype):
            raise FileFormatError(
                f"{store.name} is damaged: the chunks of {name!r} do not fit together at element "
                f"{end}. One is missing, or the blob was stored twice."
            )
        end += chunk.values.size
    if not is_shape_of(first.shape, end):
        raise FileFormatError(
            f"{store.name} is cut short or damaged: {name!r} has shape {first.shape} but "
            f"{end} values."
        )
    array = np.concatenate([chunk.values for chunk in chunks]).reshape(first.shape)
    return Stored(array if array.dtype == object else torch.from_numpy(array), first.device)


def _other_blob(store: Store, name: str, record: BlobProto) -> Any:
    if record.type == _STRING:
        return record.content
    if record.type == _MUTEX:
        return Mutex()
    if record.type == _COUNTER and len(record.tensor.int64_data) == 1:
        return Counter(record.tensor.int64_data[0])
    if record.type == _READER:
        try:
            described = DBReaderProto.FromString(record.content)
            reader = DBReader(open_store(described.db_type, described.source))
            key = described.key
            reader.seek_key(key.encode() if isinstance(key, str) else key)
            return reader
        except (DecodeError, TypeError):
            raise FileFormatError(f"{store.name} is damaged: {name!r} is no reader.") from None
    if record.type:
        raise FileFormatError(
            f"{store.name} holds {name!r} as a {record.type}, which is not supported."
        )
    raise FileFormatError(
        f"{store.name} was not written by Save: its record {name!r} is no blob. "
        "A data set is read with brew.db_input."
    )
