"""Ending a process that hangs."""

import faulthandler
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["CompleteInTimeOrDie", "EuthanizeIfNecessary"]

# The descriptor itself: a notebook's `sys.stderr` has none.
_STDERR = 2


def _die_after(seconds: float) -> threading.Timer:
    def die() -> None:
        os.write(_STDERR, f"The process did not finish within {seconds} s, so it ends.\n".encode())
        faulthandler.dump_traceback(_STDERR)
        os._exit(1)

    timer = threading.Timer(seconds, die)
    timer.daemon = True
    timer.start()
    return timer


@contextmanager
def CompleteInTimeOrDie(timeout_secs: float) -> Iterator[None]:
    """If the block takes longer, print every thread's stack and end the process."""
    timer = _die_after(timeout_secs)
    try:
        yield
    finally:
        timer.cancel()


def EuthanizeIfNecessary(timeout_secs: float = 120) -> None:
    """End the process if it is still running after that time."""
    _die_after(timeout_secs)
