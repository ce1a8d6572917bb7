"""Finding where a NaN or an infinity came from, by running a net again one operator at a time."""

from collections.abc import Collection
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from brew.errors import BrewError, OperatorError
from brew.ops.base.operator import Blobs
from brew.ops.base.provenance import Origins
from brew.ops.nn.norm import SpatialBN
from brew.ops.training.collective import is_collective
from brew.plan.interpreter import check_and_run, interpret
from brew.plan.program import Node, Program, Value
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.executor import Executor
from brew.runtime.randomness import process_stream

# Of the operators that stand alone, these compute. The others read, write or wait.
_COMPUTING = ("Do", "If", "Python", "While")


class Flaw(IntEnum):
    NONE = 0
    INFINITY = 1
    NAN = 2


def flaw_of(blob: Any) -> Flaw:
    if not (isinstance(blob, torch.Tensor) and blob.is_floating_point()) or blob.isfinite().all():
        return Flaw.NONE
    return Flaw.NAN if blob.isnan().any() else Flaw.INFINITY


def holding(name: str, flaw: Flaw) -> str:
    return f"{name!r} holds {'NaN' if flaw is Flaw.NAN else 'infinity'}"


class NotFinite(BrewError):
    """A run has stopped at a blob that is not finite, before it updated anything."""

    # The blob that was not finite before the run, if that is the cause.
    source: str | None = None


class Cause(NamedTuple):
    message: str
    source: str | None


def losses_of(net: NetDef) -> list[str]:
    seeds = (op for op in net.op if op.input and op.output)
    return [op.input[0] for op in seeds if op.output[0].endswith("_autogen_grad")]


def find_cause(net: NetDef, origins: Origins, blobs: Blobs, names: Collection[str]) -> Cause | None:
    """Why one of `names` would not be finite after a run, or else the state or another result.

    Nothing is changed. An infinity that is meant, as in a mask, leads to none of those.
    """
    program = Executor(net, origins, {}, planned=False).program
    with process_stream.undisturbed():
        flaws = _flaws(program, dict(blobs), names)
    read = {value for node in program.nodes for value in node.inputs}
    ends = [program.results[name] for name in names]
    ends += [x for name, x in program.results.items() if name in program.inputs]
    ends += [x for x in program.results.values() if x not in read and not names]
    if (value := next(filter(flaws.get, ends), None)) is None:
        return None
    writers = {each: node for node in program.nodes for each in node.outputs}
    while node := writers.get(value):
        worst = max(_sources(node, value), key=lambda x: flaws.get(x, 0), default=None)
        if worst is None or not flaws.get(worst):
            text = f"its inputs are finite, but its output {holding(value.name, flaws[value])}."
            return Cause(str(node.located(OperatorError(text))), None)
        value, reader = worst, node
    line = f"\n  added at {reader.origin}" * bool(reader.origin)
    text = f"The blob {holding(value.name, flaws[value])} before the run."
    return Cause(f"{text}\n  {reader.definition.type} reads it{line}", value.name)


def _sources(node: Node, output: Value) -> list[Value]:
    """In training, a batch norm's result does not follow from its running statistics."""
    trains = isinstance(node.operator, SpatialBN) and not node.operator.is_test
    return node.inputs[:3] if trains and output not in node.outputs[1:3] else node.inputs


def _flaws(program: Program, blobs: Blobs, names: Collection[str]) -> dict[Value, Flaw]:
    flaws = {value: flaw_of(blobs.get(name)) for name, value in program.inputs.items()}
    goals = {program.results[name] for name in names}
    # What was read from a database or a queue may be gone, and the search then ends there.
    with suppress(BrewError, KeyError):
        for node in program.nodes:
            if node.definition.type in _COMPUTING:
                interpret(Program([node]), blobs)
            elif not (node.operator.stands_alone or is_collective(node.definition)):
                with node.blamed():
                    outputs = check_and_run(node.operator, [blobs[x.name] for x in node.inputs])
                blobs.update(zip((x.name for x in node.outputs), outputs, strict=True))
            flaws |= {value: flaw_of(blobs.get(value.name)) for value in node.outputs}
            if any(flaws[value] for value in goals.intersection(node.outputs)):
                break
    return flaws


def explained(executor: Executor, blobs: Blobs, drawn: int) -> NotFinite:
    """For a run that has just stopped, and began after that many draws of random numbers."""
    name = executor.not_finite.pop()
    with process_stream.undisturbed():
        process_stream.drawn = drawn
        cause = find_cause(executor.definition, executor.origins, blobs, [name])
    reason = cause.message if cause else "Running it again did not show why."
    error = NotFinite(f"{name!r} is not finite, so nothing was updated. {reason}")
    error.source = cause.source if cause else None
    return error
