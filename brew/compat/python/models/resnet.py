"""ResNet and ResNeXt, with the blob names that Caffe2's trained weights have."""

from typing import Any

import brew
from brew.errors import BrewError
from brew.graph.blob import Blob
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill

__all__ = [
    "RESNEXT_BLOCK_CONFIG",
    "RESNEXT_STRIDES",
    "ResNetBuilder",
    "create_resnet50",
    "create_resnet_32x32",
    "create_resnext",
]

# For each depth, the number of blocks in each of the four stages.
RESNEXT_BLOCK_CONFIG = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
RESNEXT_STRIDES = [1, 2, 2, 2]

_MSRA: Fill = ("MSRAFill", {})


class ResNetBuilder:
    """Adds layers and residual blocks to a model, each on top of `prev_blob`."""

    def __init__(
        self,
        model: ModelHelper,
        prev_blob: Blob,
        no_bias: bool,
        is_test: bool,
        bn_epsilon: float = 1e-5,
        bn_momentum: float = 0.9,
    ) -> None:
        self.model, self.prev_blob = model, prev_blob
        self.no_bias, self.is_test = bool(no_bias), is_test
        self.bn_epsilon, self.bn_momentum = bn_epsilon, bn_momentum
        # The number of the block, and of the convolution within it.
        self.comp_count = self.comp_idx = 0

    def _name(self, layer: str) -> str:
        return f"comp_{self.comp_count}_{layer}_{self.comp_idx}"

    def _conv(self, blob: Blob, name: str, dim_in: int, dim_out: int, **options: Any) -> Blob:
        return brew.conv(
            self.model,
            blob,
            name,
            dim_in,
            dim_out,
            weight_init=_MSRA,
            no_bias=self.no_bias,
            **options,
        )

    def _norm(self, blob: Blob, name: str, channels: int, **options: Any) -> Blob:
        options = options or {"epsilon": self.bn_epsilon, "momentum": self.bn_momentum}
        return brew.spatial_bn(self.model, blob, name, channels, is_test=self.is_test, **options)

    def add_conv(
        self,
        in_filters: int,
        out_filters: int,
        kernel: int,
        stride: int = 1,
        group: int = 1,
        pad: int = 0,
    ) -> Blob:
        """A convolution."""
        self.comp_idx += 1
        window = {"kernel": kernel, "stride": stride, "group": group, "pad": pad}
        self.prev_blob = self._conv(
            self.prev_blob, self._name("conv"), in_filters, out_filters, **window
        )
        return self.prev_blob

    def add_relu(self) -> Blob:
        """A ReLU, in place."""
        self.prev_blob = brew.relu(self.model, self.prev_blob, self.prev_blob)
        return self.prev_blob

    def add_spatial_bn(self, num_filters: int) -> Blob:
        """Batch normalisation."""
        self.prev_blob = self._norm(self.prev_blob, self._name("spatbn"), num_filters)
        return self.prev_blob

    def _add_block(
        self,
        layers: list[dict[str, int]],
        project: bool,
        stride: int,
        normalise: bool,
        **shortcut_norm: Any,
    ) -> None:
        self.comp_idx, shortcut = 0, self.prev_blob
        for index, layer in enumerate(layers):
            if index:
                self.add_relu()
            self.add_conv(**layer)
            if normalise:
                self.add_spatial_bn(layer["out_filters"])
        if project:
            name = f"shortcut_projection_{self.comp_count}"
            dim_in, dim_out = layers[0]["in_filters"], layers[-1]["out_filters"]
            shortcut = self._conv(shortcut, name, dim_in, dim_out, kernel=1, stride=stride)
            if normalise:
                shortcut = self._norm(shortcut, f"{name}_spatbn", dim_out, **shortcut_norm)
        self.prev_blob = brew.sum(self.model, [shortcut, self.prev_blob], self._name("sum"))
        self.comp_idx += 1
        self.add_relu()
        self.comp_count += 1

    def add_bottleneck(
        self,
        input_filters: int,
        base_filters: int,
        output_filters: int,
        stride: int = 1,
        group: int = 1,
        spatial_batch_norm: bool = True,
    ) -> int:
        """A residual block of 1x1, 3x3 and 1x1 convolutions. Returns `output_filters`."""
        layers = [
            _layer(input_filters, base_filters, kernel=1),
            _layer(base_filters, base_filters, kernel=3, stride=stride, group=group, pad=1),
            _layer(base_filters, output_filters, kernel=1),
        ]
        project = output_filters != input_filters or stride != 1
        self._add_block(layers, project, stride, spatial_batch_norm)
        return output_filters

    def add_simple_block(
        self,
        input_filters: int,
        num_filters: int,
        down_sampling: bool = False,
        spatial_batch_norm: bool = True,
    ) -> None:
        """A residual block of two 3x3 convolutions."""
        stride = 2 if down_sampling else 1
        layers = [
            _layer(input_filters, num_filters, kernel=3, stride=stride, pad=1),
            _layer(num_filters, num_filters, kernel=3, pad=1),
        ]
        project = num_filters != input_filters or stride != 1
        self._add_block(layers, project, stride, spatial_batch_norm, epsilon=1e-3)


def _layer(in_filters: int, out_filters: int, **window: int) -> dict[str, int]:
    return {"in_filters": in_filters, "out_filters": out_filters, **window}


def create_resnet_32x32(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_groups: int,
    num_labels: int,
    is_test: bool = False,
) -> Blob:
    """The ResNet for CIFAR: three stages of `2 * num_groups` blocks. Returns the probabilities."""
    x = brew.conv(model, data, "conv1", num_input_channels, 16, kernel=3, stride=1)
    x = brew.spatial_bn(model, x, "conv1_spatbn", 16, epsilon=1e-3, is_test=is_test)
    builder = ResNetBuilder(model, brew.relu(model, x, "relu1"), no_bias=False, is_test=is_test)
    channels = 16
    for width in (16, 32, 64):
        for _ in range(2 * num_groups):
            builder.add_simple_block(channels, width, down_sampling=width != channels)
            channels = width
    x = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=8, stride=1)
    return brew.softmax(model, brew.fc(model, x, "last_out", channels, num_labels), "softmax")


def create_resnext(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_labels: int,
    num_layers: int,
    num_groups: int,
    num_width_per_group: int,
    label: Blob | None = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool = True,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
    log: Any = None,
    bn_epsilon: float = 1e-5,
    bn_momentum: float = 0.9,
) -> Any:
    """Returns the logits with `no_loss`, `(softmax, loss)` with a `label`, or else the softmax.

    As in Caffe2, `bn_epsilon` and `bn_momentum` apply to the first normalisation only.
    """
    if num_layers not in RESNEXT_BLOCK_CONFIG:
        raise BrewError(
            f"num_layers is {num_layers}, but expected one of {[*RESNEXT_BLOCK_CONFIG]}."
        )
    stem = ResNetBuilder(model, data, no_bias, is_test, bn_epsilon, bn_momentum)
    x = stem._conv(
        data, "conv1", num_input_channels, 64, kernel=conv1_kernel, stride=conv1_stride, pad=3
    )
    x = stem._norm(x, "conv1_spatbn_relu", 64)
    x = brew.max_pool(model, brew.relu(model, x, x), "pool1", kernel=3, stride=2, pad=1)
    builder, channels = ResNetBuilder(model, x, no_bias, is_test), 64
    inner, outer = num_groups * num_width_per_group, 64 if num_layers < 50 else 256
    for stage, blocks in enumerate(RESNEXT_BLOCK_CONFIG[num_layers]):
        for block in range(blocks):
            stride = 1 if block else RESNEXT_STRIDES[stage]
            channels = builder.add_bottleneck(
                channels, inner << stage, outer << stage, stride, num_groups
            )
    x = brew.average_pool(
        model,
        builder.prev_blob,
        "final_avg",
        kernel=final_avg_kernel,
        stride=1,
        global_pooling=True,
    )
    logits = brew.fc(model, x, f"last_out_L{num_labels}", channels, num_labels)
    if no_loss:
        return logits
    if label is None:
        return brew.softmax(model, logits, "softmax")
    return model.net.SoftmaxWithLoss([logits, label], ["softmax", "loss"])


def create_resnet50(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_labels: int,
    label: Blob | None = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool = False,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
) -> Any:
    """`create_resnext` with 50 layers and one group of 64."""
    options = label, is_test, no_loss, no_bias, conv1_kernel, conv1_stride, final_avg_kernel
    return create_resnext(model, data, num_input_channels, num_labels, 50, 1, 64, *options)
