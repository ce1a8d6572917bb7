"""Translating an ONNX model, node by node.

A node that has no translation becomes an operator that does not exist, under a name that says
why. So the net can still be looked at and cut, and all such nodes are reported together.
"""

import functools
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import AttributeProto, NodeProto, TensorProto, helper

from brew.errors import BlobError, FileFormatError
from brew.graph.dynamic_axes import GivenAxes, check_listed_inputs
from brew.importing import onnx_files, onnx_types
from brew.importing.assembly import DATA_TYPES, Assembly, Ref, Unsupported
from brew.importing.finishing import Imported, finished
from brew.importing.nodes import Site, has_translation, translate
from brew.importing.nodes.table import ELEMENT_TYPES, element_type
from brew.importing.roles import tie_to_tables
from brew.proto.files import StrPath, check_names, checked

Scope = MutableMapping[str, Ref]

# The attributes that later opsets take as inputs, in the order of those after the first.
_NOW_INPUTS = {
    "Clip": ("min", "max"),
    "Dropout": ("ratio",),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "TopK": ("k",),
    "Upsample": ("scales",),
    **dict.fromkeys(["Squeeze", "Unsqueeze", "Reduce"], ("axes",)),
}
_CONTROL = ("If", "Loop", "Scan")


def import_onnx(
    source: StrPath | onnx.ModelProto, dynamic_axes: GivenAxes | None = None
) -> Imported:
    path = None if isinstance(source, onnx.ModelProto) else Path(source)
    label = "The ONNX model" if path is None else str(path)
    model = source if isinstance(source, onnx.ModelProto) else onnx_files.read_model(Path(source))
    model = onnx_files.admitted(model, label)
    imported = _Translator(model, path, label).whole(dynamic_axes or {})
    checked(imported.net, label)
    return imported


class _Translator:
    def __init__(self, model: onnx.ModelProto, path: Path | None, label: str) -> None:
        self._model, self._label, self._name = model, label, path.stem if path else "onnx"
        self._assembly, self._tensors = Assembly(), onnx_files.Tensors(path, label)
        # The type that the file gives a blob, where no tensor here has that type.
        self._declared: dict[Ref, int] = {}
        self._named: set[Ref] = set()
        self._lacks_something = False
        self._is_from_torch = model.producer_name == "pytorch" and bool(model.graph.initializer)
        self._infos = {
            each.name: each.type for each in (*model.graph.value_info, *model.graph.output)
        }

    def whole(self, dynamic_axes: GivenAxes) -> Imported:
        graph, assembly, scope = self._model.graph, self._assembly, dict[str, Ref]()
        stored = {each.name for each in graph.initializer}
        infos = [each for each in graph.input if each.name not in stored]
        check_names((each.name for each in (*graph.input, *graph.output)), self._label)
        inputs = {each.name: Ref(assembly, each.name) for each in infos}
        check_listed_inputs(dynamic_axes, inputs)
        shapes = []
        for info in infos:
            scope[info.name], shape = self._input(inputs[info.name], info.type, dynamic_axes)
            shapes.append(shape)
        self._named.update(scope.values())
        results = self._graph(graph, scope, onnx_files.opsets_of(self._model).get("", 1))
        for shape in shapes if not assembly.fixes_batch else ():
            shape[:1] = [-1] * len(shape[:1])
        outputs = {
            info.name: inputs.get(info.name) or self._output(info, y)
            for info, y in zip(graph.output, results, strict=True)
        }
        return finished(self._name, assembly.body, [*inputs.values()], [*outputs.values()])

    def _input(
        self, x: Ref, kind: onnx.TypeProto, dynamic_axes: GivenAxes
    ) -> tuple[Ref, list[int]]:
        """The blob after its check, and the check's own list of sizes."""
        self._assembly.scope, number = x.name, kind.tensor_type.elem_type
        if number not in ELEMENT_TYPES:
            return self._typed(
                self._missing("ai.onnx.input", _type_fault(kind), [x], 1)[0], kind
            ), []
        declared, freed = onnx_types.shape_of(kind), dynamic_axes.get(x.name, ())
        sizes = [size or -1 for size in declared or ()]
        names = [
            each.dim_param if each.dim_param.isidentifier() else ""
            for each in kind.tensor_type.shape.dim
        ]
        for axis in freed:
            if not -len(sizes) <= axis < len(sizes):
                raise BlobError(
                    f"dynamic_axes lists axis {axis} of {x.name!r}, which has {len(sizes)}."
                )
            sizes[axis], names[axis] = -1, freed[axis] if isinstance(freed, Mapping) else ""
        x.dtype, shape = ELEMENT_TYPES[number], None if declared is None else sizes
        y = x.op(
            "ExpectShape",
            shape=shape,
            names=names if any(names) else None,
            dtype=DATA_TYPES[x.dtype],
        )
        # int32 passes for int64.
        y.dtype = torch.int32 if x.dtype == torch.int64 else x.dtype
        y = self._typed(y.to(element_type(number)), kind)
        y.shape = (
            None
            if declared is None
            else tuple(n if at and n > 0 else None for at, n in enumerate(sizes))
        )
        return y, sizes

    def _output(self, info: onnx.ValueInfoProto, y: Ref) -> Ref:
        self._assembly.scope = info.name
        if info.type.tensor_type.elem_type == TensorProto.FLOAT16:
            y = y.to(torch.float16)
        if y.held is None and y.name == info.name:
            return y
        self._assembly.write("Copy", [y], [result := Ref(self._assembly, info.name)])
        return result

    def _graph(self, graph: onnx.GraphProto, scope: Scope, opset: int) -> list[Ref]:
        for tensor in graph.initializer:
            scope[tensor.name] = self._tensor(tensor.name, tensor, is_own=True)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = self._missing(
                "ai.onnx.initializer", "in sparse form", [], 1
            )[0]
        tables = {
            name for node in graph.node if node.op_type == "Gather" for name in node.input[:1]
        }
        tie_to_tables({each.name: scope[each.name] for each in graph.initializer}, tables, scope)
        for node in graph.node:
            if node.op_type == "Identity" and not tables.isdisjoint([*node.input, *node.output]):
                # Other weights are named twice only for being equal, but a table is tied.
                scope.update(dict.fromkeys(node.output, self._read(scope, "".join(node.input))))
            else:
                self._node(node, scope, opset, is_own=True)
        return [self._read(scope, each.name) for each in graph.output]

    def _subgraph(self, graph: onnx.GraphProto, outer: Scope, opset: int, *given: Ref) -> list[Ref]:
        if len(given) != len(graph.input):
            raise FileFormatError(
                f"{self._label} has a graph {graph.name!r} with the wrong inputs."
            )
        scope, before = ChainMap[str, Ref]({}, outer), self._assembly.scope
        for info, x in zip(graph.input, given, strict=True):
            scope[info.name] = x
            self._named.add(x)
        results, self._assembly.scope = self._graph(graph, scope, opset), before
        return results

    def _read(self, scope: Scope, name: str) -> Ref:
        if name not in scope:
            raise FileFormatError(f"{self._label} reads {name!r} before any node has made it.")
        return scope[name]

    def _tensor(self, name: str, proto: TensorProto, is_own: bool) -> Ref:
        kind = helper.make_tensor_type_proto(proto.data_type, None)
        try:
            tensor = self._tensors.read(proto)
        except Unsupported as reason:
            self._assembly.scope = name
            return self._typed(self._missing("ai.onnx.Constant", str(reason), [], 1)[0], kind)
        may_be_trained = tensor.numel() > 1 or (
            tensor.numel() and name.endswith((".weight", ".bias"))
        )
        is_unsure = is_own and tensor.is_floating_point() and may_be_trained
        x = self._assembly.stored(name, tensor, "unsure" if is_unsure else None)
        self._named.add(x)
        return self._typed(x, kind)

    def _typed(self, y: Ref, kind: onnx.TypeProto | None) -> Ref:
        number = kind.tensor_type.elem_type if kind else 0
        if y.held is None and number in ELEMENT_TYPES:
            y.dtype = element_type(number)
        if kind and y.shape is None:
            y.shape = onnx_types.shape_of(kind)
        if number and number not in ELEMENT_TYPES:
            self._declared[y] = number
        return y

    def _missing(
        self, name: str, reason: str, inputs: Sequence[Ref | None], count: int
    ) -> list[Ref]:
        self._lacks_something = True
        outputs = [self._assembly.variable("missing") for _ in range(count)]
        self._assembly.write(f"{name} {reason}".strip(), [*filter(None, inputs)], outputs)
        return outputs

    def _node(self, node: NodeProto, scope: Scope, opset: int, is_own: bool) -> None:
        """`is_own` unless it is in the body of one of ONNX's functions."""
        check_names([node.op_type, node.domain, *node.input, *node.output], self._label)
        names = list(node.output)
        while names and not names[-1]:
            names.pop()
        if is_own:
            self._assembly.scope = next(filter(None, names), node.op_type)
        inputs = [self._read(scope, name) if name else None for name in node.input]
        types: Mapping[str, onnx.TypeProto] = self._infos if is_own else {}
        try:
            results, types = self._translated(node, inputs, len(names), scope, opset, is_own)
        except Unsupported as reason:
            name = f"{node.domain or 'ai.onnx'}.{node.op_type}"
            inner = [x for graph in onnx_files.subgraphs(node) for x in self._look_into(graph)]
            results = self._missing(name, str(reason), [*inputs, *inner], len(names))
        if len(results) < len(names):
            raise self._invalid(node, "it has too many outputs")
        for name, y in zip(names, results, strict=False):
            if name:
                scope[name] = self._typed(self._renamed(y, name) if is_own else y, types.get(name))

    def _look_into(self, graph: onnx.GraphProto) -> list[Ref]:
        """What a node that has no translation holds, and would not have one either."""
        found = []
        for node in graph.node:
            schema = onnx_types.schema_of(node, onnx.defs.onnx_opset_version())
            is_known = has_translation(node.op_type) or node.op_type == "Constant"
            has_body = schema and (schema.has_function or schema.has_context_dependent_function)
            if onnx_files.domain_of(node.domain) or not (is_known or has_body):
                found += self._missing(f"{node.domain or 'ai.onnx'}.{node.op_type}", "", [], 1)
            found += [x for inner in onnx_files.subgraphs(node) for x in self._look_into(inner)]
        return found

    def _renamed(self, y: Ref, name: str) -> Ref:
        """Floats keep the file's names, so that the net can be cut at any."""
        if y in self._named and y.held is None and y.dtype.is_floating_point:
            source, y = y, y.op("Copy")
            y.shape = source.shape
        if y not in self._named:
            y.name = name
            self._named.add(y)
        return y

    def _translated(
        self,
        node: NodeProto,
        inputs: list[Ref | None],
        count: int,
        scope: Scope,
        opset: int,
        is_own: bool,
    ) -> tuple[list[Ref], Mapping[str, onnx.TypeProto]]:
        site = Site(self._assembly, node.op_type, count, opset)
        is_aten = node.op_type == "ATen" and node.domain in ("", "org.pytorch.aten")
        schema = None if onnx_files.domain_of(node.domain) else onnx_types.schema_of(node, opset)
        if not (schema or is_aten):
            raise Unsupported
        if node.op_type == "Constant":
            return [self._constant(node, is_own)], {}
        given = [onnx_types.type_of(x, self._declared.get(x)) if x else None for x in inputs]
        types: Mapping[str, onnx.TypeProto] = self._infos if is_aten else {}
        if schema and not schema.deprecated and node.op_type not in _CONTROL:
            types = self._types(schema, node, inputs, given, opset)
        attributes = {each.name: self._attribute(each, scope, opset) for each in node.attribute}
        try:
            results = self._by_translation(site, inputs, attributes, [*map(types.get, node.output)])
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise self._invalid(node, error) from error
        if results is not None:
            return results, types
        if not (function := onnx_types.function_body(schema, node, given, opset)):
            raise Unsupported
        inner = {name: x for name, x in zip(function.input, inputs, strict=False) if x}
        for step in function.node:
            step.input[:] = [n if n in inner or n not in function.input else "" for n in step.input]
            self._node(step, inner, onnx_files.opsets_of(function).get("", opset), is_own=False)
        return [inner.get(name) or self._assembly.variable(name) for name in function.output], types

    def _types(
        self, schema: Any, node: NodeProto, inputs: list[Ref | None], given: list[Any], opset: int
    ) -> Mapping[str, onnx.TypeProto]:
        narrow = onnx_files.NARROW_TYPES if node.op_type == "DequantizeLinear" else {}
        for kind in filter(None, given):
            if kind.tensor_type.elem_type not in (*ELEMENT_TYPES, *narrow):
                raise Unsupported(_type_fault(kind))
        try:
            types = onnx_types.output_types(schema, node, inputs, given, opset)
        except onnx_types.INVALID as error:
            if self._lacks_something:
                # The types are guesses from there on, and the cause has been named.
                return self._infos
            raise self._invalid(node, error) from None
        for kind in types.values():
            is_tensor = kind.WhichOneof("value") in (None, "tensor_type")
            if not is_tensor or kind.tensor_type.elem_type not in (0, *ELEMENT_TYPES):
                raise Unsupported(_type_fault(kind))
        return types

    def _by_translation(
        self, site: Site, inputs: list[Ref | None], attributes: dict[str, Any], types: list[Any]
    ) -> list[Ref] | None:
        if not has_translation(site.op_type):
            return None
        inputs = inputs.copy()
        family = "Reduce" if site.op_type.startswith("Reduce") else site.op_type
        for at, name in enumerate(_NOW_INPUTS.get(family, ()), 1):
            if name in attributes:
                inputs += [None] * (at + 1 - len(inputs))
                value = [attributes.pop(name)] if name == "k" else attributes.pop(name)
                inputs[at] = self._assembly.constant(value, None if value != [] else torch.int64)
        # torch does next to nothing with uint16.
        if site.op_type != "QuantizeLinear":
            inputs = [x.to(torch.int32) if x and x.dtype == torch.uint16 else x for x in inputs]
        results = translate(site, inputs, attributes)
        for at, kind in enumerate(types[: len(results or ())]):
            if results and kind and kind.tensor_type.elem_type == TensorProto.UINT16:
                results[at] = results[at].op("Cast", to=DATA_TYPES[torch.uint16])
        return results

    def _constant(self, node: NodeProto, is_own: bool) -> Ref:
        if len(node.attribute) != 1 or len(node.output) != 1:
            raise self._invalid(node, "it needs one attribute and one output")
        (attribute,) = node.attribute
        if attribute.name in ("sparse_value", "value_string", "value_strings"):
            raise Unsupported(f"with the attribute {attribute.name}")
        value = helper.get_attribute_value(attribute)
        if not isinstance(value, TensorProto):
            number = TensorProto.INT64 if "int" in attribute.name else TensorProto.FLOAT
            dims, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
            value = helper.make_tensor("", number, dims, values)
        name = node.output[0] if is_own else f"{self._assembly.scope}/constant"
        x = self._tensor(name, value, is_own)
        # torch's exporter spells out ones and zeros for a layer that has no weights.
        if self._is_from_torch and x.role and x.held is not None and x.held.min() == x.held.max():
            x.role = None
        return x

    def _attribute(self, attribute: AttributeProto, scope: Scope, opset: int) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return functools.partial(self._subgraph, value, scope, opset)
        if isinstance(value, TensorProto):
            return self._tensors.read(value)
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _invalid(self, node: NodeProto, reason: object) -> FileFormatError:
        call = f"{node.op_type}({', '.join(node.input)}) -> {', '.join(node.output)}"
        return FileFormatError(
            f"{self._label} has a node that is not valid, {call!r:.200}: {reason}"
        )


def _type_fault(kind: onnx.TypeProto) -> str:
    if kind.HasField("tensor_type"):
        return f"on {onnx_files.type_name(kind.tensor_type.elem_type)}"
    return f"on a {(kind.WhichOneof('value') or 'typeless value').removesuffix('_type')}"
