"""CUDA graphs, as lists of kernels that replay on the same memory, with no Python between."""

import contextlib
import inspect
from types import SimpleNamespace
from unittest import mock

import torch

from tests.support.gpu.machine import HOST, tensors_in


class Graph:
    """Like a real capture, recording leaves every tensor as it was; and replays count no writes."""

    def __init__(self, machine):
        self._machine, self._steps, self._undo = machine, [], []

    def record(self, kernel, args, kwargs, written):
        self._undo += [(x.data, x.clone()) for x in written if 0 not in x.stride()]
        result = kernel(*args, **kwargs)
        kwargs = {name: self._built_in(value) for name, value in kwargs.items()}
        self._steps.append(
            (kernel, self._built_in(args), kwargs, [x.data for x in tensors_in(result)])
        )
        return result

    def _built_in(self, nested):
        """A GPU's tensors by their addresses, and scalars of the host by their values."""
        if isinstance(nested, list | tuple):
            return type(nested)(map(self._built_in, nested))
        if not isinstance(nested, torch.Tensor):
            return nested
        return nested.clone() if self._machine.device_of(nested) == HOST else nested.data

    def end_capture(self):
        with self._machine.exposed():
            while self._undo:
                tensor, contents = self._undo.pop()
                tensor.copy_(contents)

    def replay(self):
        self._machine.log.replays += 1
        with self._machine.exposed():
            for kernel, args, kwargs, results in self._steps:
                for old, new in zip(results, tensors_in(kernel(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


def patches(machine):
    signature = inspect.signature(torch.cuda.graph)

    @contextlib.contextmanager
    def capturing(graph, **options):
        signature.bind(graph, **options)
        machine.log.captures += 1
        try:
            with machine.setting(graph=graph):
                yield
        finally:
            graph.end_capture()

    yield mock.patch.multiple(
        torch.cuda,
        CUDAGraph=lambda: Graph(machine),
        graph=capturing,
        Stream=lambda device: SimpleNamespace(device=device),
        stream=contextlib.nullcontext,
    )
    # A collection comes before each capture, and takes longer than most tests.
    yield mock.patch("gc.collect")
