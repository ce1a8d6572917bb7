"""Depthwise convolution in blocks of pixels, against the interpreter."""

import pytest

from brew import core
from brew.ops.cpu.convolutions import depthwise
from tests.support.both_ways import check_both_ways
from tests.support.common import randn


@pytest.mark.parametrize("kernel", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "width"), [(16, 1), (41, 13), (32, 15), (19, 40)])
@pytest.mark.parametrize("padding", ["same", "uneven"])
def test_depthwise_blocks(kernel, stride, channels, width, padding, monkeypatch):
    half = kernel // 2
    pads = [half] * 4 if padding == "same" else [0, half - 1, kernel + 1, half]
    monkeypatch.setattr(depthwise, "_sum_products", None)
    if stride == 1 and padding == "same":
        monkeypatch.setattr(depthwise, "_convolve", None)
    (net := core.Net("depthwise")).Conv(
        ["x", "w", "b"], "y", kernel=kernel, stride=stride, pads=pads, group=channels
    )
    x = randn(2, channels, 9, width * stride + (padding == "uneven"))
    check_both_ways(net, {"x": x, "w": randn(channels, 1, kernel, kernel), "b": randn(channels)})
