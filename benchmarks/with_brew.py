"""The cases as Caffe2 scripts. Real Caffe2 runs the classic ones from here, under Python 3.8."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any

import batches
import numpy as np
from cases import LETTERS, MOMENTUM, RATE, Case
from families import CONTEXT, snake_norm

from caffe2.python import brew, model_helper, optimizer, rnn_cell, workspace

if TYPE_CHECKING:
    from batches import Batch
    from cases import Step


class BrewLayers:
    def __init__(self, model: Any, training: bool = True, varying: bool = False) -> None:
        """With `varying`, the net reads the length of a sequence from its input."""
        self._model, self._is_test, self._varying = model, not training, varying
        self._causal_mask: Any = None
        self._names = (f"layer{number}" for number in itertools.count())

    def _add(self, helper: Any, x: Any, *sizes: int, **options: Any) -> Any:
        return helper(self._model, x, next(self._names), *sizes, **options)

    def _op(self, kind: str, *inputs: Any, **arguments: Any) -> Any:
        return getattr(self._model.net, kind)(list(inputs), next(self._names), **arguments)

    def _fill(self, kind: str, *shape: int, **arguments: Any) -> Any:
        fill = getattr(self._model.param_init_net, kind)
        return fill([], next(self._names), shape=shape, **arguments)

    def _table(self, rows: int, width: int) -> Any:
        table = self._fill("GaussianFill", rows, width, std=0.02)
        self._model.AddParameter(table)
        return table

    def _reshape(self, x: Any, *shape: int) -> Any:
        name = next(self._names)
        return self._model.net.Reshape(x, [name, f"{name}_old_shape"], shape=shape)[0]

    def conv(
        self,
        x: Any,
        dim_in: int,
        dim_out: int,
        kernel: int,
        stride: int = 1,
        pad: int = 0,
        group: int = 1,
        bias: bool = True,
    ) -> Any:
        return self._add(
            brew.conv,
            x,
            dim_in,
            dim_out,
            kernel,
            stride=stride,
            pad=pad,
            group=group,
            no_bias=not bias,
        )

    def fc(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return self._add(brew.fc, x, dim_in, dim_out)

    def batch_norm(self, x: Any, channels: int) -> Any:
        return self._add(brew.spatial_bn, x, channels, is_test=self._is_test)

    def relu(self, x: Any) -> Any:
        return brew.relu(self._model, x, x)

    def lrn(self, x: Any) -> Any:
        return self._add(brew.lrn, x, size=5, alpha=1e-4, beta=0.75)

    def dropout(self, x: Any) -> Any:
        return self._add(brew.dropout, x, is_test=self._is_test)

    def max_pool(self, x: Any, kernel: int, stride: int, pad: int = 0) -> Any:
        return self._add(brew.max_pool, x, kernel=kernel, stride=stride, pad=pad)

    def global_average(self, x: Any) -> Any:
        return self._add(brew.average_pool, x, global_pooling=True)

    def add(self, x: Any, y: Any) -> Any:
        return self._add(brew.sum, [x, y])

    def concat(self, parts: list[Any]) -> Any:
        return self._add(brew.concat, parts)

    def conv_1d(self, x: Any, dim_in: int, dim_out: int, kernel: int, dilation: int) -> Any:
        pads = [kernel // 2 * dilation] * 2
        return self._add(
            brew.conv_nd, x, dim_in, dim_out, kernel=[kernel], dilations=[dilation], pads=pads
        )

    def conv_3d(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return self._add(brew.conv_nd, x, dim_in, dim_out, kernel=[3] * 3, pads=[1] * 6)

    def max_pool_3d(self, x: Any) -> Any:
        return self._add(brew.max_pool, x, kernels=[2] * 3, strides=[2] * 3)

    def average_pool(self, x: Any) -> Any:
        return self._add(brew.average_pool, x, kernel=2, stride=2)

    def doubling_conv(self, x: Any, dim_in: int, dim_out: int, kernel: int) -> Any:
        return self._add(
            brew.conv_transpose, x, dim_in, dim_out, kernel, stride=2, pad=kernel // 2 - 1
        )

    def upsample(self, x: Any) -> Any:
        return self._op("ResizeNearest", x, height_scale=2.0, width_scale=2.0)

    def reflect(self, x: Any, pad: int) -> Any:
        return self._op("PadImage", x, pad=pad, mode="reflect")

    def instance_norm(self, x: Any, channels: int) -> Any:
        return self._add(brew.instance_norm, x, channels, is_test=self._is_test)

    def group_norm(self, x: Any, channels: int, groups: int) -> Any:
        return self._add(brew.spatial_gn, x, channels, group=groups)

    def layer_norm(self, x: Any, width: int) -> Any:
        return self._add(brew.layer_norm, x, width, axis=2, epsilon=1e-5)[0]

    def swish(self, x: Any) -> Any:
        return self._op("Swish", x)

    def gelu(self, x: Any) -> Any:
        return self._op("Gelu", x)

    def sigmoid(self, x: Any) -> Any:
        return self._op("Sigmoid", x)

    def tanh(self, x: Any) -> Any:
        return self._add(brew.tanh, x)

    def own_operator(self, x: Any) -> Any:
        _register_own_operator()
        return self._op("SnakeNorm", x)

    def mul(self, x: Any, y: Any) -> Any:
        return self._op("Mul", x, y)

    def fc_each(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return self._add(brew.fc, x, dim_in, dim_out, axis=2)

    def rows(self, x: Any, width: int) -> Any:
        return self._reshape(x, -1, width)

    def last_token(self, x: Any) -> Any:
        return self._op("Slice", x, starts=[0, -2, 0], ends=[-1, -1, -1])

    def embedding(self, ids: Any, rows: int, width: int) -> Any:
        return self._op("Gather", self._table(rows, width), ids)

    def _positions(self, x: Any) -> Any:
        return self._op("Range", self._op("Squeeze", self._op("Shape", x, axes=[1]), dims=[0]))

    def add_positions(self, x: Any, limit: int, width: int) -> Any:
        table = self._table(limit, width)
        if self._varying:
            table = self._op("Gather", table, self._positions(x))
        return self._op("Add", x, table)

    def _mask_for(self, x: Any) -> Any:
        if self._causal_mask is None:
            future = np.triu(np.full((CONTEXT, CONTEXT), -1e9, np.float32), 1)
            mask = self._fill("GivenTensorFill", CONTEXT, CONTEXT, values=future)
            if self._varying:
                positions = self._positions(x)
                mask = self._op("BatchGather", self._op("Gather", mask, positions), positions)
            self._causal_mask = mask
        return self._causal_mask

    def attention(self, qkv: Any, width: int, heads: int, causal: bool) -> Any:
        def swapped(x: Any) -> Any:
            return self._op("Transpose", x, axes=[0, 2, 1, 3])

        parts = self._model.net.Split(qkv, [next(self._names) for _ in "qkv"], axis=2)
        q, k, v = (swapped(self._reshape(each, 0, 0, heads, width // heads)) for each in parts)
        scores = self._add(brew.batch_mat_mul, [q, k], trans_b=1)
        scores = self._op("Scale", scores, scale=(width // heads) ** -0.5)
        if causal:
            scores = self._op("Add", scores, self._mask_for(qkv))
        mixed = self._add(brew.batch_mat_mul, [self._add(brew.softmax, scores, axis=3), v])
        return self._reshape(swapped(mixed), 0, 0, width)

    def bag(self, ids: Any, lengths: Any, rows: int, width: int) -> Any:
        return self._op("SparseLengthsSum", self._table(rows, width), ids, lengths)

    def _recur(self, layer: Any, states: int, x: Any, dim_in: int, units: int, **more: Any) -> Any:
        zeros = [self._fill("ConstantFill", units) for _ in range(states)]
        return layer(self._model, x, None, zeros, dim_in, units, next(self._names), **more)[0]

    def rnn(self, x: Any, dim_in: int, units: int) -> Any:
        return self._recur(rnn_cell.BasicRNN, 1, x, dim_in, units, activation="tanh")

    def lstm(self, x: Any, dim_in: int, units: int) -> Any:
        return self._recur(rnn_cell.LSTM, 2, x, dim_in, units)


@functools.lru_cache(None)
def _register_own_operator() -> None:
    from brew import ops

    @ops.register("X -> Y")
    class SnakeNorm(ops.Operator):
        def run(self, x: Any) -> Any:
            return snake_norm(x)


def character_loss(model: Any, units: int) -> Any:
    lstm: Any = rnn_cell.LSTM
    x, *_ = lstm(model, "data", "lengths", ("h", "c"), LETTERS, units, scope="lstm")
    x = brew.softmax(model, brew.fc(model, x, "logits", units, LETTERS, axis=2), "prob", axis=2)
    x, _ = model.net.Reshape(x, ["rows", "old_shape"], shape=[-1, LETTERS])
    return model.net.AveragedLoss(model.net.LabelCrossEntropy([x, "label"], "xent"), "loss")


def add_loss(net: Any, case: Case, logits: Any) -> Any:
    if case.draw is batches.clicks:
        return net.AveragedLoss(
            net.SigmoidCrossEntropyWithLogits([logits, "label"], "xent"), "loss"
        )
    loss = net.SpatialSoftmaxWithLoss if case.draw is batches.pixels else net.SoftmaxWithLoss
    return loss([logits, "label"], ["prob", "loss"])[1]


def add_update(model: Any, update: str) -> None:
    if update == "adam":
        optimizer.build_adam(model, RATE)
    elif update == "adagrad":
        # torch sums a row's gradients before it steps, so this side does too.
        optimizer.build_adagrad(model, RATE, sparse_dedup_aggregator="sum")
    else:
        momentum = MOMENTUM if update == "momentum" else 0
        optimizer.build_sgd(model, RATE, momentum=momentum, nesterov=False)


def build(case: Case, **options: Any) -> tuple[Any, list[Batch], str]:
    """The model, with its parameters made; what to feed it in turn; and what to fetch."""
    model, feeds = model_helper.ModelHelper(name="benchmark", **options), case.batches()
    if case.architecture:
        layers = BrewLayers(model, case.training, varying=bool(case.lengths))
        result = case.architecture(layers, *(name for name in feeds[0] if name != "label"))
        if case.training:
            result = add_loss(model.net, case, result)
    else:
        result, (length, batch, _) = character_loss(model, case.units), case.shape
        zeros = np.zeros((1, batch, case.units), np.float32)
        feeds[0].update(lengths=np.full(batch, length, np.int32), h=zeros, c=zeros)
    if case.update:
        model.AddGradientOperators([result])
        add_update(model, case.update)
    workspace.RunNetOnce(model.param_init_net)
    return model, feeds, str(result)


def stepper(model: Any, feeds: list[Batch], result: str, keep: bool = False) -> Step:
    turns = itertools.cycle(feeds)

    def feed(batch: Batch) -> None:
        for name, array in batch.items():
            workspace.FeedBlob(name, array)

    def step() -> Any:
        feed(next(turns))
        workspace.RunNet(model.net)
        return workspace.FetchBlob(result)

    feed(feeds[0])
    options: Any = {"keep": [result]} if keep else {}
    workspace.CreateNet(model.net, **options)
    return step
