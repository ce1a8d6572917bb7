from dataclasses import replace

import numpy as np

from brew import core
from brew.ops.base.operator import instantiate
from tests.differential.call import EXEMPT, Call, calls

EXEMPT["MaxPoolWithIndex"] = "Caffe2 has it for CUDA only; it is tested against torch"
EXEMPT["FusedConv"] = "it is ONNX Runtime's, and is tested against cases recorded from there"

ORDERS = ("NCHW", "NHWC")


def in_order(order, batch, channels, size):
    return (batch, channels, *size) if order == "NCHW" else (batch, *size, channels)


def rank_of(random, op_type):
    return int(op_type[-2]) if op_type.endswith("D") else random.pick(1, 2, 2, 2, 3)


def spell(random, name, suffixes, rank, low, high, optional=True):
    """One of the spellings of a window's argument, and the values that it stands for."""
    values = [random.size(low, high) for _ in range(rank * len(suffixes) // 2)]
    spelling = random.pick("list", *["common", "each"] * (rank == 2), *["none"] * optional)
    if spelling == "none":
        return {}, [low] * len(values)
    if spelling == "common":
        return {name: values[0]}, values[:1] * len(values)
    if spelling == "each":
        return {f"{name}_{s}": value for s, value in zip(suffixes, values, strict=True)}, values
    return {name + "s": values}, values


def window(random, rank, order, dilates=False):
    """A window's arguments, its kernel, and an image size that it fits in."""
    arguments, kernel = spell(random, "kernel", "hw", rank, 1, 3, optional=False)
    legacy_pad = random.pick(None, None, 1, 2, 3)
    # A longer stride would leave windows that hold padding alone, where Caffe2 gives -3.4e38.
    longest = min(kernel) if legacy_pad == 3 else 3
    arguments |= spell(random, "stride", "hw", rank, 1, longest)[0]
    # Caffe2 refuses dilation with legacy_pad=2, and is wrong about it with 3.
    spelled, dilation = spell(random, "dilation", "hw", rank, 1, 1 + (dilates and not legacy_pad))
    arguments |= spelled | {"order": order, "legacy_pad": legacy_pad}
    if legacy_pad not in (1, 2):
        # Pooling refuses padding as large as the window.
        pad, values = spell(
            random, "pad", "tlbr", rank, 0, 2 if dilates and not legacy_pad else min(kernel) - 1
        )
        if legacy_pad != 3 or len(set(values)) == 1:
            arguments |= pad
    size = [(k - 1) * d + random.size() for k, d in zip(kernel, dilation, strict=True)]
    return arguments, kernel, size


@calls("Conv", "Conv1D", "Conv2D", "Conv3D")
def convolution(random, op_type):
    order, group = random.pick(*ORDERS), random.pick(1, 1, 2, 3)
    arguments, kernel, size = window(random, rank_of(random, op_type), order, dilates=True)
    per_group, filters = random.size(1, 3), group * random.size(1, 3)
    inputs = [
        random.floats(*in_order(order, random.size(1, 3), group * per_group, size)),
        random.floats(*in_order(order, filters, per_group, kernel)),
        *[random.floats(filters)] * random.flag(),
    ]
    arguments |= {"group": group, "no_gradient_to_input": random.pick(None, None, 1)}
    # Caffe2's gradient crashes on volumes in order NHWC.
    seeded = () if order == "NHWC" and len(kernel) == 3 else (0,)
    return Call(inputs, arguments, seeded=seeded, atol=1e-4)


@calls("ConvRelu")
def convolution_and_relu(random, op_type):
    return replace(convolution(random, op_type), seeded=())


@calls("ConvTranspose")
def transposed(random, op_type):
    order, group = random.pick(*ORDERS), random.pick(1, 1, 2)
    arguments, kernel = spell(random, "kernel", "hw", 2, 1, 4, optional=False)
    spelled, stride = spell(random, "stride", "hw", 2, 1, 3)
    legacy_pad = random.pick(None, None, None, 1, 2)
    arguments |= spelled | spell(random, "adj", "hw", 2, 0, min(stride) - 1)[0]
    if not legacy_pad:
        arguments |= spell(random, "pad", "tlbr", 2, 0, 1)[0]
    channels, per_group = group * random.size(1, 3), random.size(1, 3)
    size = [random.size(3, 5), random.size(3, 5)]
    inputs = [
        random.floats(*in_order(order, random.size(1, 3), channels, size)),
        random.floats(*in_order(order, channels, per_group, kernel)),
        *[random.floats(group * per_group)] * random.flag(),
    ]
    arguments |= {"order": order, "group": group, "legacy_pad": legacy_pad}
    return Call(inputs, arguments, atol=1e-4)


POOLS = [kind + rank for kind in ("MaxPool", "AveragePool") for rank in ("", "1D", "2D", "3D")]


@calls(*POOLS)
def pooling(random, op_type):
    order, rank = random.pick(*ORDERS), rank_of(random, op_type)
    arguments, _, size = window(random, rank, order)
    if random.size() == 1:
        arguments = {"global_pooling": 1, "order": order}
    elif rank == 1 and random.flag():
        arguments = {"kernel": 2, "stride": random.size(1, 2), "pad": random.flag(), "order": order}
        size = [size[0] + 1]
    if op_type.startswith("Average"):
        arguments["count_include_pad"] = random.maybe(1)
    x = random.floats(*in_order(order, random.size(1, 3), random.size(1, 3), size))
    return Call([random.pick(x, np.round(x))], arguments)


@calls("LpPool")
def lp_pooling(random, op_type):
    order = random.pick(*ORDERS)
    arguments, _, size = window(random, 2, order)
    x = random.floats(*in_order(order, random.size(1, 3), random.size(1, 3), size))
    return Call([x], arguments | {"p": random.pick(None, 1.0, 1.5, 3.0)})


def output_size(op_type, x, arguments):
    """The size of the image of windows, which the other inputs' shapes depend on."""
    operator = instantiate(core.CreateOperator(op_type, ["x", "other"], "y", **arguments))
    return operator.window_over(x).output


@calls("LC", "LC1D", "LC2D", "LC3D")
def locally_connected(random, op_type):
    rank = rank_of(random, op_type)
    # Caffe2 has order NHWC for images only.
    order = random.pick(*ORDERS) if rank == 2 else "NCHW"
    arguments, kernel, size = window(random, rank, order, dilates=True)
    channels, filters = random.size(1, 2), random.size(1, 2)
    x = random.floats(*in_order(order, random.size(1, 3), channels, size))
    output = output_size(op_type, x, arguments)
    w = random.floats(*output, *in_order(order, filters, channels, kernel))
    return Call([x, w, *[random.floats(*output, filters)] * random.flag()], arguments, atol=1e-4)


@calls("Im2Col", "Col2Im")
def columns(random, op_type):
    order, channels, batch = random.pick(*ORDERS), random.size(1, 3), random.size(1, 2)
    arguments = {"order": order, "kernel": random.size(1, 3), "pad": random.maybe(1)}
    for name in ("stride", "dilation", "kernel_h", "stride_w", "dilation_h"):
        arguments[name] = random.maybe(random.size(1, 2))
    x = random.floats(*in_order(order, batch, channels, (random.size(5, 7), random.size(5, 7))))
    if op_type == "Im2Col":
        return Call([x], arguments)
    features = channels * arguments["kernel"] * (arguments["kernel_h"] or arguments["kernel"])
    shape = in_order(order, batch, features, output_size(op_type, x, arguments))
    return Call([random.floats(*shape), x], arguments)
