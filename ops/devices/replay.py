"""What kernels must tell a CUDA graph: it repeats their launches, but none of their Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor
from torch.autograd.graph import increment_version


@dataclass
class Recording:
    # While a graph is captured, actions are put off until it is replayed.
    capturing: bool
    actions: list[Callable[[], object]] = field(default_factory=list)
    # Why a replay would not do what the step does.
    obstacle: str | None = None


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recorded_in(recording: Recording | None) -> Iterator[None]:
    token = _current.set(recording)
    try:
        yield
    finally:
        _current.reset(token)


def each_run(action: Callable[[], object]) -> None:
    """Do this now or, in a captured step, ahead of every replay and in the same order."""
    recording = _current.get()
    if recording is None:
        action()
    elif recording.capturing:
        recording.actions.append(action)
    else:
        with recorded_in(None):
            action()


def needs_host(reason: str) -> None:
    """The step that is running cannot be captured."""
    recording = _current.get()
    if recording is not None and recording.capturing:
        raise RuntimeError(reason)
    if recording is not None and recording.obstacle is None:
        recording.obstacle = reason


def mark_changed(tensor: Tensor) -> None:
    """Count a write that torch does not see, so that copies of the tensor are renewed."""
    each_run(lambda: increment_version(tensor))
