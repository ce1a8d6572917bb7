"""One step of shape inference, for inputs of which only the shapes may be known."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import torch

from brew.errors import OperatorError
from brew.ops.base.operator import Operator, WorkspaceOperator, as_list
from brew.ops.base.spec import MOST_SIZES, Shape, ShapeUnknown, Spec
from brew.ops.base.storage import kernel_arguments
from brew.ops.tensor.fill import Range

_MOST_INTEGER_INPUTS = 2


def infer_outputs(operator: Operator, specs: dict[str, Spec], untyped: set[str]) -> None:
    """Put the operator's outputs into `specs`, or take them out if their shapes cannot be told.

    The blobs `untyped` are taken as floats, unless the operator wants integers.
    """
    outputs: list[Spec] = []
    try:
        outputs = _outputs(operator, specs, untyped)
    finally:
        names = operator.definition.output
        for name in operator.writes() if isinstance(operator, WorkspaceOperator) else names:
            specs.pop(name, None)
            untyped.discard(name)
        specs.update(zip(names, outputs, strict=False))


def _outputs(operator: Operator, specs: dict[str, Spec], untyped: set[str]) -> list[Spec]:
    names = operator.input_names
    if isinstance(operator, WorkspaceOperator) or not all(name in specs for name in names):
        return []
    guessed = [name for name in dict.fromkeys(names) if name in untyped]
    errors = []
    for count in range(min(len(guessed), _MOST_INTEGER_INPUTS) + 1):
        for integers in itertools.combinations(reversed(guessed), count):
            retyped = {name: replace(specs[name], dtype=torch.int32) for name in integers}
            try:
                outputs = _with_contents(
                    operator, [retyped.get(name, specs[name]) for name in names]
                )
            except OperatorError as error:
                errors.append(error)
                continue
            specs |= retyped
            return outputs
    raise errors[0]


def _with_contents(operator: Operator, inputs: list[Spec]) -> list[Spec]:
    """Short results of sizes and constants are worked out, but only if a shape rule reads them."""
    slots = (slot for slot, at in operator.input_slots if at is not None)
    takes_shape = getattr(operator, "input_as_shape", False)
    is_read = [takes_shape or slot.kind != "shape" for slot in slots]
    is_known = (
        operator.pure
        and not operator.draws_random
        and all(
            x.reader and x.size <= MOST_SIZES
            for x, read in zip(inputs, is_read, strict=True)
            if read
        )
    )

    @functools.cache
    def results() -> list[Any]:
        tensors = [
            torch.tensor(x.integers(), dtype=x.dtype).reshape(x.shape)
            if read
            else torch.empty((), dtype=x.dtype).expand(x.shape)
            for x, read in zip(inputs, is_read, strict=True)
        ]
        return as_list(operator.run(*kernel_arguments(operator, tensors)))

    def contents(at: int) -> Shape:
        return Spec.of(results()[at]).integers()

    try:
        outputs = operator.output_specs(inputs)
    except ShapeUnknown:
        return list(map(Spec.of, results())) if is_known and isinstance(operator, Range) else []
    return [
        replace(y, reader=functools.partial(contents, at))
        if is_known and not (y.opaque or y.reader)
        else y
        for at, y in enumerate(outputs)
    ]
