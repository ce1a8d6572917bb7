import numpy as np

from brew.core import DataType
from tests.differential.call import EXEMPT, Call, calls

for name in ("CopyCPUToGPU", "CopyGPUToCPU"):
    EXEMPT[name] = "Caffe2 runs it only on a GPU"
EXEMPT["Free"] = "it leaves no value to compare"
EXEMPT["ZerosLike"] = EXEMPT["FollowAlias"] = "Caffe2 has no such operator"

# Caffe2 casts neither from nor to float16 on the CPU.
TYPES = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "BOOL": "bool",
    **{name.upper(): name for name in ["uint8", "int8", "uint16", "int16", "int32", "int64"]},
}


def of_type(random, dtype, fewest=1):
    """Not a scalar by default, since Caffe2's EnsureDense refuses one."""
    return random.between(-100 * ("uint" not in dtype), 100, *random.shape(fewest, 3)).astype(dtype)


@calls("Cast")
def cast(random, op_type):
    to, x = random.pick(None, "STRING", *TYPES), of_type(random, random.pick(*TYPES.values()), 0)
    if to and "UINT" in to and x.dtype.kind == "f":
        # C leaves the result for a negative float undefined.
        x = np.abs(x)
    return Call([x], {"to": to and random.pick(getattr(DataType, to), to.lower())}, seeded=())


@calls("Cast")
def cast_with_gradient(random, op_type):
    source, to = (random.pick("FLOAT", "DOUBLE") for _ in range(2))
    arguments = {"from_type": getattr(DataType, source), "to": getattr(DataType, to)}
    return Call([of_type(random, TYPES[source], fewest=0)], arguments)


@calls("FloatToHalf")
def to_half(random, op_type):
    x = random.floats(*random.shape()) * random.pick(1e-6, 1, 1e5)
    return Call([x], {"clip": random.maybe(random.flag())})


@calls("HalfToFloat")
def from_half(random, op_type):
    return Call([of_type(random, "float16")])


@calls("Copy", "Alias", "EnsureDense", "NanCheck")
def with_gradient(random, op_type):
    return Call([of_type(random, "float32")])


@calls("Copy", "Alias", "EnsureDense", "StopGradient", "CopyFromCPUInput", "EnsureCPUOutput")
def of_any_type(random, op_type):
    return Call([of_type(random, random.pick("S", "float16", *TYPES.values()))], seeded=())


@calls("CopyOnDeviceLike")
def on_device_like(random, op_type):
    return Call([of_type(random, random.pick(*TYPES.values())), random.floats(2)], seeded=())
