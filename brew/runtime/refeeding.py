"""Feeding an array into the memory of the one before it, so that plans find nothing new."""

import sys
import threading
import weakref
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import increment_version

from brew.ops.base.operator import Blobs
from brew.proto.tensors import Array


def _holders(blobs: Blobs, name: str) -> int:
    return sys.getrefcount(blobs[name])


_ONLY_THE_WORKSPACE = _holders({"": object()}, "")


class Refeeding:
    """A new tensor for each input, and a plan's look at it, can take longer than a small net."""

    def __init__(self) -> None:
        # The tensors that were fed on the CPU and have not been handed out, with their memory.
        self._fed: dict[str, tuple[weakref.ref[torch.Tensor], weakref.ref[Array]]] = {}
        # Any other thread may be feeding while this one's net runs.
        self._runner = 0

    def note_run(self) -> None:
        self._runner = threading.get_ident()

    def forget(self, name: str) -> None:
        self._fed.pop(name, None)

    def fresh(self, name: str, value: Array) -> torch.Tensor:
        """A copy, which later ones may be written over."""
        tensor = torch.from_numpy(memory := np.array(value, order="C"))
        self._fed[name] = weakref.ref(tensor), weakref.ref(memory)
        return tensor

    def overwrites(self, blobs: Blobs, name: str, value: Array) -> bool:
        """Do so if the blob is like `value`, and nothing else holds on to it."""
        fed: Any = self._fed.get(name)
        if fed is None or self._runner != threading.get_ident():
            return False
        memory = fed[1]()
        if memory is None or memory.shape != value.shape or memory.dtype != value.dtype:
            return False
        if name not in blobs or blobs[name] is not fed[0]():
            return False
        if _holders(blobs, name) > _ONLY_THE_WORKSPACE:
            return False
        memory[...] = value
        increment_version((blobs[name],))
        return True
