"""Keeping CUDA's libraries from the shortcuts that they take by default."""

import threading
from contextlib import ContextDecorator
from typing import Any

from torch import backends

# An owner, the name of its attribute, and a value.
Setting = tuple[Any, str, Any]


class _Held(ContextDecorator):
    """Settings of the whole process, which keep these values until the last thread has left."""

    def __init__(self, *settings: Setting) -> None:
        self._settings = settings
        self._lock, self._inside = threading.Lock(), 0
        self._before: list[Setting] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                for owner, name, value in self._settings:
                    if (old := getattr(owner, name)) != value:
                        self._before.append((owner, name, old))
                        setattr(owner, name, value)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            while self._before and not self._inside:
                setattr(*self._before.pop())


exact_float32 = _Held(
    # Otherwise cuDNN rounds the factors of float32 convolutions to ten bits. Each of these three
    # follows the one before until it is first written, and cannot be made to follow it again.
    # In this order, only one that has a value of its own is written.
    (backends, "fp32_precision", "ieee"),
    (backends.cudnn, "fp32_precision", "ieee"),
    (backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    # Otherwise it may choose an algorithm by timing it, or one that adds in no fixed order.
    (backends.cudnn, "benchmark", False),
    (backends.cudnn, "deterministic", True),
)
# Otherwise cuBLAS may add up a half product, or its parts, in half.
float32_sums = _Held(
    (backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False),
    (backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", False),
    (backends.cuda.matmul, "allow_fp16_accumulation", False),
)
