"""Sparse updates with no native kernel, which still must not copy their tables.

Their ids may be empty, or have a shape that only the run can tell, as those of `Unique` do.
"""

from typing import Any, TypeGuard

from torch import Tensor

from brew.ops.base.operator import CPU, Kernel, Operator
from brew.ops.base.spec import Spec
from brew.ops.base.storage import kernel_arguments
from brew.ops.training.sparse_update import RowUpdate
from brew.plan.cpu.site import PlanSite


def updates_rows(operator: Operator) -> TypeGuard[RowUpdate]:
    """A user's subclass with a `run` of its own does not count."""
    return type(operator).run is RowUpdate.run and operator.device == CPU


def updating_in_place(operator: RowUpdate, site: PlanSite) -> Kernel:
    copied = {i for output, i in enumerate(operator.updated) if not site.in_place(i, output)}
    planned = site.outputs

    def kernel(*inputs: Any) -> list[Tensor]:
        specs = planned or operator.output_specs([Spec.of(blob) for blob in inputs])
        arguments = enumerate(kernel_arguments(operator, inputs))
        results = operator.in_place(*(x.clone() if i in copied else x for i, x in arguments))
        return [result.to(spec.dtype) for result, spec in zip(results, specs, strict=False)]

    return kernel
