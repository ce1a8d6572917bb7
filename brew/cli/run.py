"""Run a model on arrays."""

import argparse
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from brew.cli.options import (
    add_device,
    add_fetch,
    add_json,
    add_model,
    predictor_and_inputs,
    print_json,
)
from brew.errors import BrewError
from brew.proto.files import replacing
from brew.proto.tensors import Array
from brew.summary.table import printable

EXAMPLES = """\
examples:
  brewnet run squeezenet/ --input data=x.npy --output out.npz
  brewnet run squeezenet/ --input data=1x3x224x224 --fetch pool10 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "made up if only its shape is given")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="write the outputs by name to an .npz file, or the only one to an .npy file",
    )
    add_fetch(parser)
    add_device(parser)
    add_json(parser)


def execute(options: argparse.Namespace) -> None:
    predictor, inputs = predictor_and_inputs(options, placeholders=False)
    single = options.output is not None and options.output.suffix.lower() == ".npy"
    if single and len(predictor.outputs) != 1:
        raise BrewError(
            f"An .npy file holds one array, but the outputs are {predictor.outputs}. "
            "Write an .npz file, or choose one with --fetch."
        )
    outputs = {name: _plain(value) for name, value in predictor(inputs).items()}
    if options.output is not None:
        _save(outputs, options.output, single)
    if options.json:
        # The values would only repeat the file.
        listed = [_as_json(*each, values=options.output is None) for each in outputs.items()]
        print_json({"outputs": listed})
        return
    for name, array in outputs.items():
        print(f"{printable(name)}: {array.dtype} of shape {array.shape}")
        if options.output is None:
            print(np.array2string(array, threshold=200, max_line_width=100))


def _plain(value: Any) -> Array:
    """Strings as an array of bytes, which numpy saves without a pickle."""
    array = np.asarray(value)
    return array.astype(bytes) if array.dtype == object else array


def _save(outputs: dict[str, Array], path: Path, single: bool) -> None:
    with replacing(path) as file:
        if single:
            np.save(file, next(iter(outputs.values())))
            return
        # `np.savez` would take a blob called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _as_json(name: str, array: Array, values: bool) -> dict[str, Any]:
    kind = "string" if array.dtype.kind == "S" else array.dtype.name
    described = {"name": name, "shape": array.shape, "type": kind}
    return described | {"values": _json_values(array.tolist())} if values else described


def _json_values(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_json_values, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # JSON has no numbers for these, and `float` reads the words back.
    return value if math.isfinite(value) else str(value)
