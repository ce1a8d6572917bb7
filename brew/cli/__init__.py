"""The `brewnet` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import brew
from brew.cli import convert, draw, info, profile, run
from brew.summary.table import printable

_COMMANDS = (info, run, convert, draw, profile)

_MODELS = """\
MODEL is one of:
  FOLDER                  with init_net.pb and predict_net.pb, in binary or text
  WEIGHTS PREDICT_NET     an init net, safetensors, a pickle or a checkpoint, then the net
  FILE                    an ONNX model or a predictor minidb; or one net, to look at or convert
"""

# The library's advice, as it is spelt on a command line.
_SPELLINGS = {
    "trusted=True": "--trusted",
    "in inputs=": "with --input",
    "in outputs=": "with --fetch",
    "outputs=": "--fetch ",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {_one_line(message)} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="brewnet",
        description="Look at, run, convert and time Caffe2 models.",
        epilog=_MODELS,
        formatter_class=raw,
    )
    parser.add_argument("--version", action="version", version=f"brewnet {brew.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=summary[:1].lower() + summary[1:].rstrip("."),
            description=summary,
            epilog=f"{_MODELS}\n{module.EXAMPLES}",
            formatter_class=raw,
        )
        command.set_defaults(execute=module.execute)
        module.add_arguments(command)
    return parser


def _one_line(message: object) -> str:
    lines = [line.strip() for line in str(message).split("\n") if line.strip()]
    text = " ".join(line + ";" * (line[-1] not in ".:") for line in lines[:-1])
    text = " ".join([text, *lines[-1:]]).strip()
    for python, option in _SPELLINGS.items():
        text = text.replace(python, option)
    return printable(text)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"brewnet: warning: {_one_line(message)}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 1 for a failure, 2 for a wrong command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe's encoding, on Windows above all, may lack the letters of a blob's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", brew.BrewWarning)
            warnings.showwarning = _show_warning
            options.execute(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Whoever read the output, such as `head`, has had enough. Python would flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (brew.BrewError, OSError, ImportError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename and error.strerror
        message = f"{error.filename}: {error.strerror}" if named else error  # type: ignore[union-attr]
        print(f"brewnet: error: {_one_line(message) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
