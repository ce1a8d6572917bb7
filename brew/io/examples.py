"""Telling the examples that lie in the workspace from a model's state, so no file gets them."""

from collections.abc import Collection, Sequence

from brew.graph.slots import parameter_blobs
from brew.ops.base.nesting import net_access, operator_access
from brew.ops.base.spec import Spec
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.current import current_workspace
from brew.runtime.serving.interface import label_blobs, table_blobs


def last_batch(net: NetDef) -> set[str]:
    """What `fit` has fed, but for the settings and states on which a later batch may count."""
    workspace = current_workspace()
    batch = {name: workspace.sources[name].runs for name in workspace.sources.batch()}
    specs = {name: Spec.of(workspace.read(name)) for name in batch if workspace.has_value(name)}
    newest, written = max(batch.values(), default=0), set(net_access(net).writes)
    carried = {name for op in net.op for name in op.output if name not in op.input}
    # In a batch of one example, one number may be its target.
    several = any(_length(name) > 1 for name in batch)

    def lasts(name: str, spec: Spec) -> bool:
        if batch[name] < newest:
            return name in written or spec.size == 1
        return name in carried or (spec.size == 1 and spec.dtype.is_floating_point and several)

    state = {name for name in net_access(net).reads if name in specs and lasts(name, specs[name])}
    return batch.keys() - state


def data_blobs(net: NetDef, inputs: Sequence[str], outputs: Sequence[str]) -> set[str]:
    """The blobs beside `inputs` from which a predict net reads examples, and not the model."""
    sources, access, needed = current_workspace().sources, net_access(net), set(outputs)
    for op in reversed(net.op):
        if not needed.isdisjoint((step := operator_access(op)).writes):
            needed.update(step.reads)

    read_only = set(access.reads).difference(access.writes, table_blobs(net))
    fed = (name for name in read_only if sources.is_fed(name) and _length(name) > 1)
    found = {name for name in fed if name not in needed or was_fed_with(name, inputs)}
    labels = filter(sources.is_fed, label_blobs(net, indices=False))
    return found.union(labels, last_batch(net)) - parameter_blobs(net)


def was_fed_with(name: str, others: Collection[str]) -> bool:
    """Whether a script's own loop fed it beside one of `others`, as long as that, and then ran."""
    sources = current_workspace().sources
    return sources.is_fed(name) and any(
        sources.is_fed(other)
        and sources[name].runs == sources[other].runs < sources.runs
        and _length(name) == _length(other) > 1
        for other in others
    )


def _length(name: str) -> int:
    return next(iter(getattr(current_workspace().blobs.get(name), "shape", ())), 0)
