"""Cutting the part that leads from some blobs to others out of a net."""

from collections.abc import Collection, Iterable, Sequence

from brew.autodiff.naming import Forward, FreshNames, Step
from brew.errors import BlobError, did_you_mean
from brew.graph.rewrite import rename_blobs
from brew.ops.base.backward import Symbol
from brew.ops.base.operator import instantiate, is_registered
from brew.ops.math.alias import spell_out_aliases
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import all_nets, copy_of_net


class Cut:
    """A choice of a net's operators, which holds all that each of them needs, back to the inputs.

    Attributes:
        given: The values at which the search stops, since they come from outside.
        needed: The other values that the chosen operators read, and those that were asked for.
        positions: Those of the chosen operators.
    """

    def __init__(
        self,
        forward: Forward,
        given: Iterable[Symbol] = (),
        *,
        unchanged: Collection[Symbol] = (),
        whole_operators: bool = False,
    ) -> None:
        """In place of a value in `unchanged`, its blob is read as it was before."""
        self._unchanged = unchanged
        self.forward, self.given, self._whole_operators = forward, set(given), whole_operators
        self.needed: set[Symbol] = set()
        self.positions: set[int] = set()

    def need(self, values: Iterable[Symbol]) -> None:
        """Choose the operators that lead to `values`."""
        waiting = list(values)
        while waiting:
            if (value := waiting.pop()) in self.needed or value in self.given:
                continue
            self.needed.add(value)
            position = self.forward.producers.get(value)
            if position is not None and value not in self._unchanged:
                self.positions.add(position)
                step = self.forward.steps[position]
                waiting += step.inputs[:1] if self._is_only_softmax(step) else step.inputs

    def keep(self, step: Step) -> None:
        """Choose an operator for its own sake."""
        self.positions.add(step.position)
        self.need([*step.inputs, *step.outputs])

    def _is_only_softmax(self, step: Step) -> bool:
        """Probabilities need no labels, though one operator computes them and the loss."""
        return (
            not self._whole_operators
            and self.forward.net.op[step.position].type == "SoftmaxWithLoss"
            and self.needed.isdisjoint(step.outputs[1:])
        )

    def outside_reads(self) -> list[str]:
        """The blobs that must be there beforehand, other than the given ones."""
        return [name for name, value in self.forward.inputs.items() if value in self.needed]

    def operators(self) -> list[OperatorDef]:
        """Copies of the chosen operators, none of which overwrites a given value too soon."""
        forward, positions = self.forward, sorted(self.positions)
        copies = copy_of_net(NetDef(op=[forward.net.op[at] for at in positions])).op
        made_at = {each.name: forward.producers.get(each, -1) for each in self.given}
        fresh = FreshNames(forward.names)
        earlier = {name: fresh.claim(f"{name}_before") for name in sorted(made_at)}
        for position, definition in zip(positions, copies, strict=True):
            if self._is_only_softmax(forward.steps[position]):
                _make_softmax(definition)
            if renamed := {name: earlier[name] for name, at in made_at.items() if position <= at}:
                _rename(definition, renamed)
        return list(copies)


def _rename(definition: OperatorDef, renamed: dict[str, str]) -> None:
    rename_blobs(definition, lambda name: renamed.get(name, name))


def _make_softmax(definition: OperatorDef) -> None:
    definition.type = "Softmax"
    del definition.input[1:], definition.output[1:]
    for argument in [each for each in definition.arg if each.name != "axis"]:
        definition.arg.remove(argument)


def flow_of(net: NetDef) -> Forward:
    """The values of a copy of the net, in which what is written to an alias shows."""
    spell_out_aliases(copy := copy_of_net(net))
    return Forward(copy, 0)


def last_values(forward: Forward, names: Iterable[str], role: str) -> list[Symbol]:
    """What the blobs hold once the net has run. `role` is what a message calls them."""
    for name in (names := list(names)):
        if name not in forward.latest:
            hint = did_you_mean(name, forward.latest)
            raise BlobError(f"Net {forward.net.name!r} has no blob {name!r} to be an {role}.{hint}")
    return [forward.latest[name] for name in names]


def fed_values(forward: Forward, inputs: Iterable[str], results: Iterable[Symbol]) -> list[Symbol]:
    """Which of a blob's values is replaced when the blob is fed.

    If the net reads it from outside, its value on entry. Otherwise the last on the way to
    `results`: after a ReLU in place, and before a later use of the name for something else.
    """
    way = Cut(forward)
    way.need(results)
    on_the_way = {value.name: value for value in forward.producers if value in way.needed}
    return [
        forward.inputs.get(last.name) or on_the_way.get(last.name, last)
        for last in last_values(forward, inputs, "input")
    ]


def operators_between(
    net: NetDef, inputs: Collection[str], outputs: Collection[str], *, first_read: bool = False
) -> tuple[list[int], list[str]]:
    """The positions of the operators that lead from `inputs` to `outputs`, and what else they read.

    With `first_read` an input is the value that is read first, so that what edits it in place
    stays.
    """
    forward = Forward(net, 0)
    results = last_values(forward, outputs, "output")
    given = {value.name: value for value in fed_values(forward, inputs, results)}
    for step in reversed(forward.steps) if first_read else ():
        given |= {value.name: value for value in step.inputs if value.name in given}
    cut = Cut(forward, given.values(), whole_operators=True)
    cut.need(results)
    return sorted(cut.positions), cut.outside_reads()


def pruned(net: NetDef, inputs: Sequence[str], outputs: Sequence[str]) -> NetDef:
    """A net of the operators that lead from `inputs` to `outputs`.

    `external_input` lists `inputs` first, then everything else that the operators need.
    """
    forward = flow_of(net)
    results = last_values(forward, outputs, "output")
    cut = Cut(forward, fed_values(forward, inputs, results))
    cut.need(results)
    read = [*inputs, *cut.outside_reads()]
    return NetDef(name=net.name, op=cut.operators(), external_input=read, external_output=outputs)


def in_test_mode(net: NetDef) -> NetDef:
    """A copy in which dropout, batch norm and the like no longer train."""
    copy = copy_of_net(net)
    for each in all_nets(copy):
        for definition in each.op:
            # An unknown operator, such as one that joins devices, may yet be pruned away.
            if is_registered(definition.type) and not definition.is_gradient_op:
                instantiate(definition).switch_to_test_mode()
    return copy
