"""The options of optimizers and regularizers: checking them, and passing them on."""

from typing import Any

from brew.errors import BrewError, warn


def check_option(name: str, value: Any, holds: bool, expected: str) -> None:
    if not holds:
        raise BrewError(f"{name} is {value!r}, but expected {expected}.")


def warn_if_set(name: str, value: Any, applies_to: str) -> None:
    """For an option that some parameters of a model can take, and this one cannot."""
    if value:
        warn(f"{name} applies only to {applies_to}, so other parameters are updated without it.")


def refuse_if_set(**options: Any) -> None:
    for name, value in options.items():
        check_option(
            name, value, not value, "None: open-source Caffe2 has no operator for it either"
        )


def floats_of(owner: object, *names: str) -> dict[str, Any]:
    """Attributes as an operator's float arguments."""
    return {name: float(getattr(owner, name)) for name in names}


def positive(name: str, value: float) -> float:
    check_option(name, value, value > 0, "a positive number")
    return value


def not_negative(name: str, value: float) -> float:
    check_option(name, value, value >= 0, "0 or more")
    return value
