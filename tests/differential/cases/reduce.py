"""`seeded=()` marks the operators and types for which Caffe2 has no gradient."""

import numpy as np

from tests.differential.call import Call, calls


def with_ties(random, *shape):
    return (2 * random.floats(*shape)).round() + np.float32(0.25)


def axes_of(random, shape, negative=True):
    axes = random.permutation(len(shape))[: random.size(1, len(shape))]
    axes = (axes - len(shape) * random.flag() * negative).tolist()
    return {"axes": random.pick(axes, axes, None), "keepdims": random.maybe(random.flag())}


@calls("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2")
def over_axes(random, op_type):
    shape = random.shape()
    return Call([with_ties(random, *shape)], axes_of(random, shape))


@calls("ReduceSum", "ReduceMax", "ReduceMin")
def over_axes_of_any_number(random, op_type):
    shape = [random.pick(0, *[size] * 9) for size in random.shape()]
    x = (9 * random.floats(*shape)).astype(random.pick("int32", "int64", "float64"))
    return Call([x], axes_of(random, shape), seeded=())


@calls("Moments")
def moments(random, op_type):
    shape = random.shape()
    # Caffe2 refuses negative axes here.
    arguments = axes_of(random, shape, negative=False)
    return Call([random.floats(*shape)], arguments, outputs=2, seeded=(0, 1))


ENDS = [f"Reduce{end}{kind}" for end in ("Front", "Back") for kind in ("Sum", "Mean", "Max")]


@calls(*ENDS)
def at_an_end(random, op_type):
    shape = random.shape()
    count = random.maybe(random.size(0, len(shape)))
    dtype = "float32" if "Max" in op_type else random.pick("float32", "float64", "int32", "int64")
    x = with_ties(random, *shape).astype(dtype)
    return Call([x], {"num_reduce_dim": count}, seeded=(0,) * ("float" in dtype))


@calls(*ENDS)
def at_an_end_with_lengths(random, op_type):
    shape = random.shape()
    size = shape[0 if "Front" in op_type else -1]
    # For a length of 0 Caffe2 takes the first element all the same.
    lengths = 1 + random.indices(size, np.prod(shape) // size)
    return Call([with_ties(random, *shape), lengths])


@calls("ReduceFrontWeightedSum")
def weighted_front(random, op_type):
    shape = random.shape()
    count = random.size(1, len(shape))
    arguments = {"num_reduce_dim": count, "grad_on_weights": random.maybe(random.flag())}
    return Call([random.floats(*shape), random.floats(*shape[:count])], arguments)


@calls("RowwiseMax", "ColwiseMax")
def matrix_max(random, op_type):
    return Call([with_ties(random, *random.shape(3, 3))])


@calls("ReduceTailSum")
def tail_sum(random, op_type):
    return Call([random.floats(*random.shape())], seeded=())


@calls("RowMul")
def row_mul(random, op_type):
    shape = random.shape()
    return Call([random.floats(*shape), random.floats(shape[0])])


@calls("SquareRootDivide")
def square_root_divide(random, op_type):
    shape = random.shape()
    scale = random.indices(5, shape[0], dtype=random.pick("int32", "int64", "float32"))
    return Call([random.floats(*shape), scale])


@calls("SumElements", "SumSqrElements")
def total(random, op_type):
    arguments = {"average": random.maybe(random.flag())}
    return Call([random.floats(*random.shape())], arguments, seeded=(0,) * ("Sqr" not in op_type))


@calls("AveragedLoss")
def averaged_loss(random, op_type):
    return Call([random.floats(*random.shape())])


@calls("SumElementsInt")
def integer_total(random, op_type):
    return Call([random.indices(99, *random.shape()) - 50], seeded=())


@calls("LpNorm")
def lp_norm(random, op_type):
    arguments = {"p": random.pick(None, 1, 2), "average": random.maybe(random.flag())}
    return Call([random.floats(*random.shape()).round(1)], arguments)


@calls("Normalize", "NormalizeL1")
def normalize(random, op_type):
    shape = random.shape()
    arguments = {"axis": random.maybe(random.size(-len(shape), len(shape) - 1))}
    return Call([with_ties(random, *shape)], arguments, seeded=(0,) * ("L1" not in op_type))
