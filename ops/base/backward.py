"""The language of gradient rules: operators over symbolic blobs, named later by the walk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from brew.ops.base.operator import TAPED_INPUTS, Operator, operator_class
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

# Given a net and the names of its outputs' gradients, returns the backward net and the name
# of each blob's dense gradient. It may edit the net to preserve what the backward net reads.
Differentiator = Callable[[NetDef, Mapping[str, str]], tuple[NetDef, dict[str, str]]]


@dataclass(eq=False)
class Symbol:
    """One value. Two symbols may ask for the same blob name."""

    name: str


class SparseGradient(NamedTuple):
    """A gradient that is zero outside the rows listed in `indices`."""

    indices: Symbol
    values: Symbol


class Emitted(NamedTuple):
    """An operator whose inputs and outputs have no names yet."""

    definition: OperatorDef
    inputs: Sequence[Symbol]
    outputs: Sequence[Symbol]


def emitted(
    op_type: str,
    inputs: Sequence[Symbol],
    outputs: Sequence[Symbol],
    beside: OperatorDef,
    **arguments: Any,
) -> Emitted:
    """An operator on the same device as `beside`."""
    definition = OperatorDef(type=op_type, name="")
    if beside.HasField("device_option"):
        definition.device_option.CopyFrom(beside.device_option)
    set_arguments(definition, **arguments)
    return Emitted(definition, inputs, outputs)


class Backward:
    """What `Operator.gradient` is given, to describe one operator's gradient."""

    def __init__(
        self,
        operator: Operator,
        inputs: list[Symbol],
        outputs: list[Symbol],
        output_grads: list[Symbol | None],
        differentiate: Differentiator,
    ) -> None:
        self._operator = operator
        self._output_grads = output_grads
        self.inputs = inputs
        self.outputs = outputs
        self.differentiate = differentiate
        self.operators: list[Emitted] = []
        self.input_grads: dict[int, Symbol | SparseGradient] = {}

    def has_output_grad(self, index: int) -> bool:
        return self._output_grads[index] is not None

    def output_grad(self, index: int = 0) -> Symbol:
        """The gradient of an output: zeros if the loss does not depend on it."""
        grad = self._output_grads[index]
        if grad is None:
            grad = self._output_grads[index] = Symbol(f"_{self.outputs[index].name}_zero_grad")
            self.emit("ZerosLike", [self.outputs[index]], [grad])
        return grad

    def input_grad(self, index: int = 0) -> Symbol:
        """A new blob that stands for the gradient of an input. Emit an operator that writes it."""
        grad = self.input_grads[index] = Symbol(f"{self.inputs[index].name}_grad")
        return grad

    def temporary(self, purpose: str) -> Symbol:
        return Symbol(f"_{self.inputs[0].name}_grad_{purpose}")

    def side_output(self, purpose: str) -> Symbol:
        """The operator's second output, which is added if the net left it out."""
        return self.added_output(purpose) if len(self.outputs) < 2 else self.outputs[1]

    def added_output(self, purpose: str) -> Symbol:
        """A new last output of the operator."""
        self.outputs.append(Symbol(f"_{self.outputs[0].name}_{purpose}"))
        return self.outputs[-1]

    def emit(
        self, op_type: str, inputs: Sequence[Symbol], outputs: Sequence[Symbol], **arguments: Any
    ) -> None:
        """Append an operator with just these arguments."""
        step = emitted(op_type, inputs, outputs, self._operator.definition, **arguments)
        step.definition.is_gradient_op = True
        self.operators.append(step)

    def emit_with_arguments(
        self, op_type: str, inputs: Sequence[Symbol], outputs: Sequence[Symbol], **changes: Any
    ) -> None:
        """Append an operator with the forward operator's arguments and engine."""
        self.emit(op_type, inputs, outputs)
        forward, definition = self._operator.definition, self.operators[-1].definition
        definition.arg.extend(forward.arg)
        set_arguments(definition, **changes)
        if forward.engine:
            definition.engine = forward.engine

    def emit_by_slot_names(self, op_type: str) -> None:
        """Append `op_type`, whose slot `X` is the forward slot `X`, and `dX` its gradient."""
        forward, signature = self._operator.signature, operator_class(op_type).signature
        ins = _positions([slot.name for slot in forward.inputs.of_each(len(self.inputs))])
        outs = _positions([slot.name for slot in forward.outputs.of_each(len(self.outputs))])
        inputs: list[Symbol] = []
        for name in (slot.name for slot in signature.inputs.slots):
            inputs += [self.inputs[i] for i in ins.get(name, [])]
            inputs += [self.outputs[i] for i in outs.get(name, [])]
            if name.startswith("d"):
                inputs += [self.output_grad(i) for i in outs.get(name[1:], [])]
        outputs = [
            self.input_grad(i)
            for slot in signature.outputs.slots
            for i in ins.get(slot.name[1:], [])
        ]
        self.emit_with_arguments(op_type, inputs, outputs)

    def emit_automatic(self, sources: Sequence[int] | None = None) -> None:
        """Append an operator that differentiates the plain kernel with torch."""
        slots = [slot for slot, at in self._operator.input_slots if at is not None]
        if sources is None:
            sources = [
                i
                for i, slot in enumerate(slots)
                if slot.kind not in ("int", "sizes", "settings", "any", "shape")
            ]
        targets = self._targets()
        if sources and not self._operator.pure:
            set_arguments(self._operator.definition, **{TAPED_INPUTS: sources})
            self.emit_from_tape(sources, self.added_output("tape"))
        elif sources:
            self.emit(
                "AutoGradient",
                [*self.inputs, *map(self.output_grad, targets)],
                [self.input_grad(i) for i in sources],
                forward=NetDef(op=[self._operator.definition]),
                sources=sources,
                targets=targets,
            )

    def emit_from_tape(self, sources: Sequence[int], tape: Symbol) -> None:
        targets = self._targets()
        self.emit(
            "TapeGradient",
            [tape, *(self.inputs[i] for i in sources), *map(self.output_grad, targets)],
            [self.input_grad(i) for i in sources],
            sources=sources,
            targets=targets,
        )

    def _targets(self) -> list[int]:
        return [i for i, grad in enumerate(self._output_grads) if grad is not None]


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        positions.setdefault(name, []).append(index)
    return positions
