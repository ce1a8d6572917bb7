"""Write a model in another format."""

import argparse
import re
from pathlib import Path
from types import SimpleNamespace

from brew.cli.options import add_fetch, add_model, outlined, predictor_and_inputs
from brew.errors import BrewError
from brew.graph.frozen import Frozen
from brew.io.loading import is_onnx
from brew.io.meta_nets import PredictorExportMeta, meta_net_def
from brew.io.outline import Outline, is_lone_net, is_predictor_file, read_lone_net
from brew.io.pair import INIT_FILE, PREDICT_FILE, fits_in_a_net, init_net_for, write_pair
from brew.io.predictor_file import write_predictor_file
from brew.io.weights import read_weights
from brew.ops.base.operator import CPU, Blobs
from brew.plan.blobs import from_blob, to_blob
from brew.proto.atomic import replace_together
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import TEXT_SUFFIXES, file_bytes, write_net
from brew.proto.nets import copy_of_net, read_from_outside
from brew.proto.safetensors_file import write_safetensors
from brew.proto.stores import MiniDB
from brew.summary.table import printable

EXAMPLES = """\
the format follows from --to:
  model.onnx              ONNX, with a dynamic batch axis. It needs the inputs' shapes
  weights.safetensors     the weights alone, by their blobs' names
  model.minidb            a predictor file, which holds nets and weights
  model.pb, model.pbtxt   the predict net in binary or text, and model_init.pb or .pbtxt
  folder/                 init_net.pb and predict_net.pb, or .pbtxt with --format text

examples:
  brewnet convert squeezenet/ --input data=1x3x224x224 --to model.onnx
  brewnet convert weights.safetensors predict_net.pbtxt --to squeezenet/
  brewnet convert predict_net.pb --to predict_net.pbtxt
"""

_SUFFIXES = {
    "binary": (".pb",),
    "text": TEXT_SUFFIXES,
    "minidb": (".minidb", ".db", ".mdl"),
    "onnx": (".onnx",),
    "safetensors": (".safetensors",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "as an example for ONNX")
    parser.add_argument("--to", metavar="PATH", required=True, help="the file or folder to write")
    parser.add_argument("--format", choices=_SUFFIXES, help="if the suffix of --to does not say")
    add_fetch(parser)
    parser.add_argument(
        "--dynamic-axes",
        metavar="INPUT=AXES",
        type=_axes_of,
        action="append",
        help="for ONNX, the axes that vary in place of the batch's, such as data=2,3",
    )
    parser.set_defaults(device="cpu", storage=None)


def _axes_of(text: str) -> tuple[str, list[int]]:
    name, _, axes = text.rpartition("=")
    if not name or not re.fullmatch(r"\d+(,\d+)*", axes):
        raise argparse.ArgumentTypeError(
            f"expected an input and its axes, as data=2,3, not {text!r}"
        )
    return name, list(map(int, axes.split(",")))


def execute(options: argparse.Namespace) -> None:
    target = Path(options.to)
    is_folder = options.to.endswith(("/", "\\")) or target.is_dir() or not target.suffix
    by_suffix = next((k for k, each in _SUFFIXES.items() if target.suffix.lower() in each), None)
    kind = options.format or ("binary" if is_folder else by_suffix)
    if kind is None:
        raise BrewError(
            f"The suffix of {target} names no format: use one of "
            f"{', '.join(each[0] for each in _SUFFIXES.values())}, end a folder with /, "
            "or give --format."
        )
    if options.fetch and kind != "onnx":
        raise BrewError("--fetch chooses the outputs of an ONNX model, and no other format's.")
    if options.dynamic_axes and kind != "onnx":
        raise BrewError("--dynamic-axes is for an ONNX model, and no other format.")

    written = [target]
    if kind == "onnx":
        predictor, inputs = predictor_and_inputs(options, placeholders=True)
        axes = options.dynamic_axes and dict(options.dynamic_axes)
        predictor.to_onnx(target, inputs, dynamic_axes=axes)
    elif kind == "safetensors":
        write_safetensors(target, _weights(options))
    elif kind == "minidb":
        _write_minidb(options, target)
    else:
        if not is_folder and by_suffix != kind:
            raise BrewError(f"A net in {kind} form needs the suffix {_SUFFIXES[kind][0]}.")
        written = _write_nets(options, target, _SUFFIXES[kind][0] if is_folder else None)
    print("Wrote", " and ".join(printable(str(path)) for path in written))


def _complete(outline: Outline) -> Frozen:
    if outline.files.doubt:
        raise BrewError(f"{outline.files.doubt} If it is whole, add its external_output.")
    if missing := [name for name, blob in outline.model.weights.items() if blob is None]:
        cause = (
            f"Its init net has operators that do not exist: {outline.unsupported}."
            if outline.unsupported
            else "Pass the weights first, and the predict net second."
        )
        raise BrewError(f"The model lacks {len(missing)} weights, such as {missing[0]!r}. {cause}")
    return outline.model


def _weights(options: argparse.Namespace) -> Blobs:
    (first, *others), trusted = options.model, options.trusted
    is_predict_net = is_lone_net([first]) and read_from_outside(read_lone_net(first, trusted))
    is_model = not first.is_file() or is_onnx(first) or is_predictor_file(first)
    if others or is_predict_net or is_model:
        return _complete(outlined(options)[0]).weights
    arrays = read_weights(first, trusted=trusted)
    return {name: to_blob(name, array, CPU) for name, array in arrays.items()}


def _write_minidb(options: argparse.Namespace, target: Path) -> None:
    outline, summary = outlined(options)
    model = _complete(outline)
    shapes = {name: spec.shape for name, spec in summary.inputs.items() if spec is not None}
    # The file gives every output a placeholder, which would take the place of a stored value.
    outputs = [name for name in model.outputs if name not in model.weights]
    shapes |= dict.fromkeys([n for n in (*model.inputs, *outputs) if n not in shapes], (1,))
    meta = PredictorExportMeta(model.net, list(model.weights), model.inputs, outputs, shapes)
    source = SimpleNamespace(FetchBlob=lambda name: from_blob(name, model.weights.get(name)))
    write_predictor_file(MiniDB(target), meta_net_def(source, meta), model.weights)


def _write_nets(options: argparse.Namespace, target: Path, suffix: str | None) -> list[Path]:
    """`suffix` is that of the two files, if `target` is their folder."""
    if suffix is not None:
        paths = [(target / name).with_suffix(suffix) for name in (INIT_FILE, PREDICT_FILE)]
    elif "predict" in target.stem:
        paths = [target.with_stem(target.stem.replace("predict", "init")), target]
    else:
        paths = [target.with_stem(f"{target.stem}_init"), target]
    if is_lone_net(options.model):
        path = target if suffix is None else target / options.model[0].with_suffix(suffix).name
        write_net(read_lone_net(options.model[0], options.trusted), path)
        return [path]

    outline, _ = outlined(options)
    init, predict = outline.files.init, outline.files.predict
    # Unless the weights come from elsewhere, both nets stay exactly as they are.
    if outline.files.blobs or is_onnx(options.model[0]):
        model = _complete(outline)
        predict = _declaring(model)
        if suffix == ".pb":
            write_pair(target, predict, model.weights, model.computed)
            return paths
        if not fits_in_a_net(model.weights):
            raise BrewError(
                "The weights are past the 2 GiB of one net: convert to a binary folder."
            )
        init = init_net_for(predict, model.weights, model.computed)
    first, second = map(file_bytes, (init, predict), paths)
    replace_together(
        {paths[0]: lambda file: file.write(first), paths[1]: lambda file: file.write(second)}
    )
    return paths


def _declaring(model: Frozen) -> NetDef:
    net = copy_of_net(model.net)
    net.external_input[:], net.external_output[:] = [*model.inputs, *model.weights], model.outputs
    return net
