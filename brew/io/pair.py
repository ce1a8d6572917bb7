"""The files of an exported folder: two nets, and a database if the weights outgrow protobuf."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import torch

from brew.errors import FileFormatError
from brew.graph.blob import Blob
from brew.graph.slots import parameter_blobs
from brew.io.predictor_file import READER_BLOB
from brew.ops.base.operator import Blobs
from brew.ops.data.blob_records import blob_records
from brew.ops.devices.faults import raise_pending_for
from brew.proto.arguments import argument_value, listed_strings, set_arguments
from brew.proto.atomic import current, replace_together
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.checksums import listed_checksums
from brew.proto.files import StrPath, net_bytes
from brew.proto.reader import DBReader
from brew.proto.stores import MiniDB, write_pairs
from brew.proto.wire import LARGEST_MESSAGE
from brew.runtime.fills import add_fill

INIT_FILE, PREDICT_FILE, WEIGHTS_FILE = "init_net.pb", "predict_net.pb", "init_net.weights.minidb"

# The most that a fill's operators take, beyond their names and values.
_FILL_OVERHEAD = 1000


def fits_in_a_net(weights: Blobs) -> bool:
    return sum(_size_as_fill(name, blob) for name, blob in weights.items()) < LARGEST_MESSAGE


def init_net_for(predict: NetDef, weights: Blobs, computed: Container[Blob]) -> NetDef:
    raise_pending_for(weights.values())
    init = NetDef(name=f"{predict.name}_init")
    if fits_in_a_net(weights):
        for name, blob in weights.items():
            add_fill(init, name, blob)
    else:
        init.op.append(_loading(weights))
    fed = parameter_blobs(predict).intersection(predict.external_input).difference(weights)
    set_arguments(
        init,
        computed_params=[name for name in weights if name in computed] or None,
        fed_params=sorted(fed) or None,
    )
    return init


def write_pair(path: StrPath, predict: NetDef, weights: Blobs, computed: Container[Blob]) -> None:
    init, fits = init_net_for(predict, weights, computed), fits_in_a_net(weights)
    records = (record for name, blob in weights.items() for record in blob_records(name, blob))
    replace_together(
        {
            Path(path, WEIGHTS_FILE): None if fits else lambda file: write_pairs(file, records),
            Path(path, INIT_FILE): lambda file: file.write(net_bytes(init)),
            Path(path, PREDICT_FILE): lambda file: file.write(net_bytes(predict)),
        }
    )


def _size_as_fill(name: str, blob: Any) -> int:
    """An upper bound. Arguments are not packed: each value has a tag, and an integer 10 bytes."""
    if isinstance(blob, torch.Tensor):
        each = 13 if blob.dtype == torch.float64 else 5 if blob.is_floating_point() else 11
        values = each * blob.numel()
    else:
        values = sum(len(text) + 6 for text in blob.flat) if isinstance(blob, np.ndarray) else 0
    return values + 4 * len(name.encode()) + _FILL_OVERHEAD


def _loading(weights: Blobs) -> OperatorDef:
    load = OperatorDef(type="Load", output=weights)
    checksums = listed_checksums(weights) or None
    set_arguments(load, db=WEIGHTS_FILE, db_type=MiniDB.db_type, checksums=checksums)
    return load


def _loads_own_weights(op: OperatorDef) -> bool:
    places = [argument_value(each) for each in op.arg if each.name in ("db", "dbs", "db_type")]
    own = [WEIGHTS_FILE.encode(), MiniDB.db_type.encode()]
    return op.type == "Load" and not op.input and places == own


def present(path: Path) -> Path:
    """The file that counts for `path`: itself, unless an export into its folder was killed."""
    is_ours = path.name in (INIT_FILE, PREDICT_FILE, WEIGHTS_FILE)
    return current(path, path.with_name(PREDICT_FILE)) if is_ours else path


def with_own_weights(init: NetDef, source: Path) -> Blobs:
    """Point a large export's `Load` at the database beside it. Returns the blobs that it needs.

    That file's name is fixed, so an init net cannot choose what is opened.
    """
    if not (loads := list(filter(_loads_own_weights, init.op))):
        return {}
    store = MiniDB(present(source.with_name(WEIGHTS_FILE)))
    if not store.exists():
        raise FileFormatError(f"{source} keeps its weights in {store.name}, which is missing.")
    for load in loads:
        load.input.append(READER_BLOB)
    return {READER_BLOB: DBReader(store, trusted=False)}


def fed_parameters(init: NetDef) -> list[str]:
    """The blobs that look like weights, but that the export was told are inputs."""
    return listed_strings(init, "fed_params")
