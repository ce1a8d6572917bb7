"""Copies of a net's operators under new names, which `Net.Clone` and `ClonePartial` make."""

from collections.abc import Callable, Iterable, Mapping

from brew.graph.cutting import operators_between
from brew.graph.rewrite import rename_blobs, rename_externals
from brew.ops.standard.checks import declarations
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import read_from_outside

# By operator type: called with the copied operator, the new net's prefix and the renaming.
RemapFunctions = Mapping[str, Callable[[OperatorDef, str, dict[str, str]], None]]


def renamed_copy(
    net: NetDef, name: str, positions: Iterable[int], remap: dict[str, str], edits: RemapFunctions
) -> NetDef:
    """The net with only the operators at `positions`."""
    copy = NetDef()
    copy.CopyFrom(net)
    copy.name = name
    del copy.op[:]
    copy.op.extend(net.op[position] for position in positions)
    rename_externals(copy, lambda blob: remap.get(blob, blob))
    for declaration in declarations(copy):
        declaration.input[0] = remap.get(declaration.input[0], declaration.input[0])
    for definition in copy.op:
        rename_blobs(definition, lambda blob: remap.get(blob, blob))
        if definition.type in edits:
            edits[definition.type](definition, name and f"{name}/", remap)
    return copy


def part_to_copy(
    net: NetDef, name: str, inputs: dict[str, str], outputs: list[str]
) -> tuple[list[int], dict[str, str]]:
    """The operators between `inputs` and `outputs`, and the new names of their blobs."""
    positions, _ = operators_between(net, inputs, outputs)
    part = NetDef(op=[net.op[position] for position in positions])
    shared, prefix = set(read_from_outside(part)), name and f"{name}/"
    made = (blob for op in part.op for blob in op.output if blob not in shared)
    return positions, {blob: prefix + blob for blob in made} | inputs
