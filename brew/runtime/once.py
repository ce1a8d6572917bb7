"""Executors for nets that are run once. Loaders do that to one small net again and again."""

from collections.abc import Hashable

from brew.ops.base.operator import Operator
from brew.ops.data.blob_queue import QueueOperator
from brew.ops.nested.recurrent_arguments import Recurrence
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.executor import Executor

_MOST_NETS, _MOST_OPERATORS, _MOST_BYTES = 4096, 8, 1 << 14


class RecentNets(dict[Hashable, Executor]):
    @staticmethod
    def key(net: NetDef, context: Hashable) -> Hashable:
        """None for a net that is too large to keep. `context` is what else its executor has."""
        is_small = len(net.op) <= _MOST_OPERATORS and net.ByteSize() <= _MOST_BYTES
        return (net.SerializeToString(), context) if is_small else None

    def offer(self, key: Hashable, executor: Executor) -> None:
        """Keep it if it stays as good as new."""
        if key and all(_remembers_nothing(node.operator) for node in executor.program.nodes):
            if len(self) >= _MOST_NETS:
                self.clear()
            self[key] = executor


def _remembers_nothing(operator: Operator) -> bool:
    # A user's operator may be defined anew, as by a notebook's cell.
    is_ours = type(operator).__module__.startswith("brew.")
    is_formula = operator.pure and not (operator.stands_alone or isinstance(operator, Recurrence))
    is_formula = is_formula and not operator.definition.device_option.HasField("random_seed")
    return is_ours and (is_formula or isinstance(operator, QueueOperator))
