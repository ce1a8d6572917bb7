"""Caffe2's ONNX exporter, which forwards to `Predictor.to_onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from brew.errors import BlobError, optional_module
from brew.graph.blob import blob_name
from brew.graph.net import definition_of, origins_of
from brew.graph.slots import parameter_blobs
from brew.ops.base.nesting import net_access
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.serving.predictor import standing_alone
from brew.runtime.serving.served import served
from brew.runtime.serving.trust import refuse_writing
from brew.runtime.store import AnyNet, Workspace, shallow_enough

__all__ = [
    "Caffe2Frontend",
    "caffe2_init_net_to_initializer",
    "caffe2_net_to_onnx_graph",
    "caffe2_net_to_onnx_model",
]

_onnx = optional_module("onnx", extra="onnx")

ValueInfo = Mapping[Any, tuple[int, Sequence[int]]]


def caffe2_net_to_onnx_model(
    predict_net: AnyNet,
    init_net: AnyNet | None = None,
    value_info: ValueInfo | None = None,
    *,
    trusted: bool = False,
) -> Any:
    """An `onnx.ModelProto`. `value_info` has `(onnx.TensorProto.FLOAT, shape)` for each input."""
    init = definition_of(shallow_enough(init_net or NetDef()))
    net = definition_of(predict := shallow_enough(predict_net))
    given = {blob_name(name): info for name, info in (value_info or {}).items()}
    filled = {name for op in init.op for name in op.output}
    # It may also describe outputs, and weights that the init net makes.
    read = set(net_access(net).reads) - (filled & parameter_blobs(net))
    example = {
        name: np.zeros(shape, _onnx.helper.tensor_dtype_to_np_dtype(element_type))
        for name, (element_type, shape) in given.items()
        if name in read
    }
    model = served(init, net, list(example), None)
    if missing := sorted(set(net_access(model.net).reads) - filled - example.keys()):
        raise BlobError(f"value_info needs (element type, shape) for the inputs {missing}.")
    if not trusted:
        refuse_writing({"the init net": model.init, "the predict net": model.net})
    return standing_alone(model, "cpu", {}, origins_of(predict)).to_onnx(None, example)


def caffe2_net_to_onnx_graph(
    predict_net: AnyNet,
    init_net: AnyNet | None = None,
    value_info: ValueInfo | None = None,
    *,
    trusted: bool = False,
) -> Any:
    """The graph of `caffe2_net_to_onnx_model`."""
    return caffe2_net_to_onnx_model(predict_net, init_net, value_info, trusted=trusted).graph


def caffe2_init_net_to_initializer(init_net: AnyNet, *, trusted: bool = False) -> list[Any]:
    """An `onnx.TensorProto` for each blob that the net makes."""
    if not trusted:
        refuse_writing({"the init net": definition_of(shallow_enough(init_net))})
    workspace = Workspace()
    workspace.run_once(init_net)
    return [_onnx.numpy_helper.from_array(workspace.fetch(name), name) for name in workspace.blobs]


class Caffe2Frontend:
    """The functions of this module, as Caffe2 also offers them."""

    caffe2_net_to_onnx_model = staticmethod(caffe2_net_to_onnx_model)
    caffe2_net_to_onnx_graph = staticmethod(caffe2_net_to_onnx_graph)
    caffe2_init_net_to_initializer = staticmethod(caffe2_init_net_to_initializer)
