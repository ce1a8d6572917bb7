"""Checks on the options of optimizers and regularizers."""

from typing import Any

from brew.errors import BrewError


def check_option(name: str, value: Any, holds: bool, expected: str) -> None:
    if not holds:
        raise BrewError(f"{name} is {value!r}, but expected {expected}.")


def positive(name: str, value: float) -> float:
    check_option(name, value, value > 0, "a positive number")
    return value


def not_negative(name: str, value: float) -> float:
    check_option(name, value, value >= 0, "0 or more")
    return value
