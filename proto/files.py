"""Nets on disk, in protobuf's binary and text forms."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError

from brew.errors import BrewError, FileFormatError
from brew.proto.caffe2_pb2 import NetDef

StrPath = str | os.PathLike[str]

TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txtpb", ".txt")


def parse_net(data: bytes, source: str = "The data") -> NetDef:
    """Decode a net in either form. `source` names the data in an error."""
    if not data:
        raise FileFormatError(f"{source} is empty, so it holds no net.")
    # Some text is valid wire format by accident, but then it is no net with operators.
    with suppress(DecodeError, UnicodeDecodeError):
        net = NetDef.FromString(data)
        if net.op or _all_fields_known(net):
            return net
    try:
        return text_format.Parse(data.decode("utf-8-sig"), NetDef())
    except UnicodeDecodeError:
        reason = "it is damaged, cut short or another kind of file"
    except text_format.ParseError as error:
        reason = f"read as text, it fails at {error!s:.200}"
    except RecursionError:
        reason = "its nets are nested too deeply"
    raise FileFormatError(f"{source} is not a Caffe2 net in binary or text form: {reason}.")


def _all_fields_known(net: NetDef) -> bool:
    size = net.ByteSize()
    net.DiscardUnknownFields()
    return net.ByteSize() == size


def read_net(path: StrPath) -> NetDef:
    """Read a net in binary or text form, whatever its suffix."""
    return parse_net(Path(path).read_bytes(), source=os.fspath(path))


def write_net(net: NetDef, path: StrPath) -> None:
    """Write a net: as text if the suffix is `.pbtxt`, `.prototxt`, `.txtpb` or `.txt`."""
    write_nets({Path(path): net})


def write_nets(nets: Mapping[Path, NetDef]) -> None:
    """Write nets that belong together. No file is replaced until all are written."""
    with ExitStack() as stack:
        for path, net in nets.items():
            file = stack.enter_context(replacing(path))
            as_text = path.suffix.lower() in TEXT_SUFFIXES
            file.write(text_format.MessageToBytes(net) if as_text else _serialized(net))
            file.flush()


def _serialized(net: NetDef) -> bytes:
    try:
        data = net.SerializeToString()
    except EncodeError:
        data = None
    if data is None or len(data) >= 2**31:
        raise BrewError(f"Net {net.name!r} is past the 2 GiB that protobuf allows a message.")
    return data


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
