"""Holding Ctrl-C and SIGTERM back until a step is whole and saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Lists a signal that arrives, and delivers it at the end. A second one is not held."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = {
        number: handler
        for number in (numbers if threading.current_thread() is threading.main_thread() else ())
        if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def release() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, _: Any) -> None:
        held.append(number)
        release()

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield held
    finally:
        release()
    if held:
        signal.raise_signal(held[0])
