"""Seeing from its bytecode that a `run` is only a formula of its inputs and arguments."""

import dis
import inspect
import math
from collections.abc import Collection
from types import FunctionType

import torch

from brew.ops.base.operator import Operator

_MODULES = (torch, torch.nn.functional, math)
_BUILTINS = frozenset({"abs", "float", "int", "len", "max", "min"})
# No function of torch or math under any of these names draws, keeps state or works in place.
_NAMES = frozenset(
    """
    abs addcmul amax amin ceil clamp clamp_max clamp_min clip cos dtype e elu erf exp expand
    expand_as expm1 flatten floor full_like functional gelu hardsigmoid hardswish hardtanh inf
    leaky_relu log log1p log_softmax masked_fill maximum mean minimum mish movedim ndim neg nn
    numel ones_like permute pi pow reciprocal relu relu6 reshape rsqrt shape sigmoid sign silu sin
    size softmax softplus sqrt square squeeze sum tanh to transpose unflatten unsqueeze view where
    zeros_like
    """.split()  # noqa: SIM905
)
_EFFECTS = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_DEREF", "MAKE_FUNCTION")


def is_formula(cls: type[Operator]) -> bool:
    """False whenever there is any doubt."""
    attributes = (_NAMES - set(dir(cls))) | cls.arguments.keys()
    is_plain = cls.setup is Operator.setup and cls.__init__ is Operator.__init__
    return is_plain and _is_harmless(cls.run, attributes, set())


def _is_harmless(function: object, attributes: Collection[str], seen: set[object]) -> bool:
    """A number from outside is not, since the program may change it between runs."""
    if not isinstance(function, FunctionType):
        return any(function is each for each in _MODULES)
    if function in seen:
        return True
    seen.add(function)
    try:
        outer = inspect.getclosurevars(function)
    except ValueError:  # It names a variable that has no value yet.
        return False
    used = [*outer.nonlocals.values()]
    for step in dis.get_instructions(function):
        if step.opname == "LOAD_GLOBAL":
            if step.argval in function.__globals__ or step.argval not in _BUILTINS:
                used.append(function.__globals__.get(step.argval))
        elif step.opcode in dis.hasname:
            if step.opname not in ("LOAD_ATTR", "LOAD_METHOD") or step.argval not in attributes:
                return False
        elif step.opname in _EFFECTS:
            return False
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    used += [each for each in defaults if not isinstance(each, int | float | None)]
    return all(_is_harmless(each, attributes, seen) for each in used)
