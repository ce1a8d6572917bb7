"""Weight decay as a term of the gradient: from `add_weight_decay`, or an optimizer's keyword."""

from dataclasses import dataclass

from brew.errors import BrewError
from brew.graph.blob import BlobReference
from brew.graph.net import Net, definition_of, writer
from brew.model.helper import ModelHelper
from brew.model.optimizers.base import (
    Optimizer,
    constant,
    dense_grad,
    refuse_to_follow,
    update_position,
    values_of,
)
from brew.model.parameters import ParameterInfo, ParameterTags


class WeightDecayBuilder(Optimizer):
    """Adds `weight_decay` times a parameter to its gradient, for an optimizer that follows."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        _refuse_late_decay(net, param_info)
        Decay.on_device(param_init_net, self.weight_decay).add(net, param_info)


@dataclass
class Decay:
    """A rate of weight decay, and the blobs that hold it and the number 1."""

    value: float
    one: BlobReference
    rate: BlobReference

    @classmethod
    def on_device(cls, init: Net, value: float) -> "Decay":
        return cls(value, constant(init, "ONE", 1), constant(init, "wd", value))

    def add(self, net: Net, info: ParameterInfo) -> None:
        grad = dense_grad(info, "add_weight_decay, unlike an optimizer's weight_decay,")
        net.WeightedSum([grad, self.one, info.blob, self.rate], grad)
        net.add_attribute(f"weight decay of {info.name}", self.value)


def decay_to_add(net: Net, info: ParameterInfo, weight_decay: float) -> float:
    """What an optimizer's `weight_decay` leaves to do for one parameter.

    Scripts give one rate both ways, since in Caffe2 only `add_weight_decay` had any effect.
    """
    if not weight_decay or ParameterTags.BIAS in info.tags:
        return 0.0
    added = sum(net.get_attributes(f"weight decay of {info.name}"))
    if added and added != weight_decay:
        raise BrewError(
            f"{info.name!r} has a weight decay of {added} from add_weight_decay, and the optimizer "
            f"has weight_decay={weight_decay}. Give only one of them."
        )
    return 0.0 if added else float(weight_decay)


def decayed_weights(model: ModelHelper, scope: str = "") -> list[ParameterInfo]:
    """Those that `add_weight_decay` is for. It refuses where it would have no effect."""
    rows = model.GetOptimizationParamInfo(model.GetParams(scope))
    weights = [info for info in rows if ParameterTags.WEIGHT in info.tags]
    if not weights and (others := [i.name for i in rows if ParameterTags.BIAS not in i.tags]):
        raise BrewError(
            f"add_weight_decay is for model.weights, and no trained parameter is among them. Add "
            f"those to decay, such as {others[0]!r}, or pass weight_decay to the optimizer."
        )
    for info in weights:
        _refuse_late_decay(model.net, info)
    return weights


def _refuse_late_decay(net: Net, info: ParameterInfo) -> None:
    refuse_to_follow(
        net,
        update_position(net, info),
        f"The net already updates {info.name!r}, so weight decay would have no effect. "
        "Add it before the optimizer.",
    )
    last = writer(net, values_of(info))
    if last and last.type == "WeightedSum" and last.input[::2] == [last.output[0], info.name]:
        message = f"The net already decays {info.name!r}, and would do so twice."
        refuse_to_follow(net, list(definition_of(net).op).index(last), message)
