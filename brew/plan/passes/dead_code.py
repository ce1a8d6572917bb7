"""Drops the work whose results nobody will see."""

from brew.ops.fused.finite import ExpectFinite
from brew.plan.program import Program


def remove_dead_code(program: Program) -> None:
    """Remove operators with no wanted output, and tell the rest which outputs are wanted."""
    live = set(program.results.values())
    needed = []
    for node in reversed(program.nodes):
        node.operator.wanted = [value in live for value in node.outputs]
        has_effect = node.operator.draws_random or isinstance(node.operator, ExpectFinite)
        if has_effect or any(node.operator.wanted):
            live.update(node.inputs)
            needed.append(node)
    program.nodes = needed[::-1]
