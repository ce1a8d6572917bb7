"""Operators and seeded random nets that regions are made of, for the tests of both devices."""

import numpy as np
import torch
import torch.nn.functional as F

from brew import core, ops
from tests.support.common import randn

OF_TORCH = "exp expm1 log log1p tanh erf sqrt rsqrt sigmoid floor ceil sign abs relu sin cos"
FUNCTIONS = {name: getattr(torch, name) for name in OF_TORCH.split()} | {
    "softplus": F.softplus,
    "elu": F.elu,
    "leaky_relu": F.leaky_relu,
    "clamp": lambda x: x.clamp(-1, 2),
    "maximum": lambda x: torch.maximum(x, 1 - x),
    "minimum": lambda x: torch.minimum(1 - x, x),
    "masked": lambda x: x.masked_fill((x > 1) | (x <= -1), 3) * (x != 0),
}


@ops.register("X -> Y")
class Apply(ops.Operator):
    pure = True
    function: str

    def run(self, x):
        return FUNCTIONS[self.function](x)


def all_of_float32(count):
    bits = np.random.default_rng(0).integers(2**32, size=5 * count, dtype=np.uint32)
    special = np.float32([0, 1, -1, np.inf, -np.inf, np.nan, 88.7, -103, 1e-45])
    return np.concatenate([bits.view(np.float32), special, 4 * randn(count), 40 * randn(count + 1)])


# All are smooth, since rounding may put a value on the other side of a kink.
UNARY = ["Swish", "Gelu", "Sin", "Erf", "Softsign", "Tanh", "Sigmoid", "Negative", "Softplus"]
BINARY = ["Add", "Sub", "Mul"]


def random_net(random, sizes=(1, 2, 3, 8, 19, 36)):
    """In place and with any `keep`."""
    net, shape = core.Net("random"), tuple(random.choice(sizes, 3).tolist())
    shapes, blobs = {"x": shape, "state": shape}, {}
    blobs |= {name: randn(*shape, seed=at) for at, name in enumerate(shapes)}
    for at in range(random.integers(3, 12)):
        source = list(shapes)[-1] if random.random() < 0.6 else random.choice(list(shapes))
        own, kind = shapes[source], random.integers(8)
        name = source if source != "x" and random.random() < 0.3 and kind < 2 else f"v{at}"
        if kind < 2:
            getattr(net, random.choice(UNARY))(source, name)
        elif kind < 4:
            fitting = [
                n
                for n, s in shapes.items()
                if all(1 in p or p[0] == p[1] for p in zip(s, own, strict=True))
            ]
            other = random.choice(fitting)
            getattr(net, random.choice(BINARY))([source, other], name)
            own = np.broadcast_shapes(own, shapes[other])
        elif kind == 4:
            axes = random.permutation(3)[: random.integers(1, 4)].tolist()
            net.ReduceMean(source, name, axes=axes)
            own = tuple(1 if axis in axes else size for axis, size in enumerate(own))
        elif kind == 5:
            axes = random.permutation(3).tolist()
            net.Transpose(source, name, axes=axes)
            own = tuple(own[axis] for axis in axes)
        elif kind == 6:
            own = tuple(random.permutation(own).tolist())
            net.Reshape(source, [name, f"old{at}"], shape=own)
        else:
            net.LayerNorm(source, name, axis=int(random.integers(1, 3)), epsilon=0.5)
        shapes[name] = own
    loss = net.AveragedLoss(net.Sin(name), "loss")
    grads = net.AddGradientOperators([loss])
    if shapes[name] == shape:
        net.Mul(["state", net.Tanh(name)], "state")
    names = [name for name in shapes if name not in blobs] + list(map(str, grads.values()))
    keep = ["loss", *(name for name in names if random.random() < 0.3)]
    if not net.UsesBlob("state"):
        del blobs["state"]
    return net, blobs, keep if random.random() < 0.7 else None


def masking_net(shape):
    """Truth values that are fed, spread along axes, kept, and read again by a later region."""
    net = core.Net("masking")
    above = net.GT(["x", "limit"], "above", broadcast=1)
    chosen = net.And([above, net.Not("fed", "unfed")], "chosen")
    y = net.Where([chosen, net.Atan(net.Sqr("x")), "x"], "y")
    net.Mul([y, net.Cast("rows", to=core.DataType.FLOAT)], "z")
    blobs = {"x": randn(*shape), "limit": randn(shape[-1], seed=1)}
    blobs |= {"fed": randn(*shape, seed=2) > 0, "rows": randn(shape[0], 1, seed=3) > 0}
    return net, blobs, ["above", "chosen", "z"]
