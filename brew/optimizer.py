"""Optimizers, which append the operators that update a model's parameters."""

import numpy as _np

from brew import workspace as _workspace
from brew.model.optimizers.adaptive import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    DecayAdagradOptimizer,
    RmsPropOptimizer,
)
from brew.model.optimizers.base import AuxOptimizerParams, Optimizer, reset_optimizer_instance_count
from brew.model.optimizers.builders import (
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
from brew.model.optimizers.descent import (
    FP16SgdOptimizer,
    MultiPrecisionSgdOptimizer,
    SgdOptimizer,
)
from brew.model.optimizers.ftrl import FtrlOptimizer, GFtrlOptimizer
from brew.model.optimizers.optimize import add_weight_decay, get_param_device
from brew.model.optimizers.self_tuning import StormOptimizer, WngradOptimizer, YellowFinOptimizer
from brew.model.optimizers.weight_decay import WeightDecayBuilder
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
