"""The cases as Caffe2 scripts. Real Caffe2 runs this very file, under Python 3.8."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
from cases import LETTERS, MOMENTUM, RATE, Case

from caffe2.python import brew, model_helper, optimizer, rnn_cell, workspace

if TYPE_CHECKING:
    from cases import Step


class BrewLayers:
    def __init__(self, model: Any, training: bool = True) -> None:
        self._model, self._is_test = model, not training
        self._names = (f"layer{number}" for number in itertools.count())

    def _add(self, helper: Any, x: Any, *sizes: int, **options: Any) -> Any:
        return helper(self._model, x, next(self._names), *sizes, **options)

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


def character_loss(model: Any, units: int) -> Any:
    lstm: Any = rnn_cell.LSTM
    x, *_ = lstm(model, "data", "lengths", ("h", "c"), LETTERS, units, scope="lstm")
    x = brew.softmax(model, brew.fc(model, x, "logits", units, LETTERS, axis=2), "prob", axis=2)
    x, _ = model.net.Reshape(x, ["rows", "old_shape"], shape=[-1, LETTERS])
    return model.net.AveragedLoss(model.net.LabelCrossEntropy([x, "label"], "xent"), "loss")


def build(case: Case) -> tuple[Any, dict[str, Any], str]:
    """The model, with its parameters made; what to feed it; and what to fetch."""
    model, (data, labels) = model_helper.ModelHelper(name="benchmark"), case.batch()
    feeds = {"data": data, "label": labels} if case.training else {"data": data}
    if case.architecture:
        result = case.architecture(BrewLayers(model, case.training), "data")
        if case.training:
            _, result = model.net.SoftmaxWithLoss([result, "label"], ["prob", "loss"])
    else:
        result, (length, batch, _) = character_loss(model, case.units), case.shape
        zeros = np.zeros((1, batch, case.units), np.float32)
        feeds.update(lengths=np.full(batch, length, np.int32), h=zeros, c=zeros)
    if case.training:
        model.AddGradientOperators([result])
        optimizer.build_sgd(
            model, RATE, momentum=MOMENTUM if case.architecture else 0, nesterov=False
        )
    workspace.RunNetOnce(model.param_init_net)
    return model, feeds, str(result)


def script(case: Case, keep: bool = False) -> Step:
    model, feeds, result = build(case)

    def feed() -> None:
        for name, array in feeds.items():
            workspace.FeedBlob(name, array)

    def step() -> Any:
        feed()
        workspace.RunNet(model.net)
        return workspace.FetchBlob(result)

    feed()
    options: Any = {"keep": [result]} if keep else {}
    workspace.CreateNet(model.net, **options)
    return step


def onnx_runtime(case: Case, threads: int) -> Step:
    import onnxruntime

    model, feeds, result = build(case)
    predictor = workspace.Predictor(model.param_init_net, model.net, outputs=[result])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    exported = predictor.to_onnx(None, feeds, dynamic_axes={})
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return lambda: session.run(None, feeds)[0]
