"""Measuring a model on other data, with the weights that it is being trained with."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from brew import workspace
from brew.errors import BlobError, BrewError
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.cutting import in_test_mode, pruned
from brew.graph.net import Net, definition_of, origins_of, writer
from brew.graph.rewrite import all_operators
from brew.helpers.common import expect_model
from brew.importing.ownership import claim_weights
from brew.model.helper import ModelHelper, all_parameters
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import operator_class
from brew.ops.base.storage import set_storage
from brew.ops.data.db_input import BatchInput
from brew.ops.training.collective import is_collective
from brew.ops.training.world import ALONE, World, job
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import read_from_outside
from brew.runtime.current import current_workspace
from brew.runtime.executor import Executor
from brew.train.counting import add_counts
from brew.train.feeding import Inputs, Means, refuse_leftovers

_SCOPE = "validation/"


def evaluate(
    model: ModelHelper,
    batches: Iterable[Any],
    *,
    inputs: BlobOrBlobs | None = None,
    metrics: BlobOrBlobs = "loss",
) -> dict[str, float]:
    """Each metric's mean over `batches`, in test mode. The model and its state do not change.

    Batches and `inputs` are as for `fit`. A batch counts by the examples that the metric is a mean
    over. Metrics that need gradients or ignore the batch, such as a learning rate, are left out.
    """
    expect_model(model, "evaluate")
    claim_weights(model)
    return Evaluator(model, inputs, blob_names(metrics))(batches)


def world_of(model: ModelHelper) -> World:
    """The processes that train the model together."""
    return job() if any(map(is_collective, definition_of(model.net).op)) else ALONE


class Evaluator:
    def __init__(
        self,
        model: ModelHelper,
        inputs: BlobOrBlobs | None,
        metrics: list[str],
        *,
        in_training: bool = False,
    ) -> None:
        self._in_training = in_training
        self._model, self._inputs, self._metrics = model, Inputs(model, inputs), metrics
        self._nets: dict[frozenset[str], _TestNet] = {}

    def __call__(self, batches: Iterable[Any]) -> dict[str, float]:
        means, checked = None, set[frozenset[str]]()
        for parts in map(self._inputs.of, batches):
            if (fed := frozenset(parts)) not in self._nets:
                self._nets[fed] = _TestNet(self._model, list(parts), self._metrics)
            net = self._nets[fed]
            if fed not in checked:
                net.refuse_training_data(self._in_training)
                net.copy_state(again=not checked)
                checked.add(fed)
            means = means or Means(net.metrics)
            net.run(parts)
            means.add((_SCOPE + name for name in net.metrics), [*map(net.weight_of, net.metrics)])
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
        self._model, self._fed = model, fed
        self._carried = _carried_states(model, pruned(whole, fed, self.metrics), fed)
        part = pruned(whole, fed, [*self.metrics, *self._carried])
        self._sources = [op for op in all_operators(part) if _takes_data(op)]
        parameters = {info.name for info in all_parameters(model)}
        self._reads = [
            name for name in net_access(part).reads if name not in {*parameters, *self._carried}
        ]
        self._counts = add_counts(part, fed, self.metrics)
        reads = (name for op in reversed(part.op) for name in reversed(op.input))
        self._last_read_first = [name for name in reads if name in fed]
        part.MergeFrom(NetDef(arg=whole.arg, device_option=whole.device_option))
        set_storage(part, model.storage)
        written = {name for op in part.op for name in op.output}
        self._state = written.intersection(read_from_outside(part)).difference(fed)
        source = Net(part, inplace=True)
        origins_of(source).absorb(origins_of(model.net))
        net = source.Clone(_SCOPE + whole.name, {name: _SCOPE + name for name in (*written, *fed)})
        keep = [_SCOPE + name for name in (*self.metrics, *self._counts.values())]
        self._executor = Executor(definition_of(net), origins_of(net), {}, keep=keep)

    def refuse_training_data(self, in_training: bool) -> None:
        refuse_leftovers("validation", self._reads, self._fed)
        # With empty batches, `evaluate` measures a model on the data that it reads itself.
        if self._sources and (self._fed or in_training):
            source, defined = self._sources[0], self._model.net.BlobIsDefined
            lacking = [name for name in source.output if defined(name) and name not in self._fed]
            raise BlobError(
                f"A validation batch has only {list(self._fed)}, so {source.type} would "
                f"take {lacking} from the training data. Add what the metrics need to the batch."
            )

    def copy_state(self, again: bool) -> None:
        """`again` is False where another set of parts has begun the pass."""
        blobs = current_workspace().blobs
        for name in self._state:
            if again or _SCOPE + name not in blobs:
                blob = current_workspace().read(name)
                if name in self._carried:
                    blob = torch.full_like(blob, _first_value(self._model, name))
                blobs[_SCOPE + name] = blob.clone() if isinstance(blob, torch.Tensor) else blob

    def run(self, parts: dict[str, Any]) -> None:
        for name, value in parts.items():
            workspace.FeedBlob(_SCOPE + name, value)
        current_workspace().run_created(self._executor)

    def weight_of(self, metric: str) -> Any:
        """The number of examples behind a metric in the batch that has just run."""
        read = current_workspace().read
        if not isinstance(blob := read(_SCOPE + metric), torch.Tensor):
            return 1
        if metric in self._counts:
            return read(_SCOPE + self._counts[metric]).to(blob.device, torch.float64).sum()
        if blob.numel() > 1:
            return blob.numel()
        # An operator of the user's own took the mean. What is read last is the labels, if any.
        shapes = (getattr(read(_SCOPE + name), "shape", ()) for name in self._last_read_first)
        return next((shape[0] for shape in shapes if shape), 1)


def _carried_states(model: ModelHelper, part: NetDef, fed: Collection[str]) -> list[str]:
    """The recurrent states that one batch hands on to the next."""
    initial = {
        op.input[at]
        for op in part.op
        if op.type == "RecurrentNetwork"
        for argument in op.arg
        if argument.name == "initial_recurrent_state_ids"
        for at in argument.ints
    }
    parameters = {info.name for info in all_parameters(model)}

    def is_carried(name: str) -> bool:
        if (last := writer(model.net, name)) is None or name in parameters or name in fed:
            return False
        # Unrolled by hand, it is overwritten with an activation. A statistic adds to itself.
        activations = (each for each in last.input if each not in parameters)
        is_replaced = name not in last.input and any(each in model.grad_map for each in activations)
        return name in initial or is_replaced

    return list(filter(is_carried, read_from_outside(part)))


def _first_value(model: ModelHelper, name: str) -> float:
    fill = writer(model.param_init_net, name)
    arguments = fill.arg if fill is not None and fill.type == "ConstantFill" else ()
    return next((each.f or each.i for each in arguments if each.name == "value"), 0.0)


def _takes_data(op: OperatorDef) -> bool:
    return issubclass(operator_class(op.type), BatchInput) or op.type.endswith("DequeueBlobs")


def _measures(part: NetDef, fed: Collection[str]) -> bool:
    reads_batch = not fed or any(name in fed for op in part.op for name in op.input)
    return reads_batch and not any(op.is_gradient_op for op in part.op)
