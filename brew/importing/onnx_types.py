"""What ONNX's schemas say of a node: the types of its outputs, and its function body."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from brew.importing.assembly import Ref
from brew.importing.nodes.table import ELEMENT_TYPES
from brew.ops.base.spec import MOST_SIZES

_NUMBERS = {dtype: number for number, dtype in ELEMENT_TYPES.items()}

INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def schema_of(node: onnx.NodeProto, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return None


def type_of(x: Ref, number: int | None = None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(number or _NUMBERS[x.dtype], x.shape)


def shape_of(kind: onnx.TypeProto) -> tuple[int | None, ...] | None:
    """Files spell a size that varies as a name, a formula, nothing, 0 or -1."""
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in kind.tensor_type.shape.dim)


def output_types(
    schema: Any,
    node: onnx.NodeProto,
    inputs: Sequence[Ref | None],
    types: Sequence[onnx.TypeProto | None],
    opset: int,
) -> dict[str, onnx.TypeProto]:
    """It raises one of `INVALID` if the node does not fit its schema."""
    given = {name: kind for name, kind in zip(node.input, types, strict=True) if kind}
    constants = {
        name: numpy_helper.from_array(x.known.numpy())
        for name, x in zip(node.input, inputs, strict=True)
        if x
        and x.known is not None
        and x.known.numel() <= MOST_SIZES
        and not x.dtype.is_floating_point
    }
    opsets = [helper.make_opsetid("", opset)]
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, given, constants, None, opsets)
    except onnx.shape_inference.InferenceError:
        # Shapes need not fit in a branch that is not taken for them.
        for kind in given.values():
            kind.tensor_type.ClearField("shape")
        return onnx.shape_inference.infer_node_outputs(schema, node, given, None, None, opsets)


def function_body(
    schema: Any, node: onnx.NodeProto, types: Sequence[onnx.TypeProto | None], opset: int
) -> onnx.FunctionProto | None:
    """With the node's attributes filled in."""

    def chosen(versions: list[int]) -> int:
        return max((each for each in versions if each <= opset), default=min(versions))

    if versions := schema.context_dependent_function_opset_versions:
        data = schema.get_context_dependent_function_with_opset_version(
            chosen(versions),
            node.SerializeToString(),
            [(kind or onnx.TypeProto()).SerializeToString() for kind in types],
        )
    elif versions := schema.function_opset_versions:
        data = schema.get_function_with_opset_version(chosen(versions))
    else:
        return None
    function = onnx.FunctionProto.FromString(data)
    defaults = (each.default_value for each in schema.attributes.values())
    _fill_in(function.node, {each.name: each for each in (*defaults, *node.attribute) if each.name})
    return function if function.node else None


def _fill_in(nodes: Sequence[onnx.NodeProto], given: dict[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for attribute in list(node.attribute):
            name, source = attribute.name, attribute.ref_attr_name
            if source in given:
                attribute.CopyFrom(given[source])
                attribute.name = name
            elif source:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _fill_in(attribute.g.node, given)
