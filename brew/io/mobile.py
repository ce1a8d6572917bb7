"""A whole net and its parameters as a pair of nets, the way Caffe2's mobile exporter has it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import torch

from brew.errors import BlobError
from brew.graph.blob import Blob, BlobReference, blob_name, blob_names
from brew.graph.net import Net, definition_of, writer
from brew.graph.rewrite import unread_outputs
from brew.graph.slots import parameter_blobs
from brew.io.examples import data_blobs
from brew.ops.base.operator import CPU
from brew.plan.blobs import to_blob
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import copy_of_net, read_from_outside
from brew.runtime.fills import add_fill
from brew.runtime.store import AnyNet, as_net


class BlobSource(Protocol):
    """The module `workspace`, or a workspace object."""

    def FetchBlob(self, name: str, /) -> Any: ...


def present_shape(workspace: BlobSource, name: str) -> tuple[int, ...] | None:
    """None unless the blob now holds an array."""
    with suppress(BlobError):
        if isinstance(blob := workspace.FetchBlob(name), np.ndarray):
            return blob.shape
    return None


def add_tensor(net: NetDef, name: Blob, blob: Any) -> None:
    """Append the operators that fill `name` with an array of any type."""
    add_fill(net, blob_name(name), to_blob(blob_name(name), blob, CPU))


def Export(workspace: BlobSource, net: AnyNet, params: Iterable[Blob]) -> tuple[NetDef, NetDef]:
    """`(init_net, predict_net)` for `net` as it is, with `params` at their present values.

    What else the net needs of the model is stored too, such as batch norm's statistics. All other
    blobs that it reads are its inputs, which the init net fills with a placeholder.
    """
    predict, params = copy_of_net(definition_of(as_net(net))), list(params)
    read = read_from_outside(predict)
    rest = _rest_of_model(predict, params, read)
    stored = blob_names([*params, *(n for n in rest if present_shape(workspace, n) is not None)])
    external = list(dict.fromkeys([*predict.external_input, *read]))
    inputs = [name for name in external if name not in stored]
    init = NetDef(name=f"{predict.name}_init")
    for name in stored:
        add_tensor(init, name, workspace.FetchBlob(name))
    for name in inputs:
        add_fill(init, name, torch.zeros(1, 1, dtype=torch.float32), is_weight=False)
    predict.external_input[:] = [*inputs, *(name for name in external if name in stored)]
    predict.external_output[:] = _outputs(predict)
    return init, predict


def _rest_of_model(net: NetDef, params: list[Blob], read: list[str]) -> list[str]:
    """Blobs in a parameter's slot, and constants from the net that made `params`."""
    makers: set[Net] = {
        maker
        for blob in params
        if isinstance(blob, BlobReference)
        and (maker := blob.Net()) is not None
        and not read_from_outside(definition_of(maker))
    }
    # Scripts also make up their data in the init net.
    data = {op.input[0] for op in net.op if op.input} | data_blobs(net, [], _outputs(net))
    parameters = parameter_blobs(net)
    return [
        name
        for name in read
        if name in parameters
        or (name not in data and any(writer(maker, name) is not None for maker in makers))
    ]


def _outputs(net: NetDef) -> list[str]:
    """Caffe2's outputs in their places, and then those that it loses."""
    read = {name for op in net.op for name in op.input}
    records = {op.output[-1] for op in net.op if op.type == "RecurrentNetwork"}
    unread = [name for name in unread_outputs(net, side_outputs=True) if name not in records]
    return list(dict.fromkeys([*sorted(unread, key=read.__contains__), *net.external_output]))
