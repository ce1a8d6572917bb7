"""A register of float32 values, as a numba type with arithmetic.

LLVM's own vectoriser gives up on loops that touch many arrays, and is slow on short ones. Code
written with these vectors needs no help from it. Memory is reached by address.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

Vector = Any

FEATURES = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in FEATURES else 8
HAS_AVX2 = "+avx2" in FEATURES
# How many steps of a product go into one turn of its loop. With 8 lanes a quarter of the loop is
# otherwise bookkeeping, which shows where two threads share a core.
UNROLLED = 4 if HAS_AVX2 and LANES == 8 else 1
# Bytes per element, to turn counts into addresses.
F = 4

INDEX, INT32, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
ZEROS = FLOATS([0.0] * LANES)


@functools.lru_cache(None, typed=True)
def _constant(number: float, lanes: int) -> Any:
    """Writing out every lane of each constant anew would be a third of a region's compilation."""
    return ir.VectorType(INT32 if isinstance(number, int) else FLOAT, lanes)([number] * lanes)


class Emitter:
    """Vector instructions, for code that writes LLVM's language directly."""

    def __init__(self, builder: Any, lanes: int = LANES) -> None:
        """LLVM does a vector of more lanes than a register has in several, side by side."""
        self.builder, self.lanes = builder, lanes
        self.floats, self.integers = self.vector_of(FLOAT), self.vector_of(INT32)

    def vector_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes)

    def all_of(self, number: float) -> Any:
        """A constant of integers or of floats, by the type of the number."""
        return _constant(number, self.lanes)

    def variable(self, kind: Any) -> Any:
        return cgutils.alloca_once(self.builder, kind)

    def constant(self, name: str, value: Any) -> Any:
        """The address of a value that is part of the code."""
        module = self.builder.module
        held = module.globals.get(name) or cgutils.global_constant(module, name, value)
        return self.builder.ptrtoint(held, INDEX)

    def pointer(self, address: Any) -> Any:
        return self.builder.inttoptr(address, FLOAT.as_pointer())

    def at(self, pointer: Any, *terms: tuple[Any, Any]) -> Any:
        """`pointer` moved on by each count times its stride."""
        for term in terms:
            factors = [INDEX(n) if isinstance(n, int) else n for n in term]
            pointer = self.builder.gep(pointer, [self.builder.mul(*factors)])
        return pointer

    def spread(self, scalar: Any) -> Any:
        empty = self.vector_of(scalar.type)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, INT32(0))
        return self.builder.shuffle_vector(first, empty, self.all_of(0))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def load(self, pointer: Any, mask: Any = None, element: Any = FLOAT) -> Any:
        kind, (name, size) = self.vector_of(element), self._described(element)
        pointer = self.builder.bitcast(pointer, kind.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=size)
        return self.call(f"llvm.masked.load.{name}", kind, pointer, INT32(size), mask, kind(None))

    def store(self, value: Any, pointer: Any, mask: Any = None) -> None:
        name, size = self._described(value.type.element)
        pointer = self.builder.bitcast(pointer, value.type.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=size)
        else:
            self.call(f"llvm.masked.store.{name}", ir.VoidType(), value, pointer, INT32(size), mask)

    def _described(self, element: Any) -> tuple[str, int]:
        """The end of the name of an intrinsic on such vectors in memory, and an element's bytes."""
        size = F if element == FLOAT else element.width // 8
        return f"v{self.lanes}{element.intrinsic_name}.p0", size

    def for_lanes(self, count: Any, emit: Callable[[Any], object]) -> None:
        """Emit code with a mask of the first `count` lanes, and without one for all of them.

        Masked stores are slow on some processors.
        """
        with self.builder.if_else(self.builder.icmp_signed(">=", count, INDEX(LANES))) as branches:
            with branches[0]:
                emit(None)
            with branches[1]:
                emit(self.lanes_below(count))

    def lanes_below(self, count: Any) -> Any:
        limit = self.spread(self.builder.trunc(count, INT32))
        return self.builder.icmp_signed("<", INTS(list(range(LANES))), limit)

    @contextlib.contextmanager
    def rolled_loop(self, first: Any, last: Any) -> Iterator[Any]:
        """A loop that LLVM leaves as it is. Unrolled for AMD's processors, sums get spilled."""
        with cgutils.for_range(self.builder, last, start=first) as loop:
            yield loop.index
            latch = self.builder.block
        module = self.builder.module
        rule = module.add_metadata(["llvm.loop.unroll.disable"])
        # A loop's metadata must begin with itself, which `add_metadata` cannot say.
        identity = ir.MDValue(module, [], name=str(len(module.metadata)))
        identity.operands = (identity, rule)
        latch.terminator.set_metadata("llvm.loop", identity)

    def in_turn(self, x: Any) -> Any:
        """`x`, worked out before any later load. LLVM would load far ahead, and spill the sums."""
        if not HAS_AVX2 or LANES > 8:  # Wider vectors come with twice the registers.
            return x
        kind = ir.FunctionType(x.type, [x.type])
        return self.builder.asm(kind, "", "=v,0,~{memory}", [x], side_effect=True)

    def pause(self) -> None:
        """Within a loop that waits, so that it leaves a shared core to the other thread."""
        if HAS_AVX2:
            self.call("llvm.x86.sse2.pause", ir.VoidType())

    def prefetch(self, address: Any, *, to_write: bool = False) -> None:
        """Into the second-level cache, or into the first if it is about to be written."""
        hints = INT32(int(to_write)), INT32(2 + to_write), INT32(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address), *hints)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def instruction(
    result: Any, *parameters: Any
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of an `Emitter` and LLVM values callable from numba code.

    A number passed for a vector is spread over its lanes. A parameter of None takes any type.
    """

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} can only be called from a kernel.")

        class Template(AbstractTemplate):  # type: ignore[misc]
            key = call

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return result(*arguments)

        infer_global(call, types.Function(Template))
        lower_builtin(call, *[types.Any] * len(parameters))(_lowering(emit, parameters))
        return call

    return decorate


def _lowering(emit: Callable[..., Any], parameters: tuple[Any, ...]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emitter, values = Emitter(builder), []
        for value, given, wanted in zip(arguments, signature.args, parameters, strict=True):
            if wanted == VECTOR and given != VECTOR:
                values.append(emitter.spread(context.cast(builder, value, given, types.float32)))
            else:
                values.append(context.cast(builder, value, given, wanted or given))
        result = emit(emitter, *values)
        return context.get_dummy_value() if result is None else result

    return lower


def _define_arithmetic(name: str, *functions: Callable[..., Any]) -> None:
    lower = _lowering(
        lambda emit, a, b: getattr(emit.builder, name)(a, b, flags=["contract"]), (VECTOR, VECTOR)
    )
    for function in functions:
        type_callable(function)(lambda context: lambda a, b: VECTOR if VECTOR in (a, b) else None)
        for pair in ((VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR)):
            lower_builtin(function, *pair)(lower)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv, operator.itruediv)


@instruction(VECTOR, VECTOR)
def spread(emit: Emitter, number: Any) -> Any:
    return number


@instruction(VECTOR, types.int64, types.int64)
def load(emit: Emitter, address: Any, count: Any) -> Any:
    """The first `count` floats at an address, as many as fit; the other lanes are zero."""
    result = cgutils.alloca_once(emit.builder, FLOATS)
    emit.for_lanes(
        count, lambda mask: emit.builder.store(emit.load(emit.pointer(address), mask), result)
    )
    return emit.builder.load(result)


@instruction(types.void, types.int64, types.int64, VECTOR)
def store(emit: Emitter, address: Any, count: Any, value: Any) -> None:
    emit.for_lanes(count, lambda mask: emit.store(value, emit.pointer(address), mask))


def _choice(comparison: str) -> Callable[..., Any]:
    def choose(emit: Emitter, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return emit.builder.select(emit.builder.fcmp_ordered(comparison, a, b), yes, no)

    return instruction(VECTOR, *[VECTOR] * 4)(choose)


# `if_less(a, b, yes, no)` is `yes` in the lanes where `a < b`. A NaN chooses `no`.
if_less, if_at_most, if_equal = _choice("<"), _choice("<="), _choice("==")


def _intrinsic(name: str, operands: int) -> Callable[..., Any]:
    return instruction(VECTOR, *[VECTOR] * operands)(
        lambda emit, *values: emit.call(f"llvm.{name}.v{LANES}f32", FLOATS, *values)
    )


square_root, power, multiply_add = (
    _intrinsic("sqrt", 1),
    _intrinsic("pow", 2),
    _intrinsic("fmuladd", 3),
)
magnitude = _intrinsic("fabs", 1)


@instruction(types.boolean, VECTOR, VECTOR)
def any_above(emit: Emitter, x: Any, limit: Any) -> Any:
    """Whether `x > limit` in some lane."""
    lanes = emit.builder.bitcast(emit.builder.fcmp_ordered(">", x, limit), ir.IntType(LANES))
    return emit.builder.icmp_unsigned("!=", lanes, lanes.type(0))


@instruction(VECTOR, VECTOR, types.int64, VECTOR)
def first_lanes(emit: Emitter, x: Any, count: Any, other: Any) -> Any:
    """`x` in the first `count` lanes, and `other` in the rest."""
    return emit.builder.select(emit.lanes_below(count), x, other)


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def reduce(emit: Emitter, x: Any) -> Any:
        for step in (1 << bit for bit in range(LANES.bit_length() - 1)):
            swapped = emit.builder.shuffle_vector(x, x, INTS([i ^ step for i in range(LANES)]))
            x = combine(emit.builder, x, swapped)
        return emit.builder.extract_element(x, INT32(0))

    return instruction(types.float32, VECTOR)(reduce)


lane_sum = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
lane_maximum = _across_lanes(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)


@instruction(VECTOR, VECTOR)
def two_to_low_bits(emit: Emitter, x: Any) -> Any:
    """2 to the power of the small integer in the low bits of each lane."""
    builder = emit.builder
    exponent = builder.add(builder.bitcast(x, INTS), INTS([127] * LANES))
    return builder.bitcast(builder.shl(exponent, INTS([23] * LANES)), FLOATS)


@instruction(types.CPointer(types.float32), types.int64)
def floats(emit: Emitter, address: Any) -> Any:
    """An address as a pointer to index, with none of an array's bookkeeping."""
    return emit.pointer(address)


@instruction(types.CPointer(types.int64), types.int64)
def integers(emit: Emitter, address: Any) -> Any:
    return emit.builder.inttoptr(address, INDEX.as_pointer())


@instruction(types.CPointer(types.int32), types.int64)
def int32s(emit: Emitter, address: Any) -> Any:
    return emit.builder.inttoptr(address, INT32.as_pointer())


@instruction(types.CPointer(types.uint8), types.int64)
def octets(emit: Emitter, address: Any) -> Any:
    return emit.builder.inttoptr(address, ir.IntType(8).as_pointer())


@instruction(types.void, types.int64)
def prefetch(emit: Emitter, address: Any) -> None:
    """Start to bring a line into the second-level cache. Any address will do."""
    emit.prefetch(address)


@instruction(types.int64, types.int64, types.int64)
def fetch_and_add(emit: Emitter, address: Any, value: Any) -> Any:
    """Add to the integer at an address, atomically, and return what it was."""
    counter = emit.builder.inttoptr(address, INDEX.as_pointer())
    return emit.builder.atomic_rmw("add", counter, value, "acq_rel")


def calling(count: int) -> Callable[..., Any]:
    """An instruction that takes the address of some code, and then so many integers for it."""

    def call(emit: Emitter, function: Any, *arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INDEX] * count)
        emit.builder.call(emit.builder.inttoptr(function, kind.as_pointer()), arguments)

    return instruction(types.void, *[types.int64] * (1 + count))(call)


call_task, call_epilogue = calling(4), calling(6)


@instruction(types.int64, None)
def address_of(emit: Emitter, job: Any) -> Any:
    """Of a job, or of a `NamedTuple` within one."""
    return emit.builder.ptrtoint(job, INDEX)
