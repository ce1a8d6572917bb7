"""One call of a predictor at a time, and none under way when the process forks."""

import threading
import time
import weakref

from brew.proto.forking import at_fork

# A call may itself be waiting for the thread that forks, so the fork does not wait for ever.
_PATIENCE_SECONDS = 5.0

_all: "weakref.WeakSet[Turns]" = weakref.WeakSet()
_forking = threading.local()


class Turns:
    """A lock that a forked child finds free.

    Attributes:
        abandoned: How many forks have left a call half done in this process.
    """

    def __init__(self) -> None:
        self.lock, self.abandoned = threading.RLock(), 0
        _all.add(self)


def _wait_for_calls() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    _forking.held = held = []
    for turns in list(_all):
        if turns.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            held.append(turns)


def _resume_parent() -> None:
    while _forking.held:
        _forking.held.pop().lock.release()


def _start_child() -> None:
    for turns in _all:
        turns.abandoned += turns not in _forking.held
        turns.lock = threading.RLock()
    _forking.held = []


at_fork(before=_wait_for_calls, after_in_parent=_resume_parent, after_in_child=_start_child)
