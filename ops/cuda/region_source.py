"""A sweep as the source of a Triton kernel.

Sizes, strides and numbers are its arguments, so its text follows from the sweep's structure alone.
A program takes `KEPT` of the results. If the sweep reduces, it goes through a part of their terms,
`REDUCED` at a time.
"""

import functools
import hashlib
import linecache
from collections.abc import Iterator
from typing import Any, NamedTuple

import triton.language as tl

from brew.ops.cuda.launch import jit, program, read, tanh
from brew.ops.fused.sweeps import Step


@jit
def expm1(x: tl.tensor) -> tl.tensor:
    # The difference cancels near 0, where the series is exact to float32.
    rest = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))
    series = x + x * x * (1 / 2 + x * (1 / 6 + x * rest))
    return tl.where(tl.abs(x) < 0.35, series, tl.exp(x) - 1)


@jit
def log1p(x: tl.tensor) -> tl.tensor:
    # The quotient undoes the rounding of the sum.
    total = x + 1
    y = tl.log(total) * tl.div_rn(x, total - 1)
    return tl.where((total == 1) | (x > 3e38), tl.where(total == 1, x, tl.log(x)), y)


@jit
def maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """A NaN stays."""
    return tl.where((y < x) | (x != x), x, y)


_OF_TRITON = ("abs", "ceil", "cos", "erf", "exp", "floor", "log", "sin")
_TESTS = {"less": "{} < {}", "at_most": "{} <= {}", "equal": "{} == {}", "unequal": "{} != {}"}
_TESTS |= {"and": "({} != 0) & ({} != 0)", "or": "({} != 0) | ({} != 0)"}
_STEPS = {
    **{kind: f"({text}).to(tl.float32)" for kind, text in _TESTS.items()},
    **{kind: f"tl.{kind}({{}})" for kind in _OF_TRITON},
    **{kind: f"{kind}({{}})" for kind in ("expm1", "log1p", "tanh")},
    **{kind: f"{{}}.to(tl.{kind}).to(tl.float32)" for kind in ("float16", "bfloat16")},
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "tl.div_rn({}, {})",
    "negate": "{} * -1.0",
    "sqrt": "tl.sqrt_rn({})",
    "maximum": "maximum({}, {})",
    "select": "tl.where({} != 0, {}, {})",
}
# For each reduction: the value that changes nothing, how two are joined, and how a tile's are.
_JOINS = {
    "sum": ("0.0", "{} + {}", "tl.sum({0}, {1})"),
    # Triton's maximum drops a NaN, so a sum brings it back.
    "max": (
        "float('-inf')",
        "maximum({}, {})",
        "tl.max({0}, {1}) + tl.sum(tl.where({0} != {0}, {0}, 0.0), {1})",
    ),
}


class Structure(NamedTuple):
    reduced: tuple[bool, ...]
    steps: tuple[Step, ...]
    stores: tuple[tuple[int, str], ...]
    # For each operand, loads first, the axes along which it moves.
    moves: tuple[tuple[int, ...], ...]


@functools.cache
def kernel_of(structure: Structure) -> Any:
    """It takes the operands; the strides along which they move; the sizes; the numbers; and then
    how many results there are, how many terms each has, and how many of those make a part.
    """
    text = "".join(f"{line}\n" for line in _lines(structure))
    # Triton reads a kernel's source, as `inspect` finds it.
    name = f"<region {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    helpers = program, read, tanh, expm1, log1p, maximum
    scope: dict[str, Any] = {each.fn.__name__: each for each in helpers} | {
        "tl": tl,
        "__name__": __name__,
    }
    exec(compile(text, name, "exec"), scope)
    return jit(scope["_region"])


def _lines(structure: Structure) -> Iterator[str]:
    reduced, steps, stores, moves = structure
    names = [f"p{at}" for at in range(len(moves))]
    names += [f"stride{at}_{axis}" for at, axes in enumerate(moves) for axis in axes]
    names += [f"size{axis}" for axis in range(len(reduced))]
    names += [f"number{step[1]}" for step in steps if step[0] == "number"]
    constants = [f"{name}: tl.constexpr" for name in ("KEPT", "REDUCED", "WIDE")]
    yield f"def _region({', '.join([*names, 'results', 'terms', 'part_size', *constants])}):"
    yield from (f"    {line}" for line in (_reducing if stores[0][1] else _mapping)(structure))


def _mapping(structure: Structure) -> Iterator[str]:
    yield "k = (program(WIDE) * KEPT + tl.arange(0, KEPT))[None, :]"
    yield from _indices("k", [*range(len(structure.reduced))])
    yield "inside = k < results"
    yield from _values(structure)
    for at, (step, _) in enumerate(structure.stores, _loads(structure)):
        yield f"tl.store({_pointers(structure, at)}, v{step}, inside)"


def _reducing(structure: Structure) -> Iterator[str]:
    reduced, stores = structure.reduced, structure.stores
    kept, summed = ([a for a, own in enumerate(reduced) if own == each] for each in (False, True))
    # Neighbouring threads take a tile's last axis, which must so be the one that memory follows.
    along, spreads = int(reduced[-1]), ["[None, :]", "[:, None]"]
    shape = "(KEPT, REDUCED)" if along else "(REDUCED, KEPT)"
    yield "tiles = (results + KEPT - 1) // KEPT"
    yield "part = program(WIDE) // tiles"
    yield f"k = (program(WIDE) % tiles * KEPT + tl.arange(0, KEPT)){spreads[along]}"
    yield from _indices("k", kept)
    for at, (_, kind) in enumerate(stores):
        yield f"total{at} = tl.full({shape}, {_JOINS[kind][0]}, tl.float32)"
    yield "first = part * part_size"
    yield "end = tl.minimum(first + part_size, terms)"
    yield "while first < end:"
    body = [f"r = (first + tl.arange(0, REDUCED)){spreads[1 - along]}", *_indices("r", summed)]
    body += ["inside = (k < results) & (r < end)", *_values(structure)]
    for at, (step, kind) in enumerate(stores):
        neutral, join, _ = _JOINS[kind]
        body += [
            f"total{at} = " + join.format(f"total{at}", f"tl.where(inside, v{step}, {neutral})")
        ]
    yield from (f"    {line}" for line in [*body, "first += REDUCED"])
    for at, (_, kind) in enumerate(stores):
        # A target's stride on a reduced axis is that of a part.
        pointers = _pointers(structure, _loads(structure) + at, dict.fromkeys(summed, "part"))
        result = _JOINS[kind][2].format(f"total{at}", along)
        yield f"tl.store({pointers}, ({result}){spreads[along]}, k < results)"


def _loads(structure: Structure) -> int:
    return len(structure.moves) - len(structure.stores)


def _indices(flat: str, axes: list[int]) -> Iterator[str]:
    for axis in reversed(axes):
        yield f"i{axis} = {flat}" + f" % size{axis}" * (axis != axes[0])
        flat = f"{flat} // size{axis}"


def _pointers(structure: Structure, operand: int, indices: dict[int, str] | None = None) -> str:
    terms = (
        f" + {(indices or {}).get(axis, f'i{axis}')} * stride{operand}_{axis}"
        for axis in structure.moves[operand]
    )
    return f"p{operand} + 0 * k{''.join(terms)}"


def _values(structure: Structure) -> Iterator[str]:
    for at, (kind, *operands) in enumerate(structure.steps):
        if kind == "number":
            yield f"v{at} = tl.full((1, 1), number{operands[0]}, tl.float32)"
        elif kind == "load":
            yield f"v{at} = read({_pointers(structure, operands[0])}, inside)"
        else:
            yield f"v{at} = " + _STEPS[kind].format(*(f"v{each}" for each in operands))
