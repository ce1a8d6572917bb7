"""`brew.load`: from a model's files, in any of their forms, to a `Predictor`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from brew.errors import BlobError, FileFormatError, did_you_mean
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.frozen import COMPUTED
from brew.graph.rewrite import all_operators
from brew.graph.slots import parameter_blobs
from brew.importing.finishing import Imported
from brew.importing.models import read_onnx
from brew.io.pair import INIT_FILE, PREDICT_FILE, fed_parameters, present, with_own_weights
from brew.io.predictor_file import READER_BLOB, read_parts
from brew.io.weights import holds_weights, matched, store_at, stored_weights
from brew.model.parameters import ParameterTags
from brew.ops.base.storage import set_storage
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.files import TEXT_SUFFIXES, StrPath, read_net
from brew.proto.mistaken import ONNX, kind_of_file
from brew.proto.nets import all_nets, read_from_outside
from brew.proto.reader import DBReader
from brew.proto.stores import Store
from brew.runtime.serving.predictor import Device, Predictor, check_order, standing_alone
from brew.runtime.serving.served import served
from brew.runtime.serving.trust import admit


class ModelFiles(NamedTuple):
    init: NetDef
    predict: NetDef
    blobs: dict[str, Any]
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    # For a pair: the file of the weights, and the blobs that it makes, if that can be told.
    source: Path | None = None
    stored: Collection[str] | None = None
    # Why the predict net seems to have lost its end.
    doubt: str | None = None


def load(
    path: StrPath,
    predict_net: StrPath | None = None,
    *,
    device: Device = None,
    storage: str | None = None,
    trusted: bool = False,
    inputs: BlobOrBlobs | None = None,
    outputs: BlobOrBlobs | None = None,
) -> Predictor:
    """Open a trained model as a function of arrays: `brew.load("lenet/")(data=images)`.

    Args:
        path: A folder with `init_net.pb` and `predict_net.pb`, an ONNX model, or a predictor
            database. With `predict_net`, the weights: an init net, safetensors, a pickle or a
            checkpoint.
        predict_net: The predict net's file. Nets may be binary or text, under any suffix.
        device: Where to run, such as `"cuda"`. By default, where the nets say.
        storage: `"float16"` or `"bfloat16"` stores activations in that type. The weights stay
            float32, and so may the inputs.
        trusted: Allow operators that run Python or open files.
        inputs: The blobs to pass in. At an inner blob, the net is cut. By default they are worked
            out from the files.
        outputs: The blobs to give back, if not the net's own results. Nothing beyond them is
            needed, checked or run.
    """
    return predictor_of(
        read_model([path] if predict_net is None else [path, predict_net], trusted),
        None if inputs is None else blob_names(inputs),
        None if outputs is None else blob_names(outputs),
        device=device,
        storage=storage,
        trusted=trusted,
    )


def predictor_of(
    files: ModelFiles,
    inputs: list[str] | None,
    outputs: list[str] | None,
    *,
    device: Device,
    storage: str | None,
    trusted: bool,
) -> Predictor:
    if files.doubt and not outputs:
        raise FileFormatError(f"{files.doubt} If it is whole, name what it computes in outputs=.")
    if files.outputs:
        files.predict.external_output[:] = files.outputs
    if storage is not None:
        set_storage(files.predict, storage)
    model = served(
        files.init, files.predict, inputs, outputs, listed=files.inputs or (), provided=files.blobs
    )
    check_model(files._replace(init=model.init, predict=model.net), inputs or (), trusted)
    return standing_alone(model, device, files.blobs)


def read_model(paths: Sequence[StrPath], trusted: bool) -> ModelFiles:
    """What one or two paths hold. None of it may run before `check_model` has seen it."""
    path = Path(paths[0])
    if len(paths) > 1:
        return _from_pair(path, Path(paths[1]))
    if is_onnx(path):
        return files_of(read_onnx(path))
    store = store_at(path)
    return _from_predictor_file(store, trusted) if store else _from_folder(path, trusted)


def is_onnx(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".onnx" or kind_of_file(path) == ONNX)


def files_of(imported: Imported) -> ModelFiles:
    init, tags = NetDef(name=f"{imported.net.name}_init"), imported.tags
    computed = [name for name in tags if ParameterTags.COMPUTED_PARAM in tags[name]]
    set_arguments(init, **{COMPUTED: computed or None})
    outputs = list(imported.net.external_output)
    return ModelFiles(init, imported.net, dict(imported.weights), imported.inputs, outputs)


def check_model(files: ModelFiles, inputs: Collection[str], trusted: bool) -> None:
    """Refuse a model that lacks weights, is past the limits, or needs a trust that it lacks."""
    if files.stored is not None:
        _require_parameters(files, files.stored, [*inputs, *fed_parameters(files.init)])
    readers = [name for name, blob in files.blobs.items() if isinstance(blob, DBReader)]
    admit(files.init, {"the predict net": files.predict}, trusted=trusted, own_readers=readers)


def _from_predictor_file(store: Store, trusted: bool) -> ModelFiles:
    parts = read_parts(store)
    blobs = {READER_BLOB: DBReader(store, trusted=trusted)}
    return ModelFiles(parts.init, parts.predict, blobs, parts.inputs or None, parts.outputs or None)


def _from_pair(first: Path, second: Path) -> ModelFiles:
    predict = _read_predict_net(present(second))
    if (weights := stored_weights(present(first))) is not None:
        read = dict.fromkeys(name for net in all_nets(predict) for name in read_from_outside(net))
        found = matched(weights, read)
        return ModelFiles(NetDef(), predict, found, source=first, stored=[*found, *weights])
    init = read_net(present(first))
    check_order(init, predict, str(first))
    if init == predict:
        raise FileFormatError(
            f"{first} and {second} are the same net: pass the init net and the predict net."
        )
    made = [name for op in all_operators(init) for name in op.output]
    # What Load or Python makes shows only once it has run. With no operators, all is to be fed.
    is_known = init.op and not any(op.type in ("Load", "Python") for op in init.op)
    return ModelFiles(
        init,
        predict,
        with_own_weights(init, first),
        source=first,
        stored=made if is_known else None,
        doubt=_doubt(init, predict, second),
    )


def _read_predict_net(path: Path) -> NetDef:
    if holds_weights(path):
        raise FileFormatError(f"{path} holds weights: pass it first, and the predict net second.")
    if path.is_dir():
        raise FileFormatError(f"{path} is a folder, but expected the predict net's file.")
    net = read_net(path)
    if not net.op:
        raise FileFormatError(f"{path} has no operators: it is cut short, or is no predict net.")
    return net


def _doubt(init: NetDef, predict: NetDef, source: Path) -> str | None:
    """A net's lists come last in its file, and a file that ends between operators still parses."""
    if predict.external_input or predict.external_output:
        return None
    used = {name for op in all_operators(predict) for name in op.input}
    used.update(name for op in init.op for name in op.input if name not in op.output)
    weights = [name for op in init.op if _holds_trained_values(op) for name in op.output]
    if unused := [name for name in weights if name not in used]:
        sign = f"never reads the weights {unused[:5]}"
    elif weights and init.name == f"{predict.name}_init":
        sign = "was exported with them"
    else:
        return None
    return f"{source} may be cut short: it lists no inputs or outputs, and {sign}."


def _holds_trained_values(op: OperatorDef) -> bool:
    """A single value may be a placeholder for an input."""
    several = any(len(each.floats) > 1 for each in op.arg if each.name == "values")
    return op.type == "Load" or (several and op.type.startswith("GivenTensor"))


def _require_parameters(files: ModelFiles, stored: Collection[str], fed: Collection[str]) -> None:
    predict, source = files.predict, files.source
    absent = parameter_blobs(predict).difference(stored, fed)
    if missing := [name for name in read_from_outside(predict) if name in absent]:
        unused = set(stored).difference(read_from_outside(predict))
        raise BlobError(
            f"{source} lacks {len(missing)} of the net's parameters: {missing[:10]}."
            f"{did_you_mean(missing[0], unused)} It is cut short or belongs to another net. "
            "If they are meant to be passed in, list them in inputs=."
        )


def _from_folder(folder: Path, trusted: bool) -> ModelFiles:
    if folder.is_file():
        if stored_weights(folder) is None:
            read_net(folder)  # says what the file is, if it is no net
        raise FileFormatError(
            f"{folder} is one file, but a model is two: pass their folder, or the weights and the "
            "predict net. To go on training from a checkpoint, use brew.load_checkpoint."
        )
    if not folder.exists():
        raise FileNotFoundError(f"There is no file or folder {folder}.")
    if all(present(folder / name).is_file() for name in (INIT_FILE, PREDICT_FILE)):
        return _from_pair(folder / INIT_FILE, folder / PREDICT_FILE)
    entries = sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__")))
    init = _find(entries, "init_net", ("*init*", "*.pkl", "*.pickle", "*.safetensors"))
    predict = _find(entries, "predict_net", ("*predict*", "*deploy*"))
    if init and not predict and (twin := init.with_stem(init.stem.removesuffix("_init"))).is_file():
        predict = twin
    if init and predict and init != predict:
        return _from_pair(init, predict)
    models = [each for each in entries if each.suffix.lower() == ".onnx"]
    if len(models) == 1 and not (init or predict):
        return read_model(models, trusted)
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
