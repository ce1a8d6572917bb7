"""A net with its weights, as an ONNX model."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from torch import Tensor

from brew.errors import BlobError, OperatorError, warn
from brew.graph.dynamic_axes import GivenAxes
from brew.graph.frozen import Frozen
from brew.onnx.axes import Axes, declared_axes, enlarged, given_axes, likely_axes
from brew.onnx.tracer import Run, Scope, Traced, Tracer
from brew.onnx.value import FixedSize, Wire
from brew.onnx.writing import Dims, finish
from brew.ops.base.nesting import operator_access
from brew.ops.base.operator import Host
from brew.ops.base.provenance import blamed_on
from brew.ops.base.spec import Spec


def export(
    model: Frozen,
    example: Mapping[str, Tensor],
    dynamic_axes: GivenAxes | None,
    path: Path | None,
    host: Host,
    run: Run,
) -> onnx.ModelProto:
    """`host` and `run` are the executor's, and run the operators on the example."""
    for name, blob in example.items():
        if not isinstance(blob, Tensor):
            raise BlobError(f"Input {name!r} is {Spec.of(blob)}, which has no ONNX form.")
    model = model.pruned()
    example = {name: _portable(blob) for name, blob in example.items()}
    if dynamic_axes is None:
        guesses = [*filter(None, likely_axes(model.net, example)), {}]
    else:
        guesses = [given_axes(dynamic_axes, example)]
    reasons: list[str] = []
    for axes in (each for at, each in enumerate(guesses) if each not in guesses[:at]):
        tracer = Tracer(host, run, sample_count=2 if any(axes.values()) else 1)
        try:
            result = _export(model, example, axes, tracer, path)
        except FixedSize as reason:
            reasons.append(str(reason))
            continue
        if reasons and not axes:
            warn(
                f"The ONNX model takes only the example's shapes. On a larger batch, {reasons[0]} "
                "Pass dynamic_axes to say what may vary, or {} if nothing does."
            )
        elif reasons and declared_axes(model.net, example):
            warn(
                f"Of the axes that the model came with, only {axes} vary in the ONNX model. With "
                f"larger inputs, {reasons[0]} Another example, or dynamic_axes, may do better."
            )
        return result
    raise OperatorError(f"The net has no ONNX form in which those sizes vary: {reasons[-1]}")


def _portable(blob: Tensor) -> Tensor:
    # Few runtimes have bfloat16, and float32 holds every such value exactly.
    return blob.to("cpu", torch.float32 if blob.dtype == torch.bfloat16 else blob.dtype)


def _export(
    model: Frozen, example: Mapping[str, Tensor], axes: Axes, tracer: Tracer, path: Path | None
) -> onnx.ModelProto:
    body = tracer.graph.body
    scope: Scope = {
        name: tracer.constant(name, _portable(blob) if isinstance(blob, Tensor) else blob)
        for name, blob in (model.defaults | model.weights).items()
    }
    dims: dict[Wire, Dims] = {}
    # An output's axis is named after the input's axis that it grew with, if only one grew so.
    axis_names: dict[tuple[int, ...], str | None] = {}
    larger = enlarged(example, axes, model.weights.values())
    for name, x in example.items():
        named = axes.get(name, {})
        samples = [x, larger[name]] if any(axes.values()) else [x]
        if not all(x.shape[axis] for axis in named):
            raise FixedSize(f"the example of {name!r} is empty.")
        scope[name] = tracer.variable(name, samples)
        body.inputs.append(tracer.value_of(scope, name))
        dims[body.inputs[-1].wire] = [named.get(axis, size) for axis, size in enumerate(x.shape)]
        for axis, axis_name in named.items():
            sizes = _sizes(scope[name], axis)
            axis_names[sizes] = axis_name if axis_names.get(sizes, axis_name) == axis_name else None

    _trace(model, tracer, scope)

    for name in dict.fromkeys(model.outputs):
        try:
            value, traced = tracer.value_of(scope, name), scope[name]
        except BlobError as error:
            raise BlobError(f"The output {error}") from None
        if value.wire in dims or value.wire.constant is not None:
            value = value.op("Identity")
        value.wire.name = name
        body.outputs.append(value)
        dims[value.wire] = [
            axis_names.get(_sizes(traced, axis)) if size is None and not traced.ragged else size
            for axis, size in enumerate(value.shape)
        ]
    return finish(body, model.net.name or "net", dims, path)


def _sizes(traced: Traced, axis: int) -> tuple[int, ...]:
    return tuple(sample.shape[axis] for sample in traced.samples)


def _trace(model: Frozen, tracer: Tracer, scope: Scope) -> None:
    net, origins = model.net, model.origins.of(model.net.op)
    touched = [{*access.reads, *access.writes} for access in map(operator_access, net.op)]
    last_use = {name: position for position, names in enumerate(touched) for name in names}
    for position, (definition, origin) in enumerate(zip(net.op, origins, strict=True)):
        with blamed_on(definition, origin, net.name):
            tracer.trace(definition, scope)
        # The samples of every layer together could fill the memory.
        for name in touched[position].difference(model.outputs):
            if last_use[name] == position:
                scope.pop(name, None)
    if tracer.formless:
        lines = zip(tracer.formless, model.origins.of(tracer.formless), strict=True)
        places = {
            op.type: f"\n  {op.type} -> {', '.join(op.output)}" + f", added at {line}" * bool(line)
            for op, line in lines
        }
        raise OperatorError(
            f"Net {net.name!r} has operators with no ONNX form: {', '.join(places)}."
            f"{''.join(places.values())}\nbrew.onnx.form gives an operator one."
        )
