"""The reverse walk. It works on values, so overwritten blob names are no obstacle."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from brew.autodiff.naming import Forward, name_blobs
from brew.autodiff.registry import gradient_functions, registered_gradient
from brew.autodiff.repeats import Repeat, find_repeat
from brew.errors import BlobError, OperatorError, Origin, did_you_mean
from brew.ops.base.backward import Backward, Emitted, SparseGradient, Symbol, emitted
from brew.ops.base.operator import instantiate
from brew.ops.base.provenance import Origins, blamed_on
from brew.ops.math.alias import spell_out_aliases
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

Gradient = Symbol | SparseGradient


class Differentiated(NamedTuple):
    operators: list[OperatorDef]
    # Each blob's gradient: a name, or the names of the indices and values of a sparse one.
    gradients: dict[str, str | tuple[str, str]]


def differentiate(
    net: NetDef,
    seeds: Mapping[str, str | None],
    origins: Origins,
    *,
    skip: int = 0,
    nested: bool = False,
) -> Differentiated:
    """The operators that compute the gradients of the blobs in `seeds`.

    `seeds` names each blob's own gradient, or None for ones. The first `skip` operators are
    taken as given, and a `nested` net gets no sparse results. `net` is edited only so that it
    keeps what the new operators read: it may gain a `Copy` or a `FollowAlias`, or an operator
    a side output.
    """
    spell_out_aliases(net, skip)
    walk = _Walk(Forward(net, skip, nested=nested), origins)
    for name, grad in seeds.items():
        walk.seed(name, grad)
    walk.run()
    results = walk.results(dense=nested)
    kept = [symbol for grad in results.values() for symbol in _symbols(grad)]
    operators = name_blobs(walk.forward, walk.emitted, walk.given, kept)
    for definition, origin in zip(operators, walk.emitted_origins, strict=True):
        origins.record(definition, origin)
    return Differentiated(
        operators,
        {
            name: grad.name if isinstance(grad, Symbol) else (grad.indices.name, grad.values.name)
            for name, grad in results.items()
        },
    )


def differentiate_nested(
    net: NetDef, seeds: Mapping[str, str], origins: Origins
) -> tuple[NetDef, dict[str, str]]:
    """The `Differentiator` that operators which hold nets are handed."""
    operators, gradients = differentiate(net, seeds, origins, nested=True)
    return NetDef(op=operators), {name: str(grad) for name, grad in gradients.items()}


def _symbols(grad: Gradient) -> Sequence[Symbol]:
    return [grad] if isinstance(grad, Symbol) else grad


class _Walk:
    def __init__(self, forward: Forward, origins: Origins) -> None:
        self.forward = forward
        self.origins = origins
        self.forward_origins = origins.of(forward.net.op)
        self.repeat: Repeat | None = None
        self.emitted: list[Emitted] = []
        self.emitted_origins: list[Origin | None] = []
        # Gradients that the caller feeds.
        self.given: list[Symbol] = []
        self.contributions: dict[Symbol, list[Gradient]] = {}
        self.totals: dict[Symbol, Gradient] = {}
        # For each value, the operator whose device and line its gradient's sum is put on.
        self.anchors: dict[Symbol, int] = {}

    def emit(
        self,
        value: Symbol,
        op_type: str,
        inputs: Sequence[Symbol],
        outputs: Sequence[Symbol],
        /,
        **arguments: object,
    ) -> None:
        anchor = self.anchors.get(value)
        beside = OperatorDef() if anchor is None else self.forward.net.op[anchor]
        self.emitted.append(emitted(op_type, inputs, outputs, beside, **arguments))
        self.emitted_origins.append(None if anchor is None else self.forward_origins[anchor])

    def seed(self, name: str, grad_name: str | None) -> None:
        latest = self.forward.latest
        if name not in latest:
            raise BlobError(
                f"Cannot differentiate {name!r}: net {self.forward.net.name!r} has no such blob."
                + did_you_mean(name, latest)
            )
        value = latest[name]
        if value in self.forward.producers:
            self.anchors[value] = self.forward.producers[value]
            self.repeat = self.repeat or find_repeat(self.forward.net, self.anchors[value], name)
        if grad_name is None:
            grad = Symbol(f"{name}_autogen_grad")
            self.emit(value, "ConstantFill", [value], [grad], value=1.0)
        elif grad_name in latest:
            grad = latest[grad_name]
            self.refuse_earlier_pass(self.forward.producers.get(grad, -1))
        else:
            grad = latest[grad_name] = Symbol(grad_name)
            self.given.append(grad)
        self.contributions.setdefault(value, []).append(grad)

    def refuse_earlier_pass(self, index: int) -> None:
        if self.repeat and self.repeat.is_from_earlier_pass(self.forward.net, index):
            raise self.repeat.collision(self.forward.net, index, self.forward_origins)

    def run(self) -> None:
        for index, inputs, outputs in reversed(self.forward.steps):
            if any(value in self.contributions for value in outputs):
                self.refuse_earlier_pass(index)
                definition, origin = self.forward.net.op[index], self.forward_origins[index]
                with blamed_on(definition, origin, self.forward.net.name):
                    self.step(index, inputs, outputs)

    def derive(
        self, definition: OperatorDef, inputs: list[Symbol], outputs: list[Symbol]
    ) -> tuple[list[Emitted], dict[int, Gradient]]:
        """One operator's gradient operators, and its inputs' gradients by position."""
        grads = [self.dense_total(v) if v in self.contributions else None for v in outputs]
        if definition.type in gradient_functions:
            return registered_gradient(definition, [*inputs, *outputs], grads, self.forward.latest)
        operator = instantiate(definition)
        if not operator.differentiable:
            raise OperatorError(
                "the loss depends on its output, but it has no gradient. "
                "Put a StopGradient after it if that is meant."
            )
        backward = Backward(
            operator,
            inputs,
            outputs,
            grads,
            lambda net, seeds: differentiate_nested(net, seeds, self.origins),
        )
        operator.gradient(backward)
        return backward.operators, backward.input_grads

    def step(self, index: int, inputs: list[Symbol], outputs: list[Symbol]) -> None:
        operators, input_grads = self.derive(self.forward.net.op[index], inputs, outputs)
        self.emitted += operators
        self.emitted_origins += [self.forward_origins[index]] * len(operators)
        written = {symbol for step in operators for symbol in step.outputs}
        for position, grad in input_grads.items():
            value = inputs[position]
            parts = self.contributions.setdefault(value, [])
            if parts and isinstance(grad, Symbol) and grad in written:
                grad.name = f"_{grad.name}_autosplit_{len(parts) - 1}"
            parts.append(grad)
            self.anchors[value] = index

    def total(self, value: Symbol) -> Gradient:
        """The sum of a value's contributions. It is sparse if they all are."""
        if value not in self.totals:
            parts = self.contributions[value]
            if len(parts) == 1:
                self.totals[value] = parts[0]
            elif all(isinstance(part, SparseGradient) for part in parts):
                name = f"{value.name}_grad"
                joined = SparseGradient(Symbol(f"{name}_indices"), Symbol(f"{name}_values"))
                self.emit(
                    value, "JoinSparse", [s for part in parts for s in _symbols(part)], joined
                )
                self.totals[value] = joined
            else:
                terms = [self.densified(value, part, f"_{value.name}_grad_dense") for part in parts]
                self.totals[value] = total = Symbol(f"{value.name}_grad")
                self.emit(value, "Sum", terms, [total])
        return self.totals[value]

    def dense_total(self, value: Symbol) -> Symbol:
        self.totals[value] = total = self.densified(value, self.total(value), f"{value.name}_grad")
        return total

    def densified(self, value: Symbol, grad: Gradient, name: str) -> Symbol:
        if isinstance(grad, Symbol):
            return grad
        dense = Symbol(name)
        self.emit(value, "SparseToDense", [*grad, value], [dense])
        return dense

    def results(self, dense: bool) -> dict[str, Gradient]:
        """For each blob name, the gradient of its earliest value that has one."""
        results: dict[str, Gradient] = {}
        for _, _, outputs in self.forward.steps:
            for value in outputs:
                if value in self.totals and value.name not in self.forward.inputs:
                    results.setdefault(value.name, self.totals[value])
        # Optimizers update gradients in place, so no two inputs may share one.
        claimed: set[Symbol] = set()
        for name, value in self.forward.inputs.items():
            if value in self.contributions:
                grad = self.dense_total(value) if dense else self.total(value)
                values = _symbols(grad)[-1]
                if values in claimed or (grad is values and values.name != f"{name}_grad"):
                    own = Symbol(f"{name}_grad" if grad is values else f"{name}_grad_values")
                    self.emit(value, "Copy", [values], [own])
                    grad = own if isinstance(grad, Symbol) else grad._replace(values=own)
                claimed.add(values)
                results[name] = grad
        return results
