"""`seeded=()` marks the operators and types for which Caffe2 has no gradient."""

import numpy as np

from tests.differential.call import Call, calls

# The functions of one tensor, each with a range inside its domain.
RANGES = {
    **dict.fromkeys(["Sin", "Cos", "Atan", "Sinh", "Cosh", "Erf", "Exp", "Sqr"], (-4, 4)),
    **dict.fromkeys(["Abs", "Negative", "Cube", "Cbrt", "Reciprocal", "NegateGradient"], (-4, 4)),
    **dict.fromkeys(["Log", "Sqrt", "Rsqrt"], (0.01, 9)),
    **dict.fromkeys(["Asin", "Acos"], (-0.99, 0.99)),
    "Tan": (-1.5, 1.5),
    "Log1p": (-0.9, 9),
}


@calls(*RANGES)
def function(random, op_type):
    return Call([random.between(*RANGES[op_type], *random.shape(0, 4))])


@calls("Negative", "Cube", "Sign")
def of_any_number(random, op_type):
    x = 4 * random.floats(*random.shape())
    return Call([x.astype(random.pick("int32", "int64", "float32", "float64"))], seeded=())


@calls("Floor", "Ceil")
def rounding(random, op_type):
    return Call([(3 * random.floats(*random.shape())).round(1)], seeded=())


@calls("Scale")
def scale(random, op_type):
    return Call([random.floats(*random.shape())], {"scale": random.maybe(random.normal())})


@calls("ScaleBlobs")
def scale_blobs(random, op_type):
    inputs = [random.floats(*random.shape()) for _ in range(random.size())]
    return Call(inputs, {"scale": random.maybe(random.normal())}, len(inputs), seeded=())


@calls("Clip")
def clip(random, op_type):
    x = random.floats(*random.shape()).round(1)
    return Call([x], {"min": random.maybe(-0.5), "max": random.maybe(1.0)})


@calls("Logit")
def logit(random, op_type):
    return Call([random.between(-0.2, 1.2, *random.shape())], {"eps": random.pick(None, 1e-3, 0.2)})


@calls("Mod")
def mod(random, op_type):
    x = random.indices(40, *random.shape(), dtype=random.pick(np.int32, np.int64)) - 20
    arguments = {
        "divisor": random.pick(1, -1) * random.size(1, 7),
        "sign_follow_divisor": random.maybe(random.flag()),
    }
    return Call([x], arguments, seeded=())


def with_nans(random):
    x = random.floats(*random.shape())
    x[x > 0.5], x[x < -1] = np.nan, -np.inf
    return x


@calls("ReplaceNaN")
def replace_nan(random, op_type):
    return Call([with_nans(random)], {"value": random.maybe(random.normal())}, seeded=())


@calls("IsNaN")
def is_nan(random, op_type):
    return Call([with_nans(random)], seeded=())
