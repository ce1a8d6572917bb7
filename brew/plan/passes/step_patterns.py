"""Recognises a step net that is a stack of LSTM or GRU layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from brew.errors import OperatorError
from brew.ops.base.operator import Operator, instantiate
from brew.ops.base.spec import Spec
from brew.ops.nested.cell_units import GRUUnit, LSTMUnit
from brew.ops.nested.recurrent_arguments import Recurrence
from brew.ops.nn.linear import FC
from brew.ops.tensor.concat import Concat, Split

# Anything else in the backward net means that someone has edited the derivative.
_BACKWARD_OPERATORS = {"Sum", "Copy", "Split", "Concat"} | {
    f"{name}Gradient" for name in ("LSTMUnit", "GRUUnit", "FC", "Sigmoid", "Mul")
}


class Affine(NamedTuple):
    """The positions of an `FC`'s parameters among the operator's inputs."""

    weight: int
    bias: int


class Layer(NamedTuple):
    unit: LSTMUnit | GRUUnit
    # Positions among the states: the hidden state's, and then an LSTM's cell's.
    states: list[int]
    recurrent: list[Affine]
    # From the hidden state of the layer before. The first layer reads the sequence as it is.
    from_below: Affine | None
    lengths: int | None
    linear_before_reset: bool = False


@dataclass(eq=False)
class _Term:
    """A value of the step net, and how it is made."""

    name: str
    operator: Operator | None = None
    output: int = 0
    inputs: list["_Term"] = field(default_factory=list)

    def made_by(self, op_type: str) -> bool:
        return self.operator is not None and self.operator.definition.type == op_type


class _Unknown(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Unknown


class _Recogniser:
    def __init__(self, operator: Recurrence, specs: Sequence[Spec]) -> None:
        self.operator, self.specs = operator, specs
        self.positions = {name: at for at, name in reversed(list(enumerate(operator.input_names)))}
        self.terms: dict[str, _Term] = {}
        # Every operator must turn out to be a part of some layer.
        self.unexplained: set[Operator] = set()
        for definition in operator.step_net.op:
            inputs = [self.terms.setdefault(name, _Term(name)) for name in definition.input]
            if definition.type == "Copy":
                self.terms[definition.output[0]] = inputs[0]
                continue
            self.unexplained.add(step := instantiate(definition))
            self.terms |= {
                name: _Term(name, step, i, inputs) for i, name in enumerate(definition.output)
            }

    def layers(self) -> list[Layer]:
        operator, layers = self.operator, list[Layer]()
        backward = operator.backward_step_net
        _require(backward is None or {op.type for op in backward.op} <= _BACKWARD_OPERATORS)
        _require([link.external for link in operator.sequence_links] == operator.input_names[:1])
        for at, state in enumerate(operator.states):
            term = self.terms[state.next]
            if not term.output:
                recognise = self.gru if term.made_by("GRUUnit") else self.lstm
                layers.append(recognise(at, term, layers[-1] if layers else None))
        covered = sorted(state for layer in layers for state in layer.states)
        _require(not self.unexplained and covered == list(range(len(operator.states))))
        return layers

    def inputs(self, term: _Term, op_type: str, count: int | None = None) -> list[_Term]:
        _require(term.made_by(op_type) and count in (None, len(term.inputs)))
        self.unexplained.discard(term.operator)
        return term.inputs

    def is_given(self, term: _Term, name: str) -> bool:
        return term.operator is None and term.name == name

    def position(self, term: _Term) -> int:
        _require(term.operator is None)
        return self.positions[term.name]

    def width(self, state: int) -> int:
        return self.specs[self.operator.states[state].initial_input].shape[-1]

    def lengths(self, unit: LSTMUnit | GRUUnit, lengths: _Term | None, t: _Term) -> int | None:
        _require(
            self.is_given(t, self.operator.timestep) and (lengths or not unit.sequence_lengths)
        )
        if lengths is None:
            return None
        spec = self.specs[self.position(lengths)]
        _require(spec.size == self.specs[0].shape[1] and spec.dtype in (torch.int32, torch.int64))
        return self.position(lengths)

    def affine(self, term: _Term, source: _Term, shape: tuple[int, int]) -> Affine:
        x, *parameters = self.inputs(term, "FC")
        assert isinstance(term.operator, FC)
        _require(x is source and term.operator.axis in (2, -1) and term.operator.axis_w == 1)
        weight, bias = map(self.position, parameters)
        _require((self.specs[weight], self.specs[bias]) == (Spec(shape), Spec(shape[:1])))
        return Affine(weight, bias)

    def from_below(self, term: _Term, below: Layer | None, width: int) -> Affine | None:
        if below is None:
            _require(self.is_given(term, self.operator.sequence_links[0].internal))
            _require(self.specs[0].shape[2:] == (width,))
            return None
        source = self.terms[self.operator.states[below.states[0]].next]
        return self.affine(term, source, (width, self.width(below.states[0])))

    def own_and_piece(self, total: _Term) -> list[_Term]:
        return sorted(self.inputs(total, "Sum", 2), key=lambda each: each.made_by("Split"))

    def lstm(self, hidden: int, term: _Term, below: Layer | None) -> Layer:
        inputs, unit, states = self.inputs(term, "LSTMUnit"), term.operator, self.operator.states
        assert isinstance(unit, LSTMUnit)
        h, c, gates, lengths, t = unit.spread(inputs)
        cell = [state.previous for state in states].index(c.name)
        new_c, units = self.terms[states[cell].next], self.width(hidden)
        _require(self.is_given(h, states[hidden].previous) and c.operator is None)
        _require((new_c.operator, new_c.output, self.width(cell)) == (unit, 1, units))
        outer, own = sorted(self.inputs(gates, "Sum", 2), key=lambda each: each.inputs[:1] == [h])
        recurrent = self.affine(own, h, (4 * units, units))
        from_below = self.from_below(outer, below, 4 * units)
        return Layer(unit, [hidden, cell], [recurrent], from_below, self.lengths(unit, lengths, t))

    def gru(self, hidden: int, term: _Term, below: Layer | None) -> Layer:
        inputs, unit, units = self.inputs(term, "GRUUnit"), term.operator, self.width(hidden)
        assert isinstance(unit, GRUUnit)
        h, gates, lengths, t = unit.spread(inputs)
        _require(self.is_given(h, self.operator.states[hidden].previous))
        sums = self.inputs(gates, "Concat", 3)
        (reset, update, candidate), pieces = zip(*map(self.own_and_piece, sums), strict=True)
        (outer,), split = self.inputs(pieces[0], "Split", 1), pieces[0].operator
        _require(
            [(each.operator, each.output) for each in pieces] == [(split, i) for i in range(3)]
        )
        for step in (split, gates.operator):
            _require(
                isinstance(step, Split | Concat) and step.axis in (2, -1) and not step.add_axis
            )
        assert isinstance(split, Split)
        _require(not gates.output and split.output_count == 3 and split.split in ((), (units,) * 3))
        linear_before_reset = candidate.made_by("Mul")
        gated = candidate if linear_before_reset else self.inputs(candidate, "FC")[0]
        passed, opening = sorted(
            self.inputs(gated, "Mul", 2), key=lambda each: each.made_by("Sigmoid")
        )
        _require(
            self.inputs(opening, "Sigmoid") == [sums[0]] and (linear_before_reset or passed is h)
        )
        products = [
            (reset, h),
            (update, h),
            (passed, h) if linear_before_reset else (candidate, gated),
        ]
        recurrent = [self.affine(each, source, (units, units)) for each, source in products]
        from_below = self.from_below(outer, below, 3 * units)
        return Layer(
            unit,
            [hidden],
            recurrent,
            from_below,
            self.lengths(unit, lengths, t),
            linear_before_reset,
        )


def recognise(operator: Recurrence, specs: Sequence[Spec]) -> list[Layer] | None:
    """The layers from the bottom up; or None, to leave the net and its mistakes to `run`."""
    try:
        return _Recogniser(operator, specs).layers()
    except (_Unknown, LookupError, ValueError, OperatorError):
        return None
