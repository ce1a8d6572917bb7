"""What the GPU benchmark times, each written once with brew and once with torch.

A workload builds a step on a device. The batch is there already, and nothing is fetched.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import workloads
from torch import Tensor, nn

import brew
from brew import core, optimizer, rnn_cell, workspace
from brew.proto import caffe2_pb2

Step = Callable[[], Any]

CUDA = core.DeviceOption(caffe2_pb2.PROTO_CUDA)
RATE, LETTERS, LENGTH, UNITS = 0.001, workloads.LETTERS, 25, 256
# A ResNet-50's stages: the width inside a block, the number of blocks, and the first one's stride.
STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]


class Training(NamedTuple):
    add_layers: Callable[[brew.ModelHelper], Any]
    module: Callable[[], nn.Module]
    shape: tuple[int, ...]

    def model(self, storage: str = "float16") -> brew.ModelHelper:
        model = brew.ModelHelper(storage=storage)
        logits = self.add_layers(model)
        _, loss = model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"], axis=-1)
        model.AddGradientOperators([loss])
        optimizer.build_sgd(model, RATE, momentum=0.9, nesterov=False)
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
        sgd = torch.optim.SGD(module.parameters(), RATE, momentum=0.9, fused=True)
        scaler = torch.GradScaler(device.type, init_scale=1024)

        def step() -> None:
            sgd.zero_grad()
            with torch.autocast(device.type, torch.float16):
                loss = F.cross_entropy(forward(data), label)
            scaler.scale(loss).backward()
            scaler.step(sgd)
            scaler.update()

        return step


def brew_resnet50(model: brew.ModelHelper) -> Any:
    def layer(x: Any, name: str, dim_in: int, dim_out: int, kernel: int, stride: int = 1) -> Any:
        window = {"stride": stride, "pad": kernel // 2}
        x = brew.conv(model, x, name, dim_in, dim_out, kernel, no_bias=True, **window)  # type: ignore[arg-type]
        return brew.spatial_bn(model, x, f"{name}_bn", dim_out, is_test=False)

    def relu(x: Any) -> Any:
        return brew.relu(model, x, x)

    x, channels = relu(layer("data", "stem", 3, 64, 7, 2)), 64
    x = brew.max_pool(model, x, "pool", kernel=3, stride=2, pad=1)
    for width, blocks, stride in STAGES:
        for block in range(blocks):
            name, step = f"res{width}_{block}", 1 if block else stride
            y = relu(layer(x, f"{name}a", channels, width, 1))
            y = relu(layer(y, f"{name}b", width, width, 3, step))
            y = layer(y, f"{name}c", width, 4 * width, 1)
            x = x if block else layer(x, f"{name}s", channels, 4 * width, 1, step)
            x, channels = relu(brew.sum(model, [y, x], name)), 4 * width
    x = brew.average_pool(model, x, "mean", global_pooling=True)
    return brew.fc(model, x, "logits", channels, 1000)


def _torch_layer(dim_in: int, dim_out: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(dim_in, dim_out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(dim_out))


class _Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(_torch_layer(channels, width, 1), nn.ReLU(inplace=True)),
            *(_torch_layer(width, width, 3, stride), nn.ReLU(inplace=True)),
            _torch_layer(width, 4 * width, 1),
        )
        same = channels == 4 * width
        self.shortcut = nn.Identity() if same else _torch_layer(channels, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def torch_resnet50() -> nn.Module:
    layers = [_torch_layer(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for width, blocks, stride in STAGES:
        for block in range(blocks):
            layers.append(_Bottleneck(channels, width, 1 if block else stride))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def brew_characters(model: brew.ModelHelper) -> Any:
    states = [model.param_init_net.ConstantFill([], name, shape=[UNITS]) for name in "hc"]
    x, *_ = rnn_cell.LSTM(model, "data", None, states, LETTERS, UNITS, scope="lstm")
    return brew.fc(model, x, "logits", UNITS, LETTERS, axis=2)


TRAINING = {
    "AlexNet": Training(workloads.brew_alexnet, workloads.torch_alexnet, (256, 3, 227, 227)),
    "ResNet-50": Training(brew_resnet50, torch_resnet50, (128, 3, 224, 224)),
    "LeNet": Training(workloads.brew_lenet, workloads.torch_lenet, (64, 1, 28, 28)),
    "Character model": Training(
        brew_characters, lambda: workloads.TorchCharacterModel(UNITS), (LENGTH, 32, LETTERS)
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
