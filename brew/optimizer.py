"""Optimizers, which append the operators that update a model's parameters."""

import numpy as _np

from brew import workspace as _workspace
from brew.model.adaptive_optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    DecayAdagradOptimizer,
    RmsPropOptimizer,
)
from brew.model.builders import (
    build_adadelta,
    build_adagrad,
    build_adam,
    build_decay_adagrad,
    build_fp16_sgd,
    build_ftrl,
    build_gftrl,
    build_multi_precision_sgd,
    build_rms_prop,
    build_sgd,
    build_storm,
    build_wngrad,
    build_yellowfin,
)
from brew.model.optimize import add_weight_decay, get_param_device
from brew.model.optimizer_base import AuxOptimizerParams, Optimizer, reset_optimizer_instance_count
from brew.model.optimizers import (
    FP16SgdOptimizer,
    MultiPrecisionSgdOptimizer,
    SgdOptimizer,
)
from brew.model.weight_decay import WeightDecayBuilder
from brew.model.whole_parameter_optimizers import (
    FtrlOptimizer,
    GFtrlOptimizer,
    StormOptimizer,
    WngradOptimizer,
    YellowFinOptimizer,
)
from brew.proto.tensors import Array as _Array

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AuxOptimizerParams",
    "DecayAdagradOptimizer",
    "FP16SgdOptimizer",
    "FtrlOptimizer",
    "GFtrlOptimizer",
    "MultiPrecisionSgdOptimizer",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "StormOptimizer",
    "WeightDecayBuilder",
    "WngradOptimizer",
    "YellowFinOptimizer",
    "add_weight_decay",
    "build_adadelta",
    "build_adagrad",
    "build_adam",
    "build_decay_adagrad",
    "build_fp16_sgd",
    "build_ftrl",
    "build_gftrl",
    "build_multi_precision_sgd",
    "build_rms_prop",
    "build_sgd",
    "build_storm",
    "build_wngrad",
    "build_yellowfin",
    "get_lr_injection",
    "get_param_device",
    "reset_optimizer_instance_count",
    "set_lr_injection",
]


def get_lr_injection() -> _Array:
    """The factor that `allow_lr_injection=True` has put on the learning rate."""
    return _workspace.FetchBlob("lr_injection")


def set_lr_injection(lr_injection_value: float) -> None:
    """Change that factor, for the runs that follow."""
    _workspace.FeedBlob("lr_injection", _np.array([lr_injection_value], _np.float32).reshape(1))
