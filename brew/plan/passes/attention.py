"""Recognises attention from its parts: a product, a scale, a mask, a softmax and a product."""

from typing import Any

from brew.ops.fused.attention import Attention
from brew.ops.math.activations import Softmax
from brew.ops.math.arithmetic import Add, AddGradient, Div, Mul
from brew.ops.math.functions import Scale
from brew.ops.nn.linear import BatchMatMul
from brew.plan.passes.editing import HasKernel, Uses, absorbing, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value, spec_of


def fuse_attention(program: Program, has_kernel: HasKernel) -> None:
    if not (products := shaped_nodes(program, BatchMatMul)):
        return
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for last in products:
        chain = _Chain(last, uses)
        is_free = chain.is_whole and changes.keys().isdisjoint(chain.nodes)
        if is_free and has_kernel(fused := chain.fused()):
            changes |= {node: [] for node in chain.nodes} | {last: [fused]}
            chain.hand_over_shapes()
    substitute(program, changes)


class _Chain:
    """Walks back from the second product."""

    def __init__(self, last: Node, uses: Uses) -> None:
        self.nodes, self._uses, self._probabilities = [last], uses, last.inputs[0]
        self._mask: Value | None = None
        self._factor: Value | None = None
        self._arguments: dict[str, Any] = {}
        self.is_whole = self._walk()

    def _walk(self) -> bool:
        uses, p, last = self._uses, spec_of(self._probabilities), self.nodes[0]
        softmax = uses.producer.get(self._probabilities)
        if not (softmax and type(softmax.operator) is Softmax and self._is_plain(last)):
            return False
        readers = uses.readers[self._probabilities]
        if readers[0] is not last or last.inputs[1] is self._probabilities:
            return False
        if p.as_matrix(softmax.operator.axis)[1] != p.shape[-1]:
            return False
        self.nodes.append(softmax)
        node = self._source(softmax.inputs[0])
        if node and type(node.operator) is Add:
            node = self._past_mask(node)
        if node and type(node.operator) in (Scale, Mul, Div):
            node = self._past_scale(node)
        if not (node and self._is_plain(node, may_turn=True)):
            return False
        self.nodes.append(node)
        return spec_of(last.outputs[0]).shape[:-1] == p.shape[:-1]

    @staticmethod
    def _is_plain(node: Node, may_turn: bool = False) -> bool:
        product = node.operator
        if type(product) is not BatchMatMul or min(spec_of(x).ndim for x in node.inputs) < 2:
            return False
        return not product.trans_a and (may_turn or not product.trans_b)

    def _source(self, scores: Value) -> Node | None:
        """The node that makes them, if no other needs more than their shape."""
        uses, p = self._uses, spec_of(self._probabilities)
        node = uses.producer.get(scores)
        if not node or scores in uses.results or not all(x.spec for x in node.inputs):
            return None
        after = uses.position[self.nodes[0]]
        others = [
            reader
            for reader in uses.readers[scores]
            if type(reader.operator) is not AddGradient
            or reader.inputs[0] is scores
            or uses.position[reader] < after
        ]
        return node if len(others) == 1 and spec_of(scores).shape == p.shape else None

    def _beside(self, node: Node, either_way: bool) -> tuple[Node, Value] | None:
        """The source of the operand that holds the scores, and the other operand."""
        for scores, other in [node.inputs, node.inputs[::-1]][: 1 + either_way]:
            source = self._source(scores)
            if source and type(source.operator) in (BatchMatMul, Scale, Mul, Div):
                self.nodes.append(node)
                return source, other
        return None

    def _past_mask(self, add: Node) -> Node | None:
        assert isinstance(add.operator, Add)
        source, self._mask = (add.operator.axis == -1 and self._beside(add, True)) or (None, None)
        return source

    def _past_scale(self, node: Node) -> Node | None:
        if isinstance(node.operator, Scale):
            self.nodes.append(node)
            self._arguments["scale"] = node.operator.scale
            return self._source(node.inputs[0])
        self._arguments["divides"] = divides = type(node.operator) is Div
        source, self._factor = self._beside(node, not divides) or (None, None)
        return source if self._factor and spec_of(self._factor).size == 1 else None

    def fused(self) -> Node:
        last, *others = self.nodes
        first = others[-1]
        assert isinstance(first.operator, BatchMatMul)
        inputs = [*first.inputs, last.inputs[1], self._mask, self._factor]
        outputs, turned = [last.outputs[0], self._probabilities], first.operator.trans_b
        node = new_node(last, Attention, inputs, outputs, trans_b=turned, **self._arguments)
        is_read = not self._uses.is_private(self._probabilities) or bool(self._shape_readers())
        node.operator.wanted[1] = is_read
        return absorbing(node, *others)

    def _shape_readers(self) -> list[tuple[Node, Value]]:
        scores = (node.outputs[0] for node in self.nodes[2:])
        pairs = ((reader, x) for x in scores for reader in self._uses.readers[x])
        return [(reader, x) for reader, x in pairs if reader not in self.nodes]

    def hand_over_shapes(self) -> None:
        """The probabilities stand in for the scores, which are gone."""
        for reader, scores in self._shape_readers():
            reader.inputs = [self._probabilities if x is scores else x for x in reader.inputs]
