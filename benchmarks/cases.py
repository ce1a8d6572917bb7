"""What is timed. Real Caffe2 runs this file too, under Python 3.8."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import architectures
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    # Feeds, runs, and fetches the loss or the logits.
    Step = Callable[[], Any]

RATE, MOMENTUM = 0.001, 0.9
LETTERS, LENGTH = 65, 25


class Case(NamedTuple):
    title: str
    # None is the character model.
    architecture: Callable[[architectures.Layers, Any], Any] | None
    shape: tuple[int, ...]
    training: bool = True
    units: int = 0

    def batch(self) -> tuple[Any, Any]:
        """The data and the labels."""
        random = np.random.default_rng(0)
        if self.architecture:
            labels = random.integers(10, size=self.shape[0], dtype=np.int32)
            return random.standard_normal(self.shape, np.float32), labels
        codes = random.integers(LETTERS, size=(LENGTH + 1, self.shape[1]), dtype=np.int32)
        return np.eye(LETTERS, dtype=np.float32)[codes[:-1]], codes[1:].ravel()


_IMAGE, _LARGER_IMAGE = (3, 224, 224), (3, 227, 227)

CASES = {
    "lenet": Case("LeNet training, batch 64", architectures.lenet, (64, 1, 28, 28)),
    "alexnet": Case("AlexNet training, batch 16", architectures.alexnet, (16, *_LARGER_IMAGE)),
    "resnet18": Case("ResNet-18 training, batch 8", architectures.resnet18, (8, *_IMAGE)),
    "alexnet-1": Case("AlexNet inference", architectures.alexnet, (1, *_LARGER_IMAGE), False),
    "resnet18-1": Case("ResNet-18 inference", architectures.resnet18, (1, *_IMAGE), False),
    "char-small": Case("Characters, batch 1, 100 units", None, (LENGTH, 1, LETTERS), units=100),
    "char": Case("Characters, batch 32, 256 units", None, (LENGTH, 32, LETTERS), units=256),
}
# Reported beside the others, and left out of their means.
FURTHER_CASES = {
    "inception-1": Case("Inception inference", architectures.inception, (1, *_IMAGE), False),
    "resnet50-1": Case("ResNet-50 inference", architectures.resnet50, (1, *_IMAGE), False),
}
