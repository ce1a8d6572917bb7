"""The cases as modules of `torch.nn`."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import torch
from cases import LETTERS, MOMENTUM, RATE, Case
from torch import fx, nn

if TYPE_CHECKING:
    from collections.abc import Callable

    from cases import Step


class TorchLayers:
    """Writes the `forward` that one would write by hand."""

    def __init__(self) -> None:
        self.root, self.graph = nn.Module(), fx.Graph()

    def _add(self, module: nn.Module, x: Any) -> Any:
        name = f"layer{len(self.graph.nodes)}"
        self.root.add_module(name, module)
        return self.graph.call_module(name, (x,))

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
        return self._add(
            nn.Linear(dim_in, dim_out), self.graph.call_function(torch.flatten, (x, 1))
        )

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
        return self._add(nn.AdaptiveAvgPool2d(1), x)

    def add(self, x: Any, y: Any) -> Any:
        return self.graph.call_function(operator.iadd, (x, y))

    def concat(self, parts: list[Any]) -> Any:
        return self.graph.call_function(torch.cat, (parts, 1))


def module_of(architecture: Callable[[TorchLayers, Any], Any]) -> nn.Module:
    layers = TorchLayers()
    layers.graph.output(architecture(layers, layers.graph.placeholder("data")))
    return fx.GraphModule(layers.root, layers.graph)


class CharacterModel(nn.Module):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(LETTERS, units), nn.Linear(units, LETTERS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(self.lstm(x)[0]).flatten(0, 1)


def script(case: Case, tuned: bool = False, compiled: bool = False) -> Step:
    """`tuned` is channels-last memory and the fused optimizer."""
    module: Any = module_of(case.architecture) if case.architecture else CharacterModel(case.units)
    layout = torch.channels_last if tuned and case.architecture else torch.contiguous_format
    module = module.to(memory_format=layout).train(case.training)
    forward, (data, labels) = torch.compile(module) if compiled else module, case.batch()

    def logits() -> Any:
        return forward(torch.from_numpy(data).contiguous(memory_format=layout))

    if not case.training:
        return torch.no_grad()(lambda: logits().numpy())
    sgd = torch.optim.SGD(
        module.parameters(), RATE, MOMENTUM if case.architecture else 0, fused=tuned or None
    )

    def step() -> float:
        sgd.zero_grad()
        loss = nn.functional.cross_entropy(logits(), torch.from_numpy(labels).long())
        loss.backward()
        sgd.step()
        return loss.item()

    return step
