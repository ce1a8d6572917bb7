"""Where a minidb's records begin and end, which only the lengths at their heads say."""

import struct
from typing import BinaryIO

import numpy as np

from brew.proto.appending import size_of

LENGTHS = struct.Struct("<ii")
# In a record that is cut short, a longer key is taken for a damaged length.
_LONGEST_LIKELY_KEY = 1 << 16
_CHUNK = 1 << 20


def next_sizes(file: BinaryIO, room: int) -> tuple[int, int] | None:
    """Those of the key and the value, if the record that starts here fits in `room` bytes."""
    key_size, value_size = LENGTHS.unpack(file.read(LENGTHS.size).ljust(LENGTHS.size, b"\xff"))
    fits = key_size > 0 and 0 <= value_size <= room - LENGTHS.size - key_size
    return (key_size, value_size) if fits else None


def end_of_whole_records(file: BinaryIO, offset: int) -> int:
    size = size_of(file)
    while sizes := next_sizes(file, size - file.seek(offset)):
        offset += LENGTHS.size + sum(sizes)
    return offset


def _could_hold_records(file: BinaryIO, offset: int) -> bool:
    """Whether some later place reads as a record that ends the file, as it does after damage."""
    size = size_of(file)
    for start in range(offset + 1, size - LENGTHS.size, _CHUNK):
        file.seek(start)
        data = file.read(_CHUNK + LENGTHS.size)
        numbers = np.ndarray(len(data) - 3, "<i4", data, strides=1).astype(np.int64)
        keys, values = numbers[:-4], numbers[4:]
        ends = start + np.arange(len(keys)) + LENGTHS.size + keys + values
        if ((ends == size) & (keys > 0) & (keys <= _LONGEST_LIKELY_KEY) & (values >= 0)).any():
            return True
    return False


def looks_torn(file: BinaryIO, offset: int) -> bool:
    """Whether the rest of the file is the beginning of one record, and no more."""
    file.seek(offset)
    if len(header := file.read(LENGTHS.size)) < LENGTHS.size:
        return True
    key_size, value_size = LENGTHS.unpack(header)
    likely = 0 < key_size <= _LONGEST_LIKELY_KEY and value_size >= 0
    return likely and not _could_hold_records(file, offset)
