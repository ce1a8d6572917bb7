"""List a model's inputs, outputs, shapes, parameters, FLOPs and unsupported operators."""

import argparse
from dataclasses import replace

from brew.cli.options import add_json, add_model, outlined, print_json

EXAMPLES = """\
examples:
  brewnet info squeezenet/
  brewnet info init_net.pb predict_net.pb --input data=1x3x224x224 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "to work out shapes and FLOPs from")
    add_json(parser)


def execute(options: argparse.Namespace) -> None:
    outline, summary = outlined(options)
    unsupported = dict.fromkeys([*summary.unsupported, *outline.unsupported])
    summary = replace(summary, unsupported=list(unsupported))
    if options.json:
        print_json(summary.as_dict())
    else:
        print(summary)
