"""An optimizer's step that makes its own gradient on the way, and may be skipped."""

from collections.abc import Sequence

import torch
from torch import Tensor

from brew.ops.base.operator import as_list
from brew.ops.base.spec import Spec, as_matrix
from brew.ops.fused.planned import Wrapping
from brew.ops.nn.linear import Sizes


class FusedStep(Wrapping):
    """A `Stepping` operator. Its extras are any of these, which act in this order:

    - `features`, the input of an `FC` with this `axis`. The gradient of that layer's output then
      stands in the place of the weights'.
    - `loss_scale`, which the gradient is divided by.
    - `grad_weight` and `decay`, the two weights of a weight decay.
    - `overflow`. If it is set, the outputs `guarded` are the inputs `unchanged`.
    """

    axis: int = 1
    guarded: tuple[int, ...] = ()
    unchanged: tuple[int, ...] = ()

    def product(self, inputs: Sequence[Spec]) -> Sizes:
        """The sizes of the `FC`."""
        batch, features = self.parts(inputs)[1]["features"].as_matrix(self.axis)
        return Sizes(batch, features, inputs[self.inner.grad_input].size // batch)

    def run(self, *inputs: Tensor) -> list[Tensor]:
        (own, extras), step = self.parts(inputs), self.inner
        grad, param = own[step.grad_input], own[step.param_input]
        if "features" in extras:
            rows = as_matrix(extras["features"], self.axis)
            grad = (grad.reshape(len(rows), -1).T @ rows).reshape(param.shape)
        if "loss_scale" in extras:
            grad = grad / extras["loss_scale"].reshape(())
        if "decay" in extras:
            grad = extras["grad_weight"].reshape(()) * grad + extras["decay"].reshape(()) * param
        own[step.grad_input] = grad
        outputs = as_list(step.run(*step.spread(own)))
        for new, old in zip(self.guarded, self.unchanged, strict=True):
            outputs[new] = torch.where(extras["overflow"].reshape(()), own[old], outputs[new])
        return outputs
