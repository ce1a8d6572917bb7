"""Working a summary out from the shape rules, without running the net."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from brew.errors import BlobError, OperatorError, did_you_mean
from brew.graph.blob import blob_name
from brew.graph.fills import filled_specs
from brew.graph.frozen import Frozen
from brew.graph.inference import infer_outputs
from brew.graph.net import Net, definition_of, origins_of
from brew.graph.rewrite import all_registered
from brew.ops.base.nesting import operator_access
from brew.ops.base.operator import Operator, instantiate, is_registered, operator_class
from brew.ops.base.provenance import blamed_on
from brew.ops.base.spec import Spec
from brew.ops.flops import COUNTED, count_flops
from brew.ops.math.cast import strings_spec
from brew.ops.nested.recurrent import RecurrentNetwork
from brew.ops.standard.checks import declarations, declare, declared_inputs
from brew.proto.nets import all_nets, forward_part, read_from_outside
from brew.summary.table import Parameter, Row, Summary


def summarize(
    model: Frozen, inputs: Mapping[Any, Any], tags: Mapping[str, str] | None = None
) -> Summary:
    """`inputs` has arrays, `Spec`s or shapes. A weight may be a `Spec` too, or None."""
    given = {blob_name(name): value for name, value in inputs.items()}
    for name in given.keys() - model.inputs:
        hint = did_you_mean(name, model.inputs)
        raise BlobError(f"The model has no input {name!r}; it takes {model.inputs}.{hint}")
    tags = _tags_by_slot(model) | dict(tags or {})
    parameters = {
        name: Parameter(None if blob is None else _spec(name, blob), tags.get(name, "weight"))
        for name, blob in model.weights.items()
    }
    specs = {name: each.spec for name, each in parameters.items() if each.spec is not None}
    specs |= {name: _spec(name, value) for name, value in given.items()}
    untyped = {name for name, value in given.items() if isinstance(value, Sequence)}
    for name, check in declared_inputs(model.net).items():
        if name in untyped:
            specs[name] = specs[name].like(dtype=check.element_type)
            untyped.remove(name)
    input_specs = {name: specs.get(name) for name in model.inputs}

    rows, unclaimed = [], dict(parameters)
    for definition, origin in zip(model.net.op, model.origins.of(model.net.op), strict=True):
        flops, reads = None, list(definition.input)
        if all_registered(definition):
            with blamed_on(definition, origin, model.net.name):
                reads = list(operator_access(definition).reads)
                flops = _step(instantiate(definition), specs, untyped)
        else:
            for name in definition.output:
                specs.pop(name, None)
        # An input's type is settled by the operators that read it.
        input_specs |= {name: specs[name] for name in untyped}
        own = {name: unclaimed.pop(name) for name in reads if name in unclaimed}
        rows.append(Row(definition, reads, [*map(specs.get, definition.output)], own, flops))

    types = (op.type for net in all_nets(model.net) for op in net.op)
    return Summary(
        name=model.net.name,
        inputs=input_specs,
        outputs={name: specs.get(name) for name in model.outputs},
        parameters=parameters,
        rows=rows,
        unsupported=[name for name in dict.fromkeys(types) if not is_registered(name)],
    )


def summarize_as_fed(model: Frozen, inputs: Mapping[str, Any]) -> Summary:
    """With the shapes of `inputs` if they suit the net, as placeholders may not.

    A declared input of which only the batch size varies is taken to be one example.
    """
    declared = {
        name: [abs(size) for size in check.shape]
        for name, check in declared_inputs(model.net).items()
        if name in model.inputs and check.shape and check.varying_axes().keys() <= {0}
    }
    try:
        return summarize(model, declared | dict(inputs))
    except OperatorError:
        return summarize(model, {})


def unfilled(
    net: Net, init: Net, shapes: Mapping[str, Sequence[int] | None], trained: Container[str]
) -> Frozen:
    """The forward part of a model that may not have run yet. `shapes` has its parameters'."""
    specs = filled_specs(definition_of(init))
    listed = {name: None if shape is None else Spec(tuple(shape)) for name, shape in shapes.items()}
    made = {name: None for op in definition_of(init).op for name in op.output}
    stored = made | listed | specs
    forward = forward_part(definition_of(net))
    declare(forward, declarations(definition_of(net)))
    read = read_from_outside(forward)
    weights = {name: stored[name] for name in read if name in stored}
    return Frozen(
        forward,
        [name for name in read if name not in stored],
        list(definition_of(net).external_output),
        weights,
        frozenset(name for name in weights if name not in trained),
        origins=origins_of(net),
    )


def _spec(name: str, value: Any) -> Spec:
    if isinstance(value, Spec):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            return strings_spec(value.shape)
        dtype = getattr(torch, value.dtype.name)
        return Spec(value.shape, dtype, reader=lambda: tuple(value.flatten().tolist()))
    if not isinstance(value, tuple | list):
        return Spec.of(value)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in value):
        raise BlobError(f"Input {name!r} is {value!r:.60}, but expected an array or a shape.")
    return Spec(tuple(map(int, value)))


def _tags_by_slot(model: Frozen) -> dict[str, str]:
    """Files say which weights are computed, but not which are biases."""
    tags: dict[str, str] = {}
    for op in (op for net in all_nets(model.net) for op in net.op if is_registered(op.type)):
        slots = operator_class(op.type).signature.inputs.slots
        pairs = list(zip(slots, op.input, strict=False))[2:]
        tags |= {name: "bias" for slot, name in pairs if slot.name in ("b", "B", "bias")}
    return tags | dict.fromkeys(model.computed, "computed")


def _step(operator: Operator, specs: dict[str, Spec], untyped: set[str]) -> int | None:
    """Infer the operator's outputs. Its FLOPs are None if they would count, but cannot be told."""
    definition = operator.definition
    inputs = {name: specs[name] for name in operator.input_names if name in specs}
    infer_outputs(operator, specs, untyped)
    if not isinstance(operator, (*COUNTED, RecurrentNetwork)):
        return 0
    if definition.output[0] not in specs:
        return None
    if isinstance(operator, RecurrentNetwork):
        flops = _recurrent_flops(operator, inputs, untyped.intersection(inputs))
        specs |= {name: inputs[name] for name in untyped.intersection(inputs)}
        return flops
    outputs = [specs[name] for name in definition.output]
    return count_flops(operator, [inputs[name] for name in operator.input_names], outputs)


def _recurrent_flops(
    operator: RecurrentNetwork, specs: dict[str, Spec], untyped: set[str]
) -> int | None:
    names = operator.definition.input
    steps, batch = specs[names[0]].shape[:2]
    inner = specs | {operator.timestep: Spec((1,), torch.int32)}
    for state in operator.states:
        first = specs[names[state.initial_input]]
        inner[state.previous] = first.like([1, batch, first.shape[-1]])
    for link in operator.sequence_links:
        inner[link.internal] = specs[link.external].like([1, *specs[link.external].shape[1:]])
    counts = [_step(instantiate(op), inner, untyped) for op in operator.step_net.op]
    specs |= {name: inner[name] for name in untyped}
    return None if None in counts else steps * sum(filter(None, counts))
