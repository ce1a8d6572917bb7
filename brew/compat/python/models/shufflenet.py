"""ShuffleNet V2, with the blob names that Caffe2's trained weights have."""

from typing import Any

import brew
from brew.errors import BrewError
from brew.graph.blob import Blob
from brew.model.helper import ModelHelper

__all__ = ["OUTPUT_CHANNELS", "ShuffleNetV2Builder", "create_shufflenet"]

# For each width, the channels of the stem, of the three stages and of the last convolution.
OUTPUT_CHANNELS = {
    "0.5x": [24, 48, 96, 192, 1024],
    "1.0x": [24, 116, 232, 464, 1024],
    "1.5x": [24, 176, 352, 704, 1024],
    "2.0x": [24, 244, 488, 976, 2048],
}


class ShuffleNetV2Builder:
    """Adds units to a model, each on top of `prev_blob`. `create` adds all, up to `last_out`.

    With `detection`, each branch begins with one more depthwise convolution.
    """

    def __init__(
        self,
        model: ModelHelper,
        data: Blob,
        num_input_channels: int,
        num_labels: int,
        num_groups: int = 2,
        width: str = "1.0x",
        is_test: bool = False,
        detection: bool = False,
        bn_epsilon: float = 1e-5,
    ) -> None:
        if width not in OUTPUT_CHANNELS:
            raise BrewError(f"width is {width!r}, but expected one of {[*OUTPUT_CHANNELS]}.")
        self.model, self.prev_blob, self.num_groups = model, data, num_groups
        self.num_input_channels, self.num_labels = num_input_channels, num_labels
        self.output_channels, self.stage_repeats = OUTPUT_CHANNELS[width], [3, 7, 3]
        self.is_test, self.detection, self.bn_epsilon = is_test, detection, bn_epsilon

    def create(self) -> None:
        """The whole net, for images of 224 pixels a side."""
        model, (channels, *stages, last) = self.model, self.output_channels
        x = self._conv(
            self.prev_blob, "stage1_conv", self.num_input_channels, channels, kernel=3, stride=2
        )
        self.prev_blob = brew.max_pool(model, x, "stage1_pool", kernel=3, stride=2)
        for stage, (wider, repeats) in enumerate(zip(stages, self.stage_repeats, strict=True), 2):
            self.add_spatial_ds_unit(f"stage{stage}_stride2", channels, wider)
            for repeat in range(1, repeats + 1):
                self.add_basic_unit(f"stage{stage}_stride1_repeat{repeat}", wider)
            channels = wider
        self.last_conv = brew.conv(model, self.prev_blob, "conv5", channels, last, kernel=1)
        self.avg_pool = model.net.AveragePool(self.last_conv, "avg_pool", kernel=7)
        name = f"last_out_L{self.num_labels}"
        self.last_out = brew.fc(model, self.avg_pool, name, last, self.num_labels)

    def add_spatial_ds_unit(
        self, prefix: str, in_channels: int, out_channels: int, stride: int = 2
    ) -> None:
        """A unit that shrinks the image, with half its channels from each of two branches."""
        left, half = self._widened(self.prev_blob, f"{prefix}_left", in_channels), out_channels // 2
        left = self.add_dwconv3x3_bn(left, f"{prefix}left_dwconv", in_channels, stride)
        left = self.add_conv1x1_bn(left, f"{prefix}_left_conv1", in_channels, half)
        self._join(prefix, left, self.prev_blob, in_channels, half, stride)

    def add_basic_unit(self, prefix: str, in_channels: int, stride: int = 1) -> None:
        """A unit that works on half the channels, and passes the others on."""
        left, right = self.model.net.Split(self.prev_blob, [f"{prefix}_left", f"{prefix}_right"])
        self._join(prefix, left, right, in_channels // 2, in_channels // 2, stride)

    def _join(self, prefix: str, left: Blob, x: Blob, dim_in: int, half: int, stride: int) -> None:
        x = self._widened(x, f"{prefix}_right", dim_in)
        x = self.add_conv1x1_bn(x, f"{prefix}_right_conv1", dim_in, half)
        x = self.add_dwconv3x3_bn(x, f"{prefix}_right_dwconv", half, stride)
        x = self.add_conv1x1_bn(x, f"{prefix}_right_conv2", half, half)
        x = brew.concat(self.model, [x, left], f"{prefix}_concat")
        self.prev_blob = self.model.net.ChannelShuffle(
            x, f"{prefix}_ch_shuffle", group=self.num_groups, kernel=1
        )

    def _widened(self, x: Blob, branch: str, channels: int) -> Blob:
        if not self.detection:
            return x
        return self.add_detection_unit(x, f"{branch}_detection", channels, channels)

    def add_detection_unit(
        self,
        prev_blob: Blob,
        prefix: str,
        in_channels: int,
        out_channels: int,
        kernel: int = 3,
        pad: int = 1,
    ) -> Blob:
        """A depthwise convolution and its batch normalisation."""
        window = {"kernel": kernel, "pad": pad, "group": in_channels}
        x = self._conv(prev_blob, f"{prefix}_conv", in_channels, out_channels, **window)
        return self._norm(x, f"{prefix}_bn", out_channels)

    def add_conv1x1_bn(
        self, prev_blob: Blob, blob: str, in_channels: int, out_channels: int
    ) -> Blob:
        """A pointwise convolution, its batch normalisation and a ReLU."""
        x = self._conv(prev_blob, blob, in_channels, out_channels, kernel=1)
        x = self._norm(x, f"{blob}_bn", out_channels)
        return brew.relu(self.model, x, x)

    def add_dwconv3x3_bn(self, prev_blob: Blob, blob: str, channels: int, stride: int) -> Blob:
        """A depthwise convolution with a stride, and its batch normalisation."""
        window = {"kernel": 3, "stride": stride, "pad": 1, "group": channels}
        x = self._conv(prev_blob, blob, channels, channels, **window)
        return self._norm(x, f"{blob}_bn", channels)

    def _conv(self, x: Blob, name: str, dim_in: int, dim_out: int, **window: Any) -> Blob:
        fill: Any = ("MSRAFill", {})
        return brew.conv(self.model, x, name, dim_in, dim_out, weight_init=fill, **window)

    def _norm(self, x: Blob, name: str, channels: int) -> Blob:
        return brew.spatial_bn(
            self.model, x, name, channels, epsilon=self.bn_epsilon, is_test=self.is_test
        )


def create_shufflenet(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_labels: int,
    label: Blob | None = None,
    is_test: bool = False,
    no_loss: bool = False,
) -> Any:
    """The net of width 1. Returns its logits, or with a `label` its softmax and loss."""
    builder = ShuffleNetV2Builder(model, data, num_input_channels, num_labels, is_test=is_test)
    builder.create()
    if no_loss or label is None:
        return builder.last_out
    return model.net.SoftmaxWithLoss([builder.last_out, label], ["softmax", "loss"])
