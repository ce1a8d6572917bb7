"""Which axes of a net's inputs may vary in the ONNX model."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from brew.graph.dynamic_axes import GivenAxes, check_listed_inputs, named_axes
from brew.ops.base.nesting import operator_access
from brew.ops.base.operator import instantiate
from brew.ops.nested.recurrent_arguments import Recurrence
from brew.ops.standard.checks import declared_inputs
from brew.proto.caffe2_pb2 import NetDef

# For each input, the names of its dynamic axes by their positions.
Axes = dict[str, dict[int, str]]

BATCH, TIME = "batch", "time"
_WEIGHTS = ("W", "slope", "default", "anchors")


def given_axes(given: GivenAxes, inputs: Mapping[str, Tensor]) -> Axes:
    check_listed_inputs(given, inputs)
    return {name: named_axes(name, inputs[name].ndim, listed) for name, listed in given.items()}


def likely_axes(net: NetDef, inputs: Mapping[str, Tensor]) -> Iterator[Axes]:
    """Guesses, the boldest first. The batch axis is the first, except in a recurrent net."""
    if declared := declared_axes(net, inputs):
        yield declared
        yield {name: {0: own[0]} for name, own in declared.items() if 0 in own}
    sequences, states, memories = _recurrent_inputs(net)
    unbatched = _sizes_and_weights(net)
    # Sequences that come batch first must be turned round on their way in.
    turned = any(op.type == "Transpose" and op.output[0] in sequences for op in net.op)
    roles = [{0: TIME, 1: BATCH}, {0: BATCH, 1: TIME}][:: -1 if turned else 1]
    guesses = []
    for of_sequences in (
        *roles,
        *({at: BATCH for at in each if each[at] == BATCH} for each in roles),
    ):
        axes = {}
        for name, x in inputs.items():
            if name in states:
                own = {x.ndim - 2: BATCH} if x.ndim > 1 else {}
            elif name in memories and x.ndim == 3:
                own = {
                    at: f"{name}_time" if role == TIME else role
                    for at, role in of_sequences.items()
                }
            else:
                own = of_sequences if name in sequences and x.ndim > 1 else {0: BATCH}
            if own and x.ndim and name not in unbatched:
                axes[name] = own
        guesses.append(_with_fewer_inputs(axes, inputs))
    yield from itertools.chain.from_iterable(zip(*guesses, strict=True))


def declared_axes(net: NetDef, inputs: Mapping[str, Tensor]) -> Axes:
    """Those that an imported model came with, or that `model.input` has named."""
    axes = {name: check.varying_axes() for name, check in declared_inputs(net).items()}
    return {name: own for name, own in axes.items() if own and name in inputs}


def _with_fewer_inputs(axes: Axes, inputs: Mapping[str, Tensor]) -> list[Axes]:
    """Not every input need be part of the batch."""
    batch_axes = {name: at for name in axes for at in axes[name] if axes[name][at] == BATCH}
    sizes = {name: inputs[name].shape[at] for name, at in batch_axes.items()}
    batch = next(iter(sizes.values()), None)
    alike = [name for name in sizes if sizes[name] == batch]
    # A list of ids, such as `SparseLengthsSum` takes, has a length of its own.
    axes = axes | {n: axes[n] | {batch_axes[n]: f"{n}_rows"} for n in sizes if n not in alike}
    # Beside a larger batch, an axis of size 1 is there to be broadcast.
    long = [name for name in sizes if name in alike or sizes[name] != 1]
    several = [name for name in sizes if inputs[name].numel() > 1]
    choices = (long, alike, several, list(sizes), *([name] for name in sizes))
    return [{name: axes[name] for name in names} for names in choices]


def _sizes_and_weights(net: NetDef) -> set[str]:
    """Blobs whose first axis is no batch, though it may be as long as one."""
    found: set[str] = set()
    for operator in map(instantiate, net.op):
        names = operator.input_names
        found.update(
            names[at]
            for slot, at in operator.input_slots
            if at is not None
            and (slot.kind in ("sizes", "settings", "scalar") or slot.name in _WEIGHTS)
        )
        if getattr(operator, "input_as_shape", False):
            found.update(names[:1])
    return found


def _recurrent_inputs(net: NetDef) -> tuple[set[str], set[str], set[str]]:
    """The blobs that sequences are computed from, or go with, those that are states, and memories.

    A memory is read whole in each step, as an encoder's outputs are, or leads to a blob that is.
    """
    sequences: set[str] = set()
    states: set[str] = set()
    memories: set[str] = set()
    for definition in reversed(net.op):
        reads, writes, _ = operator_access(definition)
        for found in (sequences, memories):
            if not found.isdisjoint(writes):
                found.update(reads)
        if definition.type in ("LSTMUnit", "GRUUnit"):
            states.update(reads[: 3 if definition.type == "LSTMUnit" else 2])
        elif isinstance(operator := instantiate(definition), Recurrence):
            stepped = {link.external for link in operator.sequence_links}
            firsts = {reads[state.initial_input] for state in operator.states}
            sequences.update(stepped, reads[:1])
            states.update(firsts)
            memories.update(set(reads[1:]) - firsts - stepped)
    # Such as the labels of each step.
    timed = set(sequences)
    for definition in net.op:
        if not timed.isdisjoint(definition.input):
            timed.update(definition.output)
            if definition.type == "SoftmaxWithLoss":
                sequences.update(definition.input[1:])
    return sequences, states, memories


def enlarged(inputs: Mapping[str, Tensor], axes: Axes, others: Iterable[Any]) -> dict[str, Tensor]:
    """Each row repeated along the dynamic axes, which keeps indices, lengths and order valid."""
    taken: set[int] = set()
    if any(inputs[name].shape[axis] == 1 for name in axes for axis in axes[name]):
        # An axis that is only there to be broadcast must not grow to the size that it meets.
        tensors = [x for x in (*inputs.values(), *others) if isinstance(x, Tensor)]
        taken = {size for x in tensors for size in x.shape}
    counts = (count for count in itertools.count(2) if count not in taken)
    of_batch, of_time = next(counts), next(counts)
    larger = dict(inputs)
    for name, named in axes.items():
        for axis, role in named.items():
            count = of_time if role == TIME else of_batch
            larger[name] = larger[name].repeat_interleave(count, axis)
    return larger
