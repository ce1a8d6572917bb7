"""What `SkipUpdatesIf` does to the operators that follow it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from brew.ops.base.nesting import unique
from brew.ops.base.operator import CPU, Blobs, Operator, WorkspaceOperator, as_list
from brew.ops.base.reading import read_blob
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec
from brew.ops.training.loss_scale import SkipUpdatesIf
from brew.ops.training.schedule import Iter
from brew.plan.interpreter import check_and_run
from brew.plan.program import Program
from brew.proto.caffe2_pb2 import OperatorDef


class Guarded(Operator):
    """An update whose outputs `guarded` keep their old values after an overflow.

    It takes the update's inputs, then those old values, then the flag.
    """

    signature = Signature.parse("inputs:any* -> outputs*")
    keeps_storage = True

    def __init__(self, update: Operator, guarded: Sequence[int], overflow: str) -> None:
        own = update.definition
        olds = [own.output[at] for at in guarded]
        inputs = [*filter(None, own.input), *olds, overflow]
        super().__init__(OperatorDef(type=own.type, input=inputs, output=own.output))
        self.update, self.guarded, self.own_inputs = update, guarded, len(inputs) - len(olds) - 1
        self.host, self.device = update.host, update.device
        self.pure, self.atomic = update.pure, update.atomic  # type: ignore[misc]
        # Only the interpreter can make a plain kernel atomic, and only the count has another.
        is_plain = update.atomic and not (type(update) is Iter and update.counts_in_place)
        self.stands_alone = is_plain and update.device == CPU  # type: ignore[misc]

    @property
    def draws_random(self) -> bool:
        return self.update.draws_random

    def setting_positions(self) -> list[int]:
        return self.update.setting_positions()

    def infer(self, *inputs: Spec) -> list[Spec]:
        outputs = self.update.output_specs(inputs[: self.own_inputs])
        for at in self.guarded:
            outputs[at] = replace(outputs[at], reader=None)
        return outputs

    def run(self, *inputs: Any) -> list[Any]:
        *olds, overflow = inputs[self.own_inputs :]
        self.update.device = self.device
        update, own = self.update, inputs[: self.own_inputs]
        if update.pure and all(isinstance(x, Tensor) and x.dtype == torch.float32 for x in own):
            # Nothing is to be converted, and this way can be traced into a kernel.
            outputs = as_list(update.run(*update.spread(own)))[: update.output_count]
        else:
            outputs = check_and_run(update, own)
        for at, old in zip(self.guarded, olds, strict=True):
            if isinstance(old, Tensor) and Spec.of(old) == Spec.of(outputs[at]):
                outputs[at] = torch.where(overflow.reshape(()), old, outputs[at])
        return outputs


class GuardedInWorkspace(WorkspaceOperator):
    """An `If`, a `Python` or the like, after which the blobs `guarded` are put back on overflow."""

    signature = Signature.parse("overflow:any ->")

    def __init__(self, update: WorkspaceOperator, guarded: Sequence[str], overflow: str) -> None:
        super().__init__(OperatorDef(type=update.definition.type, input=[overflow]))
        self.update, self.guarded, self.overflow = update, guarded, overflow
        self.host, self.device = update.host, update.device

    def reads(self) -> Sequence[str]:
        return unique(self.update.reads(), self.guarded, [self.overflow])

    def writes(self) -> Sequence[str]:
        return self.update.writes()

    def run_in(self, blobs: Blobs) -> None:
        skipped = self.guarded if bool(read_blob(blobs, self.overflow)) else ()
        olds = {
            name: blob.clone() for name in skipped if isinstance(blob := blobs.get(name), Tensor)
        }
        try:
            self.update.run_in(blobs)
        finally:
            blobs.update(olds)


def with_guards(program: Program) -> Program:
    """The program in which each write of state after a `SkipUpdatesIf` is `Guarded`."""
    if not any(isinstance(node.operator, SkipUpdatesIf) for node in program.nodes):
        return program
    guarded, overflow = Program(), None
    for node in program.nodes:
        operator = node.operator
        state = [at for at, value in enumerate(node.outputs) if value.name in program.inputs]
        if isinstance(operator, SkipUpdatesIf):
            overflow = node.inputs[0].name if node.inputs else None
        elif overflow is not None and state and isinstance(operator, WorkspaceOperator):
            names = [node.outputs[at].name for at in state]
            operator = GuardedInWorkspace(operator, names, overflow)
        elif overflow is not None and state and not operator.stands_alone:
            operator = Guarded(operator, state, overflow)
        guarded.append(operator, node.definition, node.origin, node.net_name)
    return guarded
