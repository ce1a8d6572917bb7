"""Operators of the user's own, whose `run` may draw, count or do anything else."""

from collections.abc import Callable

from brew.ops.base import operator
from brew.ops.base.operator import Operator, OperatorClass


def register(signature: str, *names: str) -> Callable[[OperatorClass], OperatorClass]:
    """Class decorator that makes an `Operator` available under its name, or under `names`.

    Nothing is assumed about its `run` unless the class says `pure = True`.
    """

    def decorate(cls: OperatorClass) -> OperatorClass:
        if not any("pure" in vars(each) for each in cls.__mro__ if each is not Operator):
            cls.pure = False
        return operator.register(signature, *names)(cls)

    return decorate
