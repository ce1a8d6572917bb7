"""The random generators that batches are commonly drawn with."""

import base64
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class Generators:
    """Those of Python, numpy and torch, and those of a `DataLoader` and its sampler."""

    def __init__(self, batches: Any = None) -> None:
        sampler = getattr(batches, "sampler", None)
        inner = getattr(getattr(batches, "batch_sampler", None), "sampler", None)
        owners = {"loader": batches, "sampler": sampler, "batch_sampler": inner}
        self._torch = {"torch": torch.default_generator} | {
            name: generator
            for name, owner in owners.items()
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator)
        }
        self._at_first = self.states()

    def states(self) -> dict[str, Any]:
        """By name, as something that JSON can hold."""
        version, words, spare = random.getstate()
        numpy: Any = np.random.get_state()
        return {
            "python": [version, list(words), spare],
            "numpy": [numpy[0], numpy[1].tolist(), *numpy[2:]],
        } | {
            name: base64.b64encode(generator.get_state().numpy().tobytes()).decode()
            for name, generator in self._torch.items()
        }

    def changed(self) -> dict[str, Any]:
        """The states of those that have been drawn from. The others are no part of the run."""
        states = self.states()
        return {name: state for name, state in states.items() if state != self._at_first[name]}

    def restore(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            if name == "python":
                random.setstate((state[0], tuple(state[1]), state[2]))
            elif name == "numpy":
                np.random.set_state(tuple(state))
            elif name in self._torch:
                data = bytearray(base64.b64decode(state))
                self._torch[name].set_state(torch.frombuffer(data, dtype=torch.uint8))

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Afterwards it is as if nothing had been drawn."""
        states = self.states()
        try:
            yield
        finally:
            self.restore(states)
