"""Taking from all queues first, so that a net with one before each layer is still one plan."""

from brew.ops.data.blob_queue import DequeueBlobs, SafeDequeueBlobs
from brew.plan.program import Node, Program


def dequeues_first(program: Program) -> list[Node]:
    """The nodes, with each dequeue moved up past those that only compute, and from other blobs."""
    settled: list[Node] = []
    passed: list[Node] = []
    touched: set[str] = set()
    for node in program.nodes:
        names = {value.name for value in (*node.inputs, *node.outputs)}
        if isinstance(node.operator, DequeueBlobs | SafeDequeueBlobs) and touched.isdisjoint(names):
            settled.append(node)
        elif node.operator.stands_alone or any(x.name in program.inputs for x in node.outputs):
            settled += [*passed, node]
            passed, touched = [], set()
        else:
            passed.append(node)
            touched |= names
    return settled + passed
