"""Reading an ONNX model and its tensors, whoever wrote them."""

import functools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from brew.errors import FileFormatError
from brew.importing.assembly import Unsupported
from brew.importing.nodes.table import ELEMENT_TYPES, element_type
from brew.proto.limits import limits, past_limit, too_deep
from brew.proto.mistaken import ONNX, kind_of_file
from brew.proto.tensors import Array, is_shape_of
from brew.proto.wire import LARGEST_MESSAGE

OLDEST_OPSET = 7
# Functions that call functions can make a small file stand for any number of nodes.
MOST_NODES = 1_000_000

# Weights may be held so, and are then widened.
NARROW_TYPES: dict[int, int] = {
    TensorProto.INT4: TensorProto.INT8,
    TensorProto.UINT4: TensorProto.UINT8,
}


def read_model(path: Path) -> onnx.ModelProto:
    reason = "cut short or damaged"
    if path.stat().st_size <= LARGEST_MESSAGE:
        try:
            model = onnx.ModelProto.FromString(path.read_bytes())
            # The list of opsets comes after the graph.
            if model.graph.output and (model.opset_import or model.ir_version < 3):
                return model
        except DecodeError:
            pass
    if (kind := kind_of_file(path)) not in (None, ONNX) or not path.stat().st_size:
        reason = kind or "empty"
    raise FileFormatError(f"{path} is not an ONNX model in binary form: it is {reason}.")


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in holder.opset_import}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def admitted(model: onnx.ModelProto, source: str) -> onnx.ModelProto:
    """The model in an opset that can be translated, and with its own functions written out."""
    opset, newest = opsets_of(model).get("", 1), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise FileFormatError(
            f"{source} has opset {opset}, and onnx {onnx.__version__} knows those up to {newest}. "
            "Upgrade the package onnx."
        )
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @functools.cache
    def called(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > limits.nesting:
            raise FileFormatError(f"{source} is refused: {too_deep()}.")
        total = 0
        for node in nodes:
            inner = 1 + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            key = node.domain, node.op_type, node.overload
            total += inner * called(key, depth + 1) if key in functions else inner
        return total

    if count(model.graph.node, 0) > MOST_NODES:
        raise FileFormatError(f"{source} is refused: it has more than {MOST_NODES:,} nodes.")
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        if opset < OLDEST_OPSET and any(not domain_of(node.domain) for node in model.graph.node):
            model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:
        raise FileFormatError(f"{source} cannot be brought up to date by onnx: {error}") from None
    return model


def type_name(number: int) -> str:
    known = number in TensorProto.DataType.values()
    return TensorProto.DataType.Name(number).lower() if known else f"type {number}"


class Tensors:
    """Decodes a model's tensors. External data must lie in the model's own folder."""

    def __init__(self, path: Path | None, source: str) -> None:
        self._path, self._source = path, source
        self._files: dict[Path, Array] = {}
        self._unclaimed = 0

    def read(self, proto: TensorProto) -> Tensor:
        number = NARROW_TYPES.get(proto.data_type, proto.data_type)
        if number not in ELEMENT_TYPES:
            raise Unsupported(f"on {type_name(number)}")
        try:
            if not is_shape_of(proto.dims, math.prod(proto.dims)):
                raise ValueError(f"its shape is {tuple(proto.dims)}")
            is_outside = proto.data_location == TensorProto.EXTERNAL
            array = self._external(proto) if is_outside else numpy_helper.to_array(proto)
        except (ValueError, TypeError) as error:
            raise FileFormatError(
                f"{self._source} has a damaged tensor {proto.name!r}: {error}."
            ) from None
        dtype = str(element_type(number)).removeprefix("torch.")
        return torch.from_numpy(np.array(array, dtype))

    def _external(self, proto: TensorProto) -> Array:
        entries = {each.key: each.value for each in proto.external_data}
        data, start = self._file(entries.get("location", "")), int(entries.get("offset", 0))
        dtype, count = helper.tensor_dtype_to_np_dtype(proto.data_type), math.prod(proto.dims)
        size = -(-count // 2) if proto.data_type in NARROW_TYPES else count * dtype.itemsize
        if not 0 <= start <= len(data) - size or int(entries.get("length", size)) != size:
            raise ValueError(f"{entries['location']} is cut short, or belongs to another model")
        # Tensors may all name the same bytes.
        self._unclaimed -= size
        if -self._unclaimed > limits.model_bytes:
            excess = past_limit("model_bytes", -self._unclaimed)
            raise FileFormatError(f"The tensors of {self._source} exceed its files by {excess}.")
        inline = TensorProto(dims=proto.dims, data_type=proto.data_type)
        if proto.data_type in NARROW_TYPES:
            inline.raw_data = data[start : start + size].tobytes()
            return numpy_helper.to_array(inline)
        return data[start : start + size].view(dtype).reshape(proto.dims)

    def _file(self, location: str) -> Array:
        if self._path is None:
            raise FileFormatError("The model's weights are in other files: pass the model's path.")
        file = (self._path.parent / location).resolve()
        # In Hugging Face's cache, the model and its data are both links into another folder.
        beside = file.parent == self._path.resolve().parent and ".." not in Path(location).parts
        if not (file.is_relative_to(self._path.parent.resolve()) or beside):
            raise FileFormatError(
                f"{self._source} keeps weights in {location!r}, which lies outside its folder."
            )
        if not file.is_file():
            raise FileFormatError(
                f"{self._source} keeps weights in {location!r}, which is missing."
            )
        if file not in self._files:
            size = file.stat().st_size
            self._files[file] = np.memmap(file, mode="r") if size else np.empty(0, np.uint8)
            self._unclaimed += size
        return self._files[file]
