"""One step of shape inference, for inputs of which only the shapes may be known."""

import itertools
from dataclasses import replace

import torch

from brew.errors import OperatorError
from brew.ops.base.operator import Operator, WorkspaceOperator
from brew.ops.base.spec import ShapeUnknown, Spec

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
                outputs = operator.output_specs([retyped.get(name, specs[name]) for name in names])
            except ShapeUnknown:
                outputs = []
            except OperatorError as error:
                errors.append(error)
                continue
            specs |= retyped
            return outputs
    raise errors[0]
