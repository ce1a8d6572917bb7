"""Each kind of blob as a member of a checkpoint, and an entry in its manifest."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import torch

from brew.errors import BlobError
from brew.ops.data.blob_queue import BlobsQueue
from brew.ops.data.counter import Counter
from brew.ops.math.cast import FreedBlob
from brew.ops.nested.control import Scope
from brew.ops.training.schedule import Mutex
from brew.plan.devices import available
from brew.proto.reader import DBReader
from brew.proto.stores import open_store
from brew.proto.tensors import Array, data_type_of

# These hold nothing that one run of a net leaves for the next.
_STATELESS = {"mutex": Mutex, "scope": Scope, "freed": FreedBlob}


def write_blob(members: ZipFile, place: str, name: str, blob: Any) -> dict[str, Any]:
    with members.open(place, "w", force_zip64=True) as member:
        entry = _write(member, name, blob)
    if isinstance(blob, BlobsQueue):
        entry["records"] = [
            [write_blob(members, f"{place}.{row}.{at}", name, part) for at, part in enumerate(each)]
            for row, each in enumerate(blob.waiting())
        ]
    return entry


def _write(member: IO[bytes], name: str, blob: Any) -> dict[str, Any]:
    if isinstance(blob, torch.Tensor):
        # numpy has no bfloat16, and float32 holds every such value exactly.
        widened = blob.dtype == torch.bfloat16
        _write_array(member, (blob.float() if widened else blob).contiguous().numpy(force=True))
        return {"kind": "bfloat16" if widened else "tensor", "device": str(blob.device)}
    if isinstance(blob, np.ndarray):
        lengths = np.fromiter(map(len, blob.flat), np.int64, blob.size)
        _write_array(member, lengths.reshape(blob.shape))
        member.writelines(blob.flat)
        return {"kind": "sized strings"}
    if isinstance(blob, bytes):
        member.write(blob)
        return {"kind": "bytes"}
    if isinstance(blob, DBReader):
        member.write(json.dumps(_describe_reader(blob)).encode())
        return {"kind": "reader", "taken": blob.taken}
    if isinstance(blob, Counter):
        return {"kind": "counter", "count": blob.count}
    if isinstance(blob, BlobsQueue):
        return {"kind": "queue", "capacity": blob.capacity, "width": blob.width}
    for kind, cls in _STATELESS.items():
        if isinstance(blob, cls):
            return {"kind": kind}
    raise BlobError(f"Blob {name!r} is a {type(blob).__name__}, which a checkpoint cannot hold.")


def _write_array(member: IO[bytes], array: Array) -> None:
    np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_blob(members: ZipFile, place: str, entry: Mapping[str, Any]) -> Any:
    """Damage raises one of Python's own errors, for the caller to report."""
    with members.open(place) as member:
        blob = _read(member, members.getinfo(place).file_size, entry)
        member.read()  # reaching the end is what checks the CRC
    if isinstance(blob, BlobsQueue):
        blob.put_back(
            [
                [read_blob(members, f"{place}.{row}.{at}", each[at]) for at in range(blob.width)]
                for row, each in enumerate(entry["records"])
            ]
        )
    return blob


def _read(member: IO[bytes], size: int, entry: Mapping[str, Any]) -> Any:
    match kind := entry["kind"]:
        case "tensor" | "bfloat16":
            tensor = torch.from_numpy(_read_array(member, size))
            device = torch.device(entry["device"])
            dtype = torch.bfloat16 if kind == "bfloat16" else tensor.dtype
            return tensor.to(available(device) if device.type == "cuda" else "cpu", dtype)
        case "sized strings":
            lengths = _read_array(member, size)
            strings = [member.read(length) for length in lengths.ravel().tolist()]
            return np.array(strings, object).reshape(lengths.shape)
        case "bytes":
            return member.read()
        case "reader":
            reader = _rebuild_reader(**json.loads(member.read()))
            reader.taken = int(entry.get("taken", 0))
            return reader
        case "counter":
            return Counter(int(entry["count"]))
        case "queue":
            return BlobsQueue(int(entry["capacity"]), int(entry["width"]))
    if kind not in _STATELESS:
        raise ValueError(f"a blob is of the unknown kind {kind!r}")
    return _STATELESS[kind]()


def _read_array(member: IO[bytes], size: int) -> Array:
    # numpy takes the memory that the header asks for before it reads any data.
    np.lib.format.read_magic(member)
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"an array of shape {shape} does not fit in its {size} bytes")
    member.seek(0)
    array = np.lib.format.read_array(member, allow_pickle=False)
    data_type_of(array)
    return array


def _describe_reader(reader: DBReader) -> dict[str, Any]:
    store, at = reader.store, reader.position
    # A relative path lets the project move, unless the current folder has changed since.
    still_leads_there = Path(store.name).absolute() == store.path
    return {
        "db": store.name if still_leads_there else str(store.path),
        "db_type": store.db_type,
        "num_shards": reader.num_shards,
        "shard_id": reader.shard_id,
        "position": at.hex() if isinstance(at, bytes) else at,
    }


def _rebuild_reader(
    db: str, db_type: str, num_shards: int, shard_id: int, position: str | int | None
) -> DBReader:
    at = bytes.fromhex(position) if isinstance(position, str) else position
    return DBReader(open_store(db_type, db), num_shards, shard_id, at)
