"""A sweep's loop nest as machine code, with the signature of a `task`.

Sizes, strides and numbers are words of the job, so no new shape or argument compiles anything. The
job is each axis's size, tile and number of tiles; each operand's address and byte strides, loads
first; and the numbers. An item is one tile. A target's stride on a reduced axis is that of a tile.

As an epilogue, the code is called with an `Epilogue` and a block of a layer's result: its rows and
columns, its first element, the elements from row to row, and its first channel.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from brew.ops.cpu.machine.launch import WORD
from brew.ops.cpu.machine.vector import FEATURES, FLOAT, FLOATS, INDEX, INT32, INTS, LANES, Emitter
from brew.ops.cpu.regions.elements import STORAGES, load_as, spread_as, store_as
from brew.ops.cpu.regions.functions import Steps
from brew.ops.fused.sweeps import Step

# For each reduction, the step that joins two values, and the value that changes nothing.
_JOINS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf)}
_CYCLES = {"divide": 4, "sqrt": 6, "exp": 8, "expm1": 9, "tanh": 14, "log": 16, "erf": 10}
_CYCLES |= {"sin": 20, "cos": 20, "log1p": 22}
# So many vectors go through a long chain of steps side by side, or each would wait for its last.
_ABREAST = 4
# An epilogue's operand lies like the layer's result, has a value for each channel, or just one.
WHOLE, CHANNEL, ONE = "whole", "channel", "one"
# Given the loop's counter and the values that it carries, it emits the body and gives new ones.
_Body = Callable[[Any, list[Any]], list[Any]]


class Structure(NamedTuple):
    reduced: tuple[bool, ...]
    steps: tuple[Step, ...]
    # Whether each load moves along the last axis, where it otherwise stands still.
    moving: tuple[bool, ...]
    stores: tuple[tuple[int, str], ...]
    # For each operand, its place in `STORAGES`.
    storages: tuple[int, ...]
    # For an epilogue, how each operand goes along with the layer's result.
    places: tuple[str, ...] = ()


def cycles_of(steps: Sequence[Step]) -> int:
    """Roughly, for one vector."""
    return 4 + sum(_CYCLES.get(step[0], 1) for step in steps)


class Emitted(NamedTuple):
    address: int
    # It owns the code.
    engine: Any

    def words(self, job: Sequence[int]) -> list[int]:
        return list(job)


@functools.cache
@global_compiler_lock  # type: ignore[untyped-decorator]
def emitted(structure: Structure) -> Emitted:
    module = ir.Module()
    kind = ir.FunctionType(ir.VoidType(), [INDEX] * (6 if structure.places else 4))
    nest = _Nest(structure, ir.Function(module, kind, "sweep"))
    nest.emit_epilogue() if structure.places else nest.emit_task()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        numba.config.CPU_NAME or binding.get_host_cpu_name(), FEATURES, opt=2, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return Emitted(engine.get_function_address("sweep"), engine)


class _Nest:
    def __init__(self, structure: Structure, function: Any) -> None:
        self._structure, self._function = structure, function
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._emit = Emitter(self._builder)
        self._steps, self._rank = Steps(self._emit), len(structure.reduced)
        self._loads = len(structure.moving)
        self._sizes = [INDEX(STORAGES[each].itemsize) for each in structure.storages]
        self._ranges: dict[int, tuple[Any, Any]] = {}
        self._joins = [_JOINS[kind] for _, kind in structure.stores if kind]

    def _reader(self, address: Any) -> Callable[[int], list[Any]]:
        """It gives so many more of the words from an address on."""
        builder, count = self._builder, itertools.count()
        words = builder.inttoptr(address, INDEX.as_pointer())
        return lambda many: [
            builder.load(builder.gep(words, [INDEX(next(count))])) for _ in range(many)
        ]

    def _read_numbers(self, read: Callable[[int], list[Any]]) -> None:
        words = read(sum(step[0] == "number" for step in self._structure.steps))
        self._numbers = [self._builder.bitcast(self._builder.trunc(x, INT32), FLOAT) for x in words]

    def emit_task(self) -> None:
        job, first, last, _ = self._function.args
        read = self._reader(job)
        self._axes = [read(3) for _ in range(self._rank)]
        self._operands = [read(1 + self._rank) for _ in self._structure.storages]
        self._read_numbers(read)
        self._loop(first, last, 1, [], self._item)
        self._builder.ret_void()

    def emit_epilogue(self) -> None:
        builder, (job, rows, columns, first, row, channel) = self._builder, self._function.args
        places, self._operands = self._structure.places, []
        table, _, *addresses = self._reader(job)(2 + len(places))
        self._read_numbers(self._reader(builder.add(table, INDEX(WORD))))
        moves = {WHOLE: (first, row), CHANNEL: (channel, INDEX(0)), ONE: (INDEX(0), INDEX(0))}
        for address, place, size in zip(addresses, places, self._sizes, strict=True):
            start, stride = (builder.mul(each, size) for each in moves[place])
            self._operands.append([builder.add(address, start), stride])
        if CHANNEL not in places:
            # Whole rows are then one long one.
            is_whole = builder.icmp_signed("==", columns, row)
            columns = builder.select(is_whole, builder.mul(rows, columns), columns)
            rows = builder.select(is_whole, INDEX(1), rows)
        self._ranges = {0: (INDEX(0), rows), 1: (INDEX(0), columns)}
        self._over([0], [each[0] for each in self._operands], [], self._along_row)
        builder.ret_void()

    def _loop(
        self, first: Any, last: Any, stride: int, carried: list[Any], body: _Body
    ) -> list[Any]:
        builder, before = self._builder, self._builder.block
        head, inside, after = (self._function.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        counter, *values = phis = [builder.phi(each.type) for each in (first, *carried)]
        builder.cbranch(builder.icmp_signed("<", counter, last), inside, after)
        builder.position_at_end(inside)
        results = body(counter, values)
        news = builder.add(counter, INDEX(stride)), *results
        for phi, old, new in zip(phis, (first, *carried), news, strict=True):
            phi.add_incoming(old, before)
            phi.add_incoming(new, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        return values

    def _item(self, item: Any, _: list[Any]) -> list[Any]:
        builder, reduced = self._builder, self._structure.reduced
        addresses = [operand[0] for operand in self._operands]
        for axis, (size, tile, tiles) in reversed(list(enumerate(self._axes))):
            number, item = builder.urem(item, tiles), builder.udiv(item, tiles)
            first = builder.mul(number, tile)
            last = builder.add(first, tile)
            last = builder.select(builder.icmp_signed("<", last, size), last, size)
            self._ranges[axis] = first, last
            if reduced[axis]:
                addresses = self._moved(addresses, axis, number, slice(self._loads, None))
        outer = range(self._rank - 1)
        kept, summed = ([axis for axis in outer if reduced[axis] == each] for each in (False, True))
        return self._over(kept, addresses, [], functools.partial(self._results, summed))

    def _moved(self, addresses: list[Any], axis: int, count: Any, which: slice) -> list[Any]:
        builder, moved = self._builder, list(addresses)
        for at in range(len(moved))[which]:
            moved[at] = builder.add(moved[at], builder.mul(count, self._operands[at][1 + axis]))
        return moved

    def _over(
        self, axes: list[int], addresses: list[Any], carried: list[Any], body: _Body
    ) -> list[Any]:
        """Nested loops over the tile. `body` is given the operands' addresses."""
        if not axes:
            return body(addresses, carried)
        which = slice(self._loads if self._structure.reduced[axes[0]] else None)

        def inner(counter: Any, values: list[Any]) -> list[Any]:
            return self._over(
                axes[1:], self._moved(addresses, axes[0], counter, which), values, body
            )

        return self._loop(*self._ranges[axes[0]], 1, carried, inner)

    def _results(self, summed: list[int], addresses: list[Any], _: list[Any]) -> list[Any]:
        """All that goes into one row of the targets, or into one element if rows are reduced."""
        emit, steps, targets = self._emit, self._steps, addresses[self._loads :]
        starts = [steps.floats(neutral) for _, neutral in self._joins]
        if self._structure.reduced[-1]:
            totals = self._over(summed, addresses, starts, self._along_row)
            for total, (join, _neutral), target in zip(totals, self._joins, targets, strict=True):
                self._builder.store(self._across_lanes(total, join), emit.pointer(target))
            return []

        def start(at: Any, mask: Any, _: list[Any]) -> list[Any]:
            for value, target in zip(starts, targets, strict=True):
                emit.store(value, emit.at(emit.pointer(target), (at, 1)), mask)
            return []

        if starts:
            self._vectors(self._ranges[self._rank - 1][0], [], start)
        return self._over(summed, addresses, [], self._along_row)

    def _vectors(self, first: Any, carried: list[Any], body: Callable[..., list[Any]]) -> list[Any]:
        """The rest of the last axis: whole vectors, and then one with a mask."""
        whole, last = self._whole(first, LANES), self._ranges[self._rank - 1][1]
        carried = self._loop(first, whole, LANES, carried, lambda at, own: body(at, None, own))
        mask = self._emit.lanes_below(self._builder.sub(last, whole))
        return self._loop(whole, last, LANES, carried, lambda at, own: body(at, mask, own))

    def _whole(self, first: Any, lanes: int) -> Any:
        """Where the whole vectors of the last axis end."""
        builder, last = self._builder, self._ranges[self._rank - 1][1]
        return builder.sub(last, builder.and_(builder.sub(last, first), INDEX(lanes - 1)))

    def _along_row(self, addresses: list[Any], carried: list[Any]) -> list[Any]:
        first, kinds = self._ranges[self._rank - 1][0], {x[0] for x in self._structure.steps}
        if carried or not kinds.isdisjoint(_CYCLES):
            wide = Steps(Emitter(self._builder, lanes := _ABREAST * LANES))
            body = functools.partial(self._vector, wide, addresses)
            starts = [wide.floats(neutral) for _, neutral in self._joins[: len(carried)]]
            whole = self._whole(first, lanes)
            totals = self._loop(first, whole, lanes, starts, lambda at, own: body(at, None, own))
            first, carried = whole, list(map(self._folded, carried, totals, self._joins))
        return self._vectors(
            first, carried, functools.partial(self._vector, self._steps, addresses)
        )

    def _folded(self, total: Any, wide: Any, join: tuple[str, float]) -> Any:
        for first in range(0, wide.type.count, LANES):
            lanes = INTS(list(range(first, first + LANES)))
            part = self._builder.shuffle_vector(wide, wide, lanes)
            total = self._steps.named(join[0])(total, part)
        return total

    def _vector(
        self, steps: Steps, addresses: list[Any], at: Any, mask: Any, totals: list[Any]
    ) -> list[Any]:
        """All steps, for the elements of a row from `at` on."""
        emit, builder, structure = steps.emit, self._builder, self._structure
        places = [
            builder.add(address, builder.mul(at, size))
            for address, size in zip(addresses, self._sizes, strict=True)
        ]
        values: list[Any] = []
        for kind, *operands in structure.steps:
            if kind == "number":
                values.append(emit.spread(self._numbers[operands[0]]))
            elif kind != "load":
                values.append(steps.named(kind)(*(values[each] for each in operands)))
            elif structure.moving[which := operands[0]]:
                values.append(load_as(emit, structure.storages[which], places[which], mask))
            else:
                values.append(spread_as(emit, structure.storages[which], addresses[which]))
        results = [steps.floats(values[step]) for step, _ in structure.stores]
        if totals:
            return [
                steps.named(join)(total, x if mask is None else steps.select(mask, x, neutral))
                for total, x, (join, neutral) in zip(totals, results, self._joins, strict=True)
            ]
        for target, x in enumerate(results):
            storage, place = structure.storages[self._loads + target], places[self._loads + target]
            if self._joins:
                x = steps.named(self._joins[target][0])(load_as(emit, storage, place, mask), x)
            store_as(emit, storage, x, place, mask)
        return []

    def _across_lanes(self, x: Any, join: str) -> Any:
        for bit in reversed(range(LANES.bit_length() - 1)):
            swapped = INTS([lane ^ 1 << bit for lane in range(LANES)])
            x = self._steps.named(join)(x, self._builder.shuffle_vector(x, FLOATS(None), swapped))
        return self._builder.extract_element(x, INT32(0))
