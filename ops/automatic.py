"""The one gradient operator shared by all operators that have no written one."""

from typing import Any

import torch
from torch import Tensor

from brew.ops.base import GradientOperator, as_list, instantiate, register
from brew.ops.spec import Spec
from brew.proto.caffe2_pb2 import NetDef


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
        self._input_count = len(self._operator.definition.input)

    def infer(self, *specs: Spec) -> list[Spec]:
        outputs = self._operator.output_specs(specs[: self._input_count])
        for target, grad in zip(self.targets, specs[self._input_count :], strict=True):
            grad.expect_like(outputs[target])
        return [specs[source].like() for source in self.sources]

    @torch.inference_mode(False)
    def run(self, *given: Any) -> list[Tensor]:
        # Autograd records nothing in inference mode, and refuses the tensors that were made there.
        blobs = [x.clone() if isinstance(x, Tensor) and x.is_inference() else x for x in given]
        inputs: list[Any] = blobs[: self._input_count]
        output_grads = blobs[self._input_count :]
        self._operator.device, self._operator.host = self.device, self.host
        varying = [i for i in self.sources if inputs[i].is_floating_point()]
        for i in varying:
            inputs[i] = inputs[i].detach().requires_grad_()
        with torch.enable_grad():
            outputs = as_list(self._operator.run(*self._operator.spread(inputs)))
            product = sum(
                (outputs[target] * grad).sum()
                for target, grad in zip(self.targets, output_grads, strict=True)
            )
            if isinstance(product, Tensor) and product.requires_grad:
                product.backward(inputs=[inputs[i] for i in varying])
        return [
            torch.zeros_like(inputs[i]) if inputs[i].grad is None else inputs[i].grad
            for i in self.sources
        ]
