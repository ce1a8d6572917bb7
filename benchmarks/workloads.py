"""The benchmark's models, each written once with brew and once with torch.

A workload is a function that builds the model and returns one step: feed, forward, backward,
update and fetching the loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import brew
from brew import optimizer, rnn_cell, workspace

Step = Callable[[], float]

RATE = 0.001
LETTERS, LENGTH = 65, 25


class Workload(NamedTuple):
    title: str
    # Takes whether to pass `keep=` to `CreateNet`.
    with_brew: Callable[[bool], Step]
    with_torch: Callable[[], Step]


def brew_step(model: brew.ModelHelper, feeds: dict[str, Any], keep: bool) -> Step:
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=["loss"] if keep else None)

    def step() -> float:
        for name, array in feeds.items():
            workspace.FeedBlob(name, array)
        workspace.RunNet(model.net)
        return float(workspace.FetchBlob("loss"))

    return step


def torch_step(module: nn.Module, data: Any, labels: Any, momentum: float) -> Step:
    sgd = torch.optim.SGD(module.parameters(), RATE, momentum)

    def step() -> float:
        sgd.zero_grad()
        logits = module(torch.from_numpy(data))
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(labels).long())
        loss.backward()
        sgd.step()
        return loss.item()

    return step


def classifier(
    title: str,
    add_layers: Callable[[brew.ModelHelper], Any],
    module: Callable[[], nn.Module],
    shape: tuple[int, ...],
) -> Workload:
    def batch() -> tuple[Any, Any]:
        random = np.random.default_rng(0)
        return random.standard_normal(shape, np.float32), random.integers(
            10, size=shape[0], dtype=np.int32
        )

    def with_brew(keep: bool) -> Step:
        model = brew.ModelHelper()
        _, loss = model.net.SoftmaxWithLoss([add_layers(model), "label"], ["prob", "loss"])
        model.AddGradientOperators([loss])
        optimizer.build_sgd(model, RATE, momentum=0.9, nesterov=False)
        return brew_step(model, dict(zip(["data", "label"], batch(), strict=True)), keep)

    return Workload(title, with_brew, lambda: torch_step(module(), *batch(), momentum=0.9))


def brew_lenet(model: brew.ModelHelper) -> Any:
    x = brew.conv(model, "data", "conv1", 1, 20, 5)
    x = brew.max_pool(model, x, "pool1", kernel=2, stride=2)
    x = brew.conv(model, x, "conv2", 20, 50, 5)
    x = brew.max_pool(model, x, "pool2", kernel=2, stride=2)
    x = brew.relu(model, brew.fc(model, x, "fc3", 800, 500), "fc3")
    return brew.fc(model, x, "logits", 500, 10)


def torch_lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(inplace=True), nn.Linear(500, 10)),
    )


# Channels in and out, kernel, stride, pad and groups; then whether LRN and pooling follow.
ALEXNET = [
    (3, 96, 11, 4, 0, 1, True, True),
    (96, 256, 5, 1, 2, 2, True, True),
    (256, 384, 3, 1, 1, 1, False, False),
    (384, 384, 3, 1, 1, 2, False, False),
    (384, 256, 3, 1, 1, 2, False, True),
]


def brew_alexnet(model: brew.ModelHelper) -> Any:
    x: Any = "data"
    for n, (dim_in, dim_out, kernel, stride, pad, group, norm, pool) in enumerate(ALEXNET, 1):
        x = brew.conv(
            model, x, f"conv{n}", dim_in, dim_out, kernel, stride=stride, pad=pad, group=group
        )
        x = brew.relu(model, x, x)
        x = brew.lrn(model, x, f"norm{n}", size=5, alpha=1e-4, beta=0.75) if norm else x
        x = brew.max_pool(model, x, f"pool{n}", kernel=3, stride=2) if pool else x
    for name, dim_in in (("fc6", 9216), ("fc7", 4096)):
        x = brew.relu(model, brew.fc(model, x, name, dim_in, 4096), name)
        x = brew.dropout(model, x, f"{name}_dropped", is_test=False)
    return brew.fc(model, x, "logits", 4096, 1000)


def torch_alexnet() -> nn.Module:
    layers: list[nn.Module] = []
    for dim_in, dim_out, kernel, stride, pad, group, norm, pool in ALEXNET:
        layers += [
            nn.Conv2d(dim_in, dim_out, kernel, stride, pad, groups=group),
            nn.ReLU(inplace=True),
        ]
        layers += [nn.LocalResponseNorm(5, 1e-4, 0.75)] * norm + [nn.MaxPool2d(3, 2)] * pool
    layers.append(nn.Flatten())
    for dim_in in (9216, 4096):
        layers += [nn.Linear(dim_in, 4096), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(4096, 1000))


class TorchCharacterModel(nn.Module):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(LETTERS, units), nn.Linear(units, LETTERS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(self.lstm(x)[0]).flatten(0, 1)


def character_model(batch: int, units: int) -> Workload:
    codes = np.random.default_rng(0).integers(LETTERS, size=(LENGTH + 1, batch), dtype=np.int32)
    one_hot, targets = np.eye(LETTERS, dtype=np.float32)[codes[:-1]], codes[1:].ravel()

    def with_brew(keep: bool) -> Step:
        model = brew.ModelHelper()
        x, *_ = rnn_cell.LSTM(model, "data", "lengths", ("h", "c"), LETTERS, units, scope="lstm")
        x = brew.softmax(model, brew.fc(model, x, "logits", units, LETTERS, axis=2), "prob", axis=2)
        x, _ = model.net.Reshape(x, ["rows", "old_shape"], shape=[-1, LETTERS])
        loss = model.net.AveragedLoss(model.net.LabelCrossEntropy([x, "label"], "xent"), "loss")
        model.AddGradientOperators([loss])
        optimizer.build_sgd(model, RATE)
        zeros, lengths = np.zeros((1, batch, units), np.float32), np.full(batch, LENGTH, np.int32)
        feeds = {"data": one_hot, "label": targets, "lengths": lengths, "h": zeros, "c": zeros}
        return brew_step(model, feeds, keep)

    return Workload(
        f"Character model, batch {batch}, {units} units",
        with_brew,
        lambda: torch_step(TorchCharacterModel(units), one_hot, targets, momentum=0),
    )


WORKLOADS = {
    "lenet": classifier("LeNet, batch 64", brew_lenet, torch_lenet, (64, 1, 28, 28)),
    "alexnet": classifier("AlexNet, batch 16", brew_alexnet, torch_alexnet, (16, 3, 227, 227)),
    "char-small": character_model(batch=1, units=100),
    "char": character_model(batch=32, units=256),
}
