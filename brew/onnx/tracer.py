"""Translating operators in turn, while running them on samples of the inputs.

The first sample is the user's example. The second has more of everything along the dynamic axes,
so a size that is the same in both can be written into the graph as a number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from brew.errors import BlobError, OperatorError
from brew.onnx.graph import Graph
from brew.onnx.registry import FORMS, NESTING_FORMS
from brew.onnx.value import FixedSize, Value
from brew.ops.base.operator import Blobs, Host, Operator, WorkspaceOperator, as_list, instantiate
from brew.ops.base.provenance import blamed_on
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.base.storage import working_types
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

# Checks an operator's inputs and runs its plain kernel.
Run = Callable[[Operator, Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Traced:
    """One blob at one point of the net."""

    samples: tuple[Any, ...]
    # None if ONNX cannot hold it or compute it.
    value: Value | None
    # It is the same whatever the inputs are.
    constant: bool = False
    # Its elements depend on the inputs' elements, and not only on their shapes.
    varies: bool = False
    # So does its shape, which the samples then say nothing about.
    ragged: bool = False

    @property
    def shape(self) -> list[int | None]:
        sizes = zip(*(sample.shape for sample in self.samples), strict=True)
        return [None if self.ragged or len(set(each)) > 1 else each[0] for each in sizes]


Scope = dict[str, Traced]


class Tracer:
    def __init__(self, host: Host, run: Run, sample_count: int) -> None:
        self.graph = Graph()
        self._host, self._run, self._sample_count = host, run, sample_count
        # The operators without a form, which are reported together.
        self.formless: list[OperatorDef] = []

    def constant(self, name: str, blob: Any) -> Traced:
        value = self.graph.constant(blob, name=name) if isinstance(blob, Tensor) else None
        return Traced((blob,) * self._sample_count, value, constant=True)

    def variable(self, name: str, samples: Sequence[Tensor], ragged: bool = False) -> Traced:
        """An input of a graph, or an output of a node that is yet to be appended."""
        traced = Traced(tuple(samples), None, varies=True, ragged=ragged)
        return replace(traced, value=self.graph.unknown(samples[0].dtype, traced.shape, name))

    def value_of(self, scope: Scope, name: str) -> Value:
        traced = read(scope, name)
        if traced.value is None:
            first = traced.samples[0]
            kind = "a side output" if isinstance(first, Tensor) else Spec.of(first)
            raise BlobError(f"blob {name!r} is {kind}, which has no ONNX form.")
        return traced.value

    def trace_net(self, net: NetDef, scope: Scope) -> None:
        for definition in net.op:
            with blamed_on(definition, None, net.name):
                self.trace(definition, scope)

    def trace(self, definition: OperatorDef, scope: Scope) -> None:
        """Add the operator's outputs to `scope`."""
        operator = instantiate(definition)
        operator.host = self._host
        self.graph.scope = definition.output[0] if definition.output else definition.type
        if definition.type in NESTING_FORMS:
            NESTING_FORMS[definition.type](self, operator, scope)
        elif isinstance(operator, WorkspaceOperator):
            raise OperatorError("it works on the workspace itself, so it has no ONNX form.")
        elif definition.output:
            scope.update(zip(definition.output, self._outputs(operator, scope), strict=True))

    def sampled(self, operator: Operator, inputs: Sequence[Traced]) -> list[tuple[Any, ...]]:
        """The samples of each output."""
        results = self._each(
            operator, lambda i: self._run(operator, [x.samples[i] for x in inputs])
        )
        outputs = list(zip(*results, strict=True))
        if any(len({Spec.of(blob).ndim for blob in samples}) > 1 for samples in outputs):
            raise FixedSize(f"{operator.definition.type}: the rank of its output would vary.")
        return outputs

    def sampled_in(self, operator: WorkspaceOperator, scope: Scope) -> dict[str, tuple[Any, ...]]:
        """The samples of the blobs that are there after an operator that holds nets."""

        def run(index: int) -> Blobs:
            blobs = {name: traced.samples[index] for name, traced in scope.items()}
            operator.run_in(blobs)
            return blobs

        runs = self._each(operator, run)
        names = [name for name in runs[0] if all(name in blobs for blobs in runs)]
        return {name: tuple(blobs[name] for blobs in runs) for name in names}

    def _each(self, operator: Operator, run: Callable[[int], Any]) -> list[Any]:
        first = run(0)
        try:
            return [first, *map(run, range(1, self._sample_count))]
        except OperatorError as error:
            raise FixedSize(f"{operator.definition.type}: {error}") from None

    def _outputs(self, operator: Operator, scope: Scope) -> list[Traced]:
        definition = operator.definition
        inputs = [read(scope, name) for name in operator.input_names]
        settled = operator.pure and not (operator.draws_random or operator.stands_alone)
        if settled and all(each.constant for each in inputs):
            blobs = self._run(operator, [each.samples[0] for each in inputs])
            return list(map(self.constant, definition.output, blobs))
        samples = self.sampled(operator, inputs)
        specs = _specs_without_data(operator, inputs)
        ragged = specs is None or any(each.ragged for each in inputs)
        if definition.type not in FORMS:
            self.formless.append(definition)
            return [
                self.variable(name, each, ragged)
                if isinstance(each[0], Tensor)
                else Traced(each, None)
                for name, each in zip(definition.output, samples, strict=True)
            ]
        if self.formless and any(each.value is None for each in inputs):
            return [Traced(each, None) for each in samples]
        values = as_list(
            FORMS[definition.type](self.graph, operator, *self._widened(operator, scope))
        )
        values += [None] * len(samples)
        from_data = operator.draws_random or any(each.varies for each in inputs)
        outputs = []
        for at, name in enumerate(definition.output):
            varies = ragged or (from_data and specs is not None and specs[at].reader is None)
            traced = Traced(samples[at], values[at], varies=varies, ragged=ragged)
            outputs.append(self.described(name, traced))
        return outputs

    def _widened(self, operator: Operator, scope: Scope) -> list[Value | None]:
        values = [self.value_of(scope, name) for name in operator.input_names]
        types = working_types(operator, [value.dtype for value in values])
        return operator.spread([each.to(dtype) for each, dtype in zip(values, types, strict=True)])

    def described(self, name: str, traced: Traced) -> Traced:
        """A form's result, with the name, type and shape of the blob that it stands for."""
        first, value = traced.samples[0], traced.value
        if value is None or not isinstance(first, Tensor):
            return replace(traced, value=None)
        claimed = (None,) * first.ndim if value.known_shape is None else value.known_shape
        if len(claimed) != first.ndim or any(
            size not in (None, real) for size, real in zip(claimed, first.shape, strict=True)
        ):
            raise OperatorError(
                f"its ONNX form gives {name!r} shape {claimed}, not {Spec.of(first)}."
            )
        value = value.to(first.dtype)
        if value.wire.name.startswith(f"{self.graph.scope}/"):
            value.wire.name = name
        sizes = zip(traced.shape, claimed, strict=True)
        return replace(traced, value=value.shaped(b if a is None else a for a, b in sizes))


def read(scope: Scope, name: str) -> Traced:
    if name not in scope:
        raise BlobError(f"blob {name!r} is no input, and nothing has stored or computed it.")
    return scope[name]


def _specs_without_data(operator: Operator, inputs: Sequence[Traced]) -> list[Spec] | None:
    """The outputs' specs, if they follow from the shapes of the model's inputs."""
    specs = [Spec.of(each.samples[0]) for each in inputs]
    hidden = [
        replace(spec, reader=None) if each.varies else spec
        for spec, each in zip(specs, inputs, strict=True)
    ]
    try:
        return operator.output_specs(hidden)
    except ShapeUnknown:
        return None
