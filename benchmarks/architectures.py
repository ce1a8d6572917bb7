"""The benchmarks' image models, each described once and built with either library.

Real Caffe2 runs this file too, under Python 3.8.
"""

from __future__ import annotations

from typing import Any, Protocol


class Layers(Protocol):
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
    ) -> Any: ...
    def fc(self, x: Any, dim_in: int, dim_out: int) -> Any: ...
    def batch_norm(self, x: Any, channels: int) -> Any: ...
    def relu(self, x: Any) -> Any: ...
    def lrn(self, x: Any) -> Any: ...
    def dropout(self, x: Any) -> Any: ...
    def max_pool(self, x: Any, kernel: int, stride: int, pad: int = 0) -> Any: ...
    def global_average(self, x: Any) -> Any: ...
    def add(self, x: Any, y: Any) -> Any: ...
    def concat(self, parts: list[Any]) -> Any: ...


def lenet(add: Layers, x: Any) -> Any:
    x = add.max_pool(add.conv(x, 1, 20, 5), 2, 2)
    x = add.max_pool(add.conv(x, 20, 50, 5), 2, 2)
    return add.fc(add.relu(add.fc(x, 800, 500)), 500, 10)


def alexnet(add: Layers, x: Any) -> Any:
    x = add.max_pool(add.lrn(add.relu(add.conv(x, 3, 96, 11, stride=4))), 3, 2)
    x = add.max_pool(add.lrn(add.relu(add.conv(x, 96, 256, 5, pad=2, group=2))), 3, 2)
    x = add.relu(add.conv(x, 256, 384, 3, pad=1))
    x = add.relu(add.conv(x, 384, 384, 3, pad=1, group=2))
    x = add.max_pool(add.relu(add.conv(x, 384, 256, 3, pad=1, group=2)), 3, 2)
    for dim_in in (9216, 4096):
        x = add.dropout(add.relu(add.fc(x, dim_in, 4096)))
    return add.fc(x, 4096, 1000)


def _resnet(add: Layers, x: Any, depths: list[int], bottleneck: bool) -> Any:
    def unit(x: Any, dim_in: int, dim_out: int, kernel: int, stride: int = 1) -> Any:
        x = add.conv(x, dim_in, dim_out, kernel, stride, kernel // 2, bias=False)
        return add.batch_norm(x, dim_out)

    x, dim_in = add.max_pool(add.relu(unit(x, 3, 64, 7, 2)), 3, 2, 1), 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        dim_out = 4 * width if bottleneck else width
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            if bottleneck:
                y = add.relu(unit(add.relu(unit(x, dim_in, width, 1)), width, width, 3, stride))
                y = unit(y, width, dim_out, 1)
            else:
                y = unit(add.relu(unit(x, dim_in, width, 3, stride)), width, width, 3)
            shortcut = x if dim_in == dim_out else unit(x, dim_in, dim_out, 1, stride)
            x, dim_in = add.relu(add.add(y, shortcut)), dim_out
    return add.fc(add.global_average(x), dim_in, 1000)


def resnet18(add: Layers, x: Any) -> Any:
    return _resnet(add, x, [2, 2, 2, 2], bottleneck=False)


def resnet50(add: Layers, x: Any) -> Any:
    return _resnet(add, x, [3, 4, 6, 3], bottleneck=True)


# Between poolings, each block's widths: 1x1; before 3x3, 3x3; before 5x5, 5x5; after pooling.
_INCEPTION = [
    [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
]


def inception(add: Layers, x: Any) -> Any:
    """The first one, GoogLeNet, without its side heads."""

    def unit(x: Any, dim_in: int, dim_out: int, kernel: int, stride: int = 1) -> Any:
        return add.relu(add.conv(x, dim_in, dim_out, kernel, stride, kernel // 2))

    x = add.lrn(add.max_pool(unit(x, 3, 64, 7, 2), 3, 2, 1))
    x, dim_in = add.lrn(unit(unit(x, 64, 64, 1), 64, 192, 3)), 192
    for blocks in _INCEPTION:
        x = add.max_pool(x, 3, 2, 1)
        for one, before_three, three, before_five, five, pooled in blocks:
            branches = [
                unit(x, dim_in, one, 1),
                unit(unit(x, dim_in, before_three, 1), before_three, three, 3),
                unit(unit(x, dim_in, before_five, 1), before_five, five, 5),
                unit(add.max_pool(x, 3, 1, 1), dim_in, pooled, 1),
            ]
            x, dim_in = add.concat(branches), one + three + five + pooled
    return add.fc(add.dropout(add.global_average(x)), dim_in, 1000)
