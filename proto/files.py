"""Nets on disk, in protobuf's binary and text forms."""

import codecs
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError

from brew.errors import BrewError, FileFormatError
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.mistaken import real_kind

StrPath = str | os.PathLike[str]

TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txtpb", ".txt")

# Strings and comments are matched first, so that the old field name is left alone inside them.
_OLD_FIELD = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|\b(cuda_gpu_id)\b""")
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x19\x1b-\x1f]")


def parse_net(data: bytes, source: str = "The data") -> NetDef:
    """Decode a net in either form. `source` names the data in an error."""
    if not data:
        raise FileFormatError(f"{source} is empty, so it holds no net.")
    # Other data can be valid wire format by accident, but then it is no net with operators.
    with suppress(DecodeError, UnicodeDecodeError):
        net = NetDef.FromString(data)
        if all(op.type for op in net.op) and (net.op or _all_fields_known(net)):
            return net
    text = _as_text(data)
    if text is None:
        starts_as_net = data[:1] in (b"\x0a", b"\x12")
        reason = "it is cut short or damaged" if starts_as_net else "it is another kind of file"
    else:
        try:
            return text_format.Parse(_with_current_field_names(text), NetDef())
        except text_format.ParseError as error:
            cut = "it looks cut short: " * (text.count("{") > text.count("}"))
            reason = f"{cut}read as text, it fails at {error!s:.200}"
        except RecursionError:
            reason = "its nets are nested too deeply"
    if kind := real_kind(data):
        reason = f"it is {kind}"
    raise FileFormatError(f"{source} is not a Caffe2 net in binary or text form: {reason}.")


def _as_text(data: bytes) -> str | None:
    # What PowerShell's `>` and Notepad's "Unicode" write.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if _CONTROL_BYTE.search(data):
        return None
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _with_current_field_names(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "cuda_gpu_id" not in text:
        return text
    return _OLD_FIELD.sub(lambda match: "device_id" if match[1] else match[0], text)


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
