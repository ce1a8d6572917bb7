"""Random tensors of every element type, and random segments, for the files in `cases/`."""

import numpy as np

from tests.differential.call import Call

NUMBERS = (np.float32, np.float64, np.int32, np.int64)
ANY = (*NUMBERS, np.float16, np.bool_, np.uint8, np.int8, np.int16, np.uint16, "S4")


def tensor(random, shape, types=ANY):
    """Half of them are float32, where that is among `types`, so that gradients are drawn too."""
    dtype = np.dtype(np.float32 if np.float32 in types and random.flag() else random.pick(*types))
    if dtype.kind == "f":
        return random.floats(*shape).astype(dtype)
    return random.indices(2 if dtype.kind == "b" else 100, *shape).astype(dtype)


def another(random, like, shape):
    return tensor(random, shape, [like.dtype])


def moved(inputs, arguments=None, outputs=1, seeded=(0,)):
    """A call that has a gradient only if it moves float32."""
    floats = any(np.asarray(x).dtype == np.float32 for x in inputs)
    return Call(inputs, arguments or {}, outputs, seeded if floats else ())


def integer_type(random):
    return random.pick(np.int32, np.int64)


def lengths(random, least=0, dtype=np.int32):
    """Some may be empty, but not all."""
    drawn = random.indices(4, random.size(), dtype=dtype) + least
    drawn[random.integers(len(drawn))] += 1
    return drawn


def any_axis(random, ndim):
    return random.size(-ndim, ndim - 1)
