from differential.call import Call, calls
from differential.cases.convolution import ORDERS, in_order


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
