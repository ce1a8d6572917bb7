"""The checkpoint file: a zip archive of a JSON manifest, nets and blobs.

Members are numbered, so a blob's name never becomes a path. Nothing in the file is executed,
and zip's CRC of each member is checked as it is read.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from google.protobuf.message import DecodeError

from brew.errors import BlobError, FileFormatError
from brew.ops.base import Blobs
from brew.ops.schedule import Mutex
from brew.proto.caffe2_pb2 import NetDef, TensorProto
from brew.proto.files import StrPath, replacing
from brew.proto.mistaken import ZIP, kind_of_file
from brew.proto.reader import DBReader
from brew.proto.stores import open_store
from brew.proto.tensors import array_to_tensor_proto, tensor_proto_to_array
from brew.runtime.blobs import from_blob
from brew.runtime.devices import available

FORMAT = "brewnet checkpoint"
VERSION = 1


@dataclass
class Archive:
    # Anything that JSON can hold.
    details: dict[str, Any]
    nets: dict[str, NetDef]
    blobs: Blobs


def write_archive(archive: Archive, path: StrPath) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as members:
        entries = []
        for index, (name, blob) in enumerate(archive.blobs.items()):
            with members.open(f"blobs/{index}", "w", force_zip64=True) as member:
                entries.append({"name": name, **_write_blob(member, name, blob)})
        for role, net in archive.nets.items():
            members.writestr(zipfile.ZipInfo(f"{role}.pb"), net.SerializeToString())
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "nets": list(archive.nets),
            "blobs": entries,
        }
        members.writestr(
            zipfile.ZipInfo("manifest.json"), json.dumps(manifest | archive.details, indent=1)
        )


def _write_blob(member: IO[bytes], name: str, blob: Any) -> dict[str, str]:
    if isinstance(blob, torch.Tensor):
        np.lib.format.write_array(member, from_blob(name, blob), allow_pickle=False)
        return {
            "kind": "bfloat16" if blob.dtype == torch.bfloat16 else "tensor",
            "device": str(blob.device),
        }
    if isinstance(blob, np.ndarray):
        member.write(array_to_tensor_proto(blob).SerializeToString())
        return {"kind": "strings"}
    if isinstance(blob, bytes):
        member.write(blob)
        return {"kind": "bytes"}
    if isinstance(blob, Mutex):
        return {"kind": "mutex"}
    if isinstance(blob, DBReader):
        member.write(json.dumps(_describe_reader(blob)).encode())
        return {"kind": "reader"}
    raise BlobError(f"Blob {name!r} is a {type(blob).__name__}, which a checkpoint cannot hold.")


def _describe_reader(reader: DBReader) -> dict[str, Any]:
    at = reader.position
    return {
        "db": reader.store.name,
        "db_type": reader.store.db_type,
        "num_shards": reader.num_shards,
        "shard_id": reader.shard_id,
        "position": at.hex() if isinstance(at, bytes) else at,
    }


def _rebuild_reader(
    db: str, db_type: str, num_shards: int, shard_id: int, position: str | int | None
) -> DBReader:
    at = bytes.fromhex(position) if isinstance(position, str) else position
    return DBReader(open_store(db_type, db), num_shards, shard_id, at)


def _read_blob(member: IO[bytes], entry: Mapping[str, str]) -> Any:
    match entry["kind"]:
        case "tensor" | "bfloat16":
            tensor = torch.from_numpy(np.lib.format.read_array(member, allow_pickle=False))
            member.read()  # reaching the end is what checks the CRC
            dtype = torch.bfloat16 if entry["kind"] == "bfloat16" else tensor.dtype
            return tensor.to(available(torch.device(entry["device"])), dtype)
        case "strings":
            return tensor_proto_to_array(TensorProto.FromString(member.read()))
        case "bytes":
            return member.read()
        case "mutex":
            return Mutex()
        case "reader":
            return _rebuild_reader(**json.loads(member.read()))
    raise ValueError(f"blob {entry['name']!r} is of the unknown kind {entry['kind']!r}")


@contextmanager
def damage_reported(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        DecodeError,
        EOFError,
        LookupError,
        NotImplementedError,
        TypeError,
        ValueError,
    ) as error:
        raise FileFormatError(
            f"{path} is damaged, or is not a brewnet checkpoint: {error}"
        ) from None


def read_archive(path: StrPath) -> Archive:
    with damage_reported(path), zipfile.ZipFile(path) as members:
        manifest = json.loads(members.read("manifest.json"))
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > VERSION:
            raise FileFormatError(
                f"{path} has format version {manifest['version']}, and this brewnet reads up to "
                f"{VERSION}. Upgrade brewnet to open it."
            )
        nets = {role: NetDef.FromString(members.read(f"{role}.pb")) for role in manifest["nets"]}
        blobs = {}
        for index, entry in enumerate(manifest["blobs"]):
            with members.open(f"blobs/{index}") as member:
                blobs[entry["name"]] = _read_blob(member, entry)
    return Archive(manifest, nets, blobs)


def is_archive(path: Path) -> bool:
    """Whether the file is a checkpoint, and not just any zip archive."""
    return kind_of_file(path) == ZIP and (
        not zipfile.is_zipfile(path) or zipfile.Path(path, "manifest.json").exists()
    )
