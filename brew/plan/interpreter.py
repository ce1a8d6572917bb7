"""The plain interpreter: one operator at a time, each by its plain kernel.

This is the specification. Every pass and tuned kernel is tested against it.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Blobs, Operator, WorkspaceOperator, as_list
from brew.ops.base.reading import read_blob
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.base.storage import kernel_arguments
from brew.plan.program import Node, Program
from brew.proto.forking import lock_freed_by_fork

_ATOMIC = lock_freed_by_fork()


def interpret(program: Program, blobs: Blobs) -> None:
    for node in program.nodes:
        with node.blamed():
            if node.operator.atomic:
                with _ATOMIC:
                    _run(node, blobs)
            else:
                _run(node, blobs)


def _run(node: Node, blobs: Blobs) -> None:
    if isinstance(node.operator, WorkspaceOperator):
        node.operator.run_in(blobs)
        return
    inputs = [read_blob(blobs, value.name) for value in node.inputs]
    outputs = check_and_run(node.operator, inputs)
    if not (node.operator.atomic and node.operator.updates_in_place(inputs)):
        blobs.update(zip((value.name for value in node.outputs), outputs, strict=True))


def check_and_run(operator: Operator, inputs: Sequence[Any]) -> list[Any]:
    try:
        specs = operator.output_specs([Spec.of(blob) for blob in inputs])
    except ShapeUnknown:
        specs = None
    return run_plain(operator, inputs, specs)


def run_plain(operator: Operator, inputs: Sequence[Any], specs: Sequence[Spec] | None) -> list[Any]:
    """Bring the inputs to the operator's device and precision, run it, and store as `specs` say."""
    outputs = as_list(operator.run(*kernel_arguments(operator, inputs)))[: operator.output_count]
    if specs is None:
        specs = [Spec.of(blob) for blob in outputs]
    if len(outputs) != len(specs) or len(specs) != operator.output_count:
        raise OperatorError(
            f"it has {operator.output_count} outputs, but its shape rule gives {len(specs)} "
            f"and its kernel {len(outputs)}."
        )
    shared = {_memory(blob) for blob in inputs if isinstance(blob, Tensor)}
    for index, (blob, spec) in enumerate(zip(outputs, specs, strict=True)):
        if not spec.opaque and operator.wanted[index]:
            outputs[index] = _stored(blob, spec, shared)
    return outputs


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _stored(blob: Any, spec: Spec, shared: set[int]) -> Tensor:
    """A kernel's result in the promised type, and in memory of its own."""
    if not isinstance(blob, Tensor) or blob.shape != spec.shape:
        raise OperatorError(
            f"its kernel gave {Spec.of(blob)}, but its shape rule (infer) says {spec}."
        )
    if blob.dtype is not spec.dtype:
        blob = blob.to(spec.dtype)
    if _memory(blob) in shared or 0 in blob.stride():
        blob = blob.clone()
    shared.add(_memory(blob))
    return blob.detach() if blob.requires_grad else blob
