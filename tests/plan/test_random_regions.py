"""Seeded random nets of the operators that regions are made of, in place and with any `keep`."""

import numpy as np
import pytest

from brew import core
from tests.support.common import assert_plan_matches_interpreter, randn

# All are smooth, since rounding may put a value on the other side of a kink.
UNARY = ["Swish", "Gelu", "Sin", "Erf", "Softsign", "Tanh", "Sigmoid", "Negative", "Softplus"]
BINARY = ["Add", "Sub", "Mul"]


def random_net(random):
    net, shape = core.Net("random"), tuple(random.choice([1, 2, 3, 8, 19, 36], 3).tolist())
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
    return net, blobs, keep if random.random() < 0.7 else None


@pytest.mark.parametrize("seed", range(60))
def test_plan_matches_interpreter(seed):
    net, blobs, keep = random_net(np.random.default_rng(seed))
    if not net.UsesBlob("state"):
        del blobs["state"]
    assert_plan_matches_interpreter(net, blobs, runs=2, keep=keep)
