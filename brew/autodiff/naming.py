"""From blob names to values and back.

A net may write one name many times. The walk sees each write as a value of its own; this
module then finds names for the new values that overwrite nothing still in use.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from brew.ops.base.backward import Emitted, Symbol, emitted
from brew.ops.base.nesting import operator_access
from brew.proto.caffe2_pb2 import NetDef, OperatorDef


class Step(NamedTuple):
    position: int
    inputs: list[Symbol]
    outputs: list[Symbol]


class Forward:
    """A net's operators from `skip` on, in single-assignment form.

    A step's inputs and outputs include the blobs that its operator reaches by name. A blob that
    it writes on some runs only is an input too, if the blob is known to have an earlier value;
    in a `nested` net any blob may have one.
    """

    def __init__(self, net: NetDef, skip: int, *, nested: bool = False) -> None:
        self.net = net
        self.steps: list[Step] = []
        self.inputs: dict[str, Symbol] = {}
        self.latest: dict[str, Symbol] = {}
        self.producers: dict[Symbol, int] = {}
        # The operator that overwrites each value which does not last to the end.
        self.overwriters: dict[Symbol, int] = {}
        # All the blobs that the net touches.
        self.names: set[str] = set()
        declared = set(net.external_input)
        for position, definition in enumerate(net.op):
            reads, writes, optional = operator_access(definition)
            carried = [
                name
                for name in optional
                if name not in reads and (nested or name in self.names or name in declared)
            ]
            self.names.update(reads, writes)
            if position < skip:
                continue
            for name in (*reads, *carried):
                if name not in self.latest:
                    self.inputs[name] = self.latest[name] = Symbol(name)
            step = Step(position, [self.latest[name] for name in (*reads, *carried)], [])
            for name in writes:
                if name in self.latest:
                    self.overwriters[self.latest[name]] = position
                self.latest[name] = value = Symbol(name)
                self.producers[value] = position
                step.outputs.append(value)
            self.steps.append(step)


class FreshNames:
    """Hands out names, each once, numbering those that are taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counters: dict[str, itertools.count[int]] = {}

    def claim(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            name = f"{wish}_{next(self._counters.setdefault(wish, itertools.count(1)))}"
        self._taken.add(name)
        return name


def name_blobs(
    forward: Forward, steps: Sequence[Emitted], given: Sequence[Symbol], kept: Sequence[Symbol]
) -> list[OperatorDef]:
    """Give every symbol its final name, edit the forward net to suit, and return the operators.

    `given` are fed by the caller, and `kept` must still be there when the net ends.
    """
    last_read = {symbol: at for at, step in enumerate(steps) for symbol in step.inputs}
    last_read |= dict.fromkeys(kept, len(steps))
    existing = forward.names
    new = [*given, *(symbol for step in steps for symbol in step.outputs)]
    fresh = FreshNames([*existing, *(symbol.name for symbol in new)])
    _add_side_outputs(forward, fresh)
    _preserve_overwritten(forward, last_read, fresh)

    # The net's own blobs are never overwritten, but one gradient may follow another in a name.
    holders = {symbol.name: symbol for symbol in given}
    for at, step in enumerate(steps):
        for symbol in step.outputs:
            holder = holders.get(symbol.name)
            in_use = holder is not None and (
                last_read.get(holder, -1) > at or holder in step.outputs
            )
            if in_use or symbol.name in existing:
                symbol.name = fresh.claim(symbol.name)
            holders[symbol.name] = symbol
    return [_definition(step) for step in steps]


def _definition(step: Emitted) -> OperatorDef:
    step.definition.input.extend(symbol.name for symbol in step.inputs)
    step.definition.output.extend(symbol.name for symbol in step.outputs)
    return step.definition


def _add_side_outputs(forward: Forward, fresh: FreshNames) -> None:
    for step in forward.steps:
        definition = forward.net.op[step.position]
        for symbol in step.outputs:
            if symbol not in forward.producers:
                symbol.name = fresh.claim(symbol.name)
                definition.output.append(symbol.name)


def _preserve_overwritten(forward: Forward, needed: Iterable[Symbol], fresh: FreshNames) -> None:
    """Copy each value that a gradient needs just before the net overwrites it."""
    doomed = [symbol for symbol in needed if symbol in forward.overwriters]
    for symbol in sorted(doomed, key=forward.overwriters.__getitem__, reverse=True):
        position, original = forward.overwriters[symbol], Symbol(symbol.name)
        symbol.name = fresh.claim(f"_{symbol.name}_saved")
        beside = forward.net.op[position]
        forward.net.op.insert(position, _definition(emitted("Copy", [original], [symbol], beside)))
