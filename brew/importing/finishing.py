"""From an assembly to a net and the tensors that it begins with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from brew.autodiff.naming import FreshNames
from brew.importing.assembly import Body, Ref, Step
from brew.importing.roles import settle_roles
from brew.model.parameters import ParameterTags
from brew.ops.base.provenance import Origins
from brew.ops.base.spec import MOST_SIZES
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.fills import add_fill


class Imported(NamedTuple):
    # Its `external_input` are the inputs and then the weights.
    net: NetDef
    inputs: list[str]
    weights: dict[str, Tensor]
    # Each weight's `ParameterTags`.
    tags: dict[str, list[str]]
    origins: Origins


def finished(
    name: str,
    body: Body,
    inputs: Sequence[Ref],
    outputs: Sequence[Ref],
    parameters: Sequence[Ref] = (),
) -> Imported:
    """`parameters` are kept in this order, even if unused, and so is what writes them."""
    body = _without_dead_steps(body, {*outputs, *parameters})
    biases = settle_roles(body, inputs, outputs)
    constants = [x for x in dict.fromkeys([*parameters, *body.reads()]) if x.held is not None]
    # A plan reads sizes and settings only from a net's own fills.
    stored = {x: x.held for x in constants if x.held is not None and _is_stored(x, x.held)}
    writer, net = _Writer([*inputs, *outputs, *stored]), NetDef(name=name)
    for x in constants:
        if x not in stored:
            writer.fill(net, x)
    writer.write(body, net)
    net.external_input[:] = map(writer.name, [*inputs, *stored])
    net.external_output[:] = map(writer.name, outputs)
    for x in stored:
        # Blobs and their steps form cycles, which would keep every weight until a full collection.
        x.held = None
    return Imported(
        net,
        list(map(writer.name, inputs)),
        {writer.name(x): tensor for x, tensor in stored.items()},
        {writer.name(x): _tags(x, x in biases) for x in stored},
        writer.origins,
    )


def _is_stored(x: Ref, tensor: Tensor) -> bool:
    return x.role is not None or tensor.numel() > MOST_SIZES


def _tags(x: Ref, is_bias: bool) -> list[str]:
    if x.role not in ("trained", "frozen"):
        return [ParameterTags.COMPUTED_PARAM]
    kind = (
        ParameterTags.BIAS
        if is_bias or "bias" in x.name.rpartition(".")[2]
        else ParameterTags.WEIGHT
    )
    return [kind, *[ParameterTags.FROZEN] * (x.role == "frozen")]


def _without_dead_steps(body: Body, needed: set[Ref | None]) -> Body:
    kept: list[Step] = []
    for step in reversed(body.steps):
        if not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
    return Body(kept[::-1])


class _Writer:
    def __init__(self, first: Sequence[Ref]) -> None:
        """`first` have the first claim to their names."""
        self.origins = Origins()
        # An empty name means an absent input.
        self._fresh, self._names = FreshNames([""]), dict[Ref, str]()
        self._fills: dict[Any, str] = {}
        for x in first:
            self.name(x)

    def name(self, x: Ref | None) -> str:
        if x is not None and x not in self._names:
            self._names[x] = self._fresh.claim(x.name)
        return "" if x is None else self._names[x]

    def fill(self, net: NetDef, x: Ref) -> None:
        """Equal constants share a blob. Exporters repeat them by the thousand."""
        assert x.held is not None
        key = x.dtype, x.held.shape, x.held.numpy().tobytes()
        if key not in self._fills:
            self._fills[key] = self.name(x)
            add_fill(net, self.name(x), x.held, is_weight=False)
        self._names[x] = self._fills[key]

    def write(self, body: Body, net: NetDef) -> NetDef:
        for step in body.steps:
            definition = net.op.add(
                type=step.type,
                input=map(self.name, step.inputs),
                output=map(self.name, step.outputs),
            )
            arguments = {key: self._argument(each) for key, each in step.arguments.items()}
            if (seed := arguments.pop("random_seed", None)) is not None:
                definition.device_option.random_seed = seed
            set_arguments(definition, **arguments)
            self.origins.record(definition, step.origin)
        return net

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Body):
            return self.write(value, NetDef(name="body"))
        if isinstance(value, list):
            return list(map(self._argument, value))
        return self.name(value) if isinstance(value, Ref) else value
