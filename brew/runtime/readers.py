"""The operators of a created net that open a database themselves, however deep they lie."""

from collections.abc import Iterator, Mapping

from brew.autodiff.naming import FreshNames
from brew.graph.rewrite import all_operators
from brew.ops.base.operator import operator_class
from brew.ops.data.db_input import OpensDB
from brew.ops.nested.control_tape import TapedOperator
from brew.ops.nested.recurrent import RecurrentNetwork
from brew.plan.program import Program
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.reader import DBReader
from brew.runtime.executor import Executor


def openers(executor: Executor) -> dict[str, OpensDB]:
    """By their first outputs, which are numbered where they repeat."""
    names = FreshNames()
    found = _openers(executor, executor.program)
    return {names.claim(each.definition.output[0]): each for each in found}


def hand_over(readers: Mapping[str, DBReader], executor: Executor) -> None:
    """Make the operators go on from the readers of their names."""
    for name, operator in openers(executor).items() if readers else ():
        if name in readers:
            operator.resume(readers[name])


def _openers(executor: Executor, program: Program) -> Iterator[OpensDB]:
    for operator in (node.operator for node in program.nodes):
        if isinstance(operator, OpensDB):
            yield operator
        elif isinstance(operator, TapedOperator | RecurrentNetwork):
            nets = operator.nets() if isinstance(operator, TapedOperator) else [operator.step_net]
            for net in filter(_opens_one, nets):
                yield from _openers(executor, executor.host.nested(net, operator.device))


def _opens_one(net: NetDef) -> bool:
    return any(issubclass(operator_class(op.type), OpensDB) for op in all_operators(net))
