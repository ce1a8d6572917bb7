"""Messages that are very large or very deep, and so need care to encode and decode."""

import functools
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import EncodeError, Message
from numpy.typing import NDArray

from brew.errors import BrewError
from brew.proto.caffe2_pb2 import NetDef

LARGEST_MESSAGE = 2**31 - 1

_PACKED_AT_ONCE = 1 << 22


def serialized(message: Message, name: str, hint: str = "") -> bytes:
    try:
        data = message.SerializeToString()
    except EncodeError:
        data = None
    if data is None or len(data) > LARGEST_MESSAGE:
        raise BrewError(f"{name} is past the 2 GiB that protobuf allows a message. {hint}".rstrip())
    return data


@functools.cache
def undecoded(descriptor: Any) -> type[Any]:
    """A message type with the same fields, each of which is a list of bytes."""
    name = f"Undecoded{descriptor.name}"
    file = FileDescriptorProto(name=f"brew/{name}.proto", package="brew")
    fields = file.message_type.add(name=name).field
    kind, label = FieldDescriptorProto.TYPE_BYTES, FieldDescriptorProto.LABEL_REPEATED
    for field in descriptor.fields:
        fields.add(name=field.name, number=field.number, type=kind, label=label)
    return message_factory.GetMessages([file])[f"brew.{name}"]


def extend_floats(message: Message, field: str, values: NDArray[Any]) -> None:
    """Append a vector of the field's own type, without making a Python object of each value.

    Packed floats are their own bytes, and protobuf takes that form for any repeated field.
    """
    for begin in range(0, values.size, _PACKED_AT_ONCE):
        part = values[begin : begin + _PACKED_AT_ONCE].astype(values.dtype.newbyteorder("<"))
        packed = undecoded(message.DESCRIPTOR)(**{field: [part.tobytes()]})
        message.MergeFromString(packed.SerializeToString())


def nested_deeper(data: bytes, message: type[Message], levels: int) -> bool:
    """Whether an encoded message has nets more than `levels` deep inside its outermost ones.

    It decodes one message at a time, so it needs no stack. Damage raises `DecodeError`.
    """
    todo: list[tuple[Any, bytes, int]] = [(message.DESCRIPTOR, data, -1)]
    while todo:
        kind, data, depth = todo.pop()
        depth += kind is NetDef.DESCRIPTOR
        if depth > levels:
            return True
        for field, parts in undecoded(kind).FromString(data).ListFields():
            if inner := kind.fields_by_number[field.number].message_type:
                todo += [(inner, part, depth) for part in parts]
    return False
