"""`seeded=()` marks the operators and types for which Caffe2 has no gradient."""

import numpy as np

from tests.differential.call import Call, calls

NUMBERS = ("float32", "float64", "int32", "int64")


def lined_up(random):
    """Two shapes, and the arguments that line the second up with some axes of the first."""
    a = random.shape()
    start = random.size(0, len(a) - 1)
    b = a[start : random.size(start + 1, len(a))]
    options = [(a[start:], {}), (b, {"axis": start}), (random.pick((), (1,)), {})]
    options.append(((1, *b[1:]), {"axis": start}))
    if len(a) == 4:
        order = random.pick("NCHW", "NHWC")
        options.append((b, {"axis_str": order[start], "order": order}))
    return a, *random.pick(*options)


def broadcasting(random):
    """Two shapes and the arguments for either kind of broadcasting."""
    if random.flag():
        a, b, arguments = lined_up(random)
        return a, b, {"broadcast": 1, **arguments}
    shape = random.shape(0, 4)
    a, b = (
        [random.pick(size, size, 1) for size in shape[random.pick(0, 0, 1, 2) :]] for _ in range(2)
    )
    return a, b, {}


@calls("Add", "Sub", "Mul", "Div")
def binary(random, op_type):
    a, b, arguments = broadcasting(random)
    dtype = random.pick("float32", *NUMBERS)
    inputs = [9 * random.floats(*a), random.between(1, 5, *b) * random.pick(1, -1)]
    return Call([x.astype(dtype) for x in inputs], arguments, seeded=(0,) * ("float" in dtype))


@calls("Pow")
def power_of_argument(random, op_type):
    exponent = random.pick(0.0, 1.0, 2.0, 3.0, -1.0, 0.5, -0.5, random.normal())
    sign = random.pick(1, -1) if exponent.is_integer() else 1
    return Call([sign * random.between(0.2, 3, *random.shape())], {"exponent": exponent})


@calls("Pow")
def power_of_input(random, op_type):
    # Caffe2's Pow has only the older kind of broadcasting.
    a, b, arguments = lined_up(random)
    b, arguments = random.pick((a, {}), (b, {"broadcast": 1, **arguments}))
    return Call([random.between(0.2, 3, *a), random.floats(*b)], arguments)


@calls("SumReduceLike")
def sum_reduce_like(random, op_type):
    a, b, arguments = lined_up(random)
    dtype = random.pick("float32", "float64")
    return Call([random.floats(*s).astype(dtype) for s in (a, b)], arguments, seeded=())


def alike(random, dtype="float32"):
    """Tensors of one shape, with ties between them."""
    shape = random.shape(0, 4)
    return [(2 * random.floats(*shape)).round().astype(dtype) for _ in range(random.size())]


@calls("Sum", "Mean", "Max", "Min")
def several(random, op_type):
    return Call(alike(random))


@calls("Sum", "SumInt")
def sum_of_any_number(random, op_type):
    return Call(alike(random, random.pick(*NUMBERS)), seeded=())


@calls("SumRelu")
def sum_relu(random, op_type):
    return Call(alike(random), seeded=())


@calls("WeightedSum")
def weighted_sum(random, op_type):
    inputs = [each for x in alike(random) for each in (x, random.floats(1))]
    return Call(inputs, {"grad_on_w": random.maybe(random.flag())})


def whole_numbers(random, dtypes):
    a, b, arguments = broadcasting(random)
    dtype = random.pick(*dtypes)
    inputs = [np.asarray(random.integers(-2, 3, shape)).astype(dtype) for shape in (a, b)]
    return Call(inputs, arguments, seeded=())


@calls("EQ", "NE", "LT", "LE", "GT", "GE")
def comparison(random, op_type):
    return whole_numbers(random, ["bool", *NUMBERS])


@calls("And", "Or", "Xor")
def connective(random, op_type):
    return whole_numbers(random, ["bool"])


@calls("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(random, op_type):
    return whole_numbers(random, ["bool", "int32", "int64"])


@calls("Not")
def opposite(random, op_type):
    return Call([random.floats(*random.shape()) > 0], seeded=())


@calls("IsMemberOf")
def is_member_of(random, op_type):
    dtype = random.pick("bool", "int32", "int64", "S")
    x, members = (random.indices(6, *s).astype(dtype) for s in (random.shape(), [random.size()]))
    return Call([x], {"value": random.pick(members.tolist(), members.tolist(), None)}, seeded=())


@calls("Where", "Conditional")
def choice(random, op_type):
    shape, dtype = random.shape(), random.pick("bool", "S", *NUMBERS)
    arguments = {"broadcast_on_rows": random.maybe(random.flag())} if op_type == "Where" else {}
    by_rows = arguments.get("broadcast_on_rows", True)
    condition = random.floats(*(shape[:1] if by_rows else shape)) > 0
    a, b = (random.indices(3, *shape).astype(dtype) for _ in range(2))
    return Call([condition, a, b], arguments, seeded=())
