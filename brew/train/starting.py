"""Making the workspace hold a model's own state, with the weights that are there already."""

from collections.abc import Collection, Mapping
from typing import Any

import torch

from brew import workspace
from brew.errors import BlobError
from brew.graph.fills import fill_digests, filled_specs
from brew.graph.net import definition_of, ledger_of
from brew.graph.slots import parameter_blobs
from brew.io.checkpoint import likeness
from brew.io.parameters import copies_of, declared_shape
from brew.model.helper import ModelHelper, all_parameters
from brew.ops.base.nesting import net_access
from brew.ops.base.spec import Spec
from brew.ops.training.collective import is_collective
from brew.proto.nets import forward_part
from brew.runtime.current import current_workspace
from brew.runtime.sources import Source


class State:
    """The blobs that a model keeps from step to step, by what they are for.

    Attributes:
        parameters: All of them, with their copies and the layers' weights that no list has.
        fills: The digest of the fill of every other blob that `param_init_net` makes.
        of_optimizer: Those of the others that are no part of the forward pass, and counters.
    """

    def __init__(self, model: ModelHelper) -> None:
        self.model, self.rows = model, {info.name: info for info in all_parameters(model)}
        net, self.init = definition_of(model.net), definition_of(model.param_init_net)
        self.access, self.specs = net_access(net), filled_specs(self.init)
        forward, made = forward_part(net), {name for op in self.init.op for name in op.output}
        copies = (name for info in self.rows.values() for name in (info.blob_copy or {}).values())
        self.parameters = {*self.rows, *map(str, copies), *(parameter_blobs(forward) & made)}
        self.fills = fill_digests(self.init, self.parameters)
        counters = {op.output[0] for op in net.op if op.type in ("Iter", "AtomicIter")}
        unseen = set(self.access.reads).difference(net_access(forward).reads)
        self.of_optimizer = (unseen | counters) & self.fills.keys()
        self._likeness = likeness(net)

    def misfits(self, blobs: Mapping[str, Any]) -> dict[str, str]:
        """The parameters that are not as the model declares them, with a phrase that says how."""
        found = {}
        for name in sorted(self.parameters):
            if not isinstance(blob := blobs.get(name), torch.Tensor):
                continue
            held, filled = Spec.of(blob), self.specs.get(name)
            shape = declared_shape(self.rows[name], filled) if name in self.rows else None
            shape = shape if filled is None else filled.shape
            if shape not in (None, held.shape):
                found[name] = f"has shape {held.shape}, not {shape}"
            elif filled is not None and filled.dtype != held.dtype:
                found[name] = f"is {held}, not {filled}"
        return found

    def set_up(self, afresh: Collection[str] = ()) -> None:
        """Fill what is missing, what another model has left behind, and the blobs `afresh`."""
        current = current_workspace()
        if misfits := self.misfits(current.blobs):
            name, difference = next(iter(misfits.items()))
            removal = ", ".join(f"workspace.blobs[{each!r}]" for each in misfits)
            raise BlobError(
                f"The workspace's {name!r} {difference} as model {self.model.name!r} declares it. "
                "If it is left from another model, give this layer a name of its own, or have fit "
                f"fill it anew: del {removal}"
            )
        has_begun = any(
            source.net and self._is_own(source)
            for source in map(current.sources.get, {*self.fills, *self.parameters})
            if source
        )
        foreign = [name for name in self.fills if self._is_foreign(name)]
        wanted = {*afresh, *(name for name in foreign if not self._take_back(name))}
        for name, info in self.rows.items():
            if info.blob_copy and current.has_value(name):
                copies = copies_of(info, current.read(name))
                current.blobs.update({n: copies[n] for n in copies if not current.has_value(n)})
        self._run_fills(wanted, has_begun)
        for op in self.init.op:
            current.aliases.note(op)

    def _run_fills(self, wanted: set[str], has_begun: bool) -> None:
        current, init = current_workspace(), self.model.param_init_net
        made = {name for op in self.init.op for name in op.output}
        kept = {name for name in made - wanted if current.has_value(name)}
        positions = [
            position
            for position, op in enumerate(self.init.op)
            # One with no outputs may be a `Load` of everything, which would undo the training.
            if is_collective(op) or (not kept.issuperset(op.output) if op.output else not has_begun)
        ]
        # Of an operator's several outputs, only some may be wanted.
        ops = (op for op in map(self.init.op.__getitem__, positions) if not is_collective(op))
        spared = {name: current.read(name) for op in ops for name in op.output if name in kept}
        workspace.RunNetOnce(init.Clone(init.Name(), op_id_mask=positions))
        current.blobs.update(spared)

    def claim(self) -> None:
        """Mark the workspace's blobs as this model's."""
        sources = current_workspace().sources
        batch = set(sources.batch())
        names = [name for name in (*self.fills, *self.access.reads) if name not in batch]
        sources.note_owned(ledger_of(self.model.net), names, self.fills)

    def _is_own(self, source: Source) -> bool:
        net, own = source.net and source.net(), ledger_of(self.model.net)
        if net is own:
            return True
        # What was done once the model existed was done for it, unless to another model.
        return source.at > own.made_at and (
            source.net is None
            or net is ledger_of(self.model.param_init_net)
            or source.checkpoint == self._likeness
        )

    def _is_foreign(self, name: str) -> bool:
        source = current_workspace().sources.get(name)
        if source is None or self._is_own(source):
            return False
        return name in self.of_optimizer or source.fill not in (None, self.fills[name])

    def _take_back(self, name: str) -> bool:
        """Set another model's blob aside for it. Whether this model had one set aside in turn."""
        current = current_workspace()
        current.set_aside(name)
        aside = current.sources.set_aside
        for net in (ledger_of(self.model.net), ledger_of(self.model.param_init_net)):
            if name in aside.get(net, ()) and self._is_own(aside[net][name][0]):
                current.sources[name], current.blobs[name] = aside[net].pop(name)
                return True
        return False
