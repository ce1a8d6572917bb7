"""What a forked child needs to go on. Of its parent's threads it has only the one that forked."""

import os
import threading
import weakref
from typing import Any

import torch

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


def at_fork(**hooks: Any) -> None:
    """`os.register_at_fork`, which Windows lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def hold_over_forks(lock: Any) -> None:
    """A fork waits for this lock, so that the child finds whole what it guards."""
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def lock_freed_by_fork() -> threading.Lock:
    """A lock that a child finds free, even if a thread of its parent was holding it."""
    _locks.add(lock := threading.Lock())
    return lock


def _start_child() -> None:
    # OpenMP would wait for ever for the threads of its pool.
    torch.set_num_threads(1)
    for lock in _locks:
        if lock.locked():
            lock.release()


at_fork(after_in_child=_start_child)
