"""The methods of `Net` that copy operators from one net to another."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from brew.graph.blob import Blob, BlobOrBlobs, BlobReference, blob_name, blob_names, one_or_more
from brew.graph.cutting import operators_between
from brew.graph.ledger import Ledger, definition_of, origins_of
from brew.graph.rewrite import rename_blobs, rename_externals, unread_outputs
from brew.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from brew.proto.nets import read_from_outside

if TYPE_CHECKING:
    from brew.graph.net import Net

# By operator type: called with the copied operator, the new net's prefix and the renaming.
RemapFunctions = Mapping[str, Callable[[OperatorDef, str, dict[str, str]], None]]


class Copying(Ledger):
    def AppendNet(self, net: "Net | NetDef", device_option: DeviceOption | None = None) -> Self:
        """Append copies of another net's operators, on `device_option` if it is given."""
        other = NetDef()
        other.CopyFrom(definition_of(net))
        self._join(net)
        self.AddExternalInputs(
            *(name for name in other.external_input if name not in self._defined())
        )
        for definition, origin in zip(other.op, origins_of(net).of(other.op), strict=True):
            if device_option is not None:
                definition.device_option.CopyFrom(device_option)
            self._origins.record(definition, origin)
            self._append(definition)
        declared = self._proto.external_output
        declared.extend([name for name in other.external_output if name not in declared])
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Blob] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: RemapFunctions | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Self:
        """A copy under another name.

        Args:
            name: The copy's name.
            blob_remap: New names for blobs, which also apply inside nested nets.
            op_id_mask: The positions of the operators to copy. By default, all.
            remap_funcs: By operator type, a function `f(op, prefix, blob_remap)` to edit the copy.
            keep_schema: Accepted for Caffe2's sake.
            update_external_list: Declare just the inputs and outputs that the copy has.
        """
        remap = {blob_name(old): blob_name(new) for old, new in (blob_remap or {}).items()}
        source, origins = self._proto, self._origins.of(self._proto.op)
        positions = range(len(source.op)) if op_id_mask is None else list(op_id_mask)
        copy = NetDef()
        copy.CopyFrom(source)
        copy.name = name
        del copy.op[:]
        copy.op.extend(source.op[position] for position in positions)
        rename_externals(copy, lambda blob: remap.get(blob, blob))
        for definition in copy.op:
            rename_blobs(definition, lambda blob: remap.get(blob, blob))
            if remap_funcs and definition.type in remap_funcs:
                remap_funcs[definition.type](definition, name and f"{name}/", remap)
        if update_external_list:
            copy.external_input[:] = read_from_outside(copy)
            copy.external_output[:] = unread_outputs(copy.op)
        clone = type(self)(copy, inplace=True)
        for definition, position in zip(copy.op, positions, strict=True):
            clone._origins.record(definition, origins[position])
        return clone

    def ClonePartial(
        self,
        name: str,
        inputs: BlobOrBlobs | Mapping[Any, Blob],
        outputs: BlobOrBlobs,
        remap_funcs: RemapFunctions | None = None,
    ) -> tuple[Self, list[BlobReference]]:
        """A copy of the operators that lead from `inputs` to `outputs`, and its outputs.

        `inputs` may map each blob to one that takes its place. The blobs that the copy computes
        are put under `name/`; parameters and other blobs from outside are shared.
        """
        if not isinstance(inputs, Mapping):
            pairs = one_or_more(inputs)
            inputs = dict(pair if isinstance(pair, tuple) else (pair, pair) for pair in pairs)
        given = {blob_name(old): blob_name(new) for old, new in inputs.items()}
        wanted = blob_names(outputs)
        positions, _ = operators_between(self._proto, given, wanted)
        part = NetDef(op=[self._proto.op[position] for position in positions])
        shared, prefix = set(read_from_outside(part)), name and f"{name}/"
        remap = {blob: prefix + blob for op in part.op for blob in op.output if blob not in shared}
        remap |= given
        clone = self.Clone(name, remap, positions, remap_funcs, update_external_list=True)
        proto = clone.Proto()
        proto.external_input[:] = dict.fromkeys([*given.values(), *proto.external_input])
        proto.external_output[:] = [remap.get(blob, blob) for blob in wanted]
        return clone, clone.external_outputs
