"""The cases as modules of `torch.nn`."""

from __future__ import annotations

import itertools
import operator
from typing import TYPE_CHECKING, Any

import batches
import torch
import torch.nn.functional as F
from cases import LETTERS, MOMENTUM, RATE, Case
from families import snake_norm
from torch import fx, nn

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from batches import Batch
    from cases import Step


class Positions(nn.Module):
    def __init__(self, limit: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(limit, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight[: x.shape[1]]


def attend(qkv: torch.Tensor, heads: int, causal: bool) -> torch.Tensor:
    q, k, v = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)


def global_average(x: torch.Tensor) -> torch.Tensor:
    return F.adaptive_avg_pool2d(x, 1) if x.ndim == 4 else F.adaptive_avg_pool1d(x, 1)


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    return lengths.cumsum(0) - lengths


class TorchLayers:
    """Writes the `forward` that one would write by hand."""

    def __init__(self) -> None:
        self.root, self.graph = nn.Module(), fx.Graph()
        self._offsets: dict[Any, Any] = {}

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.graph.call_function(function, arguments)

    def _add(self, module: nn.Module, *inputs: Any) -> Any:
        name = f"layer{len(self.graph.nodes)}"
        self.root.add_module(name, module)
        return self.graph.call_module(name, inputs)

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
            nn.Conv2d(dim_in, dim_out, kernel, stride, pad, groups=group, bias=bias), x
        )

    def fc(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return self._add(nn.Linear(dim_in, dim_out), self._call(torch.flatten, x, 1))

    def batch_norm(self, x: Any, channels: int) -> Any:
        return self._add(nn.BatchNorm2d(channels), x)

    def relu(self, x: Any) -> Any:
        return self._add(nn.ReLU(inplace=True), x)

    def lrn(self, x: Any) -> Any:
        return self._add(nn.LocalResponseNorm(5, 1e-4, 0.75), x)

    def dropout(self, x: Any) -> Any:
        return self._add(nn.Dropout(), x)

    def max_pool(self, x: Any, kernel: int, stride: int, pad: int = 0) -> Any:
        return self._add(nn.MaxPool2d(kernel, stride, pad), x)

    def global_average(self, x: Any) -> Any:
        return self._call(global_average, x)

    def add(self, x: Any, y: Any) -> Any:
        return self._call(operator.iadd, x, y)

    def concat(self, parts: list[Any]) -> Any:
        return self._call(torch.cat, parts, 1)

    def conv_1d(self, x: Any, dim_in: int, dim_out: int, kernel: int, dilation: int) -> Any:
        return self._add(nn.Conv1d(dim_in, dim_out, kernel, 1, kernel // 2 * dilation, dilation), x)

    def conv_3d(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return self._add(nn.Conv3d(dim_in, dim_out, 3, padding=1), x)

    def max_pool_3d(self, x: Any) -> Any:
        return self._add(nn.MaxPool3d(2), x)

    def average_pool(self, x: Any) -> Any:
        return self._add(nn.AvgPool2d(2), x)

    def doubling_conv(self, x: Any, dim_in: int, dim_out: int, kernel: int) -> Any:
        return self._add(nn.ConvTranspose2d(dim_in, dim_out, kernel, 2, kernel // 2 - 1), x)

    def upsample(self, x: Any) -> Any:
        return self._add(nn.Upsample(scale_factor=2), x)

    def reflect(self, x: Any, pad: int) -> Any:
        return self._add(nn.ReflectionPad2d(pad), x)

    def instance_norm(self, x: Any, channels: int) -> Any:
        return self._add(nn.InstanceNorm2d(channels, affine=True), x)

    def group_norm(self, x: Any, channels: int, groups: int) -> Any:
        return self._add(nn.GroupNorm(groups, channels), x)

    def layer_norm(self, x: Any, width: int) -> Any:
        return self._add(nn.LayerNorm(width), x)

    def swish(self, x: Any) -> Any:
        return self._add(nn.SiLU(inplace=True), x)

    def gelu(self, x: Any) -> Any:
        return self._add(nn.GELU(), x)

    def sigmoid(self, x: Any) -> Any:
        return self._call(torch.sigmoid, x)

    def tanh(self, x: Any) -> Any:
        return self._call(torch.tanh, x)

    def own_operator(self, x: Any) -> Any:
        return self._call(snake_norm, x)

    def mul(self, x: Any, y: Any) -> Any:
        return self._call(operator.mul, x, y)

    def fc_each(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return self._add(nn.Linear(dim_in, dim_out), x)

    def rows(self, x: Any, width: int) -> Any:
        return self._call(torch.reshape, x, (-1, width))

    def last_token(self, x: Any) -> Any:
        return self._call(torch.select, x, 1, -1)

    def embedding(self, ids: Any, rows: int, width: int) -> Any:
        return self._add(nn.Embedding(rows, width), ids)

    def add_positions(self, x: Any, limit: int, width: int) -> Any:
        return self._add(Positions(limit, width), x)

    def attention(self, qkv: Any, width: int, heads: int, causal: bool) -> Any:
        return self._call(attend, qkv, heads, causal)

    def bag(self, ids: Any, lengths: Any, rows: int, width: int) -> Any:
        if lengths not in self._offsets:
            self._offsets[lengths] = self._call(offsets_of, lengths)
        bag = nn.EmbeddingBag(rows, width, mode="sum", sparse=True)
        return self._add(bag, ids, self._offsets[lengths])

    def rnn(self, x: Any, dim_in: int, units: int) -> Any:
        return self._call(operator.getitem, self._add(nn.RNN(dim_in, units), x), 0)

    def lstm(self, x: Any, dim_in: int, units: int) -> Any:
        return self._call(operator.getitem, self._add(nn.LSTM(dim_in, units), x), 0)


def module_of(architecture: Callable[..., Any], inputs: Iterable[str] = ("data",)) -> nn.Module:
    layers = TorchLayers()
    layers.graph.output(architecture(layers, *map(layers.graph.placeholder, inputs)))
    return fx.GraphModule(layers.root, layers.graph)


class CharacterModel(nn.Module):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(LETTERS, units), nn.Linear(units, LETTERS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(self.lstm(x)[0]).flatten(0, 1)


def build(case: Case) -> nn.Module:
    if not case.architecture:
        return CharacterModel(case.units)
    module = module_of(case.architecture, [name for name in case.batches()[0] if name != "label"])
    for layer in module.modules():
        # Caffe2's scale. At torch's, a deep untrained net fades into slow denormal numbers.
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
    return module.train(case.training)


def optimizers(module: nn.Module, update: str, fused: bool | None) -> list[torch.optim.Optimizer]:
    if update == "adam":
        return [torch.optim.Adam(module.parameters(), RATE, fused=fused)]
    if update == "adagrad":
        # The fused step takes no sparse gradients.
        tables = [each.weight for each in module.modules() if isinstance(each, nn.EmbeddingBag)]
        dense = [each for each in module.parameters() if all(each is not t for t in tables)]
        return [
            torch.optim.Adagrad(tables, RATE, eps=1e-4),
            torch.optim.Adagrad(dense, RATE, eps=1e-4, fused=fused),
        ]
    momentum = MOMENTUM if update == "momentum" else 0
    return [torch.optim.SGD(module.parameters(), RATE, momentum, fused=fused)]


def stepper(module: Any, case: Case, tuned: bool = False, compiled: bool = False) -> Step:
    """`tuned` is channels-last memory and the fused optimizer."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if tuned else {}
    layout = layouts.get(len(case.shape), torch.contiguous_format)
    module = module.to(memory_format=layout)
    forward, turns = torch.compile(module) if compiled else module, itertools.cycle(case.batches())

    def logits(batch: Batch) -> Any:
        data, *others = (torch.from_numpy(x) for name, x in batch.items() if name != "label")
        return forward(data.contiguous(memory_format=layout), *others)

    if not case.update:
        return torch.no_grad()(lambda: logits(next(turns)).numpy())
    updates = optimizers(module, case.update, tuned or None)

    def step() -> float:
        batch = next(turns)
        for update in updates:
            update.zero_grad()
        labels = torch.from_numpy(batch["label"])
        if case.draw is batches.clicks:
            loss = F.binary_cross_entropy_with_logits(logits(batch), labels)
        else:
            loss = F.cross_entropy(logits(batch), labels.long())
        loss.backward()
        for update in updates:
            update.step()
        return loss.item()

    return step
