"""The check that stops a run at a loss which is not finite, before any update."""

import math
from typing import Any

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Operator
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec
from brew.ops.devices.replay import needs_host
from brew.proto.caffe2_pb2 import OperatorDef


class ExpectFinite(Operator):
    """It adds its input's name to `failed` before it raises."""

    signature = Signature.parse("X:tensor -> ")
    pure = False

    def __init__(self, name: str, failed: list[str]) -> None:
        super().__init__(OperatorDef(type="ExpectFinite", input=[name]))
        self.failed = failed

    def infer(self, x: Spec) -> list[Spec]:
        return []

    def run(self, x: Tensor) -> list[Any]:
        needs_host("a loss is checked on the host")
        if not (math.isfinite(x.item()) if x.numel() == 1 else x.isfinite().all()):
            self.failed.append(self.input_names[0])
            raise OperatorError("it is not finite.")
        return []
