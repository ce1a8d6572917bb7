"""The gradient of a model with half storage: scaled on its way back, then checked and unscaled."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from brew.graph.blob import (
    Blob,
    BlobOrBlobs,
    BlobReference,
    ScopedBlobReference,
    blob_name,
    blob_names,
    gradient_values,
)
from brew.graph.net import GradientMap, Net, definition_of, writer
from brew.graph.operators import CreateOperator
from brew.graph.scope import DeviceScope
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.nets import read_from_outside

# Low enough that a first step seldom overflows. `UpdateLossScale` raises it from there.
FIRST_SCALE = 1024.0


def add_scaled_gradients(
    net: Net,
    init: Net,
    ys: BlobOrBlobs | Mapping[Any, Blob | None],
    skip: int,
    trained: Iterable[BlobReference],
    computed: Iterable[BlobReference],
) -> GradientMap:
    """`net.AddGradientOperators`, and all that makes it safe to add any optimizer afterwards."""
    given = ys if isinstance(ys, Mapping) else dict.fromkeys(blob_names(ys))
    inputs = dict.fromkeys(read_from_outside(definition_of(net)))
    statistics = [blob for blob in computed if blob in inputs and writer(net, blob) is not None]
    scale = ScopedBlobReference("loss_scale", net)
    grads = _differentiate(net, given, scale, skip)
    outer = {blob: gradient_values(grad) for blob, grad in grads.items() if blob in inputs}
    # Checking the gradient of the data too would mean that it must always be computed.
    checked = [outer[blob] for blob in trained if blob in outer] or list(outer.values())
    with on_device_of_writer(net, BlobReference(blob_name(next(iter(given))))):
        init.ConstantFill([], scale, shape=[1], value=FIRST_SCALE)
        good_steps = init.ConstantFill(
            [], scale + "_good_steps", shape=[1], value=0, dtype=TensorProto.INT32
        )
        if not checked:
            return grads
        overflow = net.CheckOverflow(checked, scale + "_overflow")
        for grad in outer.values():
            with on_device_of_writer(net, grad):
                net.Unscale([grad, scale], grad)
        net.UpdateLossScale([scale, good_steps, overflow], [scale, good_steps])
        if statistics:
            # The forward pass has changed these before an overflow can be known of.
            saved = scale + "_saved_state"
            net.insert_op_at_idx(CreateOperator("SaveState", statistics, saved), 0)
            net.RestoreStateIf([overflow, saved, *statistics], statistics)
        net.SkipUpdatesIf(overflow, [])
    return grads


def _differentiate(
    net: Net, given: Mapping[Any, Blob | None], scale: BlobReference, skip: int
) -> GradientMap:
    forward_size, seeds = len(definition_of(net).op), {}
    try:
        for key, grad in given.items():
            y = BlobReference(blob_name(key))
            if not net.BlobIsDefined(y):
                return net.AddGradientOperators(y, skip)  # It says what is wrong.
            own = [] if grad is None else [BlobReference(blob_name(grad))]
            with on_device_of_writer(net, y):
                seeds[y] = net.ScaledSeed([y, scale, *own], y + "_autogen_grad")
        return net.AddGradientOperators(seeds, skip)
    except Exception:
        del net.Proto().op[forward_size:]
        raise


def on_device_of_writer(net: Net, blob: BlobReference) -> AbstractContextManager[None]:
    """The scope of the device that computes a blob, if it names one."""
    source = writer(net, blob)
    if source is None or not source.HasField("device_option"):
        return nullcontext()
    return DeviceScope(source.device_option)
