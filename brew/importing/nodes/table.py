"""Finding and calling the translation of an ONNX operator.

A translation takes the node's inputs, and its attributes as keywords, as the newest opset has
them. It may also ask for `site`. It returns NotImplemented to leave the node to its function body.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, get_args

import torch

from brew.importing.assembly import Assembly, Ref, Unsupported
from brew.ops.base.operator import as_list, is_registered, operator_class
from brew.ops.standard.defining import PREFIX

Translation = TypeVar("Translation", bound=Callable[..., Any])

# By the numbers of ONNX's `TensorProto.DataType`.
ELEMENT_TYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    4: torch.uint16,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
}

_TRANSLATIONS: dict[str, Callable[..., Any]] = {}


class Site(NamedTuple):
    assembly: Assembly
    op_type: str
    # The number of outputs, up to the last that is named.
    outputs: int = 1
    opset: float = torch.inf

    def as_it_is(self, *inputs: Any, **attributes: Any) -> list[Ref]:
        """By the operator that has ONNX's own meaning."""
        arguments = operator_class(name := PREFIX + self.op_type).arguments
        _refuse_others(attributes, arguments)
        for key, value in attributes.items():
            if isinstance(value, str) and value not in (get_args(arguments[key].type) or [value]):
                raise Unsupported(f"with the {key} {value}")
        return self.assembly.ops(name, self.outputs, *inputs, **attributes)


def translates(*op_types: str) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        _TRANSLATIONS.update(dict.fromkeys(op_types, function))
        return function

    return register


def has_translation(op_type: str) -> bool:
    return op_type in _TRANSLATIONS or is_registered(PREFIX + op_type)


def translate(site: Site, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Ref] | None:
    """None if there is no translation for this case."""
    if site.op_type not in _TRANSLATIONS:
        return site.as_it_is(*inputs, **attributes) if has_translation(site.op_type) else None
    function = _TRANSLATIONS[site.op_type]
    names, takes_any = _keywords(function)
    _refuse_others(attributes, attributes if takes_any else names)
    results = function(*inputs, **attributes, **({"site": site} if "site" in names else {}))
    return None if results is NotImplemented else as_list(results)


def node(op_type: str, x: Ref, *others: Any, **attributes: Any) -> Ref:
    """The first output of an ONNX operator. Attributes that are None are left out."""
    given = {name: value for name, value in attributes.items() if value is not None}
    refs = [each if each is None else x.assembly.ref(each, x.dtype) for each in others]
    results = translate(Site(x.assembly, op_type), [x, *refs], given)
    assert results
    return results[0]


def element_type(number: int) -> torch.dtype:
    """Halves are worked on as float32, as ONNX Runtime does on the CPU."""
    return torch.float32 if number == 10 else ELEMENT_TYPES[number]


@functools.cache
def _keywords(function: Callable[..., Any]) -> tuple[set[str], bool]:
    parameters = inspect.signature(function).parameters.values()
    names = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    return names, any(each.kind is each.VAR_KEYWORD for each in parameters)


def _refuse_others(attributes: Mapping[str, Any], known: Any) -> None:
    if others := [name for name in attributes if name not in known]:
        raise Unsupported(f"with the attribute {others[0]}")
