"""Regularizers, which add a penalty to the loss or constrain a parameter after its update.

```python
penalty = L2Norm(1e-4)(model.net, model.param_init_net, weight, by=RegularizationBy.ON_LOSS)
model.AddGradientOperators([loss, penalty])
```
"""

from brew.model.regularizer_base import RegularizationBy, Regularizer
from brew.model.regularizers import (
    BoundedGradientProjection,
    ConstantNorm,
    ElasticNet,
    ElasticNetL1NormTrimmed,
    GroupL1Norm,
    L0ApproxNorm,
    L1Norm,
    L1NormTrimmed,
    L2Norm,
    LogBarrier,
    LpNorm,
    MaxNorm,
    SparseL1Norm,
    SparseL2Norm,
    SparseLpNorm,
)

__all__ = [
    "BoundedGradientProjection",
    "ConstantNorm",
    "ElasticNet",
    "ElasticNetL1NormTrimmed",
    "GroupL1Norm",
    "L0ApproxNorm",
    "L1Norm",
    "L1NormTrimmed",
    "L2Norm",
    "LogBarrier",
    "LpNorm",
    "MaxNorm",
    "RegularizationBy",
    "Regularizer",
    "SparseL1Norm",
    "SparseL2Norm",
    "SparseLpNorm",
]
