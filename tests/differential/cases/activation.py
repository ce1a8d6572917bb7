import numpy as np

from tests.differential.call import Call, calls


def with_kinks(random):
    """Floats, some of them whole: zeros, and the thresholds that the operators are given."""
    x = 3 * random.floats(*random.shape())
    return np.where(random.random(x.shape) < 0.3, x.round(), x)


@calls("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Swish", "Mish")
def plain(random, op_type):
    return Call([with_kinks(random)])


@calls("LeakyRelu", "Elu", "ThresholdedRelu")
def with_alpha(random, op_type):
    return Call([with_kinks(random)], {"alpha": random.pick(None, 0.0, 0.3, 2.0)})


@calls("Selu")
def selu(random, op_type):
    return Call([with_kinks(random)], {"alpha": random.maybe(0.7), "scale": random.maybe(1.5)})


@calls("Gelu")
def gelu(random, op_type):
    return Call([with_kinks(random)], {"fast_gelu": random.maybe(random.flag())})


@calls("HardSigmoid")
def hard_sigmoid(random, op_type):
    return Call([with_kinks(random)], {"alpha": random.maybe(0.5), "beta": random.maybe(0.25)})


@calls("ReluN")
def relu_n(random, op_type):
    return Call([with_kinks(random)], {"n": random.pick(None, 1.0, 2.5)})


@calls("PRelu")
def prelu(random, op_type):
    shape, order = random.shape(2, 4), random.pick("NCHW", "NHWC")
    slopes = random.pick(1, shape[1 if order == "NCHW" else -1])
    return Call([random.floats(*shape), random.between(0.1, 1, slopes)], {"order": order})


@calls("Softmax")
def softmax(random, op_type):
    shape = random.shape(2, 4)
    axis = random.size(-len(shape), len(shape) - 1)
    return Call([3 * random.floats(*shape)], {"axis": random.maybe(axis)})


@calls("Glu")
def glu(random, op_type):
    shape = list(random.shape())
    dim = random.maybe(random.size(0, len(shape) - 1))
    shape[-1 if dim is None else dim] *= 2
    # Caffe2 has no gradient for it.
    return Call([random.floats(*shape)], {"dim": dim}, seeded=())
