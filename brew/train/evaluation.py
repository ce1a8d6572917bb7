"""Measuring a model on other data, with the weights that it is being trained with."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from brew import workspace
from brew.errors import BrewError
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.net import Net, definition_of, origins_of
from brew.helpers.common import expect_model
from brew.io.prune import in_test_mode, pruned
from brew.model.helper import ModelHelper
from brew.ops.collective import is_collective
from brew.ops.storage import set_storage
from brew.ops.world import ALONE, World, job
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import read_from_outside
from brew.runtime.current import current_workspace
from brew.runtime.executor import Executor
from brew.train.feeding import Inputs, Means

_SCOPE = "validation/"


def evaluate(
    model: ModelHelper,
    batches: Iterable[Any],
    *,
    inputs: BlobOrBlobs | None = None,
    metrics: BlobOrBlobs = "loss",
) -> dict[str, float]:
    """Each metric's mean over `batches`, in test mode. The model and its state do not change.

    Batches and `inputs` are as for `fit`. A batch counts by the length of its first part. Metrics
    that need gradients or ignore the batch, such as a learning rate, are left out.
    """
    expect_model(model, "evaluate")
    return Evaluator(model, inputs, blob_names(metrics))(batches)


def world_of(model: ModelHelper) -> World:
    """The processes that train the model together."""
    return job() if any(map(is_collective, definition_of(model.net).op)) else ALONE


class Evaluator:
    def __init__(self, model: ModelHelper, inputs: BlobOrBlobs | None, metrics: list[str]) -> None:
        self._model, self._inputs, self._metrics = model, Inputs(model, inputs), metrics
        self._nets: dict[frozenset[str], _TestNet] = {}

    def __call__(self, batches: Iterable[Any]) -> dict[str, float]:
        means = None
        for parts in map(self._inputs.of, batches):
            if (fed := frozenset(parts)) not in self._nets:
                self._nets[fed] = _TestNet(self._model, list(parts), self._metrics)
            net = self._nets[fed]
            if means is None:
                means = Means(net.metrics)
                net.copy_state()
            net.run(parts)
            shape = np.shape(next(iter(parts.values()), 0))
            means.add((_SCOPE + name for name in net.metrics), shape[0] if shape else 1)
        if means is None:
            raise BrewError(
                "There are no batches to validate on. A generator runs out after one pass: use a "
                "list or a DataLoader."
            )
        return means.over(world_of(self._model))


class _TestNet:
    """The operators that lead to the metrics, in test mode, writing to blobs of their own."""

    def __init__(self, model: ModelHelper, fed: Sequence[str], metrics: Sequence[str]) -> None:
        whole = in_test_mode(definition_of(model.net))
        self.metrics = [name for name in metrics if _measures(pruned(whole, fed, [name]), fed)]
        if not self.metrics:
            raise BrewError(f"None of the metrics {metrics} is computed from the blobs {fed}.")
        part = pruned(whole, fed, self.metrics)
        part.MergeFrom(NetDef(arg=whole.arg, device_option=whole.device_option))
        set_storage(part, model.storage)
        written = {name for op in part.op for name in op.output}
        self._state = written.intersection(read_from_outside(part)).difference(fed)
        source = Net(part, inplace=True)
        origins_of(source).absorb(origins_of(model.net))
        net = source.Clone(_SCOPE + whole.name, {name: _SCOPE + name for name in (*written, *fed)})
        keep = [_SCOPE + name for name in self.metrics]
        self._executor = Executor(definition_of(net), origins_of(net), {}, keep=keep)

    def copy_state(self) -> None:
        blobs = current_workspace().blobs
        for name in self._state:
            blob = current_workspace().read(name)
            blobs[_SCOPE + name] = blob.clone() if isinstance(blob, torch.Tensor) else blob

    def run(self, parts: dict[str, Any]) -> None:
        for name, value in parts.items():
            workspace.FeedBlob(_SCOPE + name, value)
        current_workspace().run_created(self._executor)


def _measures(part: NetDef, fed: Collection[str]) -> bool:
    reads_batch = not fed or any(name in fed for op in part.op for name in op.input)
    return reads_batch and not any(op.is_gradient_op for op in part.op)
