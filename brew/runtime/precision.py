"""Keeping CUDA's libraries from the shortcuts in precision that they take by default."""

import threading
from contextlib import ContextDecorator
from typing import Any

import torch


class _Held(ContextDecorator):
    """Settings of the whole process, which keep these values until the last thread has left."""

    def __init__(self, owner: Any, **values: Any) -> None:
        self._owner, self._values = owner, values
        self._lock, self._inside = threading.Lock(), 0
        self._before: dict[str, Any] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = self._exchange(self._values)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._exchange(self._before)

    def _exchange(self, values: dict[str, Any]) -> dict[str, Any]:
        """Returns the earlier values of those that it changes."""
        before = {name: getattr(self._owner, name) for name in values}
        changed = {name: value for name, value in before.items() if value != values[name]}
        for name in changed:
            setattr(self._owner, name, values[name])
        return changed


# Otherwise cuDNN rounds the factors of float32 convolutions to ten bits.
exact_float32 = _Held(torch.backends.cudnn.conv, fp32_precision="ieee")  # type: ignore[attr-defined]
# Otherwise cuBLAS may add up the parts of a half product in half.
float32_sums = _Held(
    torch.backends.cuda.matmul,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
)
