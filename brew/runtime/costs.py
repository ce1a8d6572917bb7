"""What a blob takes up, and what one operator costs."""

from collections.abc import Iterable

import numpy as np

from brew.errors import OperatorError
from brew.graph.blob import Blob, blob_name
from brew.ops.base.operator import instantiate
from brew.ops.base.provenance import blamed_on
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.flops import count_all_flops
from brew.plan.interpreter import check_and_run
from brew.proto.caffe2_pb2 import OperatorDef
from brew.runtime.current import current_workspace
from brew.runtime.store import Workspace


def blob_bytes(workspace: Workspace, name: str) -> int:
    if name in workspace.blobs and not workspace.has_value(name):
        return 0
    blob = workspace.read(name)
    text = sum(map(len, blob.flat)) if isinstance(blob, np.ndarray) else 0
    return getattr(blob, "nbytes", 0) + text


def GetOperatorCost(op: OperatorDef | bytes, input_blobs: Iterable[Blob]) -> tuple[int, int, int]:
    """An operator's arithmetic, and the bytes that it writes and reads, on these blobs."""
    definition = OperatorDef.FromString(op) if isinstance(op, bytes) else op
    with blamed_on(definition, None):
        operator = instantiate(definition)
        blobs = [current_workspace().read(blob_name(name)) for name in input_blobs]
        inputs = list(map(Spec.of, blobs))
        try:
            outputs = operator.output_specs(inputs)
        except ShapeUnknown:
            if operator.stands_alone:
                raise OperatorError("its cost cannot be known without running it.") from None
            outputs = list(map(Spec.of, check_and_run(operator, blobs)))
    written, read = (sum(x.nbytes for x in specs if not x.opaque) for specs in (outputs, inputs))
    return count_all_flops(operator, inputs, outputs), written, read
