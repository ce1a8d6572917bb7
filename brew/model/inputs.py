"""Declaring a model's inputs, and the shapes that stand for them where nothing is fed."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from brew.errors import BlobError, user_line
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.net import Net, ledger_of
from brew.ops.base.spec import type_name
from brew.ops.standard.checks import ExpectShape, declare, listed_inputs
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.tensors import data_type_of


def declare_input(net: Net, name: Blob, shape: Sequence[int | str], dtype: Any) -> BlobReference:
    blob, ledger = BlobReference(ScopedBlobReference(name), net), ledger_of(net)
    if isinstance(shape, str) or not isinstance(shape, Sequence) or not all(map(_is_size, shape)):
        raise BlobError(
            f"The shape of {str(blob)!r} is {shape!r}, but expected a list of numbers and names, "
            "such as ['batch', 3, 32, 32]. A size that varies needs a name."
        )
    if net.BlobIsDefined(blob) and (
        str(blob) in listed_inputs(ledger.proto) or _is_used(blob, net)
    ):
        raise BlobError(f"Net {net.Name()!r} has a blob {str(blob)!r} already. Declare it first.")
    element = np.dtype(type_name(dtype) if isinstance(dtype, torch.dtype) else dtype)
    check = OperatorDef(type="ExpectShape", input=[str(blob)], output=[str(blob)])
    set_arguments(
        check,
        shape=[-1 if isinstance(size, str) else int(size) for size in shape],
        names=[size if isinstance(size, str) else "" for size in shape],
        dtype=data_type_of(np.empty(0, element)),
    )
    ledger.shapes().declare(ExpectShape(check))
    declare(ledger.proto, [check])
    ledger.origins.record(check, user_line())
    ledger.declare_inputs([str(blob)])
    ledger.checks_shapes = True
    return blob


def _is_size(size: Any) -> bool:
    if isinstance(size, str):
        return size.isidentifier()
    return isinstance(size, Integral) and int(size) >= 0


def _is_used(blob: BlobReference, net: Net) -> bool:
    return any(blob in (*op.input, *op.output) for op in ledger_of(net).proto.op)


def example_shapes(net: NetDef, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` has shapes or examples of inputs, and values of named sizes. Other sizes are 1."""
    checks = listed_inputs(net)
    names = {name for check in checks.values() for name in check.varying_axes().values()}
    sizes = {name: x for name, x in given.items() if name in names and isinstance(x, Integral)}
    shapes = {name: x for name, x in given.items() if name not in sizes}
    for name in checks.keys() & shapes.keys():
        shape = getattr(shapes[name], "shape", shapes[name])
        sizes |= {n: shape[at] for at, n in checks[name].varying_axes().items() if at < len(shape)}
    declared = {
        name: [sizes.get(check.names[at], abs(size)) for at, size in enumerate(check.shape or ())]
        for name, check in checks.items()
    }
    return declared | shapes
