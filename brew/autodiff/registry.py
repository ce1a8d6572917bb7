"""Gradient functions written by users, which speak of blobs by name as Caffe2's do.

Their public face is `GradientRegistry` in `brew.graph.gradient_registry`, which stands a layer
higher because it deals in `BlobReference`s.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from brew.autodiff.naming import FreshNames
from brew.errors import OperatorError
from brew.ops.base.backward import Emitted, SparseGradient, Symbol
from brew.proto.caffe2_pb2 import OperatorDef

# From an operator and its outputs' gradients, to operators and its inputs' gradients.
GradientFunction = Callable[[OperatorDef, list[Any]], tuple[Any, Sequence[Any]]]

gradient_functions: dict[str, GradientFunction] = {}


def call_gradient_function(
    definition: OperatorDef, output_grads: Sequence[Any]
) -> tuple[list[OperatorDef], list[Any]]:
    result = gradient_functions[definition.type](definition, list(output_grads))
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise OperatorError("its gradient function must return (operators, input gradients).")
    operators, input_grads = result
    if not isinstance(input_grads, tuple | list) or len(input_grads) != len(definition.input):
        raise OperatorError(
            f"its gradient function returned the gradients {input_grads!r}, but expected a list "
            f"with a name or None for each of its {len(definition.input)} inputs."
        )
    several = not isinstance(operators, OperatorDef)
    return list(operators or ()) if several else [operators], list(input_grads)


def registered_gradient(
    definition: OperatorDef,
    own: Sequence[Symbol],
    output_grads: Sequence[Symbol | None],
    others: Mapping[str, Symbol],
) -> tuple[list[Emitted], dict[int, Symbol | SparseGradient]]:
    """Call a user's function, and turn the names in its answer into values.

    `own` are the operator's inputs and then its outputs. Any other name is looked up in `others`.
    """
    values = {symbol.name: symbol for symbol in own}
    fresh = FreshNames(values)
    names = {grad: fresh.claim(grad.name) for grad in dict.fromkeys(output_grads) if grad}
    values |= {name: grad for grad, name in names.items()}
    operators, input_grads = call_gradient_function(
        definition, [names[grad] if grad else None for grad in output_grads]
    )

    def value_of(blob: object) -> Symbol:
        name = str(blob)
        return values.get(name) or others.get(name) or Symbol(name)

    steps = []
    for operator in operators:
        unnamed = OperatorDef()
        unnamed.CopyFrom(operator)
        del unnamed.input[:], unnamed.output[:]
        outputs = [Symbol(name) for name in operator.output]
        steps.append(Emitted(unnamed, list(map(value_of, operator.input)), outputs))
        values |= {symbol.name: symbol for symbol in outputs}
    return steps, {
        at: SparseGradient(*map(value_of, grad)) if isinstance(grad, tuple) else value_of(grad)
        for at, grad in enumerate(input_grads)
        if grad is not None
    }
