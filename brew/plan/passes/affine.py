"""Folds batch norms in test mode, and the scales and shifts after them, into what comes before.

The weights stay as they are. The convolution scales its result while that is in the cache, by
factors that cost next to nothing to work out on each run, so they can never be stale.
"""

from brew.ops.base.layout import ImageOperator
from brew.ops.base.spec import Spec
from brew.ops.fused.layers import ChannelAffine, FoldAffine, ScaledConv
from brew.ops.math.arithmetic import Add, Broadcasting, Mul
from brew.ops.nn.conv import Conv
from brew.ops.nn.fused_conv import FusedConv
from brew.ops.nn.norm import SpatialBN
from brew.plan.passes.editing import HasKernel, Uses, absorbing, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value


def fold_batch_norms(program: Program, has_kernel: HasKernel) -> None:
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for node in shaped_nodes(program, SpatialBN, Mul, Add):
        source = uses.private_source(node.inputs[0], (Conv, ChannelAffine))
        if not (source and _is_affine(source) and _continues(node, source)):
            source = None
        if source or (isinstance(node.operator, SpatialBN) and node.operator.is_test):
            folded = _folded(node, source)
            if all(map(has_kernel, folded)):
                changes[node], uses.producer[node.outputs[0]] = folded, folded[-1]
    substitute(program, changes)


def _is_affine(source: Node) -> bool:
    operator = source.operator
    return not isinstance(operator, FusedConv) or (
        not operator.activation and operator.input_slots[3][1] is None
    )


def _continues(node: Node, source: Node) -> bool:
    """Whether the node treats each of the source's channels by a factor and a term."""
    operator, before, x, other = node.operator, source.operator, *(v.spec for v in node.inputs[:2])
    assert isinstance(before, ImageOperator) and x and other
    if x != node.outputs[0].spec:
        return False
    if isinstance(operator, SpatialBN):
        return operator.is_test and operator.order == before.order
    assert isinstance(operator, Broadcasting)
    aligned = operator.aligned_shape(x.shape, other.shape)
    per_channel = before.join_shape(1, before.expect_channels(x), [1] * (x.ndim - 2))
    return (1,) * (x.ndim - len(aligned)) + tuple(aligned) == per_channel


def _folded(node: Node, source: Node | None) -> list[Node]:
    first = source or node
    operator, x = first.operator, node.outputs[0].spec
    assert isinstance(operator, ImageOperator) and x
    factor, term = (Value("", Spec((operator.expect_channels(x),))) for _ in range(2))
    given = [*operator.spread(first.inputs), None, None, None]
    if isinstance(operator, Conv):
        old = [given[4], given[2]]
        folded = new_node(
            first, ScaledConv, [*given[:2], term, None, factor], node.outputs, inherit=operator
        )
    else:
        old = [given[3], given[1]] if source else [None, None]
        folded = new_node(
            first, ChannelAffine, [given[0], term, None, factor], node.outputs, order=operator.order
        )
    own: list[Value | None] = [None] * isinstance(node.operator, Add)
    own = [*own, *node.inputs[1:5], None, None, None][:4]
    epsilon = getattr(node.operator, "epsilon", None)
    folding = new_node(node, FoldAffine, [*old, *own], [factor, term], epsilon=epsilon)
    return [folding, absorbing(folded, node) if source else folded]
