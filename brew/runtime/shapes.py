"""The shapes and types of a net's blobs, from its operators' shape rules and without running it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from brew.errors import OperatorError, warn
from brew.graph.blob import blob_name
from brew.graph.inference import infer_outputs
from brew.graph.net import definition_of, origins_of
from brew.ops.base.operator import CPU
from brew.ops.base.spec import Spec, type_name
from brew.ops.math.cast import torch_dtype
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.tensors import NUMPY_DTYPES
from brew.runtime.current import current_workspace
from brew.runtime.executor import Executor
from brew.runtime.store import AnyNet, as_net

_DATA_TYPES = {dtype.name: data_type for data_type, dtype in NUMPY_DTYPES.items()}
_STRINGS = "a tensor of strings"


def InferShapesAndTypes(
    nets: Iterable[AnyNet],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Each tensor's shape and `core.DataType`, were these nets run in order.

    Blobs whose shapes cannot be told are left out. An operator that refuses its inputs warns.

    Args:
        nets: `Net`s or `NetDef`s.
        blob_dimensions: The inputs' shapes. By default, those of the workspace's blobs.
        nets_proto: Accepted for Caffe2's sake.
        blob_types: The inputs' types. By default float32, or int32 for labels and indices.
    """
    workspace = current_workspace()
    types = {blob_name(blob): data_type for blob, data_type in (blob_types or {}).items()}
    if blob_dimensions is None:
        names = filter(workspace.has_value, list(workspace.blobs))
        specs, untyped = {name: Spec.of(workspace.read(name)) for name in names}, set()
    else:
        given = {blob_name(blob): tuple(map(int, shape)) for blob, shape in blob_dimensions.items()}
        specs = {name: _spec(shape, types.get(name)) for name, shape in given.items()}
        untyped = given.keys() - types.keys()
    for net in map(as_net, nets):
        executor = Executor(definition_of(net), origins_of(net), {}, planned=False, device=CPU)
        for node in executor.program.nodes:
            try:
                infer_outputs(node.operator, specs, untyped)
            except OperatorError as error:
                warn(str(node.located(error)))
    tensors = {name: spec for name, spec in sorted(specs.items()) if spec.opaque in ("", _STRINGS)}
    return (
        {name: list(spec.shape) for name, spec in tensors.items()},
        {name: _data_type(spec) for name, spec in tensors.items()},
    )


def _spec(shape: tuple[int, ...], data_type: int | None) -> Spec:
    if data_type == TensorProto.STRING:
        return Spec(shape, opaque=_STRINGS)
    return Spec(shape, torch_dtype("blob_types", int(data_type or TensorProto.FLOAT)))


def _data_type(spec: Spec) -> int:
    # bfloat16 has no type of its own, and is fetched as float32.
    numeric = _DATA_TYPES.get(type_name(spec.dtype), TensorProto.FLOAT)
    return TensorProto.STRING if spec.opaque else numeric
