"""Arithmetic on shapes, which is worked out while planning as soon as a shape depends on it."""

import enum
import functools
from dataclasses import replace
from typing import Any

import torch

from brew.ops.base.spec import MOST_SIZES, Shape, ShapeUnknown, Spec
from brew.plan.interpreter import check_and_run
from brew.plan.passes.constants import as_constant, is_foldable, read_values, stand_in
from brew.plan.program import Node, Program, Value, spec_of


class _From(enum.Flag):
    """What a value follows from, besides arguments."""

    NOTHING = 0
    SHAPES = enum.auto()
    # Small inputs, such as an imported net's axes. Reading one ties the plan to its contents.
    INPUTS = enum.auto()


class ShapeArithmetic:
    """Applies the shape rules to a program's nodes in order, and runs what they need to read."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._sources: dict[Value, _From] = {}
        self._makers: dict[Value, tuple[int, Node]] = {}
        self._contents: dict[Value, Any] = {}
        self._done: dict[int, Node] = {}

    def note_input(self, value: Value) -> None:
        program, spec = self._program, spec_of(value)
        changes = value.name in program.results or (
            value.name in program.written and value.name in program.read
        )
        if spec.reader and not changes and (spec.size == 1 or not spec.dtype.is_floating_point):
            self._sources[value] = _From.INPUTS

    def infer(self, position: int, node: Node) -> None:
        """Give the outputs their specs, unless only a run can tell."""
        specs, sources = list(map(self._readable, node.inputs)), self._sources_of(node)
        try:
            outputs = node.operator.output_specs(specs)
        except ShapeUnknown:
            # Inputs may move the limits of a range over a shape. Any others are data.
            limits = sources == _From.SHAPES | _From.INPUTS and all(x.size == 1 for x in specs)
            if not (limits or sources in (_From.NOTHING, _From.SHAPES)):
                return
            self._run(position, node)
            outputs = list(map(spec_of, node.outputs))
        for value, spec in zip(node.outputs, outputs, strict=False):
            # A rule may hand on its input's spec, and what that reads is not the output.
            handed_on = spec.reader and any(spec.reader is each.reader for each in specs)
            value.spec = replace(spec, reader=None) if handed_on else spec
        for value in node.outputs:
            if value.spec and value.spec.reader:
                self._sources[value] = _From.SHAPES
        if sources is not None and is_foldable(node):
            for value in node.outputs:
                if value not in self._sources:
                    self._sources[value], self._makers[value] = sources, (position, node)

    def fold(self) -> None:
        """Put the results of the nodes that have been run in their place."""
        for position, node in self._done.items():
            if is_foldable(node):
                results = [self._contents[value] for value in node.outputs]
                self._program.nodes[position] = as_constant(node, results)

    def _sources_of(self, node: Node) -> _From | None:
        read = read_values(node)
        if not all(map(self._sources.__contains__, read)):
            return None
        if not node.operator.pure or node.operator.draws_random or not node.outputs:
            return None
        own = _From.SHAPES if len(read) < len(node.inputs) else _From.NOTHING
        return functools.reduce(_From.__or__, map(self._sources.__getitem__, read), own)

    def _readable(self, value: Value) -> Spec:
        # The value does not keep this reader, which would put the plan in a cycle.
        spec = spec_of(value)
        if value in self._makers and spec.size <= MOST_SIZES:
            return replace(spec, reader=functools.partial(self._read, value))
        return spec

    def _read(self, value: Value) -> Shape:
        return Spec.of(self._content(value)).integers()

    def _content(self, value: Value) -> Any:
        if value not in self._makers:
            spec = spec_of(value)
            return torch.tensor(spec.integers(), dtype=spec.dtype).reshape(spec.shape)
        needed: dict[int, Node] = {}
        waiting = [value]
        while waiting:
            if (each := waiting.pop()) in self._makers and each not in self._contents:
                position, node = self._makers[each]
                waiting += () if position in needed else read_values(node)
                needed[position] = node
        for position in sorted(needed):
            with needed[position].blamed():
                self._run(position, needed[position])
        return self._contents[value]

    def _run(self, position: int, node: Node) -> None:
        read = read_values(node)
        inputs = [self._content(x) if x in read else stand_in(spec_of(x)) for x in node.inputs]
        for value, blob in zip(node.outputs, check_and_run(node.operator, inputs), strict=True):
            self._contents[value], spec = blob, Spec.of(blob)
            value.spec = spec if spec.size <= MOST_SIZES else replace(spec, reader=None)
        self._done[position] = node
