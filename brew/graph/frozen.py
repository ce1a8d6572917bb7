"""A trained model as plain data, which is what conversions and summaries work from."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from brew.autodiff.naming import FreshNames
from brew.graph.cutting import Cut, flow_of
from brew.graph.rewrite import all_operators
from brew.graph.slots import statistics_blobs
from brew.ops.base.automatic import remove_tapes
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import Blobs
from brew.ops.base.provenance import Origins
from brew.ops.standard.checks import declarations, declare
from brew.proto.arguments import listed_strings
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import copy_of_net

# The argument of an init net that lists the computed parameters.
COMPUTED = "computed_params"


def computed_blobs(init: NetDef, net: NetDef, weights: Blobs) -> frozenset[str]:
    """The weights that are not trained: those that `init` lists, and any that cannot be."""
    listed = set(listed_strings(init, COMPUTED))
    statistics = statistics_blobs(all_operators(net))
    state = {name for op in net.op for name in op.output}
    return frozenset(
        name
        for name, blob in weights.items()
        if name in listed or name in statistics or name in state or not _is_floating(blob)
    )


def _is_floating(blob: object) -> bool:
    return isinstance(blob, Tensor) and blob.is_floating_point()


@dataclass(frozen=True)
class Frozen:
    net: NetDef
    inputs: list[str]
    outputs: list[str]
    # The stored blobs that the net reads.
    weights: Blobs = field(default_factory=dict)
    # Those of them that gradients do not train.
    computed: frozenset[str] = frozenset()
    # The values of the inputs that need not be passed in.
    defaults: Blobs = field(default_factory=dict)
    origins: Origins = field(default_factory=Origins)

    def handing_over(self, state: list[str]) -> "Frozen":
        """With these blobs as inputs, and with their next values as outputs."""
        net = copy_of_net(self.net)
        fresh = FreshNames(name for op in net.op for name in (*op.input, *op.output))
        outputs = [fresh.claim(f"{name}_next") for name in state]
        for name, output in zip(state, outputs, strict=True):
            net.op.add(type="Copy", input=[name], output=[output])
        return replace(
            self,
            net=net,
            inputs=list(dict.fromkeys([*self.inputs, *state])),
            outputs=[*self.outputs, *outputs],
            weights={name: blob for name, blob in self.weights.items() if name not in state},
        )

    def pruned(self, *, keep_state: bool = False) -> "Frozen":
        """With only the operators that lead to the outputs, or also to the weights' next values."""
        forward = flow_of(self.net)
        wanted = {*self.outputs, *(self.weights if keep_state else ())}
        cut = Cut(forward)
        cut.need(value for name, value in forward.latest.items() if name in wanted)
        net = NetDef(name=self.net.name, op=cut.operators())
        declare(net, declarations(self.net))
        remove_tapes(net)
        needed = wanted.union(net_access(net).reads)
        weights = {name: blob for name, blob in self.weights.items() if name in needed}
        return replace(self, net=net, weights=weights)
