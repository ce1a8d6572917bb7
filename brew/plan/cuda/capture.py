"""Capturing a step as a CUDA graph, which then starts all of its kernels with one call.

A graph has its tensors' addresses built in. So it reads weights where they lie, and has memory
of its own for the state that it updates and for whatever is fed anew.
"""

import functools
import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from brew.errors import warn
from brew.ops.base.operator import Blobs
from brew.ops.base.spec import Spec
from brew.ops.devices.replay import Recording, mark_changed, recorded_in
from brew.ops.training.schedule import Mutex
from brew.plan.cuda.watch import HostWatch
from brew.plan.program import Program

Compute = Callable[[list[Any]], Blobs]

# The first run compiles kernels and settles layouts. The second is watched, and the third captured.
WARM_UP_RUNS = 2

# torch allows a process one capture at a time.
_capturing = threading.Lock()


class Capture:
    """Runs a plan's kernels: one by one at first, and then as a graph."""

    def __init__(self, compute: Compute, program: Program, net_name: str) -> None:
        self._compute, self._names, self._net_name = compute, list(program.inputs), net_name
        self._device = program.nodes[0].operator.device
        # The inputs for which a graph needs memory of its own.
        self._changing = {at for at, name in enumerate(self._names) if name in program.results}
        self._looked_at = _looked_at(program)
        self._last_inputs: list[Any] = []
        self._runs, self._thread = 0, 0
        self.graph: _Graph | None = None
        # Why the step runs uncaptured, if it does.
        self.obstacle = _obstacle_in(program, self._device)

    def run(self, inputs: list[Any]) -> Blobs:
        if self.obstacle:
            self._last_inputs = []
            return self._compute(inputs)
        if self.graph is not None and self.graph.accepts(inputs):
            return self.graph.replay(inputs)
        pairs = enumerate(zip(self._last_inputs, inputs, strict=False))
        self._changing.update(at for at, (old, new) in pairs if old is not new)
        self._last_inputs = [None if at in self._changing else x for at, x in enumerate(inputs)]
        if self.graph is not None:
            self.graph, self._runs = None, 0
        # cuBLAS and cuDNN set themselves up for each thread, which they cannot do in a capture.
        if self._runs >= WARM_UP_RUNS and self._thread == threading.get_ident():
            return self._capture(inputs)
        self._runs, self._thread = self._runs + 1, threading.get_ident()
        if self._runs < WARM_UP_RUNS:
            return self._compute(inputs)
        recording = Recording(capturing=False)
        with recorded_in(recording), HostWatch():
            results = self._compute(inputs)
        self.obstacle = recording.obstacle
        return results

    def _capture(self, inputs: list[Any]) -> Blobs:
        try:
            self.graph = _Graph(
                self._compute, self._device, self._names, inputs, self._changing, self._looked_at
            )
        except Exception as error:
            self.obstacle = f"{type(error).__name__}: {error}"
        else:
            return self.graph.replay(inputs)
        # Only here is the error gone, and with it the memory that the capture had taken.
        gc.collect()
        warn(
            f"Net {self._net_name!r} could not be captured as a CUDA graph, so it runs "
            f"uncaptured. {self.obstacle}"
        )
        # A capture runs no kernel, so nothing has changed yet.
        return self._compute(inputs)


def _looked_at(program: Program) -> set[int]:
    """The inputs of which more than the shape is used. The plan answers for the others."""
    used = {
        node.inputs[at]
        for node in program.nodes
        for slot, at in node.operator.input_slots
        if at is not None and slot.kind != "shape"
    }
    return {at for at, value in enumerate(program.inputs.values()) if value in used}


def _obstacle_in(program: Program, device: torch.device) -> str | None:
    if os.environ.get("BREW_CUDA_GRAPHS") == "0":
        return "BREW_CUDA_GRAPHS is 0"
    for node in program.nodes:
        if not node.operator.pure:
            return f"the Python of {node.definition.type} may have effects of its own"
        if any(value.spec is None for value in node.outputs):
            return f"the shapes of {node.definition.type} depend on data"
    for name, value in program.inputs.items():
        if value.spec and value.spec != Spec.of(Mutex()):
            if value.spec.opaque:
                return f"{name!r} is {value.spec}"
            if value.device != device and name in program.results:
                return f"{name!r} is updated on the host"
    return None


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """torch hands out 32 streams in turn, so one for each graph would come round to a user's."""
    return torch.cuda.Stream(device)


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """cuBLAS's scratch memory, taken from the pool of the graph that is captured within.

    torch keeps one for each stream, and frees it when any graph of that stream dies. A graph that
    had found one there would then replay on freed memory. Its own pool lasts as long as it does.
    """
    # A build of torch without CUDA has no such function.
    forget = getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)
    forget()
    try:
        yield
    finally:
        forget()


@contextmanager
def _captured_on(device: torch.device) -> Iterator[torch.cuda.CUDAGraph]:
    # Collecting an older graph in the middle of a capture would spoil it.
    gc.collect()
    with _capturing, torch.cuda.device(device), _own_cublas_workspace():
        graph, stream = torch.cuda.CUDAGraph(), _capture_stream(device)
        with (
            # `torch.cuda.graph` does not leave its stream when a capture fails.
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            yield graph


class _Graph:
    def __init__(
        self,
        compute: Compute,
        device: torch.device,
        names: list[str],
        inputs: list[Any],
        changing: set[int],
        looked_at: set[int],
    ) -> None:
        tensors = {at: blob for at, blob in enumerate(inputs) if isinstance(blob, Tensor)}
        on_device = {at: x for at, x in tensors.items() if x.device == device}
        self._sizes = {at: tensors[at].clone() for at in looked_at & set(tensors) - set(on_device)}
        self._own = {at: x.clone() for at, x in on_device.items() if at in changing}
        self._borrowed = {at: x for at, x in on_device.items() if at not in changing}
        recording = Recording(capturing=True)
        with (
            _captured_on(device) as self._graph,
            recorded_in(recording),
            # Unwatched, some of torch's gradients take other paths, which wait.
            HostWatch(),
        ):
            self._results = compute([self._own.get(at, blob) for at, blob in enumerate(inputs)])
            for at, own in self._own.items():
                self._carry_over(names[at], own)
        self._actions = recording.actions
        # Kernels that update state count their own writes.
        state = {id(own) for own in self._own.values()}
        results = (blob for blob in self._results.values() if isinstance(blob, Tensor))
        self._rewritten = [blob for blob in results if id(blob) not in state]

    def _carry_over(self, name: str, own: Tensor) -> None:
        """Leave new state where the next replay will read it."""
        new = self._results.get(name, own)
        if new is not own and Spec.of(new) == Spec.of(own):
            self._results[name] = own.copy_(new)
            mark_changed(own)

    def accepts(self, inputs: list[Any]) -> bool:
        return all(inputs[at] is tensor for at, tensor in self._borrowed.items()) and all(
            torch.equal(inputs[at], sizes) for at, sizes in self._sizes.items()
        )

    def replay(self, inputs: list[Any]) -> Blobs:
        for at, own in self._own.items():
            if inputs[at] is not own:
                own.copy_(inputs[at])
        for action in self._actions:
            action()
        self._graph.replay()
        increment_version(self._rewritten)
        return self._results
