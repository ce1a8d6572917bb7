"""A sweep's loop nest as machine code, with the signature of a `task`.

Sizes, strides and numbers are words of the job, so no new shape or argument compiles anything. The
job is each axis's size, tile and number of tiles; each operand's address and byte strides, loads
first; and the numbers. An item is one tile. A target's stride on a reduced axis is that of a tile.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from brew.ops.cpu.machine.vector import FEATURES, FLOAT, FLOATS, INDEX, INT32, INTS, LANES, Emitter
from brew.ops.cpu.regions.functions import Steps
from brew.ops.cpu.regions.sweeps import Step

# For each reduction, the step that joins two values, and the value that changes nothing.
_JOINS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf)}
# Given the loop's counter and the values that it carries, it emits the body and gives new ones.
_Body = Callable[[Any, list[Any]], list[Any]]


class Structure(NamedTuple):
    reduced: tuple[bool, ...]
    steps: tuple[Step, ...]
    # Whether each load moves along the last axis, where it otherwise stands still.
    moving: tuple[bool, ...]
    stores: tuple[tuple[int, str], ...]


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
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX] * 4), "sweep")
    _Nest(structure, function).emit()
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
        self._joins = [_JOINS[kind] for _, kind in structure.stores if kind]

    def emit(self) -> None:
        builder, (job, first, last, _) = self._builder, self._function.args
        words, count = builder.inttoptr(job, INDEX.as_pointer()), iter(range(1 << 20))

        def read(many: int) -> list[Any]:
            return [builder.load(builder.gep(words, [INDEX(next(count))])) for _ in range(many)]

        self._axes = [read(3) for _ in range(self._rank)]
        self._operands = [
            read(1 + self._rank) for _ in range(self._loads + len(self._structure.stores))
        ]
        self._numbers = [
            self._emit.spread(builder.bitcast(builder.trunc(word, INT32), FLOAT))
            for word in read(sum(step[0] == "number" for step in self._structure.steps))
        ]
        self._loop(first, last, 1, [], self._item)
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
        self._ranges: dict[int, tuple[Any, Any]] = {}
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
            self._vectors([], start)
        return self._over(summed, addresses, [], self._along_row)

    def _vectors(self, carried: list[Any], body: Callable[..., list[Any]]) -> list[Any]:
        """The last axis: whole vectors, and then one with a mask."""
        builder, (first, last) = self._builder, self._ranges[self._rank - 1]
        whole = builder.sub(last, builder.and_(builder.sub(last, first), INDEX(LANES - 1)))
        carried = self._loop(first, whole, LANES, carried, lambda at, own: body(at, None, own))
        mask = self._emit.lanes_below(builder.sub(last, whole))
        return self._loop(whole, last, LANES, carried, lambda at, own: body(at, mask, own))

    def _along_row(self, addresses: list[Any], carried: list[Any]) -> list[Any]:
        emit, steps, structure = self._emit, self._steps, self._structure

        def body(at: Any, mask: Any, totals: list[Any]) -> list[Any]:
            places = [emit.at(emit.pointer(address), (at, 1)) for address in addresses]
            values: list[Any] = []
            for kind, *operands in structure.steps:
                if kind == "number":
                    values.append(self._numbers[operands[0]])
                elif kind != "load":
                    values.append(steps.named(kind)(*(values[each] for each in operands)))
                elif structure.moving[operands[0]]:
                    values.append(emit.load(places[operands[0]], mask))
                else:
                    values.append(
                        emit.spread(self._builder.load(emit.pointer(addresses[operands[0]])))
                    )
            results = [steps.floats(values[step]) for step, _ in structure.stores]
            if totals:
                return [
                    steps.named(join)(total, x if mask is None else steps.select(mask, x, neutral))
                    for total, x, (join, neutral) in zip(totals, results, self._joins, strict=True)
                ]
            for at, (x, place) in enumerate(zip(results, places[self._loads :], strict=True)):
                x = steps.named(self._joins[at][0])(emit.load(place, mask), x) if self._joins else x
                emit.store(x, place, mask)
            return []

        return self._vectors(carried, body)

    def _across_lanes(self, x: Any, join: str) -> Any:
        for bit in reversed(range(LANES.bit_length() - 1)):
            swapped = INTS([lane ^ 1 << bit for lane in range(LANES)])
            x = self._steps.named(join)(x, self._builder.shuffle_vector(x, FLOATS(None), swapped))
        return self._builder.extract_element(x, INT32(0))
