"""How an operator gets a faster kernel than its `run`, in the same way on every device.

A tuner is a function of the operator and its place in a plan: the `Site` of `brew.ops.cpu` or of
`brew.ops.cuda`. Those packages hold the tuners, so an operator knows of no kernel.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

from brew.ops.base.operator import Kernel, Operator
from brew.ops.base.spec import Spec

DeviceKind = Literal["cpu", "cuda"]
Tuner = Callable[..., Kernel | None]
SomeTuner = TypeVar("SomeTuner", bound=Tuner)
# Takes the operator and its inputs' specs, as `infer` does.
Condition = Callable[..., bool]


class _Entry(NamedTuple):
    tuner: Tuner
    when: Condition | None


# By exact class, since a subclass computes something else.
_TUNERS: dict[tuple[DeviceKind, type[Operator]], _Entry] = {}


def tunes(
    device: DeviceKind, *operators: type[Operator], when: Condition | None = None
) -> Callable[[SomeTuner], SomeTuner]:
    """Register `tuner(operator, site)` for the cases that `when` admits.

    Passes go by `when`. A tuner may still do nothing and return None, and then `run` is used.
    """

    def register(tuner: SomeTuner) -> SomeTuner:
        _TUNERS.update({(device, operator): _Entry(tuner, when) for operator in operators})
        return tuner

    return register


def has_tuner(device: DeviceKind, operator: Operator) -> bool:
    """For any case of this operator."""
    return (device, type(operator)) in _TUNERS


def tuner_of(device: DeviceKind, operator: Operator, inputs: Sequence[Spec]) -> Tuner | None:
    """`inputs` has one spec for each input that is given."""
    entry = _TUNERS.get((device, type(operator)))
    if entry is None or (entry.when and not entry.when(operator, *operator.spread(inputs))):
        return None
    return entry.tuner
