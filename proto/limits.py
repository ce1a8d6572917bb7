"""`brew.limits`: how large and how deep a net may be."""

import os
from dataclasses import dataclass, fields
from typing import Any

from google.protobuf.internal import api_implementation

from brew.errors import BrewError

_GIB = 1 << 30
# Each level is three protobuf messages, and protobuf reads nothing that is over 100 deep.
USUAL_NESTING = 30


@dataclass(slots=True)
class Limits:
    """Assign to an attribute, or set `BREWNET_LIMIT_<ATTRIBUTE>` before `brew` is imported.

    Attributes:
        tensor_bytes: The size of one output of an operator.
        model_bytes: What opening a model may make out of nothing, by fills or by unpacking.
        nesting: How deep nets may lie inside operators.
    """

    tensor_bytes: int = 64 * _GIB
    model_bytes: int = 16 * _GIB
    nesting: int = USUAL_NESTING

    def __post_init__(self) -> None:
        for field in fields(self):
            if text := os.environ.get(_variable(field.name)):
                try:
                    setattr(self, field.name, int(float(text)))
                except (ValueError, OverflowError):
                    raise BrewError(
                        f"{_variable(field.name)} is {text!r}, but expected a number such as 1e11."
                    ) from None

    def __setattr__(self, name: str, value: int) -> None:
        if not isinstance(value, int | float) or not value >= 0:
            raise ValueError(f"brew.limits.{name} must be a number from 0 up, not {value!r}.")
        if name == "nesting" and max(value, getattr(self, name, 0)) > USUAL_NESTING:
            # protobuf's one switch for its own limit, which holds for the whole process.
            backend: Any = api_implementation._c_module  # type: ignore[attr-defined]
            backend.SetAllowOversizeProtos(value > USUAL_NESTING)
        object.__setattr__(self, name, value)


def _variable(name: str) -> str:
    return f"BREWNET_LIMIT_{name.upper()}"


limits = Limits()


def past_limit(name: str, size: float) -> str:
    """The end of a sentence about a number of bytes that is too large."""
    return f"{readable(size)}, and the limit is {readable(getattr(limits, name))}. {_raising(name)}"


def too_deep() -> str:
    return f"its nets are nested more than {limits.nesting} deep. {_raising('nesting')}"


def _raising(name: str) -> str:
    return f"To allow that, raise brew.limits.{name} or set {_variable(name)}"


def readable(size: float) -> str:
    for power, unit in enumerate(("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")):
        if size < 1024 ** (power + 1):
            return f"{size / 1024**power:.4g} {unit}"
    return "over 1024 PiB"
