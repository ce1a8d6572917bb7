"""Bad indices that kernels find on a GPU. They are reported by the next fetch, which waits anyway.

Each device has one word. A kernel leaves there the number of a message, above the index itself.
Until that is reported, steps on the device leave their state as it is.
"""

import ctypes
import threading
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from brew.errors import OperatorError

# Stands for the index in a message.
INDEX = "\0"
OUTCOME = "A GPU reports this at the next fetch. That step and any since have updated nothing."

_lock = threading.Lock()
_words: dict[torch.device, Tensor] = {}
_numbers: dict[str, int] = {}
# The threads that have run a step since they last fetched, with any report that another thread
# has taken from the word meanwhile. It may be about their steps, so they get it too.
_owed: WeakKeyDictionary[threading.Thread, str | None] = WeakKeyDictionary()


def word_on(device: torch.device) -> Tensor:
    with _lock, torch.inference_mode(False):
        if device not in _words:
            _words[device] = torch.zeros(1, dtype=torch.int64, device=device)
        return _words[device]


def is_watched(device: torch.device) -> bool:
    return device in _words


def is_pending(device: torch.device) -> Tensor:
    """As a bool scalar on that device."""
    return word_on(device).reshape(()) != 0


def number_of(message: str) -> int:
    with _lock:
        return _numbers.setdefault(message, len(_numbers) + 1)


def note_step() -> None:
    with _lock:
        _owed.setdefault(threading.current_thread(), None)


def pass_on(source: torch.device, target: torch.device) -> None:
    """For data that goes from one GPU to another, and may have come of a bad index."""
    if source in _words:
        word = word_on(target)
        torch.maximum(word, _words[source].to(target), out=word)


def raise_later_if(condition: Tensor, message: str) -> None:
    """A report that is there already stays."""
    word = word_on(condition.device)
    word.add_((condition & (word == 0)) * (number_of(message) << 32))


def raise_pending(device: torch.device) -> None:
    if (word := _words.get(device)) is None:
        return
    report = int(word)
    with _lock:
        if report:
            message = list(_numbers)[(report >> 32) - 1]
            message = message.replace(INDEX, str(ctypes.c_int32(report).value))
            _owed.update(dict.fromkeys([*_owed, threading.current_thread()], message))
            for each in _words.values():
                each.masked_fill_(each == report, 0)
        owed = _owed.pop(threading.current_thread(), None)
    if owed:
        raise OperatorError(owed)


def raise_pending_for(blobs: Iterable[object]) -> None:
    """Before these go to the host or to a file, where no later report could take them back."""
    if _words:
        for device in {blob.device for blob in blobs if isinstance(blob, Tensor)}:
            raise_pending(device)
