"""`GradientRegistry`: Caffe2's way to add gradients, and to ask for them without a `Net`."""

from collections.abc import Callable, Mapping, MutableSequence, Sequence
from typing import Any

from brew.autodiff.registry import GradientFunction, call_gradient_function, gradient_functions
from brew.autodiff.walk import Differentiated, differentiate
from brew.errors import BrewError
from brew.graph.blob import Blob, BlobOrBlobs, BlobReference, GradientSlice, blob_name, blob_names
from brew.graph.net import GradientMap, gradient_map
from brew.ops.base.provenance import Origins
from brew.ops.nested.recurrent import RecurrentNetwork
from brew.proto.caffe2_pb2 import NetDef, OperatorDef


class GradientRegistry:
    """Gradient functions by operator type. One registered here replaces the operator's own."""

    gradient_registry_ = gradient_functions

    @classmethod
    def RegisterGradient(cls, op_type: str) -> Callable[[GradientFunction], GradientFunction]:
        """Decorate `function(op, g_output)`, which returns `(operators, g_input)`.

        `g_output` names each output's gradient, or is None where there is none. `g_input` does
        so for each input, and may hold a `GradientSlice`.
        """

        def register(function: GradientFunction) -> GradientFunction:
            gradient_functions[op_type] = function
            return function

        return register

    @classmethod
    def GetGradientForOp(
        cls, op: OperatorDef, g_output: Sequence[Blob | None]
    ) -> tuple[list[OperatorDef], list[Any]]:
        """One operator's gradient operators, and each input's gradient or None.

        `op` gains any output that its gradient reads, such as a mask.
        """
        if op.type in gradient_functions:
            return call_gradient_function(op, g_output)
        if len(g_output) != len(op.output):
            raise BrewError(
                f"g_output has {len(g_output)} items, but {op.type} has {len(op.output)} outputs. "
                "Pass None for an output without a gradient."
            )
        seeds = {y: grad for y, grad in zip(op.output, g_output, strict=True) if grad is not None}
        if op.type == "RecurrentNetwork":
            # Callers name a gradient for every output, and give only those that were declared.
            declared = {op.output[at] for at in RecurrentNetwork(op).outputs_with_grads}
            seeds = {y: grad for y, grad in seeds.items() if y in declared or not declared}
        operators, gradients = _backward_pass((op,), seeds)
        grads = map(gradients.get, op.input)
        return operators, [
            GradientSlice(*map(BlobReference, g)) if isinstance(g, tuple) else g for g in grads
        ]

    @classmethod
    def GetBackwardPass(
        cls,
        operators: Sequence[OperatorDef],
        ys: BlobOrBlobs | Mapping[Any, Blob | None],
        ys_generate_gradient: bool = False,
    ) -> tuple[list[OperatorDef], GradientMap]:
        """The operators that `Net.AddGradientOperators(ys)` would append, and what it returns.

        `operators` is edited as the net would be, to keep the values that the gradients read.
        """
        seeds = ys if isinstance(ys, Mapping) else dict.fromkeys(blob_names(ys))
        backward, gradients = _backward_pass(operators, seeds)
        return backward, gradient_map(gradients, None)


def _backward_pass(
    operators: Sequence[OperatorDef], ys: Mapping[Any, Blob | None]
) -> Differentiated:
    net = NetDef(op=operators)
    own = {name for op in net.op for name in op.output}
    seeds = {blob_name(y): None if grad is None else blob_name(grad) for y, grad in ys.items()}
    result = differentiate(net, seeds, Origins())
    at = 0
    for op in net.op:
        saves = op.type == "Copy" and op.output[0] not in own
        follows = op.type == "FollowAlias" and op not in operators[at : at + 1]
        if not (saves or follows):
            operators[at].CopyFrom(op)
            at += 1
        elif isinstance(operators, MutableSequence):
            operators.insert(at, op)
            at += 1
        elif saves and len(operators) == 1 and _result_serves(operators[0], op.input[0]):
            for reader in result.operators:
                reader.input[:] = [op.input[0] if x == op.output[0] else x for x in reader.input]
        else:
            raise BrewError(
                f"A gradient needs the value of {op.input[0]!r} from before it is overwritten. "
                "Give the output another name, or use net.AddGradientOperators, which copies it."
            )
    return result


def _result_serves(op: OperatorDef, name: str) -> bool:
    """Whether the gradient of an operator that overwrites an input can read the result instead.

    The arithmetic needs only that input's shape, and Caffe2's `grad_f` is written to expect it.
    """
    return op.type in ("Add", "Sub", "Python") or (op.type == "Div" and name != op.input[1])
