"""Gives a residual sum and an activation to the operator before them, to do while in cache."""

from collections.abc import Callable
from typing import Any

from brew.ops.base.operator import Operator, operator_class
from brew.ops.base.spec import Spec, holds_floats
from brew.ops.fused.layers import (
    ActivatedBatchNorm,
    ActivatedConvTranspose,
    ActivatedFC,
    ActivatedSum,
    ChannelAffine,
)
from brew.ops.math.arithmetic import Add, Sum, SumRelu
from brew.ops.nn.conv import Conv, ConvTranspose
from brew.ops.nn.fused_conv import FusedConv
from brew.ops.nn.linear import FC
from brew.ops.nn.norm import SpatialBN
from brew.ops.nn.with_activation import ACTIVATIONS
from brew.plan.passes.editing import HasKernel, Uses, absorbing, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value, spec_of

# The operators that can take a residual, what they then become, and the place of that input.
_RESIDUALS: dict[type[Operator], tuple[type[Operator], int]] = {
    Conv: (FusedConv, 3),
    ConvTranspose: (ActivatedConvTranspose, 3),
    ChannelAffine: (ChannelAffine, 2),
    SpatialBN: (ActivatedBatchNorm, 5),
}
_OTHERS: dict[type[Operator], type[Operator]] = {
    FC: ActivatedFC,
    Sum: ActivatedSum,
    Add: ActivatedSum,
}


def split_activations(program: Program, has_kernel: HasKernel) -> None:
    """An activation that a `FusedConv`'s kernel cannot do becomes a node, and so a region."""
    changes: dict[Node, list[Node]] = {}
    for node in shaped_nodes(program, FusedConv):
        conv = node.operator
        if type(conv) is FusedConv and conv.activation and not has_kernel(node):
            raw, inputs = [Value("", spec_of(node.outputs[0]).wide())], conv.spread(node.inputs)
            none: Any = {"activation": None, "activation_params": None}
            if has_kernel(plain := new_node(node, FusedConv, inputs, raw, inherit=conv, **none)):
                kind, arguments = (
                    operator_class(conv.activation),
                    dict[str, Any](conv.activation_arguments),
                )
                changes[node] = [plain, new_node(node, kind, raw, node.outputs, **arguments)]
    substitute(program, changes)


def fuse_residuals(program: Program, has_kernel: HasKernel) -> None:
    """`Sum(Conv(...), Z)` becomes a `FusedConv`; a batch norm takes `Z` likewise."""

    def fuse(node: Node, uses: Uses) -> tuple[Node, Node] | None:
        if not (
            isinstance(node.operator, Sum | Add | SumRelu)
            and len(node.inputs) == 2
            and _adds_alike(node)
        ):
            return None
        for own, residual in (node.inputs, node.inputs[::-1]):
            source = _open_source(uses, own, node, tuple(_RESIDUALS))
            if source and _tail_inputs(source)[_residual_form(source)[1]] is None:
                relu = {"activation": "Relu"} if isinstance(node.operator, SumRelu) else {}
                return source, _with_tail(source, node, residual, relu)
        return None

    _fuse_forward(program, has_kernel, fuse)


def fuse_activations(program: Program, has_kernel: HasKernel) -> None:
    """Into a convolution, an `FC`, a batch norm or a sum."""

    def fuse(node: Node, uses: Uses) -> tuple[Node, Node] | None:
        name = node.operator.definition.type
        source = name in ACTIVATIONS and _open_source(
            uses, node.inputs[0], node, (*_RESIDUALS, *_OTHERS)
        )
        if not source or (isinstance(source.operator, Sum | Add) and not _adds_alike(source)):
            return None
        params = [getattr(node.operator, each) for each in ACTIVATIONS[name]] or None
        return source, _with_tail(
            source, node, None, {"activation": name, "activation_params": params}
        )

    _fuse_forward(program, has_kernel, fuse)


def _fuse_forward(
    program: Program, has_kernel: HasKernel, fuse: Callable[[Node, Uses], tuple[Node, Node] | None]
) -> None:
    """`fuse` gives a node's source, and what does the work of both in the node's place."""
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for node in shaped_nodes(program, Operator):
        if (pair := fuse(node, uses)) and has_kernel(pair[1]):
            changes |= {pair[0]: [], node: [pair[1]]}
            # What it was made of is gone, and it has nothing more to take in this pass.
            del uses.producer[node.outputs[0]]
    substitute(program, changes)


def _adds_alike(node: Node) -> bool:
    first = node.inputs[0].spec
    return bool(first and holds_floats(first)) and all(each.spec == first for each in node.inputs)


def _open_source(
    uses: Uses, value: Value, reader: Node, kinds: tuple[type[Operator], ...]
) -> Node | None:
    """The node that makes the value, if it has no activation yet and can wait for the reader."""
    source = uses.private_source(value, kinds)
    if not source or value.spec != reader.outputs[0].spec:
        return None
    layer = source.operator
    if getattr(layer, "activation", None) or (
        isinstance(layer, SpatialBN) and (layer.is_test or layer.pools_batches)
    ):
        return None
    others = (each for output in source.outputs[1:] for each in uses.readers[output])
    return source if all(uses.position[each] > uses.position[reader] for each in others) else None


def _residual_form(source: Node) -> tuple[type[Operator], int]:
    kind, place = next(
        form for base, form in _RESIDUALS.items() if isinstance(source.operator, base)
    )
    return type(source.operator) if isinstance(source.operator, kind) else kind, place


def _tail_inputs(source: Node) -> list[Value | None]:
    """One for each input of the form that takes a residual."""
    kind, place = _residual_form(source)
    inputs = source.operator.spread(source.inputs)
    if type(source.operator) is not kind:
        inputs[place:] = [None]
    return inputs


def _with_tail(source: Node, node: Node, residual: Value | None, arguments: dict[str, Any]) -> Node:
    operator, outputs = source.operator, [node.outputs[0], *source.outputs[1:]]
    if type(operator) in _OTHERS:
        kind, inputs = _OTHERS[type(operator)], list[Value | None](source.inputs)
    else:
        (kind, place), inputs = _residual_form(source), _tail_inputs(source)
        inputs[place] = residual or inputs[place]
    if type(operator) is SpatialBN and (scale := source.inputs[1].spec):
        outputs.append(Value("", Spec((2, scale.size))))
    return absorbing(new_node(source, kind, inputs, outputs, inherit=operator, **arguments), node)
