"""What an init net puts into each blob, told without running it."""

import hashlib
import math
from collections.abc import Container
from contextlib import suppress

from brew.errors import OperatorError
from brew.graph.inference import infer_outputs
from brew.ops.base.operator import instantiate
from brew.ops.base.spec import Spec
from brew.ops.training.collective import is_collective
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

_RANDOM = frozenset({"GaussianFill", "MSRAFill", "UniformFill", "UniformIntFill", "XavierFill"})


def filled_specs(init: NetDef) -> dict[str, Spec]:
    """The shapes and types that can be told."""
    specs: dict[str, Spec] = {}
    for definition in init.op:
        # What is wrong with it is reported when it runs.
        with suppress(OperatorError):
            infer_outputs(instantiate(definition), specs, set())
    return specs


def fill_digests(init: NetDef, parameters: Container[str] = ()) -> dict[str, bytes]:
    """By blob, a value that two nets share if they fill it alike, on whatever device."""
    digests: dict[str, bytes] = {}
    for op in init.op:
        names = [name for name in op.output if name not in parameters]
        if names and not is_collective(op):
            arguments = sorted(op.arg, key=lambda argument: argument.name)
            recipe = OperatorDef(type=op.type, arg=arguments)
            if op.type in _RANDOM:
                # One draw is as good as another.
                recipe = OperatorDef(arg=[each for each in arguments if each.name == "shape"])
            inputs = b"".join(digests.get(name, name.encode()) for name in op.input)
            digest = hashlib.sha256(recipe.SerializeToString() + inputs).digest()
            digests |= dict.fromkeys(names, digest)
    return digests


def infinite_fills(init: NetDef) -> set[str]:
    """The blobs that may hold infinities by design, such as a mask or a running minimum."""
    found: set[str] = set()
    for op in init.op:
        numbers = (number for argument in op.arg for number in (argument.f, *argument.floats))
        # A fill takes only the shape of its input.
        inherits = not op.type.endswith("Fill") and not found.isdisjoint(op.input)
        if inherits or any(map(math.isinf, numbers)):
            found.update(op.output)
    return found
