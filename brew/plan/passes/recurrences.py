"""Runs a step net that is a stack of LSTM or GRU layers a layer at a time.

Only the recurrent products are left inside the loop over time. Inputs and weight gradients take
one `FC` each for the whole sequence.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec
from brew.ops.fused import recurrent_layers
from brew.ops.fused.layers import Constant
from brew.ops.math.arithmetic import Sum
from brew.ops.nested.cell_units import LSTMUnit
from brew.ops.nested.recurrent import RecurrentNetwork, RecurrentNetworkGradient, Replay
from brew.ops.nn.linear import FC, FCGradient
from brew.ops.tensor.concat import Split
from brew.plan.passes.editing import HasKernel, new_node, shaped_nodes, substitute
from brew.plan.passes.step_patterns import Affine, Layer, recognise
from brew.plan.program import Node, Program, Value, spec_of


def fuse_recurrences(program: Program, has_kernel: HasKernel) -> None:
    stacks: dict[Value, _Stack] = {}
    changes: dict[Node, list[Node]] = {}

    def replaced(node: Node, parts: list[Node]) -> bool:
        layers = (each for each in parts if isinstance(each.operator, recurrent_layers.Layer))
        if all(map(has_kernel, layers)):
            changes[node] = parts
        return node in changes

    for node in shaped_nodes(program, RecurrentNetwork, RecurrentNetworkGradient):
        operator = node.operator
        if isinstance(operator, RecurrentNetwork):
            found = recognise(operator, list(map(spec_of, node.inputs)))
            if found and replaced(node, (stack := _Stack(node, operator, found)).forward()):
                stacks[node.outputs[-1]] = stack
        elif isinstance(operator, RecurrentNetworkGradient):
            own = stacks.get(node.inputs[-1])
            if own and own.is_differentiated_by(node, operator):
                replaced(node, own.backward(node, operator))
    substitute(program, changes)


class _Stack:
    def __init__(self, node: Node, operator: RecurrentNetwork, found: list[Layer]) -> None:
        self._forward, self._operator, self._layers = node, operator, found
        self._inputs = node.inputs
        self._steps, self._batch = spec_of(node.inputs[0]).shape[:2]
        self._histories: dict[int, Value] = {}
        # For each layer, what its gradient reads besides the histories.
        self._saved: list[list[Value]] = []
        self._like, self._nodes = node, list[Node]()

    def _add(
        self,
        kind: type[Operator],
        inputs: Sequence[Value | None],
        *outputs: Value | Spec,
        **arguments: Any,
    ) -> list[Value]:
        values = [Value("", each) if isinstance(each, Spec) else each for each in outputs]
        self._nodes.append(new_node(self._like, kind, inputs, values, **arguments))
        return values

    def _initial(self, state: int) -> Value:
        return self._inputs[self._operator.states[state].initial_input]

    def _over_time(self, state: int, gates: int = 1, extra: int = 0) -> Spec:
        """It follows the sequence into half storage."""
        width = gates * spec_of(self._initial(state)).shape[-1]
        return spec_of(self._inputs[0]).like((self._steps + extra, self._batch, width))

    def _steps_of(self, state: int, first: int) -> Value:
        return self._add(
            recurrent_layers.Steps, [self._histories[state]], self._over_time(state), first=first
        )[0]

    def _common(self, layer: Layer) -> tuple[Value | None, dict[str, Any]]:
        """Its lengths and its arguments."""
        lengths = None if layer.lengths is None else self._inputs[layer.lengths]
        return lengths, {"inherit": layer.unit, "linear_before_reset": layer.linear_before_reset}

    def forward(self) -> list[Node]:
        x = self._inputs[0]
        for depth, layer in enumerate(self._layers):
            is_lstm, state = isinstance(layer.unit, LSTMUnit), layer.states[0]
            gates = self._over_time(state, 4 if is_lstm else 3)
            if layer.from_below:
                below = self._steps_of(self._layers[depth - 1].states[0], 1)
                (x,) = self._add(
                    FC, [below, *(self._inputs[at] for at in layer.from_below)], gates, axis=2
                )
            (lengths, arguments), history = self._common(layer), self._over_time(state, extra=1)
            parameters = [self._inputs[at] for affine in layer.recurrent for at in affine]
            *histories, activated, inner = self._add(
                recurrent_layers.LSTMLayer if is_lstm else recurrent_layers.GRULayer,
                [x, lengths, *parameters, *map(self._initial, layer.states)],
                # The cell adds up over time, so it stays wide.
                *[history, history.wide()][: len(layer.states)],
                gates,
                self._over_time(state),
                **arguments,
            )
            self._histories |= zip(layer.states, histories, strict=True)
            self._saved.append([activated, inner])
        *outputs, tape = self._forward.outputs
        for output, (state, _) in zip(outputs, self._operator.aliases, strict=True):
            first = self._steps + 1 - spec_of(output).shape[0]
            self._add(recurrent_layers.Steps, [self._histories[state]], output, first=first)
        self._add(Constant, [], tape)
        constant = self._nodes[-1].operator
        assert isinstance(constant, Constant)
        constant.results = [Replay(self._operator)]
        return self._nodes

    def is_differentiated_by(self, node: Node, operator: RecurrentNetworkGradient) -> bool:
        inputs = operator.parts(node.inputs)[1]
        specs = [spec_of(value) for value in inputs]
        used = {
            at
            for layer in self._layers
            for affine in (*layer.recurrent, layer.from_below or ())
            for at in affine
        }
        return (
            specs == [spec_of(value) for value in self._inputs]
            and used.issuperset(operator.param)
            and all(
                getattr(operator, name) == getattr(self._operator, name)
                for name in operator.arguments.keys() - {"outputs_with_grads"}
            )
        )

    def backward(self, node: Node, operator: RecurrentNetworkGradient) -> list[Node]:
        self._like, self._nodes = node, []
        output_grads, inputs, _ = operator.parts(node.inputs)
        # What flows into each state's history, and into each input.
        arriving: dict[int, list[Value]] = defaultdict(list)
        grads: dict[int, list[Value]] = defaultdict(list)
        for grad, output in zip(output_grads, operator.outputs_with_grads, strict=True):
            arriving[operator.aliases[output][0]].append(grad)

        def through(affine: Affine, x: Value, dy: Value) -> Value:
            specs = [spec_of(inputs[at]) for at in affine]
            *own, dx = self._add(
                FCGradient, [x, inputs[affine.weight], dy], *specs, spec_of(x).wide(), axis=2
            )
            for at, grad in zip(affine, own, strict=True):
                grads[at].append(grad)
            return dx

        initial_grads = node.outputs[1 + len(operator.param) :]
        for depth, layer in reversed(list(enumerate(self._layers))):
            dgates, flows, products = self._layer_back(layer, self._saved[depth], inputs, arriving)
            for affine, (x, dy) in zip(layer.recurrent, products, strict=True):
                through(affine, x, dy)
            for state, flow in zip(layer.states, flows, strict=True):
                self._add(recurrent_layers.InitialGradient, [flow], initial_grads[state])
            if layer.from_below:
                below = self._layers[depth - 1].states[0]
                arriving[below].append(through(layer.from_below, self._steps_of(below, 1), dgates))
        grads[0].append(dgates)
        for result, at in zip(node.outputs, (0, *operator.param), strict=False):
            self._sum_into(result, grads[at])
        return self._nodes

    def _sum_into(self, output: Value, terms: list[Value]) -> None:
        if len(terms) > 1:
            self._add(Sum, terms, output)
            return
        for node in self._nodes:
            for values in (node.inputs, node.outputs):
                values[:] = [output if value is terms[0] else value for value in values]

    def _layer_back(
        self,
        layer: Layer,
        saved: list[Value],
        inputs: Sequence[Value],
        arriving: dict[int, list[Value]],
    ) -> tuple[Value, list[Value], list[tuple[Value, Value]]]:
        """The gradients of its input and its histories, and each product's input and gradient."""
        state, (gates, inner) = layer.states[0], saved
        history, (lengths, arguments) = self._over_time(state, extra=1).wide(), self._common(layer)
        flows = [
            self._add(
                recurrent_layers.HistoryGradient if arriving[each] else recurrent_layers.NoGradient,
                arriving[each],
                history,
            )[0]
            for each in layer.states
        ]
        given = [
            gates,
            lengths,
            *(inputs[affine.weight] for affine in layer.recurrent),
            self._histories[layer.states[-1]],
            inner,
            *flows,
        ]
        before = self._steps_of(state, 0)
        if isinstance(layer.unit, LSTMUnit):
            dgates, *flows = self._add(
                recurrent_layers.LSTMLayerGradient,
                given,
                spec_of(gates),
                history,
                history,
                **arguments,
            )
            return dgates, flows, [(before, dgates)]
        dgates, flow, dinner = self._add(
            recurrent_layers.GRULayerGradient,
            given,
            spec_of(gates),
            history,
            spec_of(inner),
            **arguments,
        )
        reset, update, candidate = self._add(Split, [dgates], *[spec_of(inner)] * 3, axis=2)
        last = (before, dinner) if layer.linear_before_reset else (inner, candidate)
        return dgates, [flow], [(before, reset), (before, update), last]
