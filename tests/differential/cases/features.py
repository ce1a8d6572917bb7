import numpy as np

from tests.differential.call import EXEMPT, Call, calls
from tests.differential.elements import NUMBERS, another, integer_type, lengths, tensor

EXEMPT |= dict.fromkeys(
    ["CreateAtomicBool", "ConditionalSetAtomicBool", "CheckAtomicBool", "FeedBlob"],
    "it makes or takes a blob that is no tensor",
)
EXEMPT |= dict.fromkeys(
    ["TimerBegin", "TimerGet", "TimerGetAndEnd", "TimerEnd"], "it makes or takes a timer"
)
EXEMPT |= dict.fromkeys(["AtomicFetchAdd", "AtomicFetchAdd64"], "it takes a mutex")
EXEMPT |= dict.fromkeys(["Fail", "ThrowException"], "it only fails")
EXEMPT["SparseLengthsMax"] = "Caffe2 runs it only on a GPU"
EXEMPT["AliasWithName"] = "Caffe2's Python takes its argument `name` for the operator's own"


def words(random, *shape):
    texts = [b"".join(random.pick(b"a", b"b") for _ in range(random.size(0, 4))) for _ in range(99)]
    return np.resize(np.array(texts), shape)


@calls("StringPrefix", "StringSuffix")
def cut_strings(random, op_type):
    return Call([words(random, *random.shape())], {"length": random.maybe(random.size(0))}, 1, ())


@calls("StringStartsWith", "StringEndsWith", "StringEquals")
def compare_strings(random, op_type):
    name = {"StringStartsWith": "prefix", "StringEndsWith": "suffix"}.get(op_type, "text")
    return Call([words(random, *random.shape())], {name: random.pick("a", "ab", "")}, 1, ())


@calls("StringJoin")
def join_strings(random, op_type):
    x = tensor(random, random.shape(1, 2), [*NUMBERS, np.bool_, "S4"])
    arguments = {"axis": random.integers(x.ndim), "delimiter": random.maybe("; ")}
    return Call([x], arguments, seeded=())


@calls("PiecewiseLinearTransform")
def piecewise(random, op_type):
    binary, rows, pieces = random.flag(), random.size(), random.size()
    x = random.floats(rows, *(random.pick((), (1,), (2,)) if binary else [random.size()]))
    functions = 1 if binary else x.shape[1]
    tables = {
        "bounds": np.sort(random.floats(functions, pieces + 1)).ravel(),
        "slopes": random.floats(functions * pieces),
        "intercepts": random.floats(functions * pieces),
    }
    if random.flag():
        return Call([x, *tables.values()], {"binary": binary}, seeded=())
    return Call([x], {"binary": binary, **tables}, seeded=())


@calls("BatchBoxCox")
def box_cox(random, op_type):
    x = random.between(-1, 4, *random.shape(1, 3))
    power = random.between(0.2, 2, *x.shape[1:]).ravel() * random.indices(2, x[0].size)
    return Call([x, power.astype(np.float32), random.between(0, 1, x[0].size)], seeded=())


@calls("StumpFunc", "StumpFuncIndex")
def stump(random, op_type):
    x, arguments = random.floats(*random.shape()).round(), {"threshold": random.maybe(1.0)}
    if op_type == "StumpFunc":
        return Call([x], arguments | {"low_value": 2.0, "high_value": random.maybe(3.0)}, 1, ())
    return Call([x], arguments, 2, ())


@calls("SinusoidPositionEncoding")
def sinusoid(random, op_type):
    # For position 0 Caffe2 gives NaN.
    positions = random.indices(20, *random.shape(2, 2)) + 1
    arguments = {"embedding_size": random.size(2, 9), "alpha": 50.0, "amplitude": 2.0}
    return Call([positions], {k: random.maybe(v) for k, v in arguments.items()}, 1, (), atol=1e-4)


@calls("IntegralImage")
def integral_image(random, op_type):
    # Caffe2's gradient sums from the wrong corner.
    return Call([random.floats(*random.shape(4, 4))], seeded=())


@calls("DenseVectorToIdList")
def to_id_list(random, op_type):
    # Caffe2 drops -1 and -0.5 as if they were zero, though it keeps -2.
    return Call([abs(random.floats(*random.shape(2, 2)).round())], {}, 2, ())


@calls("MergeIdLists")
def merge_id_lists(random, op_type):
    rows, dtype, inputs = random.size(), integer_type(random), []
    for _ in range(random.size(1, 3)):
        sizes = random.indices(4, rows)
        inputs += [sizes, random.indices(6, sizes.sum(), dtype=dtype)]
    return Call(inputs, {}, 2, ())


@calls("SparseLengthsSumSparseLookup")
def sparse_lookup(random, op_type):
    sizes, mapping = lengths(random), random.indices(3, 5) - 1
    inputs = [random.indices(5, sizes.sum(), dtype=integer_type(random)), sizes, mapping]
    inputs += [random.floats(sizes.sum())] * random.flag()
    return Call(inputs, {}, len(inputs) - 1, ())


@calls("Partition", "LengthsPartition")
def partition(random, op_type):
    sizes = lengths(random)
    keys = random.indices(20, sizes.sum(), dtype=integer_type(random)) - 5
    shapes = [(len(keys), *random.shape(0, 2)) for _ in range(random.size(0, 2))]
    inputs = [sizes] * (op_type != "Partition") + [keys]
    inputs += [tensor(random, shape, NUMBERS) for shape in shapes]
    return Call(inputs, {"pack_first_input": random.flag()}, len(inputs) * random.size(1, 3), ())


@calls("GatherByKey")
def gather_by_key(random, op_type):
    keys, count, row = random.indices(20, random.size(1, 9)), random.size(1, 3), random.shape(0, 2)
    sizes = np.bincount(keys % count, minlength=count)
    return Call([keys, *(random.floats(size, *row) for size in sizes)], seeded=())


@calls("CTCGreedyDecoder")
def greedy_decoder(random, op_type):
    scores = random.floats(random.size(1, 9), random.size(), random.size(2, 4))
    inputs = [scores, *[random.indices(len(scores) + 1, scores.shape[1])] * random.flag()]
    return Call(inputs, {"merge_repeated": random.maybe(0)}, 2, ())


@calls("WeightedSample")
def weighted_sample(random, op_type):
    """One weight in each row, so that the draw is certain."""
    rows, columns = random.shape(2, 2)
    weights = 3 * np.eye(columns, dtype=np.float32)[random.indices(columns, rows)]
    inputs = [weights, *[random.floats(rows, columns)] * random.flag()]
    return Call(inputs, {}, len(inputs), ())


@calls("WeightedMultiSampling")
def weighted_multi_sampling(random, op_type):
    totals = np.float32([0] * random.size(0) + [2] * random.size())
    if random.flag():
        return Call([totals, random.floats(*random.shape())], seeded=())
    return Call([totals], {"num_samples": random.size()}, seeded=())


@calls("Histogram")
def histogram(random, op_type):
    inputs = [random.floats(*random.shape()).round(1) for _ in range(random.size(1, 3))]
    return Call(inputs, {"bin_edges": np.unique(random.floats(9).round(1))}, seeded=())


@calls("AccumulateHistogram")
def accumulate_histogram(random, op_type):
    arguments = {"lower_bound": -1.0, "upper_bound": 2.0, "num_buckets": random.size()}
    arguments = {name: random.maybe(value) for name, value in arguments.items()}
    return Call([random.floats(*random.shape())], arguments, 2, ())


@calls("Accumulate")
def accumulate(random, op_type):
    # On a first run Caffe2 adds whatever its new output's memory holds.
    return Call([random.floats(*random.shape())], {"gamma": 0.0}, seeded=())


@calls("Append")
def append(random, op_type):
    x = tensor(random, (random.size(0), *random.shape(0, 2)))
    return Call([x, another(random, x, (random.size(), *x.shape[1:]))], {}, ["in0"], ())


@calls("DataCouple", "AsyncNetBarrier")
def couple(random, op_type):
    inputs = [tensor(random, random.shape()) for _ in range(random.size())]
    count = random.size(1, len(inputs)) if op_type == "DataCouple" else len(inputs)
    return Call(inputs, {}, [f"in{i}" for i in range(count)], ())


@calls("GetAllBlobNames", "WallClockTime")
def ask(random, op_type):
    return Call([], seeded=(), shape_only=[0] * (op_type == "WallClockTime"))


@calls("DivGradient")
def early_div_gradient(random, op_type):
    shape = random.shape()
    b = random.between(1, 2, *shape[random.integers(len(shape)) :])
    arguments = {"broadcast": random.maybe(1)}
    return Call([b, random.floats(*shape), random.floats(*shape)], arguments, 2, ())
