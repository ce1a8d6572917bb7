"""A net of each further family, described once and built with any library.

Real Caffe2 imports this file too, under Python 3.8.
"""

from __future__ import annotations

from typing import Any, Protocol

from architectures import Layers

TOKENS, LETTERS, CONTEXT = 256, 65, 128
TABLES, TABLE_ROWS, DENSE_FEATURES = 8, 100_000, 13


class MoreLayers(Layers, Protocol):
    def conv_1d(self, x: Any, dim_in: int, dim_out: int, kernel: int, dilation: int) -> Any: ...
    def conv_3d(self, x: Any, dim_in: int, dim_out: int) -> Any: ...
    def max_pool_3d(self, x: Any) -> Any: ...
    def average_pool(self, x: Any) -> Any: ...
    def doubling_conv(self, x: Any, dim_in: int, dim_out: int, kernel: int) -> Any: ...
    def upsample(self, x: Any) -> Any: ...
    def reflect(self, x: Any, pad: int) -> Any: ...
    def instance_norm(self, x: Any, channels: int) -> Any: ...
    def group_norm(self, x: Any, channels: int, groups: int) -> Any: ...
    def layer_norm(self, x: Any, width: int) -> Any: ...
    def swish(self, x: Any) -> Any: ...
    def gelu(self, x: Any) -> Any: ...
    def sigmoid(self, x: Any) -> Any: ...
    def tanh(self, x: Any) -> Any: ...
    def own_operator(self, x: Any) -> Any: ...
    def mul(self, x: Any, y: Any) -> Any: ...
    def fc_each(self, x: Any, dim_in: int, dim_out: int) -> Any: ...
    def rows(self, x: Any, width: int) -> Any: ...
    def last_token(self, x: Any) -> Any: ...
    def embedding(self, ids: Any, rows: int, width: int) -> Any: ...
    def add_positions(self, x: Any, limit: int, width: int) -> Any: ...
    def attention(self, qkv: Any, width: int, heads: int, causal: bool) -> Any: ...
    def bag(self, ids: Any, lengths: Any, rows: int, width: int) -> Any: ...
    def rnn(self, x: Any, dim_in: int, units: int) -> Any: ...
    def lstm(self, x: Any, dim_in: int, units: int) -> Any: ...


# Each stage's expansion, width, depth and first stride.
_MOBILE = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
]


def _mobile(add: MoreLayers, x: Any, excited: bool) -> Any:
    activate = add.swish if excited else add.relu

    def unit(
        x: Any, dim_in: int, dim_out: int, kernel: int, stride: int = 1, group: int = 1
    ) -> Any:
        x = add.conv(x, dim_in, dim_out, kernel, stride, kernel // 2, group, bias=False)
        return add.batch_norm(x, dim_out)

    x, dim_in = activate(unit(x, 3, 32, 3, 2)), 32
    for stage, (expansion, dim_out, depth, first_stride) in enumerate(_MOBILE):
        kernel = 5 if excited and stage in (2, 4, 5) else 3
        for stride in [first_stride] + [1] * (depth - 1):
            wide = expansion * dim_in
            y = activate(unit(x, dim_in, wide, 1)) if expansion > 1 else x
            y = activate(unit(y, wide, wide, kernel, stride, group=wide))
            if excited:
                gate = activate(add.conv(add.global_average(y), wide, dim_in // 4, 1))
                y = add.mul(y, add.sigmoid(add.conv(gate, dim_in // 4, wide, 1)))
            y = unit(y, wide, dim_out, 1)
            x, dim_in = add.add(y, x) if dim_in == dim_out else y, dim_out
    return add.fc(add.global_average(activate(unit(x, dim_in, 1280, 1))), 1280, 1000)


def mobile(add: MoreLayers, x: Any) -> Any:
    """Inverted residuals around depthwise convolutions."""
    return _mobile(add, x, excited=False)


def excited_mobile(add: MoreLayers, x: Any) -> Any:
    """The same with Swish, squeeze-excitation and some 5x5 filters."""
    return _mobile(add, x, excited=True)


def densely_connected(add: MoreLayers, x: Any) -> Any:
    def unit(x: Any, dim_in: int, dim_out: int, kernel: int) -> Any:
        x = add.relu(add.batch_norm(x, dim_in))
        return add.conv(x, dim_in, dim_out, kernel, pad=kernel // 2, bias=False)

    x = add.relu(add.batch_norm(add.conv(x, 3, 64, 7, 2, 3, bias=False), 64))
    x, width = add.max_pool(x, 3, 2, 1), 64
    for stage, depth in enumerate([6, 10, 14, 8]):
        if stage:
            x, width = add.average_pool(unit(x, width, width // 2, 1)), width // 2
        for _ in range(depth):
            x, width = add.concat([x, unit(unit(x, width, 128, 1), 128, 32, 3)]), width + 32
    return add.fc(add.global_average(add.relu(add.batch_norm(x, width))), width, 1000)


def restyler(add: MoreLayers, x: Any) -> Any:
    """Image to image, with mirrored borders, instance norm and both ways to enlarge."""

    def unit(x: Any, dim_in: int, dim_out: int, kernel: int, stride: int = 1) -> Any:
        x = add.conv(add.reflect(x, kernel // 2), dim_in, dim_out, kernel, stride)
        return add.instance_norm(x, dim_out)

    for sizes in [(3, 32, 7, 1), (32, 64, 3, 2), (64, 128, 3, 2)]:
        x = add.relu(unit(x, *sizes))
    for _ in range(4):
        x = add.add(unit(add.relu(unit(x, 128, 128, 3)), 128, 128, 3), x)
    x = add.relu(add.instance_norm(add.doubling_conv(x, 128, 64, 4), 64))
    x = add.relu(unit(add.upsample(x), 64, 32, 3))
    return add.tanh(add.conv(add.reflect(x, 3), 32, 3, 7))


def unet(add: MoreLayers, x: Any) -> Any:
    def block(x: Any, dim_in: int, dim_out: int) -> Any:
        for channels in (dim_in, dim_out):
            x = add.relu(add.group_norm(add.conv(x, channels, dim_out, 3, pad=1), dim_out, 8))
        return x

    skips, x = [], block(x, 3, 32)
    for width in (32, 64):
        skips.append(x)
        x = block(add.max_pool(x, 2, 2), width, 2 * width)
    for width in (64, 32):
        x = add.concat([add.doubling_conv(x, 2 * width, width, 2), skips.pop()])
        x = block(x, 2 * width, width)
    return add.conv(x, 32, 10, 1)


def _transformer(add: MoreLayers, ids: Any, width: int, heads: int, causal: bool) -> Any:
    x = add.add_positions(add.embedding(ids, TOKENS, width), CONTEXT, width)
    for _ in range(4):
        qkv = add.fc_each(add.layer_norm(x, width), width, 3 * width)
        x = add.add(add.fc_each(add.attention(qkv, width, heads, causal), width, width), x)
        wide = add.gelu(add.fc_each(add.layer_norm(x, width), width, 4 * width))
        x = add.add(add.fc_each(wide, 4 * width, width), x)
    return add.layer_norm(x, width)


def encoder(add: MoreLayers, ids: Any) -> Any:
    return _transformer(add, ids, 384, 6, causal=False)


def gpt(add: MoreLayers, ids: Any) -> Any:
    return add.fc(add.rows(_transformer(add, ids, 128, 4, causal=True), 128), 128, TOKENS)


def sampler(add: MoreLayers, ids: Any) -> Any:
    """The next token's logits, from the whole context."""
    return add.fc(add.last_token(_transformer(add, ids, 192, 6, causal=True)), 192, TOKENS)


def recommender(add: MoreLayers, dense: Any, lengths: Any, *ids: Any) -> Any:
    dense = add.relu(add.fc(add.relu(add.fc(dense, DENSE_FEATURES, 256)), 256, 64))
    x = add.concat([dense, *(add.bag(each, lengths, TABLE_ROWS, 64) for each in ids)])
    x = add.relu(add.fc(add.relu(add.fc(x, 64 * (TABLES + 1), 512)), 512, 256))
    return add.fc(x, 256, 1)


def dilated(add: MoreLayers, x: Any) -> Any:
    """Gated residual layers over a waveform."""
    x = add.conv_1d(x, 1, 48, 3, 1)
    for dilation in (1, 2, 4, 8, 16, 32, 64, 128):
        signal, gate = (add.conv_1d(x, 48, 48, 3, dilation) for _ in range(2))
        x = add.add(add.conv_1d(add.mul(add.tanh(signal), add.sigmoid(gate)), 48, 48, 1, 1), x)
    return add.fc(add.global_average(x), 48, 10)


def volumes(add: MoreLayers, x: Any) -> Any:
    for sizes in [(1, 16), (16, 32), (32, 64)]:
        x = add.max_pool_3d(add.relu(add.conv_3d(x, *sizes)))
    return add.fc(x, 64 * 4**3, 10)


def tiny_mlp(add: MoreLayers, x: Any) -> Any:
    return add.fc(add.relu(add.fc(add.relu(add.fc(x, 32, 64)), 64, 64)), 64, 10)


def many_weights(add: MoreLayers, x: Any) -> Any:
    """The dense layers of a language model, whose time for a few rows is that of reading them."""
    for _ in range(25):
        x = add.add(add.fc(add.gelu(add.fc(x, 704, 2816)), 2816, 704), x)
    return x


def plain_rnn(add: MoreLayers, x: Any) -> Any:
    return add.fc(add.rows(add.rnn(x, LETTERS, 128), 128), 128, LETTERS)


def lstm(add: MoreLayers, x: Any) -> Any:
    return add.fc(add.rows(add.lstm(x, LETTERS, 128), 128), 128, LETTERS)


def snake_norm(x: Any) -> Any:
    """What no library has a layer for, as its user writes it on torch's tensors."""
    y = x + x.sin() ** 2
    return y * ((y * y).mean(-1, keepdim=True) + 1e-5).rsqrt()


def around_own_operator(add: MoreLayers, x: Any) -> Any:
    x = add.fc(x, 64, 128)
    for _ in range(4):
        x = add.add(add.fc(add.own_operator(add.fc(x, 128, 256)), 256, 128), x)
    return add.fc(x, 128, 10)
