"""The options of optimizers and regularizers: checking them, and passing them on."""

import inspect
from collections.abc import Mapping
from typing import Any

from brew.errors import BrewError, did_you_mean
from brew.ops.base.arguments import IGNORED
from brew.ops.training.schedule import LearningRate

# Every builder takes these, and no optimizer sees them.
FOR_THE_MODEL = ("parameters", "max_gradient_norm", "allow_lr_injection", "accumulate", "rates")
# These reach the `LearningRate` operator and are no part of its schedule.
_INERT = IGNORED | {"engine", "name", "device_option", "iter_val", "learning_rate_blob"}


def check_option(name: str, value: Any, holds: bool, expected: str) -> None:
    if not holds:
        raise BrewError(f"{name} is {value!r}, but expected {expected}.")


def expect_unset(name: str, value: Any, applies_to: str, param: str) -> None:
    """For an option that some parameters of a model can take, and this one cannot."""
    if value:
        raise BrewError(
            f"{name} applies only to {applies_to}, and so not to {param!r}. Give those parameters "
            "an optimizer of their own, with model.get_param_info(param).optimizer = ..."
        )


def checked_policy(owner: object, policy: str | None, keywords: Mapping[str, Any]) -> str:
    """The policy of an optimizer whose remaining `keywords` are all to be its schedule's."""
    given = [name for name, value in keywords.items() if value is not None and name not in _INERT]
    for name in given:
        if name not in LearningRate.ignored_arguments or name == "base_lr":
            known = [*inspect.signature(type(owner)).parameters, "weight_decay", *FOR_THE_MODEL]
            hint = did_you_mean(name, [*known, *LearningRate.arguments])
            hint = " Give beta1 and beta2." if name == "betas" else hint
            raise BrewError(f"{type(owner).__name__} has no option {name!r}.{hint}")
    if policy is None and given:
        raise BrewError(
            f"Only a schedule reads {', '.join(given)}, and there is no policy. "
            "Choose one, such as policy='step', or policy='fixed' to switch the schedule off."
        )
    return "fixed" if policy is None else policy


def refuse_if_set(**options: Any) -> None:
    for name, value in options.items():
        check_option(
            name, value, not value, "None: open-source Caffe2 has no operator for it either"
        )


def floats_of(owner: object, *names: str) -> dict[str, Any]:
    """Attributes as an operator's float arguments."""
    return {name: float(getattr(owner, name)) for name in names}


def positive(name: str, value: float) -> float:
    check_option(name, value, value > 0, "a positive number")
    return value


def not_negative(name: str, value: float) -> float:
    check_option(name, value, value >= 0, "0 or more")
    return value
