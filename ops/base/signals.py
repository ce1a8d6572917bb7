"""Holding Ctrl-C and other signals back until a step is whole."""

import importlib
import signal
import threading
import time
from collections.abc import Iterable
from types import FrameType
from typing import Any

# `signal`'s wrappers turn each handler into an enum, which would cost a small step 5% of its time.
_raw: Any = importlib.import_module("_signal")

# The signals whose handlers commonly raise: to stop, to time out, or when a job is pre-empted.
_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_INTERRUPTS = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]
# How long a signal is held back by a step that waits or loops, and so may never end.
PATIENCE_SECONDS = 2.0

_holds: list["HeldSignals"] = []


class HeldSignals:
    """Notes the signals that arrive in a block, and delivers them at its end.

    By default it holds those that have a handler in Python. One that comes twice is not held.
    """

    def __init__(self, numbers: Iterable[int] | None = None) -> None:
        self._numbers = numbers
        self._handlers: dict[int, Any] = {}
        self._arrived: dict[int, FrameType | None] = {}
        self._since, self._ended = 0.0, False

    def __bool__(self) -> bool:
        """Whether a signal waits."""
        return bool(self._arrived)

    def __enter__(self) -> "HeldSignals":
        if _on_main_thread():
            try:
                for number in self._numbers or _INTERRUPTS:
                    handler = _raw.getsignal(number)
                    if callable(handler) or (self._numbers and handler == signal.SIG_DFL):
                        self._handlers[number] = handler
                        _raw.signal(number, self._hold)
                _holds.append(self)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        if _holds and _holds[-1] is self:
            _holds.pop()
        for number, handler in self._handlers.items():
            # The block may have set a handler of its own.
            if _raw.getsignal(number) == self._hold:
                _raw.signal(number, handler)
        while self._arrived:
            self._deliver(*self._arrived.popitem())

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if number in self._arrived:
            self._deliver(number, self._arrived.pop(number))
            self._deliver(number, frame)
        elif self._ended:
            self._deliver(number, frame)
        else:
            self._since = self._since if self._arrived else time.monotonic()
            self._arrived[number] = frame

    def _deliver(self, number: int, frame: FrameType | None) -> None:
        handler = self._handlers[number]
        if callable(handler):
            handler(number, frame)
        else:
            _raw.signal(number, handler)
            signal.raise_signal(number)


def deliver_overdue_signals() -> None:
    """Call this from a wait or a loop that may never end."""
    if _holds and _holds[-1] and _on_main_thread():
        hold = _holds[-1]
        while hold and time.monotonic() - hold._since > PATIENCE_SECONDS:
            hold._deliver(*hold._arrived.popitem())


def _on_main_thread() -> bool:
    """Only there does Python run handlers, or let them be set."""
    return threading.get_ident() == threading.main_thread().ident
