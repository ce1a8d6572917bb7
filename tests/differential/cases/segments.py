import numpy as np

from brew import ops
from tests.differential.call import Call, calls
from tests.differential.elements import ANY, NUMBERS, another, integer_type, lengths, moved, tensor

PACKED = (np.float32, np.int32, np.int64, "S4")


def rows(random, count, *types):
    return tensor(random, (count, *random.shape(0, 2)), *types)


def ids_of(segments):
    return np.repeat(np.arange(len(segments)), segments)


@calls("LengthsToSegmentIds", "LengthsToRanges")
def from_lengths(random, op_type):
    return Call([lengths(random)], seeded=())


@calls("LengthsToOffsets")
def to_offsets(random, op_type):
    return Call([lengths(random)], {"include_last_offset": random.maybe(1)}, seeded=())


@calls("LengthsToShape")
def to_shape(random, op_type):
    return Call([np.full(random.size(), random.size(0), np.int32)], seeded=())


@calls("LengthsToWeights")
def to_weights(random, op_type):
    power = random.pick(None, 1.0, 0.3)
    return Call([lengths(random, dtype=integer_type(random))], {"power": power}, seeded=())


@calls("LengthsSplit")
def lengths_split(random, op_type):
    inputs, parts = [lengths(random) * 3], random.size()
    if random.flag():
        return Call(inputs, {"n_split": parts}, seeded=())
    return Call([*inputs, np.int32([parts])], seeded=())


@calls("SegmentIdsToLengths", "SegmentIdsToRanges")
def from_segment_ids(random, op_type):
    ids = ids_of(lengths(random)).astype(integer_type(random))
    return Call([ids, *[random.floats(7, 2)] * random.flag()], seeded=())


@calls("LengthsTile")
def lengths_tile(random, op_type):
    segments = lengths(random)
    # Strings corrupt Caffe2's memory here, and a later call crashes.
    return moved([rows(random, len(segments), ANY[:-1]), segments])


@calls("LengthsGather")
def lengths_gather(random, op_type):
    segments = lengths(random)
    chosen = random.indices(len(segments), random.size(), dtype=integer_type(random))
    return Call([rows(random, segments.sum()), segments, chosen], seeded=())


@calls("LengthsPad")
def lengths_pad(random, op_type):
    segments = lengths(random)
    arguments = {"target_length": random.size(4, 6), "padding_value": random.maybe(-2.0)}
    return Call([rows(random, segments.sum(), NUMBERS), segments], arguments, seeded=())


@calls("GatherRanges")
def gather_ranges(random, op_type):
    ranges = random.indices(5, random.size(), random.size(), 2, dtype=integer_type(random))
    return Call([tensor(random, [8]), ranges], {}, 2, ())


@calls("GatherRangesToDense")
def gather_ranges_to_dense(random, op_type):
    sizes = lengths(random, least=1)
    ranges = random.indices(5, random.size(), len(sizes), 2, dtype=integer_type(random))
    ranges[..., 1] = np.where(random.indices(3, *ranges.shape[:2]), sizes, ranges[..., 1])
    inputs = [tensor(random, [9], NUMBERS), ranges, *[random.permutation(9)] * random.flag()]
    return Call(inputs, {"lengths": sizes.tolist()}, len(sizes), ())


@calls("PackSegments")
def pack_segments(random, op_type):
    segments, presence = lengths(random, dtype=integer_type(random)), random.flag()
    x = rows(random, segments.sum(), PACKED)
    most = random.maybe(random.size())
    arguments = {"max_length": most, "pad_minf": random.maybe(1), "return_presence_mask": presence}
    # Where segments are cut, Caffe2's gradient has too few rows.
    seeded = () if most and most < segments.max() else (0,)
    return moved([segments, x], arguments, 1 + presence, seeded)


@calls("UnpackSegments")
def unpack_segments(random, op_type):
    segments = lengths(random, dtype=integer_type(random))
    steps = random.pick(int(segments.max()), random.size())
    most = steps if steps < segments.max() else random.maybe(steps)
    x = tensor(random, (len(segments), steps, *random.shape(0, 2)), PACKED)
    # Caffe2's gradient refuses segments that were cut, and loses steps that no segment reaches.
    seeded = (0,) if steps == segments.max() or (most and steps > segments.max()) else ()
    return moved([segments, x], {"max_length": most}, 1, seeded)


@calls("PackRNNSequence")
def pack_rnn_sequence(random, op_type):
    segments = lengths(random)
    return moved([tensor(random, (segments.sum(), *random.shape(1, 2)), NUMBERS), segments])


@calls("UnpackRNNSequence", "ReversePackedSegs", "VariableLengthSequencePadding")
def time_first(random, op_type):
    segments = lengths(random)
    x = random.floats(segments.max(), len(segments), random.size())
    if op_type == "VariableLengthSequencePadding":
        return Call([x, segments], {}, ["in0"], ())
    if op_type == "ReversePackedSegs":
        return moved([tensor(random, x.shape, NUMBERS), segments.astype(integer_type(random))])
    return moved([tensor(random, x.shape, NUMBERS), segments])


@calls("AddPadding", "RemovePadding", "GatherPadding")
def padding(random, op_type):
    widths = {
        name: random.maybe(random.size(0, 2)) for name in ("padding_width", "end_padding_width")
    }
    if widths["padding_width"] == 0:
        # With no padding at all, Caffe2 fails or gives sums of the wrong shape.
        widths["end_padding_width"] = random.size(1, 2)
    segments = lengths(random, least=0 if op_type == "AddPadding" else 4)
    x = rows(random, segments.sum(), NUMBERS)
    if op_type == "GatherPadding":
        return Call([x, segments], widths, random.size(1, 2), ())
    fillers = [another(random, x, x.shape[1:]) for _ in range(2 * (op_type == "AddPadding"))]
    inputs = [x, segments, *fillers]
    return moved(inputs[: random.size(1, len(inputs))], widths, 2)


@calls("PadEmptySamples")
def pad_empty_samples(random, op_type):
    segments = lengths(random)
    inputs = [segments, *(rows(random, segments.sum(), NUMBERS) for _ in range(random.size(1, 2)))]
    return Call(inputs, {}, len(inputs), ())


@calls(
    *(f"Lengths{name}" for name in ("Sum", "Mean", "Max", "WeightedSum")),
    *(f"SparseLengths{name}" for name in ("Sum", "Mean", "WeightedSum", "PositionalWeightedSum")),
    *(
        f"{sparse}{order}Segment{name}"
        for sparse in ("", "Sparse")
        for order in ("Sorted", "Unsorted")
        for name in ("Sum", "Mean", "WeightedSum")
    ),
    *(f"SortedSegmentRange{name}" for name in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")),
)
def reduction(random, op_type):
    segments, sparse = lengths(random, least="Sorted" in op_type), op_type.startswith("Sparse")
    count, arguments, seeded = segments.sum(), {}, (0,)
    x = rows(random, random.size() if sparse else count, [np.float32])
    if op_type.endswith("Max"):
        x = x.round()
    if op_type.startswith("SparseLengths") and random.size() == 1:
        x, seeded = x.astype(np.float16), ()
    inputs = [x]
    if "Positional" in op_type:
        inputs, seeded = [x, random.floats(segments.max() + random.flag())], ()
    elif "Weighted" in op_type:
        inputs.append(random.floats(count))
        # Caffe2 refuses it with segment ids.
        arguments["grad_on_weights"] = random.maybe(1) if "Lengths" in op_type else None
    if sparse:
        inputs.append(random.indices(len(x), count, dtype=integer_type(random)))
    if "Lengths" in op_type:
        return Call([*inputs, segments], arguments, seeded=seeded)
    ids = ids_of(segments).astype(np.int32)
    if "Unsorted" in op_type:
        ids, arguments["num_segments"] = random.permutation(ids), random.maybe(7)
    return Call([*inputs, ids], arguments)


ROWWISE = [name for name in ops.registered_operators() if "Bit" in name and "Rowwise" in name]


def table(random, op_type, count):
    """Fused rows in the format that the operator reads."""
    full = "8Bit" in op_type and "HalfScaleBias" not in op_type
    tail = random.floats(count, 2).astype(np.float32 if full else np.float16).view(np.uint8)
    return np.hstack([random.indices(256, count, random.size(1, 20), dtype=np.uint8), tail])


@calls(*(name for name in ROWWISE if name.startswith(("Float", "Half"))))
def quantize(random, op_type):
    multiple = 1 if "8Bit" in op_type else 4
    x = random.floats(random.size(), random.size(1, 20) * multiple) * random.pick(1e-3, 1, 100)
    x[0] = random.pick(x[0], x[0], x[0, 0])
    x = x.astype(np.float16) if op_type.startswith("Half") else x
    return Call([x], outputs=2 if "8Bits" in op_type else 1, seeded=())


@calls(*(name for name in ROWWISE if name.startswith("Fused")))
def dequantize(random, op_type):
    # A product that is rounded once, or twice, may round to neighbouring halves.
    rtol = 1e-3 if "QuantizedToHalf" in op_type else 1e-4
    return Call([table(random, op_type, random.size())], seeded=(), rtol=rtol)


@calls("Rowwise8BitQuantizedToFloat")
def dequantize_unfused(random, op_type):
    codes = random.indices(256, *random.shape(2, 2), dtype=np.uint8)
    return Call([codes, random.floats(len(codes), 2)], seeded=())


@calls("GatherFused8BitRowwise")
def gather_fused(random, op_type):
    x = table(random, op_type, random.size())
    return Call([x, random.indices(len(x), random.size(), dtype=integer_type(random))], seeded=())


@calls(*(name for name in ROWWISE if name.startswith("SparseLengths")))
def quantized_reduction(random, op_type):
    segments, x = lengths(random), table(random, op_type, random.size())
    limit, last = len(x), []
    if op_type.endswith("8BitsRowwise"):
        last = [random.floats(len(x), 2)]
    elif op_type.endswith("Sparse") and random.size() == 1:
        last = [np.int32([0])]
    elif op_type.endswith("Sparse"):
        limit, last = 8, [random.indices(len(x) + 1, 8) - 1]
    weights = [random.floats(segments.sum())] * ("Weighted" in op_type)
    chosen = random.indices(limit, segments.sum(), dtype=integer_type(random))
    # The values reach the hundreds, and their sums cancel.
    return Call([x, *weights, chosen, segments, *last], seeded=(), atol=1e-4)
