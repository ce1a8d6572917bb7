"""Predictor files: a database that holds a `MetaNetDef`, and then the parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from brew.errors import FileFormatError
from brew.ops.data.blob_records import blob_records, read_blobs
from brew.ops.devices.faults import raise_pending_for
from brew.proto.arguments import listed_strings, set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.checksums import check_stored, listed_checksums
from brew.proto.files import check_names, checked, parse_binary
from brew.proto.metanet_pb2 import MetaNetDef
from brew.proto.stores import Pair, Store

META_BLOB = "!!META_NET_DEF"
READER_BLOB = "!!PREDICTOR_DBREADER"

# The keys of the `MetaNetDef`. A model with a name has it after each, with a `_` between.
GLOBAL_INIT_NET = "GLOBAL_INIT_NET_TYPE"
PREDICT_INIT_NET = "PREDICT_INIT_NET_TYPE"
PREDICT_NET = "PREDICT_NET_TYPE"
PARAMETERS = "PARAMETERS_BLOB_TYPE"
INPUTS = "INPUTS_BLOB_TYPE"
OUTPUTS = "OUTPUTS_BLOB_TYPE"


class Parts(NamedTuple):
    # Loads the parameters from `READER_BLOB`, and gives inputs and outputs a first value.
    init: NetDef
    predict: NetDef
    inputs: list[str]
    outputs: list[str]


def write_predictor_file(store: Store, meta: MetaNetDef, parameters: Mapping[str, Any]) -> None:
    """The `Load` of the parameters in `meta` is given their checksums."""
    raise_pending_for(parameters.values())
    for load in _own_loads(meta):
        stored = {name: parameters[name] for name in load.output if name in parameters}
        set_arguments(load, checksums=listed_checksums(stored) or None)

    def pairs() -> Iterator[Pair]:
        yield from blob_records(META_BLOB, meta.SerializeToString())
        for name, blob in parameters.items():
            yield from blob_records(name, blob)

    store.write(pairs, keep_old=False)


def _own_loads(meta: MetaNetDef) -> list[OperatorDef]:
    operators = (op for entry in meta.nets for op in entry.value.op)
    return [op for op in operators if op.type == "Load" and op.input == [READER_BLOB]]


def check_parameters(store: Store, blobs: Mapping[str, Any]) -> None:
    """Compare what was read from `store` with its checksums, if it is a predictor file."""
    if isinstance(data := blobs.get(META_BLOB), bytes):
        for load in _own_loads(_parsed(data, store)):
            check_stored(blobs, listed_strings(load, "checksums"), store.name)


def read_meta(store: Store) -> MetaNetDef:
    found = read_blobs(store, META_BLOB.__eq__).get(META_BLOB)
    if found is None or not isinstance(found.blob, bytes):
        raise FileFormatError(
            f"{store.name} is a database, but no predictor file: it holds no net. If it is a "
            "checkpoint, pass the net too: brew.load(checkpoint, predict_net)."
        )
    return _parsed(found.blob, store)


def _parsed(data: bytes, store: Store) -> MetaNetDef:
    try:
        meta = parse_binary(MetaNetDef, data, store.name)
    except DecodeError:
        raise FileFormatError(f"{store.name} is damaged: its nets cannot be read.") from None
    names = [name for entry in meta.blobs for name in (entry.key, *entry.value)]
    check_names([*names, *(entry.key for entry in meta.nets)], store.name)
    for entry in meta.nets:
        checked(entry.value, store.name)
    return meta


def read_parts(store: Store) -> Parts:
    return parts_of(read_meta(store), store.name)


def parts_of(meta: MetaNetDef, source: str) -> Parts:
    nets = {entry.key: entry.value for entry in reversed(meta.nets)}
    lists: dict[str, Sequence[str]] = {entry.key: entry.value for entry in reversed(meta.blobs)}
    names = [key.removeprefix(PREDICT_NET) for key in nets if key.startswith(PREDICT_NET)]
    if "" not in names and len(names) != 1:
        raise FileFormatError(f"{source} should hold one predict net, but has {sorted(nets)}.")
    name = min(names)
    init = NetDef()
    for key in (GLOBAL_INIT_NET, PREDICT_INIT_NET):
        init.MergeFrom(nets.get(key + name, NetDef()))
    inputs, outputs = (list(lists.get(key + name, ())) for key in (INPUTS, OUTPUTS))
    return Parts(init, nets[PREDICT_NET + name], inputs, outputs)
