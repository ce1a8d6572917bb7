"""Operators that show a blob, or stop the net when one is wrong. They always run."""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, Operator, register
from brew.ops.base.spec import Spec, type_name
from brew.ops.data.root_folder import ROOT_FOLDER
from brew.ops.tensor.strings import element_text
from brew.proto.files import replacing

# As Caffe2 spells them, for the scripts that parse its logs.
_TYPE_NAMES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "int",
    torch.int64: "long int",
}

_NOT_IN_FILE_NAMES = re.compile(r'^\.|[/\\:*?"<>|%\0-\x1f]')


def _escaped(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def _text(value: Any) -> str:
    return element_text(value).decode(errors="backslashreplace")


class _Reporter(ConstantOperator):
    to_file: bool = False

    stands_alone = True

    @property
    def needs_trust(self) -> bool:  # type: ignore[override]
        return self.to_file

    def setup(self) -> None:
        self._path: Path | None = None

    def log(self, suffix: str, line: str) -> None:
        """Add a line to the file named after the input. The first run starts the file afresh."""
        data = f"{line}\n".encode()
        try:
            if self._path is None:
                path = self._log_path(suffix)
                with replacing(path) as file:
                    file.write(data)
                self._path = path
            else:
                with self._path.open("ab") as file:
                    file.write(data)
        except OSError as error:
            raise OperatorError(f"it cannot write its {suffix} file: {error}.") from None

    def _log_path(self, suffix: str) -> Path:
        """Always a file of the root folder: a `/` in the blob's name becomes `%2F`."""
        name = _NOT_IN_FILE_NAMES.sub(_escaped, self.definition.input[0])
        return Path(ROOT_FOLDER.get(), name + suffix).absolute()


@register("X:shape ->")
class Print(_Reporter):
    """Shows a blob's first `limit` elements, on the first of every `every_n` runs.

    The line goes to standard error, or with `to_file` to `<blob>.log` in the root folder.
    """

    limit: int = 1000
    every_n: int = 1

    def setup(self) -> None:
        super().setup()
        self.check_argument("limit", self.limit >= 0, "no negative number")
        self.check_argument("every_n", self.every_n > 0, "a positive number")
        self._runs = 0

    def run(self, x: Any) -> None:
        due, self._runs = self._runs % self.every_n == 0, self._runs + 1
        if due and self.to_file:
            self.log(".log", self._describe(x))
        elif due:
            print(self._describe(x), file=sys.stderr)

    def _describe(self, x: Any) -> str:
        name = self.definition.input[0]
        if not isinstance(x, Tensor | np.ndarray):
            return f"Blob {name} is {Spec.of(x)}" + (
                f": {_text(x)}" if isinstance(x, bytes) else ""
            )
        kind = _TYPE_NAMES.get(x.dtype, type_name(x.dtype)) if isinstance(x, Tensor) else "string"
        dims = "".join(f"{size}," for size in x.shape)
        values = ",".join(map(_text, x.reshape(-1)[: self.limit or Print.limit].tolist()))
        return f"Tensor {name} of type {kind}. Dims: ({dims}): {values}"


@register("X -> Y?")
class Summarize(_Reporter):
    """The minimum, maximum, mean and sample standard deviation of `X`.

    With `to_file`, each run adds them as a line to `<blob>.summary` in the root folder.
    """

    def infer(self, x: Spec) -> Spec:
        if not x.size:
            x.fail("at least one element")
        return x.wide((4,))

    def run(self, x: Tensor) -> Tensor:
        summary = torch.stack([x.min(), x.max(), x.mean(), x.std(correction=int(x.numel() > 1))])
        if self.to_file:
            self.log(".summary", " ".join(map(_text, summary.tolist())))
        return summary


class _Check(Operator):
    stands_alone = True
    keeps_storage = True

    def require(self, holds: Tensor, x: Tensor, expected: str) -> None:
        if holds.is_meta or holds.all():
            return
        faults = (~holds).nonzero()
        position = tuple(faults[0].tolist())
        raise OperatorError(
            f"input X {self.definition.input[0]!r} holds {_text(x[position].item())} at "
            f"{position} ({len(faults)} of {x.numel()} elements fail), but expected {expected}"
        )


@register("X:tensor ->")
class Assert(_Check):
    """Stops the net, with `error_msg`, unless every element is true or nonzero."""

    error_msg: str = ""

    def run(self, x: Tensor) -> None:
        self.require(x.bool(), x, f"none to be false or zero. {self.error_msg}".rstrip())


@register("X:tensor ->")
class EnforceFinite(_Check):
    """Stops the net if an element is NaN or infinite."""

    def run(self, x: Tensor) -> None:
        self.require(x.isfinite(), x, "finite values.")


@register("X:tensor* -> Y")
class NanCheck(_Check):
    """The first input. It stops the net if that, or later its gradient, holds NaN or infinity."""

    def run(self, x: Tensor, *_: Tensor) -> Tensor:
        self.require(x.isfinite(), x, "finite values.")
        return x

    def gradient(self, backward: Backward) -> None:
        backward.emit("NanCheck", [backward.output_grad()], [backward.input_grad()])


@register(" ->", "ThrowException", "Fail")
class ThrowException(ConstantOperator):
    """Stops the net, with `message`."""

    message: str = "the net asked to stop here."

    stands_alone = True

    def infer(self) -> list[Spec]:
        return []

    def run(self) -> None:
        raise OperatorError(self.message)
