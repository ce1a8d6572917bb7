"""How the files in `cases/` describe a random call of an operator."""

from dataclasses import dataclass, field

import numpy as np

from brew import core
from brew.proto.caffe2_pb2 import NetDef

# For each operator, the functions that draw a call of it.
GENERATORS = {}
# Operators that are not compared, each with the reason.
EXEMPT = {}


def calls(*op_types):
    """Register `generate(random, op_type)`, which returns a `Call`."""

    def register(generate):
        for op_type in op_types:
            GENERATORS.setdefault(op_type, []).append(generate)
        return generate

    return register


@dataclass
class Call:
    # The arrays, which are named in0, in1 and so on.
    inputs: list
    arguments: dict = field(default_factory=dict)
    # A number of fresh names, or the names themselves, such as "in0" to work in place.
    outputs: int | list = 1
    # The positions of the outputs that are given a random gradient.
    seeded: tuple = (0,)
    # The positions of the outputs that are compared in shape and type only, such as random ones.
    shape_only: tuple = ()
    rtol: float = 1e-4
    atol: float = 1e-5

    def net(self, op_type):
        outputs = self.outputs
        if isinstance(outputs, int):
            outputs = [f"out{i}" for i in range(outputs)]
        return NetDef(op=[core.CreateOperator(op_type, self.blobs(), outputs, **self.arguments)])

    def blobs(self):
        return {f"in{i}": np.asarray(array) for i, array in enumerate(self.inputs)}


class Random(np.random.Generator):
    def __init__(self, *seeds):
        super().__init__(np.random.PCG64(seeds))

    def size(self, low=1, high=5):
        return int(self.integers(low, high, endpoint=True))

    def shape(self, fewest=1, most=4):
        return tuple(self.size() for _ in range(self.size(fewest, most)))

    def floats(self, *shape):
        return np.asarray(self.standard_normal(shape), np.float32)

    def between(self, low, high, *shape):
        return np.asarray(self.uniform(low, high, shape), np.float32)

    def indices(self, limit, *shape, dtype=np.int32):
        return np.asarray(self.integers(limit, size=shape), dtype)

    def flag(self):
        return self.size(0, 1)

    def pick(self, *options):
        return options[self.integers(len(options))]

    def maybe(self, value):
        """`value` or None, which leaves an argument at its default."""
        return self.pick(value, None)
