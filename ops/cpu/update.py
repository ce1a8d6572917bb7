"""Optimizer steps on flat arrays: one pass over memory each, in place."""

import numpy as np

from brew.ops.cpu.launch import kernel, prange
from brew.proto.tensors import Array

ONE = np.float32(1)


@kernel
def weighted_sum(x: Array, x_weight: float, y: Array, y_weight: float) -> None:
    a, b = np.float32(x_weight), np.float32(y_weight)
    for i in prange(x.size):
        x[i] = a * x[i] + b * y[i]


@kernel
def momentum_sgd(
    grad: Array,
    moment: Array,
    param: Array,
    rate: float,
    momentum: float,
    nesterov: bool,
    keep_step: bool,
) -> None:
    """With `keep_step`, the step that was taken replaces `grad`."""
    lr, decay = np.float32(rate), np.float32(momentum)
    for i in prange(param.size):
        old = moment[i]
        new = decay * old + lr * grad[i]
        step = (ONE + decay) * new - decay * old if nesterov else new
        moment[i] = new
        param[i] -= step
        if keep_step:
            grad[i] = step


@kernel
def adam(
    param: Array,
    first: Array,
    second: Array,
    grad: Array,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """`rate` includes the bias correction."""
    lr, b1, b2, eps = np.float32(rate), np.float32(beta1), np.float32(beta2), np.float32(epsilon)
    for i in prange(param.size):
        g = grad[i]
        m = b1 * first[i] + (ONE - b1) * g
        v = b2 * second[i] + (ONE - b2) * g * g
        first[i], second[i] = m, v
        param[i] += lr * m / (np.sqrt(v) + eps)


@kernel
def adagrad(
    param: Array,
    squares: Array,
    grad: Array,
    rate: float,
    decay: float,
    epsilon: float,
    weight_decay: float,
) -> None:
    lr, keep, eps, pull = (
        np.float32(rate),
        np.float32(decay),
        np.float32(epsilon),
        np.float32(weight_decay),
    )
    for i in prange(param.size):
        g = grad[i] + pull * param[i]
        total = keep * squares[i] + g * g
        squares[i] = total
        param[i] += lr * g / (np.sqrt(total) + eps)


@kernel
def rms_prop(
    grad: Array,
    squares: Array,
    moment: Array,
    step: Array,
    rate: float,
    decay: float,
    momentum: float,
    epsilon: float,
) -> None:
    lr, keep, carry, eps = (
        np.float32(rate),
        np.float32(decay),
        np.float32(momentum),
        np.float32(epsilon),
    )
    for i in prange(grad.size):
        g = grad[i]
        mean = squares[i] + (ONE - keep) * (g * g - squares[i])
        new = carry * moment[i] + lr * g / np.sqrt(eps + mean)
        squares[i], moment[i], step[i] = mean, new, new
