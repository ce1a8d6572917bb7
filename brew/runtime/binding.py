"""Choosing each node's kernel, and deciding which memory it may reuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from brew.ops.base import CPU, Kernel
from brew.ops.spec import Shape, Spec
from brew.runtime.interpreter import check_and_run, run_plain
from brew.runtime.program import Node, Program, Value


def tunable_on_cpu(node: Node) -> bool:
    """Whether all of a node's tensors are what `Operator.tune_cpu` is promised."""
    return node.operator.device == CPU and all(
        value.spec is not None
        and value.device == CPU
        and value.spec.size > 0
        and (value.spec.dtype == torch.float32 or not value.spec.dtype.is_floating_point)
        for value in (*node.inputs, *node.outputs)
    )


@dataclass
class _Memory:
    """Memory that one value or several live in."""

    # The first value in it, and the last position at which any of them is read.
    first: Value
    last_read: int
    # A result of the program lives in it, so nothing else may.
    published: bool = False
    # The plan owns it, and writes it again on the next run.
    reused: bool = False


class Binder:
    """Binds a program's nodes in order, tracking which values share memory."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._last_read = {
            value: at for at, node in enumerate(program.nodes) for value in node.inputs
        }
        self._memory: dict[Value, _Memory] = {}
        for value in program.inputs.values():
            self.place(value).published = value.name not in program.results

    def place(self, value: Value, memory: _Memory | None = None) -> _Memory:
        self._memory[value] = memory = memory or _Memory(value, -1)
        memory.last_read = max(memory.last_read, self._last_read.get(value, -1))
        memory.published |= self._is_result(value)
        return memory

    def _is_result(self, value: Value) -> bool:
        return self._program.results.get(value.name) is value

    def _may_share(self, memory: _Memory, value: Value) -> bool:
        if not self._is_result(value):
            return True
        # Memory from the workspace may be another plan's buffer, which only that name can hold.
        from_workspace = self._program.inputs.get(memory.first.name) is memory.first
        return not memory.published and (not from_workspace or memory.first.name == value.name)

    def may_overwrite(self, position: int, node: Node, value: Value, output: Value) -> bool:
        memory = self._memory[value]
        readers = sum(self._memory[each] is memory for each in node.inputs)
        return (
            value.name == output.name == memory.first.name
            and memory.last_read == position
            and readers == 1
            and not memory.published
        )

    def memory_of(self, value: Value) -> _Memory:
        return self._memory[value]

    def bind(self, position: int, node: Node) -> Kernel:
        """A function from the node's inputs to its outputs."""
        operator = node.operator
        for value in node.outputs:
            self.place(value)
        if any(value.spec is None for value in node.outputs):
            return lambda *inputs: check_and_run(operator, inputs)
        site = _Site(self, position, node)
        kernel = self._view(node) or (operator.tune_cpu(site) if tunable_on_cpu(node) else None)
        if kernel is None:
            specs = site.outputs
            return lambda *inputs: run_plain(operator, inputs, specs)
        site.commit()
        if len(operator.input_slots) == len(node.inputs):
            return kernel
        return lambda *inputs: kernel(*operator.spread(inputs))

    def _view(self, node: Node) -> Kernel | None:
        if not node.operator.returns_view or node.inputs[0].device != node.operator.device:
            return None
        memory = self._memory[node.inputs[0]]
        if not self._may_share(memory, node.outputs[0]):
            return None
        self.place(node.outputs[0], memory)
        return node.operator.run


class _Site:
    """`brew.ops.base.Site`. What a kernel asked for counts only if it is then used."""

    def __init__(self, binder: Binder, position: int, node: Node) -> None:
        self._binder, self._position, self._node = binder, position, node
        self._buffers: list[Value] = []
        self._overwritten: dict[Value, Value] = {}
        self.inputs, self.outputs = _specs(node.inputs), _specs(node.outputs)

    def buffer(self, output: int, *, channels_last: bool = False) -> torch.Tensor:
        self._buffers.append(self._node.outputs[output])
        spec, device = self.outputs[output], self._node.operator.device
        layout: Any = torch.channels_last if channels_last else torch.contiguous_format
        return torch.empty(spec.shape, dtype=spec.dtype, device=device, memory_format=layout)

    def scratch(self, shape: Shape, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self._node.operator.device)

    def in_place(self, input: int, output: int) -> bool:
        old, new = self._node.inputs[input], self._node.outputs[output]
        allowed = self._binder.may_overwrite(self._position, self._node, old, new)
        if allowed:
            self._overwritten[new] = old
        return allowed

    def commit(self) -> None:
        for value in self._buffers:
            self._binder.memory_of(value).reused = True
        for new, old in self._overwritten.items():
            self._binder.place(new, self._binder.memory_of(old))


def _specs(values: Sequence[Value]) -> list[Spec]:
    return [value.spec for value in values if value.spec is not None]
