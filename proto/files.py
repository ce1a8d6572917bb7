"""Nets on disk, in protobuf's binary and text forms."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from brew.errors import FileFormatError
from brew.proto.atomic import StrPath as StrPath
from brew.proto.atomic import replacing as replacing
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.limits import USUAL_NESTING, limits, too_deep
from brew.proto.mistaken import HEAD_SIZE, ZIP, kind_of_file, kind_of_zip, real_kind
from brew.proto.nets import all_nets, decode_step_nets, nested_too_deep
from brew.proto.text import net_from_text
from brew.proto.wire import LARGEST_MESSAGE, nested_deeper, serialized

AnyMessage = TypeVar("AnyMessage", bound=Message)

TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txtpb", ".txt")

_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f]")


def parse_net(data: bytes, source: str = "The data") -> NetDef:
    """Decode a net in either form. `source` names the data in an error."""
    if not data:
        raise FileFormatError(f"{source} is empty, so it holds no net.")
    # Other data can be valid wire format by accident, but then it is no net with operators.
    with suppress(DecodeError):
        net = parse_binary(NetDef, data, source)
        if all(op.type for op in net.op) and (net.op or _all_fields_known(net)):
            return checked(net, source)
    encoding = json.detect_encoding(data)
    if _CONTROL_CHARACTER.search(data[:HEAD_SIZE].decode(encoding, "ignore")):
        starts_as_net = data[:1] in (b"\x0a", b"\x12")
        reason = "it is cut short or damaged" if starts_as_net else "it is another kind of file"
    else:
        # A byte that is no character becomes protobuf's own escape for that byte.
        text = data.decode(encoding, "backslashreplace")
        try:
            return checked(net_from_text(text), source)
        except (text_format.ParseError, ValueError) as error:
            cut = "it looks cut short: " * (text.count("{") > text.count("}"))
            reason = f"{cut}read as text, it fails at {error!s:.200}"
        except RecursionError:
            raise _too_deep(source) from None
    if kind := real_kind(data):
        reason = f"it is {kind}"
    raise FileFormatError(f"{source} is not a Caffe2 net in binary or text form: {reason}.")


def parse_binary(kind: type[AnyMessage], data: bytes, source: str) -> AnyMessage:
    """Decode a message that may hold nets. Damage raises protobuf's `DecodeError`."""
    # Once the limit is raised, protobuf's own no longer protects the stack.
    if limits.nesting > USUAL_NESTING and nested_deeper(data, kind, limits.nesting):
        raise _too_deep(source)
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if nested_deeper(data, kind, limits.nesting):
            raise _too_deep(source) from None
        raise DecodeError(str(error)) from None


def checked(net: NetDef, source: str) -> NetDef:
    """Refuse what protobuf lets through: too much depth, and names that are not text.

    Step nets that are stored as text become nets like any other.
    """
    if nested_too_deep(net.op):
        raise _too_deep(source)
    for each in all_nets(net):
        names = [each.name, *each.external_input, *each.external_output]
        for op in each.op:
            decode_step_nets(op)
            names += [op.type, op.name, *op.input, *op.output, *(arg.name for arg in op.arg)]
        check_names(names, source)
    return net


def check_names(names: Iterable[str | bytes], source: str) -> None:
    for name in names:
        if isinstance(name, bytes):
            raise FileFormatError(f"{source} is damaged: the name {name!r:.80} is not UTF-8.")


def _too_deep(source: str) -> FileFormatError:
    return FileFormatError(f"{source} is refused: {too_deep()}.")


def _all_fields_known(net: NetDef) -> bool:
    size = net.ByteSize()
    net.DiscardUnknownFields()
    return net.ByteSize() == size


def read_net(path: StrPath) -> NetDef:
    """Read a net in binary or text form, whatever its suffix."""
    file, source = Path(path), os.fspath(path)
    if file.stat().st_size > LARGEST_MESSAGE:
        kind = kind_of_file(file) or "past the 2 GiB that protobuf allows"
        raise FileFormatError(f"{source} is not a Caffe2 net: it is {kind}.")
    try:
        return parse_net(file.read_bytes(), source)
    except FileFormatError:
        if file.is_file() and kind_of_file(file) == ZIP:
            raise FileFormatError(f"{source} is not a net: it is {kind_of_zip(file)}.") from None
        raise


def write_net(net: NetDef, path: StrPath) -> None:
    """Write a net: as text if the suffix is `.pbtxt`, `.prototxt`, `.txtpb` or `.txt`."""
    data = file_bytes(net, path)
    with replacing(path) as file:
        file.write(data)


def file_bytes(net: NetDef, path: StrPath) -> bytes:
    as_text = Path(path).suffix.lower() in TEXT_SUFFIXES
    return text_format.MessageToBytes(net) if as_text else net_bytes(net)


def net_bytes(net: NetDef) -> bytes:
    return serialized(net, f"Net {net.name!r}", "brew.export writes weights of any size.")
