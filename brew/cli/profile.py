"""Time a model, step by step and by type of operator, and list what is not native."""

import argparse

import torch

from brew.cli.options import (
    add_device,
    add_fetch,
    add_json,
    add_model,
    predictor_and_inputs,
    print_json,
)
from brew.runtime.serving.predictor import profiled

EXAMPLES = """\
examples:
  brewnet profile squeezenet/ --input data=1x3x224x224
  brewnet profile squeezenet/ --input data=32x3x224x224 --runs 5 --threads 1 --json
"""


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "made up if only its shape is given")
    parser.add_argument(
        "--runs", metavar="N", type=_count, default=10, help="take the median of N (default: 10)"
    )
    parser.add_argument("--threads", metavar="N", type=_count, help="on the CPU (default: torch's)")
    add_fetch(parser)
    add_device(parser)
    add_json(parser)


def execute(options: argparse.Namespace) -> None:
    if options.threads:
        torch.set_num_threads(options.threads)
    result = profiled(*predictor_and_inputs(options, placeholders=True), options.runs)
    if options.json:
        print_json(result.as_dict())
    else:
        print(result)
