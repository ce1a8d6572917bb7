"""Recognises a step net that is a stack of LSTM layers, and runs it a layer at a time.

Only the recurrent product is left inside the loop over time. Inputs and weight gradients take
one matrix product each for the whole sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import Kernel, Site
from brew.ops.cpu import lstm as cpu
from brew.ops.cpu.gemm import matmul
from brew.ops.cpu.launch import kernel as cpu_kernel
from brew.ops.linear import FC
from brew.ops.lstm import LSTMUnit
from brew.ops.recurrence import Gradients, Recurrence
from brew.ops.spec import Spec
from brew.proto.caffe2_pb2 import OperatorDef

# Anything else in the backward net means that someone has edited the derivative.
_BACKWARD_OPERATORS = {"LSTMUnitGradient", "FCGradient", "Sum", "Copy"}


@dataclass(frozen=True)
class _Affine:
    """The positions of an `FC`'s parameters among the operator's inputs."""

    weight: int
    bias: int


@dataclass(frozen=True)
class _Pattern:
    """One layer. `hidden` and `cell` are positions among the states."""

    unit: LSTMUnit
    hidden: int
    cell: int
    units: int
    recurrent: _Affine
    from_below: _Affine | None
    lengths: int | None


class _NotAnLstm(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NotAnLstm


class _Recogniser:
    def __init__(self, operator: Recurrence, specs: Sequence[Spec]) -> None:
        self.operator = operator
        self.specs = specs
        self.positions = {
            name: at for at, name in reversed(list(enumerate(operator.definition.input)))
        }

    def layers(self) -> list[_Pattern]:
        operator, steps = self.operator, list(self.operator.step_net.op)
        backward = operator.backward_step_net
        _require(backward is None or {op.type for op in backward.op} <= _BACKWARD_OPERATORS)
        _require(
            [link.external for link in operator.sequence_links] == operator.definition.input[:1]
        )
        _require(len(steps) % 4 == 3 and 2 * (len(steps) // 4 + 1) == len(operator.states))
        given = {*self.positions, *(link.internal for link in operator.links if not link.offset)}
        _require(given.isdisjoint(name for op in steps for name in op.output))
        layers = [self.layer(steps[:3], operator.sequence_links[0].internal, None)]
        _require(self.specs[0].shape[2:] == (4 * layers[0].units,))
        for at in range(3, len(steps), 4):
            layers.append(
                self.layer(steps[at + 1 : at + 4], steps[at].output[0], (steps[at], layers[-1]))
            )
        _require(
            len({state for layer in layers for state in (layer.hidden, layer.cell)})
            == 2 * len(layers)
        )
        return layers

    def layer(
        self, steps: list[OperatorDef], gate_input: str, below: tuple[OperatorDef, _Pattern] | None
    ) -> _Pattern:
        product, total, step = steps
        _require((total.type, step.type) == ("Sum", "LSTMUnit") and product.output[0] != gate_input)
        _require(sorted(total.input) == sorted([product.output[0], gate_input]))
        unit = LSTMUnit(step)
        h, c, gates, lengths, t = unit.spread(step.input)
        _require((gates, t) == (total.output[0], self.operator.timestep))
        hidden, cell = self.state(h, step.output[0]), self.state(c, step.output[1])
        units = self.width(hidden)
        _require(self.width(cell) == units and (lengths or not unit.sequence_lengths))
        if lengths:
            spec = self.specs[self.positions[lengths]]
            _require(
                spec.size == self.specs[0].shape[1] and spec.dtype in (torch.int32, torch.int64)
            )
        from_below = None
        if below:
            source = self.operator.states[below[1].hidden].next
            from_below = self.affine(below[0], source, (4 * units, below[1].units))
        recurrent = self.affine(product, h, (4 * units, units))
        return _Pattern(
            unit, hidden, cell, units, recurrent, from_below, self.positions.get(lengths)
        )

    def state(self, previous: Any, following: str) -> int:
        return {(s.previous, s.next): i for i, s in enumerate(self.operator.states)}[
            previous, following
        ]

    def width(self, state: int) -> int:
        return self.specs[self.operator.states[state].initial_input].shape[-1]

    def affine(self, step: OperatorDef, source: Any, shape: tuple[int, int]) -> _Affine:
        _require(step.type == "FC" and step.input[0] == source)
        operator = FC(step)
        weight, bias = (self.positions[name] for name in step.input[1:])
        _require(operator.axis in (2, -1) and operator.axis_w == 1)
        _require((self.specs[weight], self.specs[bias]) == (Spec(shape), Spec(shape[:1])))
        return _Affine(weight, bias)


class _Layer:
    """A layer's buffers, which hold its activations from the forward run to the backward."""

    def __init__(self, pattern: _Pattern, steps: int, batch: int) -> None:
        self.pattern, units = pattern, pattern.units
        self.gates = torch.empty(steps, batch, 4 * units)
        self.h, self.c, self.squashed = torch.empty(3, steps + 1, batch, units)
        self.lengths = torch.full([batch], steps)
        self.forget_bias = torch.zeros(4 * units)
        self.forget_bias[units : 2 * units] = pattern.unit.forget_bias
        self.threaded = batch * units * units > 1 << 16
        share = cpu.share_of_units(units, torch.get_num_threads() if self.threaded else 1)
        self.sizes = steps, batch, units, share
        self.packed = torch.empty(-(-units // share) * share, 4 * units)

    def launch(self, kernel: cpu_kernel, weight: Tensor, *tensors: Tensor) -> None:
        weight = weight.contiguous()
        addresses = [each.data_ptr() for each in (weight, self.packed, *tensors, self.lengths)]
        (kernel if self.threaded else kernel.serial)(
            *self.sizes, *addresses, int(self.pattern.unit.drop_states)
        )

    def forward(self, inputs: Sequence[Tensor], below: Tensor) -> None:
        pattern = self.pattern
        bias = inputs[pattern.recurrent.bias] + self.forget_bias
        if pattern.from_below is None:
            torch.add(below, bias, out=self.gates)
        else:
            weight, own_bias = inputs[pattern.from_below.weight], inputs[pattern.from_below.bias]
            matmul(below.flatten(0, 1), weight.T, self.gates.flatten(0, 1), bias + own_bias)
        if pattern.lengths is not None:
            self.lengths.copy_(inputs[pattern.lengths].flatten())
        self.launch(
            cpu.forward, inputs[pattern.recurrent.weight], self.gates, self.h, self.c, self.squashed
        )

    def backward(self, weight: Tensor, dh: Tensor, dc: Tensor) -> Tensor:
        """The gradient of the gates."""
        dgates = torch.empty_like(self.gates)
        self.launch(cpu.backward, weight, self.gates, self.c, self.squashed, dgates, dh, dc)
        return dgates


class _FusedLstm:
    """The kernel, and also the tape that it leaves for the gradient operator."""

    def __init__(self, operator: Recurrence, patterns: list[_Pattern], site: Site) -> None:
        self.layers = [_Layer(pattern, *site.inputs[0].shape[:2]) for pattern in patterns]
        self.specs = list(site.inputs)
        histories = {layer.pattern.hidden: layer.h for layer in self.layers}
        histories |= {layer.pattern.cell: layer.c for layer in self.layers}
        self.initial = [(histories[i][:1], s.initial_input) for i, s in enumerate(operator.states)]
        # Outputs are copies, so that later operators can overwrite them without harm.
        self.outputs = [
            (site.buffer(i), histories[state][offset:]) if operator.wants(i) else None
            for i, (state, offset) in enumerate(operator.aliases)
        ]

    def __call__(self, *inputs: Tensor) -> list[Any]:
        for first, at in self.initial:
            first.copy_(inputs[at])
        below = inputs[0]
        for layer in self.layers:
            layer.forward(inputs, below)
            below = layer.h[1:]
        return [*(pair and pair[0].copy_(pair[1]) for pair in self.outputs), self]

    def backward(
        self, operator: Recurrence, inputs: Sequence[Tensor], state_grads: list[Tensor]
    ) -> Gradients:
        # The kernels go by address, and the gradient operator may be in another net.
        same_inputs = [Spec.of(blob) for blob in inputs] == self.specs and inputs[0].is_cpu
        if not same_inputs:
            raise OperatorError(
                "its inputs differ in shape, type or device from the forward run's."
            )
        grads: dict[int, Tensor] = {}

        def accumulate(affine: _Affine, rows: Tensor, dbias: Tensor, source: Tensor) -> None:
            dweight = matmul(rows.T, source.flatten(0, 1), torch.empty(inputs[affine.weight].shape))
            for at, grad in ((affine.weight, dweight), (affine.bias, dbias)):
                grads[at] = grads[at] + grad if at in grads else grad

        for depth, layer in reversed(list(enumerate(self.layers))):
            pattern = layer.pattern
            weight = inputs[pattern.recurrent.weight]
            dgates = layer.backward(weight, state_grads[pattern.hidden], state_grads[pattern.cell])
            rows = dgates.flatten(0, 1)
            dbias = rows.sum(0)
            accumulate(pattern.recurrent, rows, dbias, layer.h[:-1])
            if pattern.from_below:
                below = self.layers[depth - 1]
                accumulate(pattern.from_below, rows, dbias, below.h[1:])
                dh_below = state_grads[below.pattern.hidden][1:].flatten(0, 1)
                matmul(rows, inputs[pattern.from_below.weight], dh_below, dh_below)
        return Gradients(dgates, grads)


def fuse_lstm(operator: Recurrence, site: Site) -> Kernel | None:
    """The fused kernel; or None, to leave the step net and its mistakes to the plain path."""
    try:
        patterns = _Recogniser(operator, site.inputs).layers()
    except (_NotAnLstm, LookupError, OperatorError):
        return None
    return _FusedLstm(operator, patterns, site)
