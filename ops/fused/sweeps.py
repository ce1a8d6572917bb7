"""From a region's terms to sweeps: loop nests in which every access has a stride on every axis.

Views vanish here. A tensor's axes are cut into pieces, the sweep's own axes, until each reshape is
only a regrouping of them. Reductions, what is broadcast, and what several sweeps would each have
to work out are stored, for later sweeps to load.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from brew.ops.base.layout import Layout, strides_of
from brew.ops.base.spec import Shape, Spec
from brew.ops.fused.terms import REDUCTIONS, VIEWS, Term, Untraceable, in_order

# For each axis of a term, the sweep's axes that run through it, the outermost first.
Index = tuple[tuple[int, ...], ...]
# A step's kind and then its operands, as earlier steps; or "load" or "number" and which one.
Step = tuple[Any, ...]

# Steps that cost more than a load. Several loads do too.
_COSTLY = frozenset({"cos", "sin", "erf", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "divide"})


@dataclass(eq=False)
class Buffer:
    """An input, an output or else scratch. `shape` may cut the term's axes into pieces."""

    shape: Shape
    strides: Shape
    input: int | None = None
    output: int | None = None
    layout: Layout = None
    dtype: torch.dtype = torch.float32

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize


class Access(NamedTuple):
    buffer: Buffer
    strides: Shape


class Sweep(NamedTuple):
    """The last axis is the innermost. Each store is a step, and "sum", "max" or "" for itself."""

    sizes: Shape
    reduced: tuple[bool, ...]
    steps: tuple[Step, ...]
    numbers: list[float]
    loads: list[Access]
    stores: tuple[tuple[int, str], ...]
    targets: list[Access]


class _Cut(Exception):
    """One of the sweep's axes must be two, of which the outer has this size."""


def sweeps_of(
    outputs: Mapping[int, Term],
    specs: Sequence[Spec],
    layouts: Sequence[Layout],
    types: Sequence[torch.dtype],
) -> list[Sweep]:
    """`specs` and `layouts` are the inputs', `types` the outputs'. It may raise `Untraceable`."""
    terms = in_order(outputs.values())
    inputs = [
        Buffer(spec.shape, strides_of(spec.shape, layout), at, layout=layout, dtype=spec.dtype)
        for at, (spec, layout) in enumerate(zip(specs, layouts, strict=True))
    ]
    buffers = {term: inputs[term.detail] for term in terms if term.kind == "input"}
    stored = {term for term in terms if term.kind in REDUCTIONS}
    stored |= {_beneath_views(term) for term in terms if term.kind == "expand"} - buffers.keys()
    groups = _groups(terms, outputs, stored)
    while shared := _shared_and_costly(terms, groups, stored):
        stored.add(shared)
        groups = _groups(terms, outputs, stored)
    sweeps = [_sweep(roots, buffers, stored, inputs) for roots in groups]
    for buffer, _ in (target for sweep in sweeps for target in sweep.targets):
        buffer.dtype = torch.float32 if buffer.output is None else types[buffer.output]
    return sweeps


def _beneath_views(term: Term) -> Term:
    while term.kind in VIEWS:
        term = term.operands[0]
    return term


# A term to store, and the output that it is, or None for scratch.
_Root = tuple[Term, int | None]


def _groups(terms: list[Term], outputs: Mapping[int, Term], stored: set[Term]) -> list[list[_Root]]:
    """Those that share a loop nest and do not wait for each other, in the order to run them."""
    ready: dict[Term, int] = {}
    for term in terms:
        ready[term] = max((ready[x] + (x in stored) for x in term.operands), default=0)
    groups: dict[tuple[Any, ...], list[_Root]] = defaultdict(list)
    for term in filter(stored.__contains__, terms):
        reduces = term.kind in REDUCTIONS
        nest = (term.operands[0].shape, term.detail) if reduces else (term.shape, ())
        groups[ready[term], *nest].append((term, None))
    for output, term in outputs.items():
        groups[ready[term] + (term in stored), term.shape, ()].append((term, output))
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _shared_and_costly(
    terms: list[Term], groups: list[list[_Root]], stored: set[Term]
) -> Term | None:
    cost: dict[Term, set[Term]] = {}
    for term in terms:
        loads = [{x} if x in stored or x.kind == "input" else cost[x] for x in term.operands]
        cost[term] = {each for part in loads for each in part if each.size >= term.size}
        cost[term] |= {term} if term.kind in _COSTLY else set()
    users: dict[Term, set[int]] = defaultdict(set)
    for at, roots in enumerate(groups):
        for term, output in roots:
            if output is None or term not in stored:
                users[term].add(at)
    for term in reversed(terms):
        costly = len(cost[term]) > 2 or any(
            x.kind in _COSTLY and x not in stored for x in cost[term]
        )
        if len(users[term]) > 1 and costly and term not in stored and term.kind not in VIEWS:
            return term
        for operand in term.operands:
            if operand not in stored:
                users[operand] |= users[term]
    return None


class _Walk:
    """The steps of one sweep, given how its axes are cut."""

    def __init__(
        self, sizes: list[int], buffers: dict[Term, Buffer], stored: Collection[Term]
    ) -> None:
        self._sizes, self._buffers, self._stored = sizes, buffers, stored
        self._known: dict[tuple[Term, Index], int] = {}
        self.steps: dict[Step, int] = {}
        self.loads: dict[Access, int] = {}
        self.numbers: list[float] = []

    def value(self, term: Term, index: Index) -> int:
        if (term, index) not in self._known:
            if term.kind == "input" or term in self._stored:
                access = self.access(self._buffers[term], index)
                found = self._step("load", self.loads.setdefault(access, len(self.loads)))
            else:
                found = self.computed(term, index)
            self._known[term, index] = found
        return self._known[term, index]

    def computed(self, term: Term, index: Index) -> int:
        if term.kind == "number":
            self.numbers.append(term.detail)
            return self._step("number", len(self.numbers) - 1)
        source = term.operands[0]
        match term.kind:
            case "reshape":
                return self.value(source, self._regrouped(index, source.shape))
            case "permute":
                return self.value(
                    source, tuple(index[term.detail.index(i)] for i in range(len(index)))
                )
            case "expand":
                pairs = zip(index, source.shape, strict=True)
                return self.value(source, tuple(axes if size > 1 else () for axes, size in pairs))
        return self._step(term.kind, *(self.value(each, index) for each in term.operands))

    def _step(self, *step: Any) -> int:
        return self.steps.setdefault(step, len(self.steps))

    def access(self, buffer: Buffer, index: Index) -> Access:
        strides = [0] * len(self._sizes)
        for axes, stride in zip(self._regrouped(index, buffer.shape), buffer.strides, strict=True):
            for axis in reversed(axes):
                strides[axis], stride = stride, stride * self._sizes[axis]
        return Access(buffer, tuple(strides))

    def _regrouped(self, index: Index, shape: Shape) -> Index:
        waiting, groups = [axis for axes in index for axis in axes][::-1], []
        for left in shape:
            group = []
            while left > 1:
                size = self._sizes[axis := waiting.pop()]
                if left % size:
                    if size % left:
                        raise Untraceable("it reshapes across axes that do not divide each other")
                    raise _Cut(axis, left)
                group.append(axis)
                left //= size
            groups.append(tuple(group))
        return tuple(groups)


def _sweep(
    roots: list[_Root], buffers: dict[Term, Buffer], stored: set[Term], inputs: list[Buffer]
) -> Sweep:
    """It notes in `buffers` where it stores scratch."""
    first, first_output = roots[0]
    reduces = first.kind in REDUCTIONS and first_output is None
    shape = first.operands[0].shape if reduces else first.shape
    sizes = list(shape)
    index: Index = tuple((axis,) * (size > 1) for axis, size in enumerate(shape))
    while True:
        walk = _Walk(sizes, buffers, stored)
        try:
            stores = tuple(
                (walk.value(term.operands[0], index), term.kind)
                if reduces
                else ((walk.computed if output is None else walk.value)(term, index), "")
                for term, output in roots
            )
            break
        except _Cut as cut:
            axis, outer = cut.args
            sizes += [outer]
            sizes[axis] //= outer
            both = len(sizes) - 1, axis
            index = tuple(sum((both if a == axis else (a,) for a in axes), ()) for axes in index)
    reduced = {axis for at in (first.detail if reduces else ()) for axis in index[at]}
    axes = [axis for group in index for axis in group]

    def extent(strides: Shape) -> int:
        return math.prod(sizes[axis] for axis in axes if strides[axis])

    # Loops follow the memory of an output, or else of the largest operand.
    lead = max((load.strides for load in walk.loads), key=extent, default=(0,) * len(sizes))
    layout = _layout(shape, index, lead, inputs)
    if any(output is not None for _, output in roots):
        lead = walk.access(Buffer(shape, strides_of(shape, layout)), index).strides
    order = sorted(axes, key=lambda axis: -(lead[axis] or math.inf))
    kept = [axis for axis in axes if axis not in reduced]
    pieces = tuple(sizes[axis] for axis in kept)
    in_loop_order = strides_of(pieces, tuple(kept.index(a) for a in order if a not in reduced))
    targets = []
    for term, output in roots:
        if output is None:
            buffer = buffers[term] = Buffer(pieces, in_loop_order)
        else:
            buffer = Buffer(shape, strides_of(shape, layout), output=output, layout=layout)
        targets.append(walk.access(buffer, (tuple(kept),)))

    def ordered(accesses: Collection[Access]) -> list[Access]:
        return [
            Access(each.buffer, tuple(each.strides[axis] for axis in order)) for each in accesses
        ]

    return Sweep(
        tuple(sizes[axis] for axis in order),
        tuple(axis in reduced for axis in order),
        tuple(walk.steps),
        walk.numbers,
        ordered(walk.loads),
        stores,
        ordered(targets),
    )


def _layout(shape: Shape, index: Index, lead: Shape, inputs: list[Buffer]) -> Layout:
    """Like that of the largest operand, or else of an input of this shape."""
    steps = [[lead[axis] for axis in axes if lead[axis]] for axes in index]
    if all(own or not axes for own, axes in zip(steps, index, strict=True)):
        return tuple(sorted(range(len(shape)), key=lambda at: -min(steps[at], default=math.inf)))
    return next((each.layout for each in inputs if each.shape == shape), None)
