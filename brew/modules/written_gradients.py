"""Lets autograd pass through kernels that it cannot follow, by the operators' own gradients."""

from typing import Any

import torch
from torch import Tensor

from brew.ops.base.backward import Backward, Symbol
from brew.ops.base.operator import Operator, as_list, instantiate
from brew.proto.caffe2_pb2 import OperatorDef


class _Written(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, op: Operator, *inputs: Tensor) -> Tensor:
        y = op.run(*op.spread(inputs))
        context.op = op
        context.save_for_backward(*inputs, y)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        op = context.op
        *inputs, y, grad = symbols = [Symbol(n) for n in (*op.definition.input, "Y", "dY")]
        values = dict(zip(symbols, (*context.saved_tensors, dy), strict=True))
        op.gradient(backward := Backward(op, inputs, [y], [grad], _no_nets))
        for definition, reads, writes in backward.operators:
            named = OperatorDef(input=[s.name for s in reads], output=[s.name for s in writes])
            named.MergeFrom(definition)
            step = instantiate(named)
            step.device = op.device
            results = as_list(step.run(*step.spread([values[symbol] for symbol in reads])))
            values.update(zip(writes, results, strict=False))
        grads: dict[int, Any] = backward.input_grads
        return None, *(values[grads[at]] if at in grads else None for at in range(len(inputs)))


def _no_nets(*_: Any) -> Any:
    raise TypeError("An operator that holds a net needs no written gradient here.")


def with_written_gradient(op: Operator, training: bool, *inputs: Tensor | None) -> Tensor:
    return _Written.apply(op, *(each for each in inputs if each is not None))
