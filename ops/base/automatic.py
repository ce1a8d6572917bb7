"""The gradient of all operators that have no written one, from torch's autograd.

A pure operator is run again for it. Any other might then draw or count differently, so it gains
a last output: a tape of the run that it made.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import (
    TAPED_INPUTS,
    GradientOperator,
    Operator,
    as_list,
    instantiate,
    register,
)
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec
from brew.proto.arguments import argument_value, set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import all_nets


class AutogradTape(NamedTuple):
    """One run of an operator, with autograd's graph between its inputs and outputs."""

    inputs: list[Any]
    outputs: list[Any]

    @staticmethod
    @torch.inference_mode(False)
    def of(operator: Operator, blobs: Sequence[Any], varying: Sequence[int]) -> "AutogradTape":
        # Autograd records nothing in inference mode, and refuses the tensors that were made there.
        inputs = list(map(_ordinary, blobs))
        for at in varying:
            if isinstance(inputs[at], Tensor) and inputs[at].is_floating_point():
                inputs[at] = inputs[at].detach().requires_grad_()
        with torch.enable_grad():
            return AutogradTape(inputs, as_list(operator.run(*operator.spread(inputs))))

    @torch.inference_mode(False)
    def gradients(
        self, sources: Sequence[int], targets: Sequence[int], output_grads: Sequence[Tensor]
    ) -> list[Tensor]:
        varying = [at for at in sources if self.inputs[at].requires_grad]
        grads: dict[int, Tensor | None] = {}
        with torch.enable_grad():
            product = sum(
                (self.outputs[target] * _ordinary(grad)).sum()
                for target, grad in zip(targets, output_grads, strict=True)
            )
            if varying and isinstance(product, Tensor) and product.requires_grad:
                leaves = [self.inputs[at] for at in varying]
                found = torch.autograd.grad(product, leaves, retain_graph=True, allow_unused=True)
                grads.update(zip(varying, found, strict=True))
        return [
            torch.zeros_like(self.inputs[at]) if (grad := grads.get(at)) is None else grad
            for at in sources
        ]


_TAPE = Spec((), opaque=f"a {AutogradTape.__name__}")


def _ordinary(blob: Any) -> Any:
    return blob.clone() if isinstance(blob, Tensor) and blob.is_inference() else blob


def _copy(blob: Any) -> Any:
    return blob.detach().clone() if isinstance(blob, Tensor) else blob


@register("inputs:any* -> grads*")
class AutoGradient(GradientOperator):
    """Runs the operator in `forward` again under torch's autograd.

    It takes that operator's inputs, then the gradients of its outputs `targets`, and gives the
    gradients of its inputs `sources`.
    """

    forward: NetDef
    sources: tuple[int, ...]
    targets: tuple[int, ...]

    def setup(self) -> None:
        self.check_argument("forward", len(self.forward.op) == 1, "a net of one operator")
        self._operator = instantiate(self.forward.op[0])
        self._input_count = len(self._operator.input_names)

    def setting_positions(self) -> list[int]:
        return self._operator.setting_positions()

    def infer(self, *specs: Spec) -> list[Spec]:
        outputs = self._operator.output_specs(specs[: self._input_count])
        for target, grad in zip(self.targets, specs[self._input_count :], strict=True):
            grad.expect_like(outputs[target])
        return [specs[source].like() for source in self.sources]

    def run(self, *blobs: Any) -> list[Tensor]:
        self._operator.device, self._operator.host = self.device, self.host
        tape = AutogradTape.of(self._operator, blobs[: self._input_count], self.sources)
        return tape.gradients(self.sources, self.targets, blobs[self._input_count :])


@register("tape:any inputs:any* -> grads*")
class TapeGradient(GradientOperator):
    """The gradients of an operator's inputs `sources`, from the tape of its run.

    After the tape it takes those inputs, and then the gradients of the outputs `targets`.
    """

    sources: tuple[int, ...]
    targets: tuple[int, ...]

    def infer(self, tape: Spec, *specs: Spec) -> list[Spec]:
        if tape != _TAPE:
            tape.fail("the tape that a differentiated operator leaves")
        return [spec.like() for spec in specs[: len(self.sources)]]

    def run(self, tape: AutogradTape, *blobs: Any) -> list[Tensor]:
        output_grads = blobs[len(self.sources) :]
        for target, grad in zip(self.targets, output_grads, strict=True):
            Spec.of(grad, f"the gradient of output {target}").expect_shape(
                tape.outputs[target].shape
            )
        return tape.gradients(self.sources, self.targets, output_grads)


class Taping(Operator):
    """What `instantiate` makes of an operator that has gained a tape."""

    signature = Signature.parse("inputs:any* -> outputs:any*")
    pure = False

    def __init__(self, definition: OperatorDef) -> None:
        super().__init__(definition)
        plain = copy.deepcopy(definition)
        remove_tape(plain)
        self._operator = own = instantiate(plain)
        self._varying = next(
            list(argument_value(each)) for each in definition.arg if each.name == TAPED_INPUTS
        )
        self.input_names, self.input_slots = own.input_names, own.input_slots
        for name in ("keeps_storage", "narrows", "widens", "fixed_device", "stands_alone"):
            setattr(self, name, getattr(own, name))

    def _own(self) -> Operator:
        own = self._operator
        own.host, own.device, own.storage = self.host, self.device, self.storage
        return own

    def output_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        self._operator.storage = self.storage
        return [*self._operator.output_specs(inputs), _TAPE]

    @torch.inference_mode(False)
    def run(self, *arguments: Any) -> list[Any]:
        own, count = self._own(), self.output_count - 1
        if not self.wanted[-1]:
            return [*as_list(own.run(*arguments))[:count], None]
        # The tape outlives the memory of the blobs, which a plan uses again.
        given = zip(arguments, own.input_slots, strict=True)
        inputs = [_copy(blob) for blob, (_, at) in given if at is not None]
        tape = AutogradTape.of(own, inputs, self._varying)
        return [*map(_copy, tape.outputs[:count]), tape]

    def gradient(self, backward: Backward) -> None:
        backward.emit_from_tape(self._varying, backward.outputs[-1])

    def switch_to_test_mode(self) -> None:
        remove_tape(self.definition)
        instantiate(self.definition).switch_to_test_mode()


def remove_tape(definition: OperatorDef) -> None:
    if any(argument.name == TAPED_INPUTS for argument in definition.arg):
        del definition.output[-1]
        set_arguments(definition, **{TAPED_INPUTS: None})


def remove_tapes(net: NetDef) -> None:
    """Edit a net for a use in which nothing reads them."""
    for each in all_nets(net):
        for definition in each.op:
            remove_tape(definition)
