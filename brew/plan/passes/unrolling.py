"""Writes any step net out once per step, so that its operators are planned like all others.

The gradient is written out too, with one product over all steps for each `FC`'s weights.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast

import torch

from brew.errors import BrewError, OperatorError
from brew.ops.base.operator import CPU, Operator, WorkspaceOperator
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.fused.recurrent_layers import InitialGradient, Steps
from brew.ops.math.arithmetic import Add, Sum
from brew.ops.math.cast import Copy
from brew.ops.nested.recurrent import RecurrentNetwork, RecurrentNetworkGradient, Replay
from brew.ops.nested.recurrent_arguments import Recurrence
from brew.ops.nn.conv import Conv
from brew.ops.nn.linear import FCGradient
from brew.ops.tensor.concat import Concat
from brew.plan.passes.constants import as_constant, fold_constants
from brew.plan.passes.dead_code import remove_dead_code
from brew.plan.passes.editing import HasKernel, Uses, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value, spec_of
from brew.proto.caffe2_pb2 import NetDef

# Of steps times operators. A longer recurrence would take too long to plan, and is interpreted.
MOST_NODES = 20_000

_Scope = dict[str, Value]


class _Nesting(Protocol):
    def nested(self, net: NetDef, device: torch.device) -> Program: ...


class _Unfit(Exception):
    """The interpreter is to run this recurrence, and to report whatever is wrong with it."""


def unroll_recurrences(program: Program, has_kernel: HasKernel) -> None:
    if not (found := shaped_nodes(program, RecurrentNetwork)):
        return
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for node in found:
        tape = node.outputs[-1]
        try:
            unrolled = _Unrolled(node, uses.readers[tape], is_kept=tape in uses.results)
            own = {node: unrolled.forward()}
            changes |= own | {reader: unrolled.backward(reader) for reader in uses.readers[tape]}
        except (_Unfit, ShapeUnknown, BrewError):
            continue
    if changes:
        substitute(program, changes)
        remove_dead_code(program)
        fold_constants(program)


def _expect(holds: object) -> None:
    if not holds:
        raise _Unfit


@dataclass(eq=False)
class _InStep(Node):
    """A profile counts it as a part of the recurrence, and its errors name both operators."""

    written: Node = field(kw_only=True)

    def located(self, error: Exception) -> OperatorError:
        return super().located(self.written.located(error))


class _Writer:
    """Appends nodes that are blamed on one operator. Their values have no name in the workspace."""

    def __init__(self, like: Node) -> None:
        self.like, self.nodes = like, list[Node]()
        # Each node that has been written, by the step net's node and what it read.
        self._written: dict[tuple[Any, ...], Node] = {}
        self._specs: dict[tuple[Any, ...], list[Spec]] = {}
        self._zeros: dict[Spec, Value] = {}

    def add(self, kind: type[Operator], inputs: Sequence[Value], spec: Spec, **given: Any) -> Value:
        self.nodes.append(new_node(self.like, kind, inputs, [Value("", spec.like())], **given))
        return self.nodes[-1].outputs[0]

    def copy(self, value: Value, output: Value) -> None:
        _expect(value.spec == output.spec)
        self.nodes.append(new_node(self.like, Copy, [value], [output]))

    def constant(self, content: Any, output: Value | None = None) -> Value:
        output = output or Value("", Spec.of(content).like())
        self.nodes.append(as_constant(replace(self.like, outputs=[output]), [content]))
        return output

    def total(self, terms: Sequence[Value], spec: Spec) -> Value:
        _expect(all(term.spec == spec for term in terms))
        if terms:
            return self.add(Sum, terms, spec) if len(terms) > 1 else terms[0]
        if spec not in self._zeros:
            self._zeros[spec] = self.constant(torch.zeros(spec.shape))
        return self._zeros[spec]

    def step_of(self, sequence: Value, t: int) -> Value:
        spec = spec_of(sequence)
        _expect(spec.ndim and t < spec.shape[0])
        return self.add(Steps, [sequence], spec.like((1, *spec.shape[1:])), first=t)

    def joined(self, parts: Sequence[Value]) -> Value:
        spec = spec_of(parts[0])
        return self.add(
            Concat, parts, spec.like((len(parts) * spec.shape[0], *spec.shape[1:])), axis=0
        )

    def run(self, step: Program, scope: _Scope) -> dict[Value, Node]:
        """One step, which leaves its blobs in `scope`. Returns the node that made each."""
        makers: dict[Value, Node] = {}
        for node in step.nodes:
            _expect(all(value.name in scope for value in node.inputs))
            inputs = [scope[value.name] for value in node.inputs]
            key = node, *inputs
            # What is the same in every step is done once.
            if key not in self._written or node.operator.draws_random:
                self._written[key] = self._instance(node, inputs)
            made = self._written[key]
            scope.update(zip((value.name for value in node.outputs), made.outputs, strict=True))
            makers |= dict.fromkeys(made.outputs, made)
        return makers

    def _instance(self, node: Node, inputs: list[Value]) -> Node:
        specs = list(map(spec_of, inputs))
        if (key := (node, *specs)) not in self._specs:
            self._specs[key] = [replace(x, reader=None) for x in node.operator.output_specs(specs)]
        outputs = [Value("", spec) for spec in self._specs[key]]
        _expect(len(outputs) == len(node.outputs))
        operator = copy.copy(node.operator)
        if isinstance(operator, Conv):
            # `protect_ties` does not look into step nets.
            operator.keeps_ties = True
        blame = self.like.definition, self.like.origin, self.like.net_name
        self.nodes.append(_InStep(operator, inputs, outputs, *blame, written=node))
        return self.nodes[-1]


class _Unrolled:
    def __init__(self, node: Node, readers: Sequence[Node], *, is_kept: bool) -> None:
        assert isinstance(node.operator, RecurrentNetwork)
        self._node, self._operator = node, node.operator
        self._steps, self._batch = spec_of(node.inputs[0]).shape[:2]
        self._step = self._program_of(self._operator, self._operator.step_net)
        # For each step, the blobs that are its own.
        self._records: list[_Scope] = []
        # A gradient in another net runs the steps again, and would draw other numbers.
        _expect(not (is_kept and any(x.operator.draws_random for x in self._step.nodes)))
        self._expect_plain(node)
        for reader in readers:
            _expect(isinstance(reader.operator, RecurrentNetworkGradient))
            self._expect_plain(reader)

    def _expect_plain(self, node: Node) -> None:
        _expect(node.operator.device == CPU)
        for value in (*node.inputs, *node.outputs):
            _expect(value.spec and value.spec.size and value.device == CPU)
            dtype = spec_of(value).dtype
            _expect(dtype == torch.float32 or not dtype.is_floating_point)

    def _program_of(self, operator: Recurrence, net: NetDef) -> Program:
        program = cast(_Nesting, operator.host).nested(net, operator.device)
        _expect(self._steps * len(program.nodes) <= MOST_NODES)
        for each in (node.operator for node in program.nodes):
            special = each.stands_alone or each.ragged or isinstance(each, WorkspaceOperator)
            _expect(each.pure and each.device == CPU and not special)
        return program

    def _state_spec(self, initial: Value) -> Spec:
        return Spec((1, self._batch, spec_of(initial).shape[-1]))

    def forward(self) -> list[Node]:
        operator, inputs, writer = self._operator, self._node.inputs, _Writer(self._node)
        outer = dict(zip(operator.definition.input, inputs, strict=True))
        histories = []
        for state in operator.states:
            spec = self._state_spec(first := inputs[state.initial_input])
            if first.spec != spec:
                first = writer.add(Add, [writer.total([], spec), first], spec)
            histories.append([first])
        for t in range(self._steps):
            scope = outer.copy()
            scope[operator.timestep] = writer.constant(torch.tensor([t], dtype=torch.int32))
            for link in operator.sequence_links:
                scope[link.internal] = writer.step_of(outer[link.external], t)
            for state, history in zip(operator.states, histories, strict=True):
                scope[state.previous] = history[-1]
            writer.run(self._step, scope)
            for state, history in zip(operator.states, histories, strict=True):
                _expect(state.next in scope and scope[state.next].spec == history[0].spec)
                history.append(scope[state.next])
            self._records.append({k: v for k, v in scope.items() if v is not outer.get(k)})
        *outputs, tape = self._node.outputs
        for output, (state_at, offset) in zip(outputs, operator.aliases, strict=True):
            writer.copy(writer.joined(histories[state_at][offset:]), output)
        writer.constant(Replay(operator), tape)
        return writer.nodes

    def backward(self, node: Node) -> list[Node]:
        operator, writer = node.operator, _Writer(node)
        assert isinstance(operator, RecurrentNetworkGradient) and operator.backward_step_net
        step = self._program_of(operator, operator.backward_step_net)
        output_grads, inputs, _ = operator.parts(node.inputs)
        _expect(node.inputs[-1] is self._node.outputs[-1])
        _expect([x.spec for x in inputs] == [x.spec for x in self._node.inputs])
        names = self._operator.definition.input
        outer = dict(zip(names, inputs, strict=True))
        states = {
            f"{x.name}_grad": self._state_spec(inputs[x.initial_input]) for x in operator.states
        }
        # What flows into each entry of a state's history, or with None into the sequence's.
        flows: dict[tuple[str | None, int], list[Value]] = defaultdict(list)
        for grad, output in zip(output_grads, operator.outputs_with_grads, strict=True):
            state_at, offset = operator.aliases[output]
            for at, t in enumerate(range(self._steps + 1)[offset:]):
                flows[list(states)[state_at], t].append(writer.step_of(grad, at))
        grads = operator.param_grads or [f"{names[at]}_grad" for at in operator.param]
        _expect(len(grads) == len(operator.param))
        sums = _ParameterSums(writer, grads, set(inputs))
        for t in reversed(range(self._steps)):
            scope = outer | self._records[t]
            for link in (link for link in operator.backward_links if link.offset):
                _expect(link.external in states)
                terms = flows[link.external, t + 1]
                scope[link.internal] = writer.total(terms, states[link.external])
            makers = writer.run(step, scope)
            for link in operator.backward_links:
                if not link.offset and link.internal in scope:
                    target = link.external if link.external in states else None
                    flows[target, t].append(scope[link.internal])
            sums.add(scope, makers)
        one_step = Spec((1, *spec_of(inputs[0]).shape[1:]))
        results = [
            writer.joined([writer.total(flows[None, t], one_step) for t in range(self._steps)]),
            *sums.totals(),
        ]
        for (name, spec), state in zip(states.items(), operator.states, strict=True):
            total = writer.total(flows[name, 0], spec)
            results.append(
                writer.add(InitialGradient, [total], spec_of(inputs[state.initial_input]))
            )
        for value, result in zip(results, node.outputs, strict=True):
            writer.copy(value, result)
        return writer.nodes


class _ParameterSums:
    """The gradients of the blobs that every step reads."""

    def __init__(self, writer: _Writer, names: Sequence[str], outer: set[Value]) -> None:
        self._writer, self._names, self._outer = writer, names, outer
        self._running: dict[int, Value] = {}
        # For those that an `FCGradient` gives: which of its outputs, and its node in each step.
        self._products: dict[int, list[tuple[int, Node]]] = defaultdict(list)

    def add(self, scope: _Scope, makers: Mapping[Value, Node]) -> None:
        for at, name in enumerate(self._names):
            _expect(name in scope)
            grad, maker = scope[name], makers.get(scope[name])
            if maker and self._is_over_rows(maker) and grad in maker.outputs[:2]:
                self._products[at].append((maker.outputs.index(grad), maker))
            else:
                self._accumulate(at, grad)

    def _is_over_rows(self, node: Node) -> bool:
        if type(operator := node.operator) is not FCGradient:
            return False
        return node.inputs[1] in self._outer and spec_of(node.inputs[0]).axis(operator.axis) > 0

    def _accumulate(self, at: int, grad: Value) -> None:
        terms = [self._running[at], grad] if at in self._running else [grad]
        self._running[at] = self._writer.total(terms, spec_of(grad))

    def totals(self) -> list[Value]:
        writer, wholes = self._writer, dict[tuple[Node, ...], Node]()
        for at, found in self._products.items():
            output, first = found[0]
            if (nodes := tuple(node for _, node in found)) not in wholes:
                x, dy = (writer.joined([node.inputs[i] for node in nodes]) for i in (0, 2))
                outputs = [Value("", value.spec) for value in first.outputs[:2]]
                wholes[nodes] = new_node(
                    first, FCGradient, [x, first.inputs[1], dy], outputs, inherit=first.operator
                )
                writer.nodes.append(wholes[nodes])
            self._accumulate(at, wholes[nodes].outputs[output])
        return [self._running[at] for at in range(len(self._names))]
