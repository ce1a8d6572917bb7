"""Bases of the activations that the CPU's kernels compute, and of their gradients."""

from typing import ClassVar

from brew.ops.base.operator import Operator
from brew.ops.cpu.elementwise import tail as cpu
from brew.ops.cpu.site import Site


class _Native(Operator):
    kind: ClassVar[int]

    def native_activation(self) -> cpu.Activation:
        """Its arguments are the kernel's two numbers, in order."""
        return cpu.Activation(self.kind, *(getattr(self, name) for name in self.arguments))


class NativeActivation(_Native):
    def tune_cpu(self, site: Site) -> None:
        cpu.activate(site, self.native_activation())


class NativeActivationGradient(_Native):
    def tune_cpu(self, site: Site) -> None:
        cpu.differentiate_activation(site, self.native_activation())
