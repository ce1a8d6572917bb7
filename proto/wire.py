"""The little of protobuf's wire format that its library does not expose."""

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import EncodeError, Message
from numpy.typing import NDArray

from brew.errors import BrewError
from brew.proto.caffe2_pb2 import NetDef

LARGEST_MESSAGE = 2**31 - 1

_PACKED_AT_ONCE = 1 << 22
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# A run of an argument's `floats` or `ints`, of which a fill has millions.
_NUMBERS = re.compile(rb"(?s)(?:\x2d.{4}|\x30[\x80-\xff]*[\0-\x7f])*+")


def serialized(message: Message, name: str, hint: str = "") -> bytes:
    try:
        data = message.SerializeToString()
    except EncodeError:
        data = None
    if data is None or len(data) > LARGEST_MESSAGE:
        raise BrewError(f"{name} is past the 2 GiB that protobuf allows a message. {hint}".rstrip())
    return data


def delimited(number: int, payload: bytes) -> bytes:
    """A field that holds a string, a message or packed numbers."""
    return _encoded(number << 3 | _DELIMITED) + _encoded(len(payload)) + payload


def extend_floats(message: Message, field: str, values: NDArray[Any]) -> None:
    """Append a vector of the field's own type, without making a Python object of each value.

    Packed floats are their own bytes, and protobuf takes that form for any repeated field.
    """
    number = message.DESCRIPTOR.fields_by_name[field].number
    for begin in range(0, values.size, _PACKED_AT_ONCE):
        part = values[begin : begin + _PACKED_AT_ONCE].astype(values.dtype.newbyteorder("<"))
        message.MergeFromString(delimited(number, part.tobytes()))


def _encoded(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _encoded(rest) if rest else bytes([number])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    return 0, len(data)


def _delimited_fields(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each, up to any damage."""
    while (at := _NUMBERS.match(data, at, end).end()) < end:  # type: ignore[union-attr]
        tag, at = _varint(data, at)
        kind = tag & 7
        if tag and kind in (_VARINT, _DELIMITED):
            size, at = _varint(data, at)
            if kind == _DELIMITED:
                yield tag >> 3, min(at, end), min(at + size, end)
                at += size
        elif kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
        else:
            return
        at = min(at, end)


def nested_deeper(data: bytes, message: type[Message], levels: int) -> bool:
    """Whether an encoded message has nets more than `levels` deep inside its outermost ones."""
    todo: list[tuple[Any, int, int, int]] = [(message.DESCRIPTOR, 0, len(data), -1)]
    while todo:
        kind, start, end, depth = todo.pop()
        depth += kind is NetDef.DESCRIPTOR
        if depth > levels:
            return True
        fields = kind.fields_by_number
        for number, *span in _delimited_fields(data, start, end):
            if number in fields and (inner := fields[number].message_type):
                todo.append((inner, span[0], span[1], depth))
    return False
