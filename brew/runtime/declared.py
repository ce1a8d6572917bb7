"""Checking what is fed against what `model.input` has declared."""

from collections.abc import Container
from typing import Any

import torch

from brew.errors import BlobError, OperatorError
from brew.ops.base.operator import Blobs
from brew.ops.base.provenance import Origins
from brew.ops.base.spec import Spec
from brew.ops.standard.checks import listed_inputs
from brew.proto.caffe2_pb2 import NetDef


class DeclaredInputs:
    def __init__(self, net: NetDef, origins: Origins, read: Container[str]) -> None:
        self._checks = {name: check for name, check in listed_inputs(net).items() if name in read}
        lines = origins.of(check.definition for check in self._checks.values())
        self._lines = dict(zip(self._checks, lines, strict=True))
        self._passed: list[Any] = []

    def check(self, blobs: Blobs) -> None:
        if not self._checks:
            return
        fed = {n: x for n in self._checks if isinstance(x := blobs.get(n), torch.Tensor)}
        if (seen := [(name, x.shape, x.dtype) for name, x in fed.items()]) == self._passed:
            return
        sizes: dict[str, tuple[int, str]] = {}
        for name, blob in fed.items():
            check, x = self._checks[name], Spec.of(blob, f"The input {name!r}")
            try:
                check.infer(x)
                for axis, size in check.varying_axes().items():
                    value, source = sizes.setdefault(size, (x.shape[axis], name))
                    if value != x.shape[axis]:
                        x.fail(f"{size} to be {value}, as it is in {source!r}")
            except OperatorError as error:
                line = self._lines[name]
                raise BlobError(f"{error}" + f"\n  declared at {line}" * bool(line)) from None
        self._passed = seen
