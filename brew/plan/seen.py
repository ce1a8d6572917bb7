"""Telling which of a net's inputs are other objects than in the run before."""

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


class Seen:
    """Asking torch about each of hundreds of weights would take a tenth of a small net's step.

    A tensor of the workspace keeps its shape, strides, type and device for as long as it lives.
    """

    def __init__(self) -> None:
        self._references: list[Callable[[], Any]] = []

    def new_among(self, blobs: Sequence[Any]) -> list[int]:
        """The positions of those that have not been noted there."""
        self._references += [object] * (len(blobs) - len(self._references))
        known = map(operator.call, self._references)
        return list(itertools.compress(itertools.count(), map(operator.is_not, blobs, known)))

    def note(self, position: int, blob: Any) -> None:
        self._references[position] = weakref.ref(blob) if type(blob) is Tensor else object
