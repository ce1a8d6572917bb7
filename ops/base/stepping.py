"""Base of the optimizer steps that the CPU's kernel takes in one pass over memory."""

from collections.abc import Sequence
from typing import ClassVar

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec
from brew.ops.cpu.elementwise import update as cpu
from brew.ops.cpu.site import Layout, Site


class Stepping(Operator):
    grad_input: ClassVar[int]
    # The input that every tensor is laid out like.
    param_input: ClassVar[int]

    def steps_natively(self, inputs: Sequence[Spec]) -> bool:
        return True

    @property
    def takes_decay(self) -> bool:
        """Whether weight decay can be done in the same pass."""
        return True

    def native_step(self, site: Site, layout: Layout, spare: Sequence[int]) -> cpu.Step:
        """Place every output. Those that are new may go over the inputs `spare`."""
        raise NotImplementedError

    def tune_cpu(self, site: Site) -> None:
        if self.steps_natively(site.inputs):
            layout = site.layout(self.param_input)
            grad = site.read(self.grad_input, layout)
            step = self.native_step(site, layout, [self.grad_input])
            cpu.update(site, step, grad, site.inputs[self.param_input].size)
