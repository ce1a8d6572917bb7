"""`brew.load`: from a model's files, in any of their forms, to a `Predictor`."""

from pathlib import Path
from typing import Any, NamedTuple

from brew.errors import BlobError, FileFormatError, did_you_mean
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.io.predictor_file import READER_BLOB, read_parts
from brew.io.trust import refuse_untrusted
from brew.io.weights import matched, store_at, stored_weights
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import TEXT_SUFFIXES, StrPath, read_net
from brew.proto.mistaken import PICKLE, kind_of_file
from brew.proto.nets import all_nets, read_from_outside
from brew.proto.reader import DBReader
from brew.proto.stores import Store
from brew.proto.tensors import Array
from brew.runtime.interface import parameter_blobs
from brew.runtime.predictor import Device, Predictor, check_order


class _Model(NamedTuple):
    init: NetDef
    predict: NetDef
    blobs: dict[str, Any]
    inputs: list[str] | None = None
    outputs: list[str] | None = None


def load(
    path: StrPath,
    predict_net: StrPath | None = None,
    *,
    device: Device = None,
    trusted: bool = False,
    inputs: BlobOrBlobs | None = None,
    outputs: BlobOrBlobs | None = None,
) -> Predictor:
    """Open a trained model as a function of arrays: `brew.load("lenet/")(data=images)`.

    Args:
        path: A folder with `init_net.pb` and `predict_net.pb`, or a predictor database. With
            `predict_net`, the weights: an init net, a pickled dictionary or a checkpoint.
        predict_net: The predict net's file. Nets may be binary or text, under any suffix.
        device: Where to run, such as `"cuda"`. By default, where the nets say.
        trusted: Allow operators that run Python or open files.
        inputs: The blobs to pass in. By default they are worked out from the files.
        outputs: The blobs to give back, if not the net's own results.
    """
    path, given = Path(path), blob_names(() if inputs is None else inputs)
    if predict_net is not None:
        model = _from_pair(path, Path(predict_net), given)
    elif store := store_at(path):
        model = _from_predictor_file(store, trusted)
    else:
        model = _from_folder(path, given, trusted)
    if not trusted:
        nets = {"the init net": model.init, "the predict net": model.predict}
        refuse_untrusted(nets, [READER_BLOB] if READER_BLOB in model.blobs else [])
    return Predictor(
        model.init,
        model.predict,
        device,
        inputs=model.inputs if inputs is None else given,
        outputs=model.outputs if outputs is None else outputs,
        blobs=model.blobs,
    )


def _from_predictor_file(store: Store, trusted: bool) -> _Model:
    parts = read_parts(store)
    blobs = {READER_BLOB: DBReader(store, trusted=trusted)}
    return _Model(parts.init, parts.predict, blobs, parts.inputs or None, parts.outputs or None)


def _from_pair(first: Path, second: Path, inputs: list[str]) -> _Model:
    if store_at(second) or (second.is_file() and kind_of_file(second) == PICKLE):
        raise FileFormatError(f"{second} holds weights: pass it first, and the predict net second.")
    predict = read_net(second)
    if (weights := stored_weights(first)) is not None:
        return _Model(NetDef(), predict, _weights_for(predict, weights, first, inputs))
    init = read_net(first)
    check_order(init, predict, str(first))
    return _Model(init, predict, {})


def _weights_for(
    predict: NetDef, weights: dict[str, Array], source: Path, inputs: list[str]
) -> dict[str, Array]:
    read = dict.fromkeys(name for net in all_nets(predict) for name in read_from_outside(net))
    found, parameters = matched(weights, read), parameter_blobs(predict).difference(inputs)
    needed = [name for name in read_from_outside(predict) if name in parameters]
    if missing := [name for name in needed if name not in found]:
        raise BlobError(
            f"{source} lacks {len(missing)} of the net's parameters: {missing[:10]}."
            + did_you_mean(missing[0], weights)
        )
    return found


def _from_folder(folder: Path, inputs: list[str], trusted: bool) -> _Model:
    if folder.is_file():
        if stored_weights(folder) is None:
            read_net(folder)  # says what the file is, if it is no net
        raise FileFormatError(
            f"{folder} is one file, but a model is two: pass their folder, or the weights and the "
            "predict net. To go on training from a checkpoint, use brew.load_checkpoint."
        )
    if not folder.exists():
        raise FileNotFoundError(f"There is no file or folder {folder}.")
    entries = sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__")))
    init = _find(entries, "init_net", ("*init*", "*.pkl", "*.pickle"))
    predict = _find(entries, "predict_net", ("*predict*", "*deploy*"))
    if init and predict and init != predict:
        return _from_pair(init, predict, inputs)
    stores = [store for each in entries if (store := store_at(each))]
    if len(stores) == 1 and not init:
        return _from_predictor_file(stores[0], trusted)
    raise FileNotFoundError(
        f"There is no {'predict_net' if init else 'init_net'}.pb in {folder}, which holds "
        f"{[each.name for each in entries[:10]]}. Pass the paths of both files."
    )


def _find(entries: list[Path], stem: str, looser: tuple[str, ...]) -> Path | None:
    exact = [stem + suffix for suffix in (".pb", *TEXT_SUFFIXES)]
    for pattern in (*exact, f"{stem}*", f"*{stem}.pb", f"*{stem}*", *looser):
        files = [each for each in entries if each.match(pattern) and each.is_file()]
        if len(files) > 1:
            raise FileFormatError(
                f"{files[0].parent} has several files that could be the {stem}: "
                f"{[file.name for file in files]}. Pass the paths of the two that you want."
            )
        if files:
            return files[0]
    return None
