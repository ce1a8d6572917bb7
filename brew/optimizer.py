"""Optimizers, which append the operators that update a model's parameters."""

from brew.model.optimize import (
    add_weight_decay,
    build_adagrad,
    build_adam,
    build_rms_prop,
    build_sgd,
)
from brew.model.optimizer_base import Optimizer
from brew.model.optimizers import (
    AdagradOptimizer,
    AdamOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    WeightDecayBuilder,
)

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "WeightDecayBuilder",
    "add_weight_decay",
    "build_adagrad",
    "build_adam",
    "build_rms_prop",
    "build_sgd",
]
