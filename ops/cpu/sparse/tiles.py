"""The innermost loops of sparse convolution, in LLVM's vector instructions.

Both keep a block of sums in registers, and read their rows where they lie, through a bucket:
a run of links with one tap, as arrays of source rows, target rows and scales. Each sum is taken
in the bucket's order, so no result depends on the size or the place of its tile.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from brew.ops.cpu.machine.vector import FLOAT, INDEX, INT32, LANES, UNROLLED, Emitter, F

# A tile is two registers wide, and as high as the other registers allow.
ROWS = 8 if LANES == 16 else 6
# How many links ahead rows are asked for. A bucket's arrays must go on that far past its end.
_ROWS_AHEAD, MOST_AHEAD = 16, 64


class _Matrix:
    def __init__(self, emit: Emitter, array: Any) -> None:
        self._emit, self.data = emit, array.data
        self.columns = emit.builder.extract_value(array.shape, 1)
        self.stride = emit.builder.sdiv(
            emit.builder.extract_value(array.strides, 0), array.itemsize
        )

    def at(self, row: Any, column: Any) -> Any:
        return self._emit.at(self.data, (row, self.stride), (column, 1))


class _Tiles(Emitter):
    """`Emitter` for float32 or float64, with a bucket to read."""

    def __init__(self, builder: Any, sources: Any, targets: Any, scales: Any, bits: int) -> None:
        super().__init__(builder)
        self.sources, self.targets, self._scales = sources, targets, scales
        self._size, self.lanes = bits // 8, LANES * F * 8 // bits
        # The elements in a line of the cache.
        self.line = 64 // self._size
        self._vector = ir.VectorType(FLOAT if bits == 32 else ir.DoubleType(), self.lanes)
        self._name = f"v{self.lanes}f{bits}"
        self._zeros = self._vector([0.0] * self.lanes)

    def item(self, pointer: Any, position: Any) -> Any:
        return self.builder.load(self.builder.gep(pointer, [position]))

    def source(self, link: Any) -> Any:
        return self.builder.sext(self.item(self.sources, link), INDEX)

    def target(self, link: Any) -> Any:
        return self.builder.sext(self.item(self.targets, link), INDEX)

    def scale(self, link: Any) -> Any:
        return self.spread(self.item(self._scales, link))

    def spread(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(INT32, self.lanes)(None))

    def read(self, row: Any, vector: int, mask: Any) -> Any:
        place = self.builder.bitcast(self.at(row, (vector, self.lanes)), self._vector.as_pointer())
        if mask is None:
            return self.builder.load(place, align=self._size)
        name = f"llvm.masked.load.{self._name}.p0"
        return self.call(name, self._vector, place, INT32(self._size), mask, self._zeros)

    def write(self, value: Any, row: Any, vector: int, mask: Any) -> None:
        place = self.builder.bitcast(self.at(row, (vector, self.lanes)), self._vector.as_pointer())
        if mask is None:
            self.builder.store(value, place, align=self._size)
        else:
            name = f"llvm.masked.store.{self._name}.p0"
            self.call(name, ir.VoidType(), value, place, INT32(self._size), mask)

    def ask_for(self, place: Any, lines: int = 1) -> None:
        """Start to bring memory into the first-level cache. Any address will do."""
        for line in range(lines):
            address = self.builder.bitcast(self.at(place, (line, self.line)), FLOAT.as_pointer())
            self.call("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.call(f"llvm.fmuladd.{self._name}", self._vector, a, b, c)

    def sums(self, rows: int, vectors: int) -> dict[tuple[int, int], Any]:
        cells = itertools.product(range(rows), range(vectors))
        return {cell: cgutils.alloca_once_value(self.builder, self._zeros) for cell in cells}

    def accumulate(self, total: Any, a: Any, b: Any) -> None:
        self.builder.store(self.in_turn(self.multiply_add(a, b, self.builder.load(total))), total)

    def add_rows_times(
        self, sums: dict[tuple[int, int], Any], rows: list[Any], depth: Any, w: _Matrix, *place: Any
    ) -> None:
        """`sums += rows @ w`. The place in `w` is a column and a mask."""
        builder, (column, mask), vectors = self.builder, place, len(sums) // len(rows)

        def step(k: Any) -> None:
            right = [self.read(w.at(k, column), j, mask) for j in range(vectors)]
            for i, row in enumerate(rows):
                left = self.spread(self.item(row, k))
                for j in range(vectors):
                    self.accumulate(sums[i, j], left, right[j])

        done = INDEX(0)
        if mask is None and UNROLLED > 1:
            with self.rolled_loop(done, rounds := builder.udiv(depth, INDEX(UNROLLED))) as k:
                for rest in range(UNROLLED):
                    step(builder.add(builder.mul(k, INDEX(UNROLLED)), INDEX(rest)))
            done = builder.mul(rounds, INDEX(UNROLLED))
        with self.rolled_loop(done, depth) as k:
            step(k)

    def across(self, columns: Any, tile: Callable[[Any, int, Any], None]) -> None:
        """`tile(column, vectors, mask)` for pairs of registers, then for single masked ones."""
        builder, pair = self.builder, INDEX(2 * self.lanes)
        whole = builder.sub(columns, builder.urem(columns, pair))
        with cgutils.for_range_slice(builder, INDEX(0), whole, pair) as (column, _):
            tile(column, 2, None)
        with cgutils.for_range_slice(builder, whole, columns, INDEX(self.lanes)) as (column, _):
            left = self.spread(builder.trunc(builder.sub(columns, column), INT32))
            lanes = ir.VectorType(INT32, self.lanes)(list(range(self.lanes)))
            tile(column, 1, builder.icmp_signed("<", lanes, left))


def _over_bucket(emit_loops: Callable[..., None]) -> Callable[..., None]:
    """Make `f(emit, first, last, *others)` callable from numba as `f(bucket, first, ...)`.

    The others are integers, and matrices whose rows are contiguous.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bucket_type, others_type = signature.args
        bucket, others = (cgutils.unpack_tuple(builder, each) for each in arguments)
        arrays = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(bucket_type, bucket, strict=True)
        ]
        emit = _Tiles(builder, arrays[0], arrays[1], arrays[2], bucket_type[2].dtype.bitwidth)
        emit_loops(
            emit,
            *(
                _Matrix(emit, context.make_array(kind)(context, builder, value))
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                for kind, value in zip(others_type, others, strict=True)
            ),
        )
        return context.get_dummy_value()

    def typed(context: Any, bucket: Any, *others: Any) -> Any:
        return types.void(bucket, types.StarArgTuple.from_types(others)), lower

    return intrinsic(typed)


@_over_bucket
def add_products(
    emit: _Tiles, first: Any, last: Any, x: _Matrix, w: _Matrix, y: _Matrix, y_column: Any
) -> None:
    """`y[target, y_column:] += scale * x[source] @ w`, for the links from `first` to `last`."""
    builder = emit.builder

    def tile(column: Any, vectors: int, mask: Any) -> None:
        place = builder.add(y_column, column)
        with cgutils.for_range_slice(builder, first, last, INDEX(ROWS)) as (start, _):
            links = [builder.add(start, INDEX(i)) for i in range(ROWS)]
            real = [builder.icmp_signed("<", link, last) for link in links]
            rows = [
                x.at(emit.source(builder.select(exists, link, start)), 0)
                for link, exists in zip(links, real, strict=True)
            ]
            for link in links:
                later = builder.add(link, INDEX(_ROWS_AHEAD))
                emit.ask_for(x.at(emit.source(later), 0), lines=2)
                with builder.if_then(builder.icmp_signed(">", x.columns, INDEX(2 * emit.line))):
                    emit.ask_for(x.at(emit.source(later), 2 * emit.line), lines=2)
                emit.ask_for(y.at(emit.target(later), place), lines=vectors * LANES // 16)
            sums = emit.sums(ROWS, vectors)
            emit.add_rows_times(sums, rows, x.columns, w, column, mask)
            # One row after another, since two links may have the same target.
            for i, link in enumerate(links):
                with builder.if_then(real[i], likely=True):
                    row, scale = y.at(emit.target(link), place), emit.scale(link)
                    for j in range(vectors):
                        terms = scale, builder.load(sums[i, j]), emit.read(row, j, mask)
                        emit.write(emit.multiply_add(*terms), row, j, mask)

    emit.across(w.columns, tile)


@_over_bucket
def add_outer_products(
    emit: _Tiles, first: Any, last: Any, x: _Matrix, y: _Matrix, w: _Matrix, top: Any, *others: Any
) -> None:
    """`w += scale * outer(x[source], y[target])`, in some rows of `w` from `top` on.

    The others are how many, which is `ROWS`, 4 or 1, and whether the links have scales.
    """
    builder, (height, weighted) = emit.builder, others

    def tile(rows: int, scaled: bool, column: Any, vectors: int, mask: Any) -> None:
        sums = emit.sums(rows, vectors)
        # The tiles of one bucket share out the lines of the next, of `x` and of `y` in turn.
        turn = builder.udiv(top, INDEX(ROWS))
        takes_x = builder.trunc(turn, ir.IntType(1))
        other_line = builder.add(
            column, builder.mul(builder.and_(turn, INDEX(2)), INDEX(emit.line // 2))
        )
        ends, start, stride = (
            builder.select(takes_x, *pair)
            for pair in (
                (emit.sources, emit.targets),
                (x.at(0, top), y.at(0, other_line)),
                (x.stride, y.stride),
            )
        )
        with emit.rolled_loop(first, last) as link:
            x_row, y_row = x.at(emit.source(link), top), y.at(emit.target(link), column)
            later = builder.sext(emit.item(ends, builder.add(link, INDEX(MOST_AHEAD))), INDEX)
            emit.ask_for(emit.at(start, (later, stride)))
            right = [emit.read(y_row, j, mask) for j in range(vectors)]
            if scaled:
                right = [builder.fmul(emit.scale(link), each) for each in right]
            for i in range(rows):
                left = emit.spread(emit.item(x_row, INDEX(i)))
                for j in range(vectors):
                    emit.accumulate(sums[i, j], left, right[j])
        for (i, j), total in sums.items():
            row = w.at(builder.add(top, INDEX(i)), column)
            emit.write(builder.fadd(emit.read(row, j, mask), builder.load(total)), row, j, mask)

    for rows, scaled in itertools.product((ROWS, 4, 1), (False, True)):
        fits = (
            builder.icmp_signed("==", a, INDEX(b))
            for a, b in ((height, rows), (weighted, int(scaled)))
        )
        with builder.if_then(builder.and_(*fits)):
            emit.across(w.columns, functools.partial(tile, rows, scaled))
