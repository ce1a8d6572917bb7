"""Arguments that an operator is given and does not read.

Caffe2 passes over them in silence. When an operator is added, one that was meant to matter is
applied or refused. A net that arrives whole was trained without them, so it stays as it is.
"""

import difflib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from brew.errors import OperatorError, warn
from brew.ops.base.arguments import IGNORED
from brew.ops.base.operator import (
    TAPED_INPUTS,
    Operator,
    is_registered,
    operator_class,
    registered_operators,
)
from brew.proto.arguments import argument_value, set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import all_nets

# What other libraries call an argument, where that is too unlike its name to pass for a slip.
_SYNONYMS = {
    "adj": ("output_padding",),
    "alpha": ("negative_slope", "slope"),
    "axes": ("dim", "dims", "perm"),
    "axis": ("dim",),
    "dilation": ("dilation_rate",),
    "epsilon": ("eps",),
    "group": ("num_group", "num_groups"),
    "kernel": ("kernel_size", "ksize", "pool_size"),
    "kernels": ("kernel_shape",),
    "no_bias": ("bias", "use_bias", "bias_term"),
    "order": ("data_format",),
    "pad": ("padding", "paddings"),
    "ratio": ("p", "rate", "prob", "keep_prob", "drop_ratio", "dropout_ratio"),
    "std": ("stddev", "stdev", "sigma"),
    "top_k": ("k",),
}
# These say the opposite of the argument that they stand for.
_OPPOSITES = frozenset({*_SYNONYMS["no_bias"], "keep_prob"})
# The Caffe2 model of DLRM gives these to Adagrad, and trains without them.
_NO_SLIPS = frozenset({"decay_", "weight_decay_"})
_MOST_LISTED = 5


class Selective(Operator):
    """Base of operators that read some of their arguments only in the company of others."""

    @classmethod
    def spelt_out(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The changes that make what is given count, in Caffe2 too. None removes an argument."""
        return {}

    def passed_over(self) -> Iterable[str]:
        """A sentence about each setting that it leaves out."""
        raise NotImplementedError


def likely_meant(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is a near miss of."""
    spellings = {each.lower(): each for each in known if each != name}
    letters = sorted(name.lower())
    alike = [each for each in spellings if name in _SYNONYMS.get(each, ())]
    alike += difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.75)
    alike += [each for each in spellings if sorted(each) == letters]
    return spellings[alike[0]] if alike and name not in _NO_SLIPS else None


def _is_redundant(name: str, value: Any, in_effect: Any) -> bool:
    """Whether a near miss asks for just what happens anyway, and so misleads nobody."""
    if name in _OPPOSITES:
        return isinstance(value, int | float) and abs(1 - value - (in_effect or 0)) < 1e-6
    return bool(np.array_equal(value, in_effect))


def is_an_argument(name: str) -> bool:
    """Whether any operator takes it."""
    classes = map(operator_class, registered_operators())
    return name in IGNORED or any(name in each.arguments for each in classes)


def _strangers(definition: OperatorDef) -> Iterator[tuple[str, bool]]:
    """A sentence about each argument that the operator lacks, and whether a setting is lost."""
    if not is_registered(definition.type) or operator_class(definition.type).takes_any_argument:
        return
    cls, given = operator_class(definition.type), {each.name: each for each in definition.arg}
    for name, argument in given.items():
        if name in cls.arguments or name in IGNORED or name == TAPED_INPUTS:
            continue
        # Every fill accepts `values`, but one that has a `value` may drop only a 0.
        accepted = name in cls.ignored_arguments
        if accepted and not (name == "values" and argument_value(argument)):
            continue
        lost, sentence = False, f"{definition.type} has no argument {name!r}."
        slots = [slot.name for slot in cls.signature.inputs.slots]
        if name in _SYNONYMS["no_bias"] and "b" in slots:
            lacks_bias = len(definition.input) <= slots.index("b")
            lost = not _is_redundant(name, argument_value(argument), lacks_bias)
            sentence += " Its bias is an input, which a convolution's no_bias=True leaves out."
        elif meant := likely_meant(name, cls.arguments):
            # A default gives way to other forms of the argument, as that of `pad` does to `pads`.
            stem = meant.split("_")[0].removesuffix("s")
            is_open = not any(stem in each for each in given.keys() & cls.arguments.keys())
            default = cls.arguments[meant].default if is_open else None
            in_effect = argument_value(given[meant]) if meant in given else default
            lost = not _is_redundant(name, argument_value(argument), in_effect)
            sentence += f" Did you mean {meant!r}?"
        if lost or not accepted:
            yield sentence, lost


def unknown_arguments(definition: OperatorDef) -> list[str]:
    """A sentence about each argument that the operator does not have."""
    return [sentence for sentence, _ in _strangers(definition)]


def _selective(definition: OperatorDef) -> type[Selective] | None:
    cls = operator_class(definition.type) if is_registered(definition.type) else Operator
    return cls if issubclass(cls, Selective) else None


def lost_settings(definition: OperatorDef) -> Iterator[str]:
    """A sentence about each argument that was meant to change the result, and does not."""
    yield from (sentence for sentence, lost in _strangers(definition) if lost)
    if cls := _selective(definition):
        try:
            yield from cls(definition).passed_over()
        except OperatorError:
            return  # Whoever runs it says what is wrong.


def apply_or_refuse(definition: OperatorDef) -> None:
    """Complete the arguments of a new operator, so that none which matters is passed over."""
    if cls := _selective(definition):
        given = {each.name: argument_value(each) for each in definition.arg}
        set_arguments(definition, **cls.spelt_out(given))
    if lost := list(lost_settings(definition)):
        raise OperatorError(" ".join(lost))
    for sentence in unknown_arguments(definition):
        warn(f"{sentence} It is ignored.")


def warn_of_lost_settings(net: NetDef) -> None:
    """One warning for a net and those inside it, if `apply_or_refuse` has not seen to them."""
    # Gradient operators only repeat the arguments of others.
    found = (
        f"\n  {', '.join(op.output[:1]) or op.type}: {sentence}"
        for part in all_nets(net)
        for op in part.op
        if not op.is_gradient_op
        for sentence in lost_settings(op)
    )
    if lines := list(itertools.islice(found, _MOST_LISTED + 1)):
        lines[_MOST_LISTED:] = ["\n  and more."] * (len(lines) > _MOST_LISTED)
        warn(
            f"Net {net.name!r} has arguments that Caffe2 passes over. "
            f"It runs without them, as it does there:{''.join(lines)}"
        )
