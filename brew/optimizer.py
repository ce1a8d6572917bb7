"""Optimizers, which append the operators that update a model's parameters."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from brew import workspace
from brew.graph.blob import Blob
from brew.model.helper import ModelHelper
from brew.model.optimizers.adaptive import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    AdamWOptimizer,
    DecayAdagradOptimizer,
    RmsPropOptimizer,
)
from brew.model.optimizers.base import AuxOptimizerParams, Optimizer, reset_optimizer_instance_count
from brew.model.optimizers.descent import (
    FP16SgdOptimizer,
    MultiPrecisionSgdOptimizer,
    SgdOptimizer,
)
from brew.model.optimizers.ftrl import FtrlOptimizer, GFtrlOptimizer
from brew.model.optimizers.optimize import (
    SomeOptimizer,
    add_weight_decay,
    get_param_device,
    optimize,
)
from brew.model.optimizers.self_tuning import StormOptimizer, WngradOptimizer, YellowFinOptimizer
from brew.model.optimizers.weight_decay import WeightDecayBuilder
from brew.model.options import FOR_THE_MODEL
from brew.proto.tensors import Array

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AdamWOptimizer",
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
    "build_adamw",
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


def _built(
    model: ModelHelper, kind: Callable[..., SomeOptimizer], /, *rate: float, **kwargs: Any
) -> SomeOptimizer:
    shared = {name: kwargs.pop(name) for name in FOR_THE_MODEL if name in kwargs}
    return optimize(model, kind(*rate, **kwargs), **shared)


def build_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> SgdOptimizer:
    """Append an update of every trained parameter by gradient descent.

    Args:
        model: A model that has its gradient operators.
        base_learning_rate: The rate, before `policy` is applied.
        max_gradient_norm: When the norm of all gradients together is larger, they are scaled
            down to it.
        allow_lr_injection: Also multiply the rate by the blob `lr_injection`, which can be fed.
        **kwargs: `momentum`, `nesterov`, `lars` and `sparse_dedup_aggregator`; `weight_decay`,
            times which each parameter but the biases is added to its gradient; `policy` and its
            arguments, such as `policy="step", stepsize=1000, gamma=0.1`. Every builder also takes
            `parameters`, names or patterns of those to update; `rates`, a rate for each pattern;
            and `accumulate`, the number of runs whose mean gradient makes one update. Any other
            is an error.
    """
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, SgdOptimizer, base_learning_rate, **kwargs)


def build_adam(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdamOptimizer:
    """Like `build_sgd`, with Adam: `beta1`, `beta2` and `epsilon`."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, AdamOptimizer, base_learning_rate, **kwargs)


def build_adamw(model: ModelHelper, base_learning_rate: float, **kwargs: Any) -> AdamWOptimizer:
    """Like `build_adam`, with the numbers of `torch.optim.AdamW`.

    `weight_decay` is 0.01 unless given, and applies to `model.weights`. `lazy=True` moves only
    those rows of an embedding that the batch has used.
    """
    return _built(model, AdamWOptimizer, base_learning_rate, **kwargs)


def build_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdagradOptimizer:
    """Like `build_sgd`, with Adagrad: `epsilon` and `decay`. `parameters` picks some to update."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, AdagradOptimizer, base_learning_rate, parameters=parameters, **kwargs)


def build_rms_prop(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> RmsPropOptimizer:
    """Like `build_sgd`, with RMSProp: `decay`, `momentum` and `epsilon`."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, RmsPropOptimizer, base_learning_rate, **kwargs)


def build_multi_precision_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> MultiPrecisionSgdOptimizer:
    """Like `build_sgd`, but a float16 parameter is updated through its float32 copy."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, MultiPrecisionSgdOptimizer, base_learning_rate, **kwargs)


def build_decay_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> DecayAdagradOptimizer:
    """Like `build_sgd`, with the options of `DecayAdagradOptimizer`."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, DecayAdagradOptimizer, base_learning_rate, **kwargs)


def build_adadelta(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdadeltaOptimizer:
    """Like `build_adagrad`, with the options of `AdadeltaOptimizer`."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, AdadeltaOptimizer, base_learning_rate, parameters=parameters, **kwargs)


def build_wngrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> WngradOptimizer:
    """Like `build_adagrad`, with the options of `WngradOptimizer`."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, WngradOptimizer, base_learning_rate, parameters=parameters, **kwargs)


def build_storm(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> StormOptimizer:
    """Like `build_adagrad`, with the options of `StormOptimizer`."""
    kwargs |= {"max_gradient_norm": max_gradient_norm, "allow_lr_injection": allow_lr_injection}
    return _built(model, StormOptimizer, base_learning_rate, parameters=parameters, **kwargs)


def build_fp16_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    *,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> FP16SgdOptimizer:
    """Update every trained parameter with an `FP16SgdOptimizer`."""
    return _built(
        model, FP16SgdOptimizer, base_learning_rate, max_gradient_norm=max_gradient_norm, **kwargs
    )


def build_yellowfin(
    model: ModelHelper,
    base_learning_rate: float = 0.1,
    *,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> YellowFinOptimizer:
    """Update every trained parameter with a `YellowFinOptimizer`."""
    return _built(
        model, YellowFinOptimizer, base_learning_rate, max_gradient_norm=max_gradient_norm, **kwargs
    )


def build_ftrl(
    model: ModelHelper,
    engine: str = "SIMD",
    *,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> FtrlOptimizer:
    """Update every trained parameter with an `FtrlOptimizer`."""
    return _built(
        model, FtrlOptimizer, engine=engine, max_gradient_norm=max_gradient_norm, **kwargs
    )


def build_gftrl(
    model: ModelHelper, engine: str = "", *, max_gradient_norm: float | None = None, **kwargs: Any
) -> GFtrlOptimizer:
    """Update every trained parameter with a `GFtrlOptimizer`."""
    return _built(
        model, GFtrlOptimizer, engine=engine, max_gradient_norm=max_gradient_norm, **kwargs
    )


def get_lr_injection() -> Array:
    """The factor that `allow_lr_injection=True` has put on the learning rate."""
    return workspace.FetchBlob("lr_injection")


def set_lr_injection(lr_injection_value: float) -> None:
    """Change that factor, for the runs that follow."""
    workspace.FeedBlob("lr_injection", np.array([lr_injection_value], np.float32).reshape(1))
