"""From a finished `Graph` to ONNX's messages and files."""

import glob
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from onnx import helper, numpy_helper

from brew.autodiff.naming import FreshNames
from brew.errors import BrewError
from brew.onnx.graph import OPSETS, Body, Node, element_type
from brew.onnx.value import Value, Wire
from brew.proto.files import replacing
from brew.proto.tensors import Array

Dims = Sequence[int | str | None]

# protobuf allows a message 2 GiB. Weights past this go into a second file.
MOST_INLINE_BYTES = 2**31 - 2**26
# Inference needs the constants that hold shapes to be in the model itself.
_SMALL_BYTES = 1024


class _Writer:
    def __init__(self) -> None:
        self.names: dict[Wire, str] = {}
        # To ONNX, an empty name means an absent value.
        self._fresh = FreshNames([""])

    def name(self, wire: Wire | None) -> str:
        if wire is None:
            return ""
        if wire not in self.names:
            self.names[wire] = self._fresh.claim(wire.name)
        return self.names[wire]

    def info(self, value: Value, dims: Mapping[Wire, Dims]) -> onnx.ValueInfoProto:
        shape = dims.get(value.wire, value.known_shape)
        return helper.make_tensor_value_info(
            self.name(value.wire), element_type(value.dtype), shape
        )

    def graph(self, body: Body, name: str, dims: Mapping[Wire, Dims]) -> onnx.GraphProto:
        # The inputs and outputs have the first claim to their names.
        inputs = [self.info(value, dims) for value in body.inputs]
        outputs = [self.info(value, dims) for value in body.outputs]
        return helper.make_graph(list(map(self.node, body.nodes)), name, inputs, outputs)

    def node(self, node: Node) -> onnx.NodeProto:
        inputs, outputs = list(map(self.name, node.inputs)), list(map(self.name, node.outputs))
        attributes: dict[str, Any] = {
            key: self.graph(each, f"{outputs[0]}/{key}", {}) if isinstance(each, Body) else each
            for key, each in node.attributes.items()
        }
        return helper.make_node(node.op_type, inputs, outputs, name=outputs[0], **attributes)


def _prune(body: Body, needed: set[Wire | None]) -> None:
    """Drop the nodes that no output needs, and note in `needed` what the rest read."""
    needed.update(value.wire for value in body.outputs)
    kept = []
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
            for attribute in node.attributes.values():
                if isinstance(attribute, Body):
                    _prune(attribute, needed)
    body.nodes = kept[::-1]


def finish(body: Body, name: str, dims: Mapping[Wire, Dims], path: Path | None) -> onnx.ModelProto:
    """The model, which is also written to `path`. `dims` names the dynamic axes."""
    _prune(body, set())
    writer = _Writer()
    model = helper.make_model_gen_version(
        writer.graph(body, name, dims), opset_imports=OPSETS, producer_name="brewnet"
    )
    arrays = {
        name: wire.constant.contiguous().numpy()
        for wire, name in writer.names.items()
        if wire.constant is not None
    }
    too_large = sum(array.nbytes for array in arrays.values()) > MOST_INLINE_BYTES
    if too_large and path is None:
        raise BrewError("The weights are past the 2 GiB that one ONNX message holds: give a path.")
    if not too_large:
        model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in arrays.items())
    if path is not None and too_large:
        _write_with_data(model, arrays, path)
    elif path is not None:
        with replacing(path) as file:
            file.write(model.SerializeToString())
    return model


def _write_with_data(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    """Whenever the process is killed, the file at `path` names the weights that belong to it."""
    data = path.with_name(f"{path.name}.data")
    # Two files cannot be replaced at once, so the model first moves to weights of another name.
    interim = [data.with_name(f"{data.name}.{secrets.token_hex(4)}.interim")] * data.exists()
    for target in (*interim, data):
        del model.graph.initializer[:]
        with replacing(path) as file, replacing(target) as weights:
            for name, array in arrays.items():
                if array.nbytes < _SMALL_BYTES:
                    model.graph.initializer.append(numpy_helper.from_array(array, name))
                    continue
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
                _store_outside(tensor, array.data, weights, target.name)
            file.write(model.SerializeToString())
            file.flush()
    for stale in path.parent.glob(f"{glob.escape(data.name)}.????????.interim"):
        stale.unlink()


def _store_outside(tensor: onnx.TensorProto, data: memoryview, file: BinaryIO, name: str) -> None:
    # ONNX's own helper wants the bytes in the message first, which may not fit there.
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": name, "offset": file.tell(), "length": data.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(data)
