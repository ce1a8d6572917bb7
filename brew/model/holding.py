"""Holding a batch norm's statistics, by putting it and its gradient into test mode."""

from collections.abc import Collection

from brew.errors import BrewError
from brew.graph.net import Net, definition_of, origins_of
from brew.ops.nn.norm import SpatialBN
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import OperatorDef


class HeldStatistics:
    def __init__(self) -> None:
        # By the name of a running mean: the outputs that its layer has in training alone.
        self._trained: dict[str, list[str]] = {}

    def hold(self, net: Net, names: Collection[str]) -> None:
        layers = [op for op in _layers(net, names) if len(op.output) > 1]
        if pooled := [op.output[0] for op in layers if len(op.input) > 5]:
            raise BrewError(
                f"The statistics of {pooled[0]!r} are pooled over devices, so they cannot be held "
                "now. Freeze it before the model is spread, or pass statistics=False."
            )
        for op in layers:
            self._trained[op.input[3]] = list(op.output[1:])
            _rewire_gradients(net, op.output[3:5], op.input[3:5], is_test=1)
            SpatialBN(op).switch_to_test_mode()

    def release(self, net: Net, names: Collection[str]) -> None:
        for op in _layers(net, self._trained.keys() & set(names)):
            if len(_layers(net, op.input[3:4])) > 1:
                raise BrewError(
                    f"Several layers share {op.input[3]!r}. To train it, build the model again."
                )
            op.output.extend(self._trained.pop(op.input[3]))
            set_arguments(op, is_test=0)
            _rewire_gradients(net, op.input[3:5], op.output[3:5], is_test=0)


def _layers(net: Net, means: Collection[str]) -> list[OperatorDef]:
    return [op for op in net.Proto().op if op.type == "SpatialBN" and op.input[3] in means]


def _rewire_gradients(net: Net, old: list[str], new: list[str], is_test: int) -> None:
    for op in definition_of(net).op:
        if op.type == "SpatialBNGradient" and op.input[3:5] == old:
            (origin,) = origins_of(net).of([op])
            op.input[3:5] = new
            set_arguments(op, is_test=is_test)
            origins_of(net).record(op, origin)
