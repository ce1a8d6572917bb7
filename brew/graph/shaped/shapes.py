"""The shapes of a net's blobs while it is built, in terms of its inputs' named sizes.

Shape rules know only numbers. So each is asked under several trials, which give the names different
values. A size is a number if all trials agree on it, and a name if it follows that name's values.
An operator may refuse some trials, as a U-Net's join does an odd size, and those end there.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from brew.errors import OperatorError
from brew.graph.inference import infer_outputs
from brew.ops.base.nesting import operator_access
from brew.ops.base.operator import Operator, instantiate
from brew.ops.base.spec import Spec, TooLarge, type_name
from brew.ops.standard.checks import ExpectShape, listed_inputs
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

# None varies, in a way that has no name.
Size = int | str | None
# What an init net leaves in a blob.
Stored = Callable[[str], Spec | None]

# Each gives the value of a name from its number. The first is easy to find again in a message.
_TRIALS: tuple[Callable[[int], int], ...] = (
    lambda at: 131 + 6 * at,
    lambda at: 32 * (2 + at),
    lambda at: 60 * (1 + at),
    lambda at: 224 * (1 + at),
    lambda at: 2 + at,
    lambda at: 3 + 2 * at,
    # Sizes that the user has not named may be equal to any others.
    lambda at: 6,
    lambda at: 192,
)
_LARGE, _DISTINCT, _ALL = range(4), range(6), range(len(_TRIALS))
UNNAMED = "?"


class Shaped(NamedTuple):
    shape: tuple[Size, ...]
    dtype: np.dtype[Any]


class Shapes:
    def __init__(self) -> None:
        self.may_be_stale = False
        # For the blobs whose rows depend on data, which no shape rule can tell.
        self._assumed: dict[tuple[int, str], Sequence[int | str]] = {}
        self._forget()

    def _forget(self) -> None:
        self._specs: list[dict[str, Spec]] = [{} for _ in _TRIALS]
        self._names: dict[str, int] = {}
        self._followed: list[int] = []
        self._met: set[str] = set()
        self._has_inputs = self._is_loose = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Shapes, (), {"_assumed": self._assumed}

    def follow(self, net: NetDef, stored: Stored) -> None:
        """Take in the operators that are new."""
        if self.may_be_stale:
            self.may_be_stale = False
            if list(map(_digest, net.op[: len(self._followed)])) != self._followed:
                self._forget()
        if not self._has_inputs:
            self._has_inputs = True
            for check in listed_inputs(net).values():
                self.declare(check)
        for at in range(len(self._followed), len(net.op)):
            self.add(net.op[at], stored)

    def declare(self, check: ExpectShape) -> None:
        if check.shape is not None:
            names = check.names or [""] * len(check.shape)
            sizes = [
                size if size >= 0 else names[at] or f"{UNNAMED}{at}"
                for at, size in enumerate(check.shape)
            ]
            self._set(check.input_names[0], sizes, check.element_type)

    def assume(self, name: str, sizes: Sequence[int | str]) -> None:
        """Of an output of the last operator."""
        self._assumed[len(self._followed), name], self._is_loose = sizes, True
        self._set(name, sizes, torch.float32)

    def _set(self, name: str, sizes: Sequence[int | str], dtype: torch.dtype) -> None:
        for size in sizes:
            if isinstance(size, str):
                self._names.setdefault(size, len(self._names))
        self._met.add(name)
        # Where trials share a `Spec`, they share the work.
        made: dict[Spec, Spec] = {}
        for trial, specs in zip(_TRIALS, self._specs, strict=True):
            spec = Spec(tuple(trial(self._names[n]) if isinstance(n, str) else n for n in sizes))
            specs[name] = made.setdefault(spec, spec.like(dtype=dtype))

    def meet(self, name: str, stored: Stored) -> None:
        if name not in self._met and (spec := stored(name)):
            self._met.add(name)
            for specs in self._specs:
                specs[name] = spec

    def add(self, definition: OperatorDef, stored: Stored, *, strict: bool = False) -> None:
        """With `strict`, an operator that no sizes would suit is refused and changes nothing."""
        outcomes: list[dict[str, Spec] | OperatorError | None] = [None] * len(_TRIALS)
        writes: Sequence[str] = definition.output
        try:
            operator, writes = instantiate(definition), operator_access(definition).writes
        except OperatorError:
            pass  # It may yet be edited. If not, creating the net says what is wrong.
        else:
            if isinstance(operator, ExpectShape) and operator.input_names[0] not in self._met:
                self._is_loose = True
                self.declare(operator)
            for name in operator.input_names:
                self.meet(name, stored)
            outcomes = list(self._outcomes(operator))
        if strict:
            self._refuse_mismatch(outcomes, definition)
        for specs, outcome in zip(self._specs, outcomes, strict=True):
            for name in writes:
                specs.pop(name, None)
            specs.update(outcome if isinstance(outcome, dict) else {})
        self._met.update(writes)
        self._followed.append(_digest(definition))
        for name in writes:
            if sizes := self._assumed.get((len(self._followed), name)):
                self.assume(name, sizes)

    def _outcomes(self, operator: Operator) -> Iterator[dict[str, Spec] | OperatorError | None]:
        """For each trial the outputs, or the refusal, or None if an input is not known."""
        known: dict[tuple[int, ...], dict[str, Spec] | OperatorError] = {}
        for specs in self._specs:
            if not all(name in specs for name in operator.input_names):
                yield None
                continue
            inputs = {name: specs[name] for name in operator.input_names}
            if (key := tuple(map(id, inputs.values()))) not in known:
                known[key] = _outcome(operator, inputs)
            yield known[key]

    def _refuse_mismatch(self, outcomes: Sequence[Any], definition: OperatorDef) -> None:
        if any(isinstance(outcomes[at], dict) for at in (_ALL if self._is_loose else _DISTINCT)):
            return
        # Small sizes alone prove nothing: a window may just not fit.
        if (at := next((at for at in _LARGE if outcomes[at]), None)) is None:
            return
        message, values = str(outcomes[at]), dict(self._formulas([at]))
        shaped = filter(None, map(self.of, definition.input))
        if at == 0 and not any(None in each.shape for each in shaped):
            words = {str(value): word for word, (value,) in reversed(values.items())}
            raise OperatorError(re.sub(r"\b\d+\b", lambda m: words.get(m[0], m[0]), message))
        tried = ", ".join(f"{n} is {values[n][0]}" for n in self._names if n in values)
        raise OperatorError(message + f" (These are the sizes if {tried}.)" * bool(tried))

    def _formulas(self, trials: Sequence[int]) -> Iterator[tuple[str, list[int]]]:
        """The names and their products, with their values."""
        values = {n: [_TRIALS[each](at) for each in trials] for n, at in self._names.items()}
        named = {name: own for name, own in values.items() if not name.startswith(UNNAMED)}
        yield from named.items()
        for a, b in itertools.combinations_with_replacement(named, 2):
            yield f"{a}*{b}", [x * y for x, y in zip(named[a], named[b], strict=True)]

    def fixed(self, name: str) -> Spec | None:
        """That of a blob which depends on no named size."""
        first, *others = (specs.get(name) for specs in self._specs)
        return first if all(each is first for each in others) else None

    def of(self, name: str) -> Shaped | None:
        trials = [at for at in _DISTINCT if name in self._specs[at]]
        if len(trials) < 2 and self._is_loose:
            trials = [at for at in _ALL if name in self._specs[at]]
        specs = [self._specs[at][name] for at in trials]
        if len(specs) < 2 or specs[0].opaque or len({spec.ndim for spec in specs}) > 1:
            return None

        def size(*values: int) -> Size:
            if len(set(values)) == 1:
                return int(values[0])
            return next((word for word, own in self._formulas(trials) if own == [*values]), None)

        # As when it is fetched.
        dtype = torch.float32 if specs[0].dtype == torch.bfloat16 else specs[0].dtype
        return Shaped(tuple(map(size, *(x.shape for x in specs))), np.dtype(type_name(dtype)))


def _outcome(operator: Operator, specs: dict[str, Spec]) -> dict[str, Spec] | OperatorError:
    try:
        infer_outputs(operator, specs, set())
    except TooLarge:
        return {}
    except OperatorError as error:
        return error
    except Exception:
        # A rule that needs the executor, or a user's with a fault, which running will report.
        return {}
    return {name: specs[name] for name in operator.definition.output if name in specs}


def _digest(definition: OperatorDef) -> int:
    return hash(definition.SerializeToString())
