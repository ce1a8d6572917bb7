"""Bad indices that kernels find on a GPU. They are reported by the next fetch, which waits anyway.

Each device has one word. A kernel leaves there the number of a message, above the index itself.
"""

import ctypes
import threading

import torch
from torch import Tensor

from brew.errors import OperatorError

# Stands for the index in a message.
INDEX = "\0"

_lock = threading.Lock()
_words: dict[torch.device, Tensor] = {}
_numbers: dict[str, int] = {}


def word_on(device: torch.device) -> Tensor:
    with _lock:
        if device not in _words:
            _words[device] = torch.zeros(1, dtype=torch.int64, device=device)
        return _words[device]


def number_of(message: str) -> int:
    with _lock:
        return _numbers.setdefault(message, len(_numbers) + 1)


def raise_pending(device: torch.device) -> None:
    word = _words.get(device)
    if word is not None and (report := int(word)):
        word.zero_()
        message = list(_numbers)[(report >> 32) - 1]
        raise OperatorError(message.replace(INDEX, str(ctypes.c_int32(report).value)))
