"""A plan that takes every fusion on offer, and runs each operator by its plain `run`."""

from unittest import mock

from brew.plan.interpreter import check_and_run
from brew.plan.passes import apply_passes
from brew.plan.shaping import Shaped


class _PlainPlan(Shaped):
    def __init__(self, program, blobs, keep, net_name):
        super().__init__(program, blobs, keep, net_name)
        # A region is made only around an operator that lacks a kernel.
        apply_passes(program, lambda node: node.operator.definition.type != "Swish", widens=True)
        self.program = program
        made.update(type(node.operator) for node in program.nodes)

    def run(self, inputs, blobs, record=None):
        held = dict(zip(self.program.inputs.values(), inputs, strict=True))
        for node in self.program.nodes:
            results = check_and_run(node.operator, [held[value] for value in node.inputs])
            held.update(zip(node.outputs, results, strict=True))
        blobs.update({name: held[value] for name, value in self.program.results.items()})
        blobs.update(self._dropped)


# The classes of all operators that such plans have held.
made = set()


def passes_without_kernels():
    """For nets that are created inside this."""
    return mock.patch("brew.plan.stages.Plan", _PlainPlan)
