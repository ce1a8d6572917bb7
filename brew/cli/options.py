"""The options that commands share: which model, and what goes into it."""

import argparse
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from brew.errors import BlobError, BrewError, FileFormatError, did_you_mean, warn
from brew.graph.frozen import Frozen
from brew.graph.slots import parameter_blobs
from brew.io.loading import predictor_of, read_model
from brew.io.outline import Outline, read_outline
from brew.ops.base.spec import Spec, type_name
from brew.proto.limits import limits, past_limit
from brew.proto.mistaken import ZIP, kind_of_file
from brew.proto.nets import read_from_outside
from brew.proto.tensors import NUMPY_DTYPES
from brew.runtime.serving.predictor import Predictor, frozen
from brew.summary.analysis import summarize, summarize_as_fed
from brew.summary.table import Summary

_SHAPE = re.compile(r"(\d+(?:[xX,]\d+)*|scalar)(?::(\w+))?")
_TYPES = [dtype.name for dtype in NUMPY_DTYPES.values()]
# The key of an input that was given without its name.
_UNNAMED = ""


class _Models(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        if len(values) > 2:
            parser.error(f"a model is one path or two, not {len(values)}")
        setattr(namespace, self.dest, values)


def add_model(parser: argparse.ArgumentParser, inputs_for: str) -> None:
    parser.add_argument(
        "model", metavar="MODEL", nargs="+", type=Path, action=_Models, help="see below"
    )
    parser.add_argument(
        "-i",
        "--input",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help=f"an input, {inputs_for}: an .npy file, or a shape such as 1x3x224x224 or 64:int64. "
        "Repeat it for each input, or give one .npz file. One input needs no NAME",
    )
    parser.add_argument(
        "--trusted", action="store_true", help="allow operators that run Python or open files"
    )


def add_fetch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fetch",
        metavar="BLOB",
        action="append",
        help="a blob to compute, in place of the net's own outputs. It may be repeated",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage", choices=("float32", "float16", "bfloat16"), help="the type of the activations"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: where the nets say)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a program to read")


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def given_inputs(options: argparse.Namespace) -> dict[str, Any]:
    """Arrays, `Spec`s, or shapes whose type the net is to decide."""
    given: dict[str, Any] = {}
    for text in options.input:
        name, equals, value = text.partition("=")
        if not equals or Path(text).is_file():
            name, value = _UNNAMED, text
        for each, found in _read(name, value).items():
            if each in given:
                raise BrewError(f"--input gives {each or 'a value without a name'!r} twice.")
            given[each] = found
    return given


def _read(name: str, value: str) -> dict[str, Any]:
    match = _SHAPE.fullmatch(value)
    if match and not Path(value).is_file():
        shape = tuple(map(int, re.findall(r"\d+", match[1])))
        if match[2] not in (None, *_TYPES):
            raise BrewError(f"--input has the type {match[2]!r}, but expected one of {_TYPES}.")
        return {name: Spec(shape, getattr(torch, match[2])) if match[2] else shape}
    if not Path(value).is_file():
        raise BrewError(f"--input has {value!r}, which is no file and no shape like 1x3x224x224.")
    arrays = _arrays_in(Path(value))
    if not isinstance(arrays, dict):
        return {name: arrays}
    if name == _UNNAMED:
        # `np.savez(file, x)` makes that name up.
        return {_UNNAMED: arrays["arr_0"]} if list(arrays) == ["arr_0"] else arrays
    if name not in arrays and len(arrays) != 1:
        raise BrewError(f"{value} has no array {name!r}, but {list(arrays)}.")
    return {name: arrays.get(name, next(iter(arrays.values())))}


def _arrays_in(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        arrays = None
    each = arrays.values() if isinstance(arrays, dict) else [arrays]
    if not all(isinstance(array, np.ndarray) for array in each):
        kind = kind_of_file(path)
        reason = "cut short, holds objects, or is of another kind" if kind in (None, ZIP) else kind
        raise FileFormatError(f"{path} is no .npy or .npz file of numbers: it is {reason}.")
    return arrays


def _for_model(given: Mapping[str, Any], model: Frozen) -> dict[str, Any]:
    """With every input named, and numpy's float64 narrowed unless the weights are as wide."""
    given = dict(given)
    if _UNNAMED in given:
        others = [name for name in model.inputs if name not in given]
        if len(others) != 1:
            raise BrewError(f"The model takes {model.inputs}: say which, as in --input NAME=VALUE.")
        given[others[0]] = given.pop(_UNNAMED)
    if not any(getattr(blob, "dtype", None) == torch.float64 for blob in model.weights.values()):
        for name, value in given.items():
            if isinstance(value, np.ndarray) and value.dtype.name == "float64":
                given[name] = value.astype(np.float32)
    return given


def outlined(options: argparse.Namespace) -> tuple[Outline, Summary]:
    given = given_inputs(options)
    outline = read_outline(options.model, [name for name in given if name], options.trusted)
    if outline.files.doubt:
        # To look at such a net, or to copy it as it is, does no harm.
        warn(outline.files.doubt)
    if not given:
        return outline, summarize_as_fed(outline.model, outline.placeholders)
    return outline, summarize(outline.model, _for_model(given, outline.model))


def predictor_and_inputs(
    options: argparse.Namespace, placeholders: bool
) -> tuple[Predictor, dict[str, Any]]:
    """An input that is given as a shape is made up. So is one with a placeholder, if asked."""
    given = given_inputs(options)
    files = read_model(options.model, options.trusted)
    # An inner blob cuts the net, and a weight is then no longer missing.
    inner = {name for op in files.predict.op for name in op.output}
    inner.difference_update(read_from_outside(files.predict))
    lacking = parameter_blobs(files.predict).difference(files.stored or given)
    predictor = predictor_of(
        files,
        [name for name in given if name] if given.keys() & (inner | lacking) else None,
        options.fetch,
        device=options.device,
        storage=options.storage,
        trusted=options.trusted,
    )
    model = frozen(predictor)
    if placeholders and not given:
        shown = predictor.summary().inputs
        given = {name: spec.shape for name, spec in shown.items() if spec and spec.size > 1}
    given = _for_model(given, model)
    for name in given.keys() - {*model.inputs, *model.weights}:
        hint = did_you_mean(name, model.inputs)
        raise BlobError(f"The model has no input {name!r}; it takes {model.inputs}.{hint}")
    optional = model.defaults if given else ()
    if missing := [name for name in model.inputs if name not in given and name not in optional]:
        raise BlobError(
            f"The model needs {missing}: add --input {missing[0]}=FILE.npy, or a shape such as "
            f"--input {missing[0]}=1x3x224x224."
        )
    shapes = {name: value for name, value in given.items() if not isinstance(value, np.ndarray)}
    specs = (
        predictor.summary({n: given[n] for n in model.inputs if n in given}).inputs
        if shapes
        else {}
    )
    return predictor, given | {name: _made_up(specs.get(name), shapes[name]) for name in shapes}


def _made_up(inferred: Spec | None, given: Spec | Sequence[int]) -> Any:
    """Normal floats that are the same every time, or zeros, which are valid as indices."""
    spec = inferred or (given if isinstance(given, Spec) else Spec(tuple(given)))
    if spec.nbytes > limits.tensor_bytes:
        raise BrewError(
            f"An input of shape {spec.shape} is {past_limit('tensor_bytes', spec.nbytes)}."
        )
    if not spec.dtype.is_floating_point:
        return np.zeros(spec.shape, type_name(spec.dtype))
    values = np.random.default_rng(0).standard_normal(spec.shape, np.float32)
    return np.asarray(values, type_name(spec.dtype))
