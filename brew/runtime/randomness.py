"""Random state: a seed, and a count of the keys that have been drawn from it."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from brew.ops.base.splitmix import mix
from brew.proto.forking import lock_freed_by_fork

_lock = lock_freed_by_fork()


@dataclass
class Stream:
    seed: int
    drawn: int = 0

    def next_key(self) -> int:
        with _lock:
            self.drawn += 1
            # Mixed twice, so that nearby seeds give unrelated streams.
            return mix(mix(self.seed, 1), self.drawn)

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Afterwards it is as if nothing had been drawn."""
        before = self.seed, self.drawn
        try:
            yield
        finally:
            self.seed, self.drawn = before


# Operators with no `random_seed` draw from here. It outlives `ResetWorkspace`.
process_stream = Stream(secrets.randbits(64))


def seed(value: int) -> None:
    """Make fills, dropout masks and your operators' draws from torch repeatable from here on."""
    process_stream.seed, process_stream.drawn = int(value), 0
