import math

import numpy as np

from brew.core import DataType
from tests.differential.call import Call, calls

INTEGERS = [DataType[name] for name in ["INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16"]]


def shaped(random, shape, others=(), at_random=False, **arguments):
    """A call that gives its shape in any of the three ways, or by an input if `others` follow."""
    cut = random.size(1, len(shape)) if shape else 0
    extra = {"extra_shape": shape[cut:] or None}
    ways = [([random.floats(*shape[:cut])], extra)]
    if shape:  # Caffe2 refuses an empty list of sizes.
        ways.append(([np.array(shape[:cut], np.int64)], {"input_as_shape": 1, **extra}))
    inputs, way = random.pick(*ways, *[([], {"shape": shape})] * (not others))
    return Call([*inputs, *others], way | arguments, seeded=(), shape_only=(0,) * at_random)


def typed_number(random):
    return random.pick(
        {"value": random.pick(None, random.normal(), random.size(-9, 9))},
        {
            "value": random.maybe(random.normal()),
            "dtype": random.pick(DataType.FLOAT, DataType.DOUBLE),
        },
        {"value": random.maybe(random.size(0, 99)), "dtype": random.pick(*INTEGERS)},
        {"value": random.maybe(random.flag()), "dtype": DataType.BOOL},
    )


@calls("ConstantFill")
def constant(random, op_type):
    string = {"value": random.maybe("text"), "dtype": DataType.STRING}
    arguments = random.pick(string, *[typed_number(random)] * 3)
    return shaped(random, random.shape(0, 3), **arguments)


@calls("ConstantFill")
def constant_from_input(random, op_type):
    dtype, name = random.pick(
        (None, "float32"),
        (DataType.DOUBLE, "float64"),
        (DataType.INT32, "int32"),
        (DataType.BOOL, "bool"),
    )
    return shaped(random, random.shape(), [(9 * random.floats(1)).astype(name)], dtype=dtype)


@calls("DiagonalFill")
def diagonal(random, op_type):
    shape = random.pick(random.shape(2, 2), (random.size(),) * random.size(3, 4))
    return shaped(random, shape, **typed_number(random))


@calls("RangeFill")
def range_fill(random, op_type):
    return shaped(random, random.shape(0, 4))


@calls("Float16ConstantFill")
def half_constant(random, op_type):
    return Call([], {"shape": random.shape(), "value": random.maybe(random.normal())}, seeded=())


GIVEN_TYPES = {
    "": "f",
    "Double": "f",
    "Bool": "?",
    "Int16": "i",
    "Int": "i",
    "Int64": "i",
    "String": "S",
}


@calls(*(f"GivenTensor{name}Fill" for name in GIVEN_TYPES))
def given(random, op_type):
    kind = GIVEN_TYPES[op_type.removeprefix("GivenTensor").removesuffix("Fill")]
    shape = random.shape(0, 3)
    values = 1.5 * random.floats(math.prod(shape)).round()
    return shaped(random, shape, values=values.astype(kind).tolist())


@calls("GivenTensorFill")
def given_with_type(random, op_type):
    name, kind = random.pick(
        ("DOUBLE", "f"), ("BOOL", "?"), ("INT32", "i"), ("INT64", "i"), ("STRING", "S")
    )
    shape = random.shape(0, 3)
    values = random.indices(3, math.prod(shape)).astype(kind).tolist()
    return shaped(random, shape, values=values, dtype=getattr(DataType, name))


@calls("GivenTensorByteStringToUInt8Fill")
def given_bytes(random, op_type):
    shape = random.shape()
    return shaped(random, shape, values=[random.bytes(math.prod(shape))])


@calls("Range")
def from_start_to_stop(random, op_type):
    limits = [
        random.uniform(-9, 9),
        random.uniform(-9, 9),
        random.pick(1, -1) * random.uniform(1, 3),
    ]
    limits = np.round(limits, 1).astype(random.pick("float32", "float64", "int32", "int64"))
    if limits.dtype.kind == "i" and limits[2] < 0:
        # Counting down in integers, Caffe2 has the wrong length unless the step divides the span.
        limits[1] = limits[0] + limits[2] * random.size(-1, 5)
    shape = random.pick((), (1,))
    return Call([each.reshape(shape) for each in limits[: random.size(1, 3)]], seeded=())


@calls("LengthsRangeFill")
def lengths_range(random, op_type):
    return Call([random.indices(5, random.size(0, 6))], seeded=())


# Random values are compared in shape and type. tests/ops/test_math.py checks their spread.
@calls("XavierFill", "MSRAFill")
def scaled_random(random, op_type):
    return shaped(random, random.shape(2, 4), at_random=True)


@calls("GaussianFill")
def gaussian(random, op_type):
    arguments = {"mean": random.maybe(3.0), "std": random.maybe(0.5)}
    return shaped(random, random.shape(0, 4), at_random=True, **arguments)


@calls("UniformFill", "UniformIntFill")
def uniform(random, op_type):
    number = np.int32 if "Int" in op_type else np.float32
    if random.flag():
        bounds = [np.array(random.size(), number) for _ in range(2)]
        return shaped(random, random.shape(), bounds, at_random=bool(bounds[0] < bounds[1]))
    arguments = {"min": random.maybe(number(-3)), "max": random.maybe(number(7))}
    return shaped(random, random.shape(0, 4), at_random=True, **arguments)


@calls("Float16UniformFill")
def half_uniform(random, op_type):
    arguments = {"shape": random.shape(), "min": random.maybe(-3.0), "max": random.maybe(7.0)}
    return Call([], arguments, seeded=(), shape_only=(0,))


@calls("UniqueUniformFill")
def unique_uniform(random, op_type):
    dtype, name = random.pick((None, "int32"), (DataType.INT32, "int32"), (DataType.INT64, "int64"))
    avoid = [np.unique(random.indices(99, random.size(), dtype=name))] * random.flag()
    return shaped(random, random.shape(1, 2), avoid, at_random=True, min=3, max=99, dtype=dtype)
