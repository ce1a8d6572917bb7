"""Draw a model's graph, with the shapes that flow through it."""

import argparse
import subprocess
from pathlib import Path

from brew.cli.options import add_model, outlined
from brew.errors import BrewError
from brew.proto.files import replacing
from brew.summary.picture import picture

EXAMPLES = """\
examples:
  brewnet draw squeezenet/ --input data=1x3x224x224 --to net.svg
  brewnet draw predict_net.pbtxt --to net.dot
"""

_SOURCES, _PICTURES = (".dot", ".gv"), (".svg", ".png", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "to work out the shapes from")
    parser.add_argument(
        "--to",
        metavar="FILE",
        type=Path,
        help="an .svg, .png or .pdf file, for which Graphviz must be installed, or a .dot file "
        "(default: print Graphviz's source)",
    )
    parser.add_argument("--horizontal", action="store_true", help="draw from left to right")


def execute(options: argparse.Namespace) -> None:
    suffix = options.to.suffix.lower() if options.to else ".dot"
    if suffix not in _SOURCES + _PICTURES:
        raise BrewError(f"--to is {options.to}, but expected {', '.join(_PICTURES + _SOURCES)}.")
    source = picture(outlined(options)[1], "LR" if options.horizontal else "TB").to_string()
    if options.to is None:
        print(source, end="")
        return
    data = source.encode() if suffix in _SOURCES else _rendered(source, suffix)
    with replacing(options.to) as file:
        file.write(data)


def _rendered(source: str, suffix: str) -> bytes:
    try:
        done = subprocess.run(
            ["dot", f"-T{suffix[1:]}"], input=source.encode(), capture_output=True
        )
    except FileNotFoundError:
        raise BrewError(
            f"Drawing to {suffix} needs Graphviz's dot program: apt install graphviz, or "
            "brew install graphviz. A .dot file needs nothing."
        ) from None
    if done.returncode:
        raise BrewError(f"Graphviz failed: {done.stderr.decode(errors='replace'):.300}")
    return done.stdout
