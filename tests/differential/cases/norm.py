from tests.differential.call import Call, calls
from tests.differential.cases.convolution import ORDERS, in_order


def images(random, channels, fewest=1, most=3):
    order = random.pick(*ORDERS)
    size = [n + 1 for n in random.shape(fewest, most)]
    return random.floats(*in_order(order, random.size(1, 3), channels, size)), {"order": order}


@calls("LRN")
def local_response(random, op_type):
    x, arguments = images(random, random.size(1, 7), 2, 2)
    arguments |= {
        "size": random.size(),
        "alpha": random.uniform(0.1, 2),
        "beta": random.uniform(0.1, 1),
        "bias": random.maybe(2.0),
    }
    # With an even size, Caffe2's gradient is not the derivative.
    return Call([x], arguments, random.size(1, 2), seeded=(0,) * (arguments["size"] % 2))


@calls("SpatialBN")
def batch_norm(random, op_type):
    channels = random.size()
    x, arguments = images(random, channels)
    inputs = [x, *(random.floats(channels) for _ in range(3)), random.between(0.5, 2, channels)]
    arguments |= {"epsilon": random.maybe(0.01), "momentum": random.maybe(0.7), "is_test": 0}
    outputs, form = ["y", "in3", "in4", "mean", "inv_std"], random.size()
    if form == 1:
        # Caffe2's gradient takes the running variance for an inverse deviation.
        return Call(inputs, arguments | {"is_test": 1}, seeded=())
    if form == 2:
        count = 3 * x.size / channels
        sums = [count * random.between(-1, 1, channels), count * random.between(2, 3, channels)]
        return Call([*inputs, *sums], arguments | {"num_batches": 3}, outputs, seeded=())
    return Call(inputs, arguments, outputs, rtol=1e-3, atol=2e-4)


@calls("SpatialBNGradient")
def pooled_batch_norm_gradient(random, op_type):
    channels = random.size()
    x, arguments = images(random, channels)
    inputs = [x, random.floats(channels), random.floats(*x.shape)]
    inputs += [random.between(0.5, 2, channels) for _ in range(4)]
    return Call(inputs, arguments | {"num_batches": 2}, ["dx", "in5", "in6"], seeded=())


@calls("InstanceNorm", "GroupNorm")
def grouped(random, op_type):
    group = random.size(1, 3)
    channels = group * random.size(1, 3)
    x, arguments = images(random, channels)
    inputs = [x, random.floats(channels), random.floats(channels)]
    # Caffe2 takes the variance from the mean square, which loses digits where it is small.
    arguments["epsilon"] = random.pick(0.01, 0.1) if x.size < 8 * len(x) * channels else None
    if op_type == "InstanceNorm":
        return Call(inputs, arguments, random.size(1, 3), atol=1e-4)
    if random.size() == 1:
        return Call(inputs, arguments | {"group": group, "is_test": 1}, seeded=(), atol=1e-4)
    return Call(inputs, arguments | {"group": group}, 3, atol=1e-4)


def features(random):
    batch, trailing = random.shape(1, 2), (*random.shape(0, 1), random.size(4, 7))
    return random.floats(*batch, *trailing), trailing, random.pick(len(batch), -len(trailing))


@calls("LayerNorm")
def layer_norm(random, op_type):
    (x, trailing, axis), affine = features(random), random.flag()
    inputs = [x, *[random.floats(*trailing) for _ in range(2 * affine)]]
    arguments = {"axis": axis, "epsilon": random.maybe(0.1), "elementwise_affine": affine}
    return Call(inputs, arguments, 3, atol=1e-4)


@calls("RMSNorm")
def rms_norm(random, op_type):
    x, trailing, axis = features(random)
    inputs = [x, random.floats(*trailing), random.floats(*trailing)]
    return Call(inputs, {"axis": axis, "eps": random.maybe(0.1)}, 2)


@calls("ElementwiseLinear")
def elementwise_linear(random, op_type):
    x, trailing, axis = features(random)
    return Call([x, *(random.floats(*trailing).ravel() for _ in range(2))], {"axis": axis})


@calls("AffineChannel")
def affine_channel(random, op_type):
    channels = random.size()
    x, arguments = images(random, channels, 0)
    inputs = [x, random.floats(channels), random.floats(channels)]
    return Call(inputs, arguments | {"is_learnable": random.maybe(1)}, atol=1e-4)


@calls("ChannelStats", "BatchMoments")
def statistics(random, op_type):
    x, arguments = images(random, random.size())
    return Call([x], arguments, 2, seeded=(0, 1) * (op_type == "BatchMoments"), atol=1e-4)


@calls("ChannelBackpropStats")
def backward_statistics(random, op_type):
    shape = random.shape(4, 5)
    inputs = [random.floats(*each) for each in (shape, shape[1:2], shape[1:2], shape)]
    return Call(inputs, outputs=2, seeded=(), atol=1e-4)


@calls("NormalizePlanarYUV")
def planar(random, op_type):
    shape = random.shape(4, 4)
    inputs = [random.floats(*shape), random.floats(1, shape[1]), random.between(1, 2, 1, shape[1])]
    return Call(inputs, seeded=())
