"""The checkpoint file: a zip archive of a JSON manifest, nets and blobs.

Members are numbered, so a blob's name never becomes a path. Nothing in the file is executed,
and zip's CRC of each member is checked as it is read.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brew.errors import FileFormatError
from brew.io.archived_blobs import read_blob, write_blob
from brew.ops.base.operator import Blobs
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import StrPath, checked, net_bytes, parse_binary, replacing
from brew.proto.limits import limits, past_limit
from brew.proto.mistaken import MINIDB, PICKLE, ZIP, kind_of_file, kind_of_zip

FORMAT = "brewnet checkpoint"
VERSION = 2

_MANIFEST = "manifest.json"


@dataclass
class Archive:
    # Anything that JSON can hold.
    details: dict[str, Any]
    nets: dict[str, NetDef]
    blobs: Blobs


def write_archive(archive: Archive, path: StrPath) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as members:
        entries = [
            {"name": name, **write_blob(members, f"blobs/{index}", name, blob)}
            for index, (name, blob) in enumerate(archive.blobs.items())
        ]
        for role, net in archive.nets.items():
            members.writestr(zipfile.ZipInfo(f"{role}.pb"), net_bytes(net))
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "nets": list(archive.nets),
            "blobs": entries,
        }
        members.writestr(
            zipfile.ZipInfo(_MANIFEST), json.dumps(manifest | archive.details, indent=1)
        )


@contextmanager
def damage_reported(path: StrPath) -> Iterator[None]:
    """zipfile, json and numpy meet damage with errors of almost any class."""
    try:
        yield
    except (FileFormatError, MemoryError):
        raise
    except Exception as error:
        raise FileFormatError(
            f"{path} is damaged, or is not a brewnet checkpoint: {error!s:.300}"
        ) from None


def read_archive(path: StrPath) -> Archive:
    _refuse_other_files(Path(path))
    with damage_reported(path), zipfile.ZipFile(path) as members:
        # We never compress, but a user may have packed the members again.
        growth = sum(each.file_size for each in members.infolist()) - Path(path).stat().st_size
        if growth > limits.model_bytes:
            raise FileFormatError(
                f"{path} is damaged or too large: unpacking it would add "
                f"{past_limit('model_bytes', growth)}."
            )
        manifest = json.loads(members.read(_MANIFEST))
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r}")
        if (version := manifest["version"]) != VERSION:
            advice = " Upgrade brewnet to open it." * (version > VERSION)
            raise FileFormatError(
                f"{path} has format version {version}, and this brewnet reads {VERSION}.{advice}"
            )
        source = f"A net in {path}"
        nets = {
            role: checked(parse_binary(NetDef, members.read(f"{role}.pb"), source), source)
            for role in dict.fromkeys(manifest["nets"])
        }
        blobs = {
            str(entry["name"]): read_blob(members, f"blobs/{index}", entry)
            for index, entry in enumerate(manifest["blobs"])
        }
    return Archive(manifest, nets, blobs)


def _refuse_other_files(path: Path) -> None:
    if path.is_dir():
        kind = "a folder. A checkpoint is one file; an exported model opens with brew.load"
    elif not path.stat().st_size:
        raise FileFormatError(f"{path} is damaged: it is empty.")
    elif (found := kind_of_file(path)) == ZIP:
        if not zipfile.is_zipfile(path):
            raise FileFormatError(f"{path} is damaged: it is a zip archive that is cut short.")
        if is_archive(path):
            return
        kind = kind_of_zip(path).replace(ZIP, "some other zip archive. Unpack it")
    elif found in (MINIDB, PICKLE):
        kind = f"{found}. Open it with brew.load or brew.read_weights"
    elif found is None and zipfile.is_zipfile(path):
        return
    else:
        kind = found or "another kind of file. Caffe2's nets open with brew.load"
    raise FileFormatError(f"{path} is not a brewnet checkpoint: it is {kind}.")


def is_archive(path: Path) -> bool:
    """Whether the file is a checkpoint, whole or not, and not just any zip archive."""
    with path.open("rb") as file:
        # The first member's name stands at byte 30.
        head = file.read(64)
    if kind_of_file(path) != ZIP:
        return False
    if head[30:].startswith((b"blobs/", b"net.pb")):
        return True
    with damage_reported(path):
        return zipfile.is_zipfile(path) and zipfile.Path(path, _MANIFEST).exists()
