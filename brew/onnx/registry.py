"""The ONNX form of each operator, by the operator's name."""

from collections.abc import Callable
from typing import Any, TypeVar

Form = TypeVar("Form", bound=Callable[..., Any])

FORMS: dict[str, Callable[..., Any]] = {}
# These take a `Tracer`, the operator and every blob by name, and edit the blobs.
NESTING_FORMS: dict[str, Callable[..., Any]] = {}


def form(*op_types: str) -> Callable[[Form], Form]:
    """Decorator that makes a function the ONNX form of these operators, in place of any other.

    The function takes the `Graph`, the operator with its arguments as attributes, and a `Value`
    for each input slot (None for one left out). It returns one `Value`, or one for each output.
    As for the operator's kernel, half types are widened on the way in, and results are cast to
    the types that the shape rule gives.
    """
    return _adding_to(FORMS, op_types)


def nesting_form(*op_types: str) -> Callable[[Form], Form]:
    return _adding_to(NESTING_FORMS, op_types)


def _adding_to(table: dict[str, Any], op_types: tuple[str, ...]) -> Callable[[Form], Form]:
    def add(function: Form) -> Form:
        table.update(dict.fromkeys(op_types, function))
        return function

    return add


def exportable_operators() -> list[str]:
    """The names of the operators that have an ONNX form, in order."""
    return sorted({*FORMS, *NESTING_FORMS})
