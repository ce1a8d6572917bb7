"""What the GPU benchmark times, each written once with brew and once with torch.

A workload builds a step on a device. The batch is there already, and nothing is fetched.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import architectures
import torch
import torch.nn.functional as F
from cases import LENGTH, LETTERS, MOMENTUM, RATE
from torch import Tensor, nn
from with_brew import BrewLayers
from with_torch import CharacterModel, module_of

import brew
from brew import core, optimizer, rnn_cell, workspace
from brew.proto import caffe2_pb2

Step = Callable[[], Any]

CUDA = core.DeviceOption(caffe2_pb2.PROTO_CUDA)
UNITS = 256


class Training(NamedTuple):
    add_layers: Callable[[brew.ModelHelper], Any]
    module: Callable[[], nn.Module]
    shape: tuple[int, ...]

    def model(self, storage: str = "float16") -> brew.ModelHelper:
        model = brew.ModelHelper(storage=storage)
        logits = self.add_layers(model)
        _, loss = model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"], axis=-1)
        model.AddGradientOperators([loss])
        optimizer.build_sgd(model, RATE, momentum=MOMENTUM, nesterov=False)
        return model

    def batch(self, device: torch.device) -> tuple[Tensor, Tensor]:
        rows = self.shape[0] * (self.shape[1] if len(self.shape) == 3 else 1)
        return torch.randn(self.shape, device=device), torch.randint(10, (rows,), device=device)

    def with_brew(self, device: torch.device) -> Step:
        model = self.model()
        model.RunAllOnGPU()
        workspace.RunNetOnce(model.param_init_net)
        for name, tensor in zip(("data", "label"), self.batch(device), strict=True):
            workspace.FeedBlob(name, tensor, CUDA)
        workspace.CreateNet(model.net, keep=["loss"])
        return lambda: workspace.RunNet(model.net)

    def with_torch(self, device: torch.device, compiled: bool = False) -> Step:
        """At torch's best: channels-last, cuDNN's search, and an update that does not wait."""
        torch.backends.cudnn.benchmark = True
        module, (data, label) = self.module().to(device), self.batch(device)
        if data.ndim == 4:
            module = module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            data = data.contiguous(memory_format=torch.channels_last)
        forward = torch.compile(module) if compiled else module
        sgd = torch.optim.SGD(module.parameters(), RATE, momentum=MOMENTUM, fused=True)
        scaler = torch.GradScaler(device.type, init_scale=1024)

        def step() -> None:
            sgd.zero_grad()
            with torch.autocast(device.type, torch.float16):
                loss = F.cross_entropy(forward(data), label)
            scaler.scale(loss).backward()
            scaler.step(sgd)
            scaler.update()

        return step


def brew_characters(model: brew.ModelHelper) -> Any:
    states = [model.param_init_net.ConstantFill([], name, shape=[UNITS]) for name in "hc"]
    x, *_ = rnn_cell.LSTM(model, "data", None, states, LETTERS, UNITS, scope="lstm")
    return brew.fc(model, x, "logits", UNITS, LETTERS, axis=2)


def classifier(architecture: Callable[[Any, Any], Any], *shape: int) -> Training:
    return Training(
        lambda model: architecture(BrewLayers(model), "data"),
        lambda: module_of(architecture),
        shape,
    )


TRAINING = {
    "AlexNet": classifier(architectures.alexnet, 256, 3, 227, 227),
    "ResNet-50": classifier(architectures.resnet50, 128, 3, 224, 224),
    "LeNet": classifier(architectures.lenet, 64, 1, 28, 28),
    "Character model": Training(
        brew_characters, lambda: CharacterModel(UNITS), (LENGTH, 32, LETTERS)
    ),
}


class Layer(NamedTuple):
    """One operator and its gradient, on AlexNet's first activations in float16."""

    op_type: str
    arguments: dict[str, Any]
    function: Callable[[Tensor], Tensor]
    shape: tuple[int, ...] = (128, 96, 55, 55)

    def tensors(self, device: torch.device) -> tuple[Tensor, Tensor]:
        x = torch.randn(self.shape, device=device).half().to(memory_format=torch.channels_last)
        return x, torch.randn_like(self.function(x))

    def with_brew(self, device: torch.device, backward: bool = True) -> Step:
        net = core.Net("layer")
        getattr(net, self.op_type)("x", "y", order="NHWC", **self.arguments)
        grads = net.AddGradientOperators({"y": "dy"}) if backward else {}
        net.RunAllOnGPU()
        for name, tensor in zip(("x", "dy"), self.tensors(device), strict=True):
            workspace.FeedBlob(name, tensor.movedim(1, -1), CUDA)
        workspace.CreateNet(net, keep=["y", *(["x_grad"] if grads else [])])
        return lambda: workspace.RunNet(net)

    def with_torch(self, device: torch.device, backward: bool = True) -> Step:
        x, dy = self.tensors(device)
        x.requires_grad_()
        if backward:
            return lambda: torch.autograd.grad(self.function(x), x, dy)
        return lambda: self.function(x)


POOL = Layer("MaxPool", {"kernel": 3, "stride": 2}, lambda x: F.max_pool2d(x, 3, 2))
LRN = Layer("LRN", {"size": 5, "alpha": 1e-4, "beta": 0.75}, lambda x: F.local_response_norm(x, 5))
