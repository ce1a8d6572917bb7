import numpy as np

from tests.differential.call import EXEMPT, Call, calls
from tests.differential.elements import (
    NUMBERS,
    another,
    any_axis,
    integer_type,
    lengths,
    moved,
    tensor,
)

EXEMPT["JoinSparse"] = "Caffe2 has no such operator"


def indices(random, limit, *shape):
    return random.indices(limit, *shape, dtype=integer_type(random))


@calls("Gather", "BatchGather")
def gather(random, op_type):
    x = tensor(random, random.shape(2))
    axis = 1 if op_type == "BatchGather" else random.size(0, x.ndim - 1)
    match = axis and random.flag()
    chosen = indices(random, x.shape[axis], *x.shape[: axis * match], *random.shape(1, 2))
    if op_type == "BatchGather":
        return moved([x, chosen], {"match_outer": match or None})
    if axis:
        return moved([x, chosen], {"axis": axis, "match_outer": match or None})
    if random.flag():  # Caffe2's dense gradient takes only a vector of indices from 0 up.
        return moved([x, chosen.ravel()], {"dense_gradient": 1})
    return moved([x, chosen - random.flag() * len(x)])


@calls("BatchPermutation")
def batch_permutation(random, op_type):
    x = random.floats(*random.shape())
    return Call([x, random.permutation(len(x)).astype(np.int32)])


@calls("ScatterAssign")
def scatter_assign(random, op_type):
    x = tensor(random, random.shape(), (*NUMBERS, np.float16, np.uint8))
    rows = indices(random, len(x), *random.shape(1, 2))
    return Call([x, rows, another(random, x, rows.shape + x.shape[1:])], {}, ["in0"], ())


@calls("CopyRowsToTensor")
def copy_rows(random, op_type):
    x = tensor(random, random.shape(2, 2), (*NUMBERS, np.float16))
    rows = random.indices(len(x), random.size(), dtype=np.int64)
    return Call([x, rows, another(random, x, x.shape[1:])], {}, ["in0"], ())


@calls("Scatter")
def scatter(random, op_type):
    x = tensor(random, random.shape(2))
    axis = random.maybe(any_axis(random, x.ndim))
    along = 1 if axis is None else axis
    # Where indices is smaller than X along other axes, Caffe2 writes to the wrong places.
    shape = list(x.shape)
    shape[along] = random.size(1, shape[along])
    inputs = [x, indices(random, x.shape[along], *shape), another(random, x, shape)]
    return Call(inputs, {"axis": axis}, random.pick(1, ["in0"]), ())


@calls("SparseToDense")
def sparse_to_dense(random, op_type):
    values = tensor(random, random.shape(), (np.float32, np.int32, np.int64))
    inputs = [indices(random, 6, len(values)), values]
    if random.flag():
        return moved([*inputs, another(random, values, (7, *values.shape[1:]))])
    return moved(inputs, {"output_first_dim": random.maybe(8)})


@calls("SparseToDenseMask")
def sparse_to_dense_mask(random, op_type):
    segments, presence = lengths(random), random.flag()
    values = tensor(random, (segments.sum(), *random.shape(0, 2)))
    inputs = [indices(random, 6, len(values)), values, another(random, values, values.shape[1:])]
    mask = random.choice(7, random.size(), replace=False).tolist()
    arguments = {"mask": mask, "return_presence_mask": presence}
    return moved(inputs + [segments] * random.flag(), arguments, 1 + presence)


@calls("BatchSparseToDense", "BatchDenseToSparse")
def batch_sparse(random, op_type):
    segments = lengths(random, dtype=integer_type(random))
    # Distinct within a row: of repeats, Caffe2's gradient wrongly keeps only the last.
    columns = np.concatenate([random.choice(6, n, replace=False) for n in segments])
    inputs, dense = [segments, columns.astype(segments.dtype)], random.floats(len(segments), 6)
    if op_type == "BatchDenseToSparse":
        return Call([*inputs, dense])
    inputs.append(random.floats(len(columns)))
    arguments = {"default_value": random.maybe(1.5)}
    if random.flag():
        return Call([*inputs, dense], arguments)
    return Call(inputs, arguments | {"dense_last_dim": 6})


def with_ties(random, *shape):
    return random.floats(*shape).round(random.pick(0, 3))


@calls("ArgMax", "ArgMin")
def arg_max(random, op_type):
    x = (with_ties(random, *random.shape()) * 2).astype(random.pick(*NUMBERS))
    axis = random.maybe(random.size(-1, x.ndim - 1))
    return Call([x], {"axis": axis, "keepdims": random.maybe(random.flag())}, seeded=())


@calls("TopK")
def top_k(random, op_type):
    x = with_ties(random, *random.shape())
    axis, k, outputs = random.size(-1, x.ndim - 1), random.size(), random.size(2, 3)
    if random.flag():
        return Call([x], {"axis": axis, "k": k}, outputs)
    # With k as an input, Caffe2 cannot make the gradient.
    return Call([x, np.int64([k])], {"axis": axis}, outputs, ())


@calls("FlexibleTopK")
def flexible_top_k(random, op_type):
    x = with_ties(random, *random.shape(2, 3))
    return Call([x, random.indices(x.shape[-1], x[..., 0].size, dtype=np.int64) + 1], outputs=2)


@calls("LengthsTopK")
def lengths_top_k(random, op_type):
    segments = lengths(random)
    return Call([with_ties(random, segments.sum()), segments], {"k": random.size()}, 2)


@calls("Unique")
def unique(random, op_type):
    return Call([indices(random, 9, random.size(0, 20)) - 3], {}, random.size(1, 2), ())


@calls("Find")
def find(random, op_type):
    keys = indices(random, 9, random.size(0, 12))
    queries = random.indices(9, *random.shape(), dtype=keys.dtype)
    return Call([keys, queries], {"missing_value": random.maybe(-7)}, seeded=())


@calls("FindDuplicateElements")
def find_duplicates(random, op_type):
    x = random.indices(6, random.size(0, 12)).astype(random.pick(*NUMBERS, "S4"))
    return Call([x], seeded=())


@calls("Bucketize")
def bucketize(random, op_type):
    boundaries = np.sort(with_ties(random, random.size())).tolist()
    return Call([with_ties(random, *random.shape())], {"boundaries": boundaries}, seeded=())


@calls("BatchBucketize", "BatchBucketOneHot")
def batch_buckets(random, op_type):
    segments = lengths(random, least=1)
    boundaries = np.concatenate([np.sort(with_ties(random, n)) for n in segments])
    x = with_ties(random, random.size(), len(segments))
    if op_type == "BatchBucketOneHot":
        return Call([x, segments, boundaries], seeded=())
    return Call([x, random.indices(len(segments), len(segments)), boundaries, segments], seeded=())


@calls("OneHot", "SegmentOneHot")
def one_hot(random, op_type):
    segments, size = lengths(random), random.size()
    inputs = [random.indices(size, segments.sum(), dtype=np.int64), np.int64([size])]
    return Call(inputs if op_type == "OneHot" else [segments, *inputs], seeded=())


@calls("BatchOneHot")
def batch_one_hot(random, op_type):
    segments = lengths(random, least=1)
    x = indices(random, 4, random.size(), len(segments))
    return Call([x, segments, random.indices(4, segments.sum(), dtype=x.dtype)], seeded=())


@calls("BooleanMask")
def boolean_mask(random, op_type):
    x = tensor(random, random.shape())
    call = moved([x, random.indices(2, len(x), dtype=bool)], {}, random.size(1, 2))
    # Caffe2's gradient takes only vectors.
    return call if x.ndim == 1 else Call(call.inputs, {}, call.outputs, ())


@calls("BooleanMaskLengths")
def boolean_mask_lengths(random, op_type):
    segments = lengths(random, dtype=integer_type(random))
    return Call([segments, random.indices(2, segments.sum(), dtype=bool)], seeded=())


@calls("BooleanUnmask")
def boolean_unmask(random, op_type):
    count, first = random.size(1, 3), tensor(random, [1], (*NUMBERS, np.bool_))
    owners, inputs = random.indices(count, random.size(1, 9)), []
    for index in range(count):
        overlap = (owners < index) & random.indices(2, len(owners), dtype=bool)
        inputs += [(owners == index) | overlap, another(random, first, [(owners == index).sum()])]
    return Call(inputs, seeded=())


@calls("SequenceMask")
def sequence_mask(random, op_type):
    x = random.floats(*random.shape(2))
    mode = random.pick(*["sequence", "window"] * 2, "upper", "lower", "upperdiag", "lowerdiag")
    axis, first = random.size(1, x.ndim - 1), 0
    arguments = {"mode": mode, "axis": axis, "fill_val": random.maybe(2.5)}
    if axis > 1 and random.flag():
        first = random.size(1, axis - 1)
        arguments["batch"] = first - 1
    elif mode == "sequence" and axis < x.ndim - 1 and random.flag():
        arguments["repeat_from_axis"] = random.size(axis + 1, x.ndim - 1)
    if mode not in ("sequence", "window"):
        return Call([x], arguments)
    arguments["radius"] = random.maybe(random.size(0, 2))
    return Call([x, random.indices(7, np.prod(x.shape[first:axis]))], arguments)


@calls("RemoveDataBlocks")
def remove_data_blocks(random, op_type):
    x = tensor(random, random.shape())
    return Call([x, indices(random, len(x), random.size(0, 3))], seeded=())
