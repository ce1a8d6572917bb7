"""`accumulate`: one update from the mean of several runs' gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral

from brew.errors import BrewError
from brew.graph.blob import BlobReference, ScopedBlobReference
from brew.graph.net import definition_of
from brew.model.helper import ModelHelper
from brew.model.loss_scaling import on_device_of_writer
from brew.model.optimizers.base import constant, densified, values_of
from brew.model.options import check_option
from brew.model.parameters import ParameterInfo
from brew.proto.caffe2_pb2 import TensorProto


def check_period(model: ModelHelper, period: int) -> None:
    check_option("accumulate", period, isinstance(period, Integral) and period >= 1, "1 or more")
    if others := set(model.net.get_attributes("accumulate")) - {period}:
        raise BrewError(
            f"The model has an optimizer with accumulate={others.pop()}, and this one has "
            f"{period}. They count their steps together, so give both the same."
        )
    model.net.add_attribute("accumulate", period)


@contextmanager
def accumulated(
    model: ModelHelper, rows: Sequence[ParameterInfo], period: int
) -> Iterator[Sequence[ParameterInfo]]:
    """The parameters with their mean gradients. What is added inside acts on every last run."""
    if period == 1:
        yield rows
        return
    net, init, means = model.net, model.param_init_net, []
    count = ScopedBlobReference("accumulated_runs", net)
    retained, waits = count + "_retained", count + "_waits"
    # That of half storage. A run that overflows then does not count.
    guards = (op.input for op in reversed(definition_of(net).op) if op.type == "SkipUpdatesIf")
    overflow = list(map(BlobReference, next(guards, ())))
    if not net.BlobIsDefined(count):
        with on_device_of_writer(net, values_of(rows[0])):
            init.ConstantFill([], count, shape=[1], value=0, dtype=TensorProto.INT64)
            net.CountRuns(count, [count, retained, waits], period=period)
            if overflow:
                net.Or([waits, *overflow], waits)
    for info in rows:
        with on_device_of_writer(net, values_of(info)):
            means.append(dense := densified(net, info))
            total = init.ConstantFill(info.blob, info.blob + "_grad_mean", value=0.0)
            net.WeightedSum(
                [total, retained, dense.grad, constant(init, "share", 1 / period)], total
            )
            net.Copy(total, dense.grad)
    net.SkipUpdatesIf(waits, [])
    yield means
    net.SkipUpdatesIf(overflow, [])
