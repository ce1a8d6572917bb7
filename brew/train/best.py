"""The weights of the best validation so far, and how long ago that was."""

import math
from collections.abc import Iterable
from typing import Any

from brew.errors import BrewError, did_you_mean
from brew.runtime.current import current_workspace
from brew.train.reporting import History

_PREFIX = "fit/best/"


class Best:
    """The copies lie in the workspace, so that a checkpoint takes them along."""

    def __init__(
        self, metric: str, sign: int, patience: int | None, weights: Iterable[str]
    ) -> None:
        self.metric, self._sign, self._patience = metric, sign, patience
        self._weights, self._score, self._misses = list(weights), -math.inf, 0
        self.step: int | None = None

    @property
    def blobs(self) -> list[str]:
        return [_PREFIX + name for name in self._weights] if self.step is not None else []

    @property
    def is_out_of_patience(self) -> bool:
        return self._patience is not None and self._misses >= self._patience

    def see(self, history: History) -> None:
        """After a validation. The same step may come again, on resuming."""
        values = history.validation.get(self.metric, {})
        if history.step not in values:
            raise BrewError(
                f"The validation gives no {self.metric!r} to choose the best weights by, only "
                f"{list(history.validation)}.{did_you_mean(self.metric, history.validation)}"
            )
        if math.isnan(values[history.step]):
            raise BrewError(
                f"The validation's {self.metric!r} is NaN at step {history.step}, so it cannot "
                "choose the best weights. Look for a NaN in its batches: brew.find_not_finite "
                "searches one that is fed."
            )
        if self._sign * values[history.step] > self._score:
            workspace = current_workspace()
            self._score, self.step = self._sign * values[history.step], history.step
            workspace.blobs.update({_PREFIX + n: workspace.read(n).clone() for n in self._weights})
        self._count(history)

    def _count(self, history: History) -> None:
        self._misses = sum(step > (self.step or 0) for step in history.validation[self.metric])
        history.best_step = self.step

    def state(self) -> list[Any]:
        return [self.metric, self._sign, self._weights, self.step]

    def resume(self, state: list[Any] | None, history: History) -> None:
        """With another metric or other trained weights, the search begins again."""
        if state and state[:3] == self.state()[:3] and state[3] is not None:
            self.step = state[3]
            self._score = self._sign * history.validation[self.metric][state[3]]
            self._count(history)

    def put_back(self) -> None:
        blobs = current_workspace().blobs
        for copy in self.blobs:
            blobs[copy.removeprefix(_PREFIX)] = blobs.pop(copy)
