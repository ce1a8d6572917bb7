"""Where a run's numbers go: the history, the progress bar and TensorBoard."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from brew.errors import optional_module
from brew.proto.files import StrPath


@dataclass
class History:
    """What one call of `fit` has done so far.

    Attributes:
        step: The steps that have been taken, those before resuming included.
        epoch: The epochs that have been finished.
        train: For each metric, by step, its mean since the step before in the table.
        validation: For each metric, by step, its value on the validation batches, those before
            resuming included.
        best_step: With `minimize` or `maximize`, the step of the best validation.
    """

    step: int = 0
    epoch: int = 0
    train: dict[str, dict[int, float]] = field(default_factory=dict)
    validation: dict[str, dict[int, float]] = field(default_factory=dict)
    best_step: int | None = None


class Reporter:
    def __init__(self, progress: bool, log_dir: StrPath | None) -> None:
        self.history = History()
        # Imported now, so that a missing extra is reported before any work is done.
        self._tqdm = optional_module("tqdm.auto", "training") if progress else None
        self._tensorboard = log_dir and optional_module("torch.utils.tensorboard", "training")
        self._log_dir = log_dir
        self._bar: Any = None
        self._writer: Any = None
        self._shown: dict[str, str] = {}

    def open(self, total: int | None, stack: ExitStack) -> None:
        step = self.history.step
        if self._tqdm and step != total:
            self._bar = stack.enter_context(self._tqdm.tqdm(total=total, initial=step, unit="step"))
        if self._tensorboard and self._log_dir:
            # What a run logged after its last checkpoint is hidden, since those steps come again.
            writer = self._tensorboard.SummaryWriter(os.fspath(self._log_dir), purge_step=step + 1)
            self._writer = stack.enter_context(writer)

    def advance(self) -> None:
        self.history.step += 1
        if self._bar is not None:
            self._bar.update()

    def record(self, part: str, values: Mapping[str, float]) -> None:
        """`part` is "train" or "validation"."""
        step = self.history.step
        for name, value in values.items():
            getattr(self.history, part).setdefault(name, {})[step] = float(value)
            self._shown[name if part == "train" else f"val_{name}"] = f"{float(value):.4g}"
            if self._writer:
                self._writer.add_scalar(f"{name}/{part}", float(value), step)
        if self._bar is not None:
            self._bar.set_postfix(self._shown, refresh=False)

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()
