"""Cutting the part that predicts out of a net that trains."""

from collections.abc import Sequence

from brew.graph.rewrite import operators_between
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

    `external_input` lists `inputs` first, then everything else that the operators need.
    """
    positions, others = operators_between(net, inputs, outputs)
    kept = [net.op[position] for position in positions]
    return NetDef(
        name=net.name, op=kept, external_input=[*inputs, *others], external_output=outputs
    )
