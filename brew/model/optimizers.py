"""The optimizers. Keywords that one does not name go to its `LearningRate` operator."""

from typing import Any

from brew.errors import BrewError
from brew.graph.blob import BlobReference, GradientSlice
from brew.graph.net import Net
from brew.model.optimizer_base import Optimizer, constant
from brew.model.parameters import ParameterInfo


class _Scheduled(Optimizer):
    def __init__(self, alpha: float, policy: str, schedule: dict[str, Any]) -> None:
        super().__init__()
        if alpha < 0:
            raise BrewError(f"The learning rate is {alpha}, but optimizers take a positive one.")
        self.alpha, self.policy, self.init_kwargs = alpha, policy, schedule

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the rate of the updates that are added from now on."""
        self.alpha *= scale

    def _rate(
        self, net: Net, param_init_net: Net, sign: int
    ) -> tuple[BlobReference, BlobReference]:
        """Operators that add their step need a negative rate."""
        return self.build_lr(
            net, param_init_net, sign * self.alpha, policy=self.policy, **self.init_kwargs
        )


def _operands(info: ParameterInfo) -> tuple[str, list[Any]]:
    """The prefix of the operator's name, and the inputs that give it the gradient."""
    return (
        ("Sparse", list(info.grad)) if isinstance(info.grad, GradientSlice) else ("", [info.grad])
    )


def _dense_grad(info: ParameterInfo, user: str) -> BlobReference:
    if not isinstance(info.grad, BlobReference):
        raise BrewError(
            f"{user} needs dense gradients, and that of {info.name!r} is sparse. "
            "Pass dense_gradient=True to the Gather that reads it."
        )
    return info.grad


class SgdOptimizer(_Scheduled):
    """Gradient descent. With `momentum` it is Nesterov's unless `nesterov` is false."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, kwargs)
        self.momentum, self.nesterov = momentum, nesterov

    @property
    def base_learning_rate(self) -> float:
        return self.alpha

    @base_learning_rate.setter
    def base_learning_rate(self, rate: float) -> None:
        self.alpha = rate

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        lr, _ = self._rate(net, param_init_net, 1 if self.momentum else -1)
        if not self.momentum:
            one = self._share(constant(param_init_net, "ONE", 1))
            prefix, operands = _operands(param_info)
            update = net.ScatterWeightedSum if prefix else net.WeightedSum
            update([param, one, *operands, lr], param)
            return
        moment = self._state(param_init_net, param, "_momentum")
        arguments = {"momentum": float(self.momentum), "nesterov": self.nesterov}
        if isinstance(grad, GradientSlice):
            inputs = [grad.values, moment, lr, param, grad.indices]
            net.SparseMomentumSGDUpdate(inputs, [grad.values, moment, param], **arguments)
        else:
            net.MomentumSGDUpdate([grad, moment, lr, param], [grad, moment, param], **arguments)


class AdamOptimizer(_Scheduled):
    """Adam, with the learning rate `alpha`."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        *,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, (prefix, grad) = param_info.blob, _operands(param_info)
        lr, iteration = self._rate(net, param_init_net, -1)
        moments = [
            self._state(param_init_net, param, f"_{nth}_moment") for nth in ("first", "second")
        ]
        getattr(net, prefix + "Adam")(
            [param, *moments, *grad, lr, self._share(iteration)],
            [param, *moments],
            beta1=float(self.beta1),
            beta2=float(self.beta2),
            epsilon=float(self.epsilon),
        )


class AdagradOptimizer(_Scheduled):
    """Adagrad, with the learning rate `alpha`."""

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1.0,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        *,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.epsilon, self.decay, self.weight_decay = epsilon, decay, weight_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, (prefix, grad) = param_info.blob, _operands(param_info)
        lr, _ = self._rate(net, param_init_net, -1)
        squares = self._state(param_init_net, param, "_squared_sum")
        getattr(net, prefix + "Adagrad")(
            [param, squares, *grad, lr],
            [param, squares],
            epsilon=float(self.epsilon),
            decay=float(self.decay),
            weight_decay=float(self.weight_decay) or None,
        )


class RmsPropOptimizer(_Scheduled):
    """RMSProp, with the learning rate `alpha`."""

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.decay, self.momentum, self.epsilon = decay, momentum, epsilon

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, _dense_grad(param_info, "RMSProp")
        lr, _ = self._rate(net, param_init_net, 1)
        squares = self._state(param_init_net, param, "_mean_squares")
        moment, step = self._state(param_init_net, param, "_momentum"), param + "_grad_o"
        net.RmsProp(
            [grad, squares, moment, constant(param_init_net, "ONE", 1)],
            [step, squares, moment],
            decay=float(self.decay),
            momentum=float(self.momentum),
            epsilon=float(self.epsilon),
        )
        # As in Caffe2, this also leaves the moment multiplied by the rate.
        net.MomentumSGDUpdate([step, moment, lr, param], [step, moment, param])


class WeightDecayBuilder(Optimizer):
    """Adds `weight_decay` times a parameter to its gradient, for an optimizer that follows."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        one = constant(param_init_net, "ONE", 1)
        add_decay(net, param_info, one, constant(param_init_net, "wd", self.weight_decay))


def add_decay(net: Net, info: ParameterInfo, one: BlobReference, rate: BlobReference) -> None:
    grad = _dense_grad(info, "Weight decay")
    net.WeightedSum([grad, one, info.blob, rate], grad)
