import numpy as np

from tests.differential.call import Call, calls
from tests.differential.elements import (
    ANY,
    NUMBERS,
    another,
    any_axis,
    integer_type,
    lengths,
    moved,
    tensor,
)


def with_size(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


def sometimes_empty(random):
    shape = random.shape()
    return with_size(shape, any_axis(random, len(shape)), 0) if random.size() == 1 else shape


@calls("Reshape")
def reshape(random, op_type):
    x = tensor(random, sometimes_empty(random))
    shape = [*random.permutation(x.shape).tolist(), *[1] * random.flag()]
    shape = [
        0 if n == old and random.flag() else n for n, old in zip(shape, [*x.shape, 0], strict=False)
    ]
    if random.flag():
        shape[random.integers(len(shape))] = -1
    if random.flag():
        return moved([x], {"shape": shape}, 2)
    return moved([x, np.array(shape, integer_type(random))], {}, 2)


@calls("Shape")
def shape_of(random, op_type):
    x = tensor(random, random.shape())
    return Call([x], {"axes": random.maybe(random.indices(x.ndim, 2).tolist())}, seeded=())


@calls("Size", "IsEmpty", "HasElements")
def sizes(random, op_type):
    count = random.size(1, 2) if op_type == "HasElements" else 1
    return Call([tensor(random, sometimes_empty(random)) for _ in range(count)], seeded=())


@calls("ResizeLike")
def resize_like(random, op_type):
    x = tensor(random, random.shape())
    return Call([x, tensor(random, x.shape[::-1])], seeded=())


@calls("Flatten")
def flatten(random, op_type):
    x = tensor(random, random.shape())
    return moved([x], {"axis": random.maybe(random.size(0, x.ndim))})


@calls("FlattenToVec")
def flatten_to_vec(random, op_type):
    return moved([tensor(random, sometimes_empty(random))])


@calls("ExpandDims", "Squeeze")
def unit_axes(random, op_type):
    shape = random.shape(2, 5)
    dims = random.choice(len(shape), random.size(1, len(shape) - 1), replace=False).tolist()
    if op_type == "Squeeze":
        shape = [1 if axis in dims else n for axis, n in enumerate(shape)]
    else:
        shape = shape[len(dims) :]
    return moved([tensor(random, shape)], {"dims": dims})


@calls("PrependDim")
def prepend_dim(random, op_type):
    shape, size = random.shape(), random.size()
    return moved([tensor(random, with_size(shape, 0, shape[0] * size))], {"dim_size": size})


@calls("MergeDim")
def merge_dim(random, op_type):
    return Call([tensor(random, random.shape(2))], seeded=())


@calls("Transpose")
def transpose(random, op_type):
    x = tensor(random, random.shape(), NUMBERS)
    return moved([x], {"axes": random.maybe(random.permutation(x.ndim).tolist())})


@calls("NCHW2NHWC", "NHWC2NCHW")
def reorder(random, op_type):
    return Call([random.floats(*random.shape(3, 5))])


def axis_arguments(random, op_type):
    """A shape, an axis of it, and arguments that name that axis."""
    if op_type.startswith("Depth") or random.size() < 3:
        order = random.pick("NCHW", "NHWC", None)
        return random.shape(4, 5), 3 if order == "NHWC" else 1, {"order": order}
    shape = random.shape()
    axis = any_axis(random, len(shape))
    return shape, axis, {"axis": axis}


@calls("Concat", "DepthConcat")
def concat(random, op_type):
    shape, axis, arguments = axis_arguments(random, op_type)
    first, count = tensor(random, shape), random.size(0, 2)
    stacks = "axis" in arguments and random.flag()
    shapes = [shape if stacks else with_size(shape, axis, random.size(0)) for _ in range(count)]
    others = [another(random, first, each) for each in shapes]
    return moved([first, *others], arguments | {"add_axis": int(stacks) or None}, 2)


@calls("Split", "DepthSplit")
def split(random, op_type):
    shape, axis, arguments = axis_arguments(random, op_type)
    pieces, form = lengths(random), random.pick("equal", "argument", "input", "add_axis")
    if form == "add_axis" and "axis" in arguments:
        pieces[:], arguments["add_axis"] = 1, 1
    elif form == "argument":
        arguments["split"] = pieces.tolist()
    elif form != "input":
        pieces[:] = random.size()
    x = tensor(random, with_size(shape, axis, pieces.sum()))
    inputs = [x, pieces] if form == "input" else [x]
    return moved(inputs, arguments, len(pieces), range(len(pieces)))


@calls("SplitByLengths")
def split_by_lengths(random, op_type):
    shape, axis, arguments = axis_arguments(random, op_type)
    count, scale = random.size(1, 3), random.size(1, 2)
    pieces = random.indices(3, count * random.size(1, 2)) + 1
    x = tensor(random, with_size(shape, axis, pieces.sum() * scale))
    arguments["use_scaling_lengths"] = 1 if scale > 1 else random.maybe(1)
    return moved([x, pieces], arguments, count, range(count))


@calls("Slice")
def slice_(random, op_type):
    x = tensor(random, random.shape())
    axis = random.integers(x.ndim)  # Caffe2 cuts one axis at a time.
    size, starts, ends = x.shape[axis], [0] * x.ndim, [-1] * x.ndim
    bounds = sorted(random.size(0, size) for _ in range(2))
    starts[axis], ends[axis] = (random.pick(n, n - size - 1) for n in bounds)
    if random.flag():
        return moved([x], {"starts": starts, "ends": ends})
    return moved([x, *np.array([starts, ends], integer_type(random))])


@calls("Tile")
def tile(random, op_type):
    x = tensor(random, random.shape(), (*NUMBERS, "S4"))
    tiles, axis = random.size(1, 3), any_axis(random, x.ndim)
    # Given tiles as int64 and no third input, Caffe2 wrongly ignores the argument axis.
    return random.pick(
        moved([x], {"tiles": tiles, "axis": axis}),
        moved([x, np.int32([tiles])], {"axis": axis}),
        moved([x, *np.array([[tiles], [axis]], integer_type(random))]),
    )


@calls("NumpyTile")
def numpy_tile(random, op_type):
    x = tensor(random, random.shape(1, 3), ANY)
    return Call([x, random.indices(3, x.ndim, dtype=np.int64) + 1], seeded=())


@calls("Expand")
def expand(random, op_type):
    shape = random.shape()
    own = [random.pick(n, 1) for n in shape][random.integers(len(shape)) :]
    asked = [random.pick(n, n, 1, -1) for n in shape][random.integers(len(shape)) :]
    return moved([tensor(random, own, NUMBERS), np.int64(asked)])


@calls("ChannelShuffle")
def channel_shuffle(random, op_type):
    order, group, shape = random.pick("NCHW", "NHWC"), random.size(), random.shape(2, 5)
    shape = with_size(shape, 1 if order == "NCHW" else -1, group * random.size())
    return Call([random.floats(*shape)], {"order": order, "group": group})


@calls("SpaceToBatch", "BatchToSpace")
def blocks(random, op_type):
    block, pad = random.maybe(random.size(1, 3)), random.maybe(random.size(0, 1))
    size, (batch, channels) = block or 2, random.shape(2, 2)
    spatial = [random.size(3, 4) for _ in range(2)]
    if op_type == "SpaceToBatch":
        x = random.floats(batch, channels, *(n * size - 2 * (pad or 0) for n in spatial))
    else:
        x = random.floats(batch * size**2, channels, *spatial)
    return Call([x], {"block_size": block, "pad": pad})
