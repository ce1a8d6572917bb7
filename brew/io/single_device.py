"""From what multi-device training leaves to a pair of nets for one device."""

from collections.abc import Collection
from pathlib import Path

from brew.errors import BlobError, BrewError
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.net import Net, definition_of
from brew.graph.rewrite import unread_outputs
from brew.graph.slots import parameter_blobs, statistics_blobs
from brew.io.nets import predict_net_of
from brew.io.pair import write_pair
from brew.io.predictor_file import read_parts
from brew.io.weights import DEVICE_SCOPE, matched, read_weights, store_at, unscoped
from brew.ops.base.operator import CPU
from brew.plan.blobs import to_blob
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.files import StrPath, read_net
from brew.proto.nets import all_nets, copy_of_net, forward_part, read_from_outside
from brew.runtime.serving.interface import label_blobs, table_blobs


def export_single_device(
    weights: StrPath,
    net: StrPath | Net | NetDef,
    path: StrPath,
    inputs: BlobOrBlobs | None = None,
    outputs: BlobOrBlobs | None = None,
    *,
    trusted: bool = False,
) -> None:
    """Write `init_net.pb` and `predict_net.pb` into the folder `path`, with no `gpu_0/` in them.

    They hold the first device's copy of the model, in test mode and tied to no device. Other
    devices, gradients, updates and the operators that read data are left out.

    Args:
        weights: Any file that `brew.read_weights` reads.
        net: The net that trained or tested, or its file, which may be a predictor file.
        path: The folder to write to.
        inputs: By default those that a predictor file lists, or else the data and labels that
            the net reads.
        outputs: By default the net's external outputs, or else what it computes and does not
            use. In a net that trains that is the loss, so name the scores here.
        trusted: Let `weights`, if it is an init net, run Python and open files.
    """
    whole, listed = _read(net)
    single = _first_device(forward_part(whole))
    found = matched(read_weights(weights, trusted=trusted), read_from_outside(single))
    computed = {name for op in single.op for name in op.output}
    if outputs is None:
        declared = [unscoped(name) for name in whole.external_output]
        outputs = [name for name in declared if name in computed] or unread_outputs(single)
    results = blob_names(map(unscoped, blob_names(outputs)))
    given = blob_names(map(unscoped, listed if inputs is None else blob_names(inputs)))
    if inputs is None:
        known = {*computed, *read_from_outside(single)}
        given = [name for name in given if name in known]
    predict = predict_net_of(single, given, results)
    stored = predict.external_input[len(given) :]
    if inputs is None:
        given = [name for name in given if name in read_from_outside(predict)]
    for name in _batch_among(found, predict, has_data=bool(given)):
        del found[name]
    lacking = [name for name in stored if name not in found]
    parameters = parameter_blobs(predict)
    if missing := [name for name in lacking if inputs is not None or name in parameters]:
        raise BlobError(f"The outputs depend on {missing}, which {weights} does not hold.")
    blobs = {name: to_blob(name, found[name], CPU) for name in stored if name in found}
    predict.external_input[:] = [*given, *lacking, *blobs]
    write_pair(path, predict, blobs, statistics_blobs(predict.op))


def _read(net: StrPath | Net | NetDef) -> tuple[NetDef, list[str]]:
    """A copy of the net, and the inputs that a predictor file lists."""
    if isinstance(net, Net | NetDef):
        return copy_of_net(definition_of(net)), []
    if (store := store_at(Path(net))) is None:
        return read_net(net), []
    parts = read_parts(store)
    parts.predict.external_output[:] = parts.outputs or list(parts.predict.external_output)
    return parts.predict, parts.inputs


def _batch_among(found: Collection[str], predict: NetDef, *, has_data: bool) -> set[str]:
    """A file that was saved during training may hold the last batch, which is no weight."""
    batch = label_blobs(predict, indices=False)
    read = [name for name in read_from_outside(predict) if name not in batch]
    if not has_data and all(name in found for name in read):
        weights = parameter_blobs(predict) | table_blobs(predict)
        batch.update([name for name in read if name not in weights][:1])
    return batch.intersection(found)


def _devices(op: OperatorDef) -> set[int]:
    return {int(n) for name in (*op.input, *op.output) for n in DEVICE_SCOPE.findall(name)}


def _reads_data(op: OperatorDef) -> bool:
    """Such an operator's outputs become the inputs of the exported net."""
    return op.type.endswith(("DBInput", "ImageInput", "VideoInput", "DequeueBlobs", "CreateDB"))


def _first_device(net: NetDef) -> NetDef:
    first = min((number for op in net.op for number in _devices(op)), default=0)
    kept = [op for op in net.op if _devices(op) <= {first} and not _reads_data(op)]
    single = NetDef(name=net.name, op=kept)
    sources: dict[str, str] = {}
    for name in (name for op in kept for name in (*op.input, *op.output)):
        if sources.setdefault(unscoped(name), name) != name:
            raise BrewError(
                f"The net has both {sources[unscoped(name)]!r} and {name!r}, which would be one "
                "blob without the device's scope. Rename one of them."
            )
    for each in all_nets(single):
        _remove_scope(each)
    return single


def _remove_scope(net: NetDef) -> None:
    lists = [net.external_input, net.external_output]
    for op in net.op:
        lists += [op.input, op.output, op.control_input]
        if op.type.startswith("GivenTensor"):
            continue
        # Operators that hold nets name blobs in their arguments too.
        for argument in op.arg:
            if argument.s:
                argument.s = _unscoped_bytes(argument.s)
            argument.strings[:] = [_unscoped_bytes(text) for text in argument.strings]
    for names in lists:
        names[:] = [unscoped(name) for name in names]


def _unscoped_bytes(text: bytes) -> bytes:
    return unscoped(text.decode("latin-1")).encode("latin-1")
