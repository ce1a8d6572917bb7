"""Putting new operators between those of a net."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from brew.autodiff.naming import FreshNames
from brew.errors import user_line
from brew.graph.net import Net, origins_of
from brew.ops.base.nesting import operator_access
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import OperatorDef


class Splice:
    """Collects changes by the positions that the operators have now, and makes them at the end."""

    def __init__(self, net: Net) -> None:
        self.net, self.ops = net, net.Proto().op
        self.names = FreshNames(net.UsedBlobNames())
        # By blob, in order: the operators that write it, and those that read or write it.
        self.writers: dict[str, list[int]] = defaultdict(list)
        self.users: dict[str, list[int]] = defaultdict(list)
        for position, op in enumerate(self.ops):
            reads, writes, _ = operator_access(op)
            for name in writes:
                self.writers[name].append(position)
            for name in (*reads, *writes):
                self.users[name].append(position)
        self._new: dict[int, list[OperatorDef]] = defaultdict(list)
        self._removed: set[int] = set()

    def next_use(self, names: Iterable[str], start: int) -> int:
        """The first position from `start` on that touches one of the blobs, or the net's end."""
        later = (at for name in names for at in self.users[name] if at >= start)
        return min(later, default=len(self.ops))

    def add(
        self,
        before: int,
        like: OperatorDef,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        **arguments: Any,
    ) -> None:
        """A new operator on the device of `like`."""
        op = OperatorDef(type=op_type, input=inputs, output=outputs)
        if like.HasField("device_option"):
            op.device_option.CopyFrom(like.device_option)
        set_arguments(op, **arguments)
        origins_of(self.net).record(op, user_line())
        self._new[before].append(op)

    def replace(self, position: int, before: int, op: OperatorDef) -> None:
        """Take an operator out, and put an edited copy of it elsewhere."""
        origins = origins_of(self.net)
        origins.record(op, origins.of([self.ops[position]])[0])
        self._removed.add(position)
        self._new[before].append(op)

    def apply(self) -> None:
        ops = self.net.Proto().op
        for position in sorted({*self._new, *self._removed}, reverse=True):
            if position in self._removed:
                del ops[position]
            for op in reversed(self._new[position]):
                ops.insert(position, op)
