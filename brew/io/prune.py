"""Cutting the part that predicts out of a net that trains."""

from collections.abc import Sequence

from brew.autodiff.naming import Forward
from brew.errors import BlobError, did_you_mean
from brew.ops.base import instantiate, is_registered
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import all_nets, copy_of_net


def in_test_mode(net: NetDef) -> NetDef:
    """A copy in which dropout, batch norm and the like no longer train."""
    copy = copy_of_net(net)
    for each in all_nets(copy):
        for definition in each.op:
            # An unknown operator, such as one that joins devices, may yet be pruned away.
            if is_registered(definition.type) and not definition.is_gradient_op:
                instantiate(definition).switch_to_test_mode()
    return copy


def make_portable(net: NetDef) -> None:
    """Edit a pruned net so that it needs no particular device."""
    used = set(net.external_output)
    for each in all_nets(net):
        each.ClearField("device_option")
        used.update(each.external_output, *(op.input for op in each.op))
    for each in all_nets(net):
        for op in each.op:
            op.ClearField("device_option")
            # Caffe2 has this operator only for CUDA.
            if op.type == "MaxPoolWithIndex" and each is net and used.isdisjoint(op.output[1:]):
                op.type = "MaxPool"
                del op.output[1:]


def pruned(net: NetDef, inputs: Sequence[str], outputs: Sequence[str]) -> NetDef:
    """The operators that lead from `inputs` to `outputs`.

    An input that the net reads from outside is its value on entry; any other is its last value.
    `external_input` lists `inputs` first, then everything else that the operators need.
    """
    forward = Forward(net, 0)
    for role, names in (("input", inputs), ("output", outputs)):
        for name in names:
            if name not in forward.latest:
                hint = did_you_mean(name, forward.latest)
                raise BlobError(f"Net {net.name!r} has no blob {name!r} to be an {role}.{hint}")
    given = {forward.inputs.get(name) or forward.latest[name] for name in inputs}
    needed = {forward.latest[name] for name in outputs} - given
    kept = []
    for step in reversed(forward.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(value for value in step.inputs if value not in given)
            kept.append(net.op[step.position])
    others = [name for name, value in forward.inputs.items() if name and value in needed]
    return NetDef(
        name=net.name, op=kept[::-1], external_input=[*inputs, *others], external_output=outputs
    )
