"""Running an operator's `run` on tensors that hold no data, and noting what is done to them.

They answer torch's dispatcher, below autograd, so an automatic gradient is traced like the rest.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from brew.ops.base.operator import CPU, Operator, as_list
from brew.ops.base.spec import HALF_TYPES, Spec, type_name
from brew.ops.base.storage import working_types
from brew.ops.fused.spelling import ARITHMETIC, MOVES, TESTS
from brew.ops.fused.terms import Term, Untraceable, as_term, step

TYPES = (torch.float32, torch.bool, *HALF_TYPES)


class _Traced(Tensor):
    term: Term

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, term: Term, dtype: torch.dtype) -> "_Traced":
        traced: Any = Tensor._make_wrapper_subclass(cls, term.shape, dtype=dtype, device=CPU)
        traced.term = term
        return traced

    def __init__(self, term: Term, dtype: torch.dtype) -> None:
        pass

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> "_Traced":
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        spell = TESTS.get(name) or MOVES.get(name) or ARITHMETIC.get(name)
        if spell is None or any(isinstance(each, torch.dtype) for each in args):
            raise Untraceable(f"it calls torch's {name}")
        term = spell(*map(_operand, args), **{key: _operand(x) for key, x in kwargs.items()})
        dtype = _result_type(name, args, kwargs)
        if dtype not in TYPES or not term.size:
            raise Untraceable(f"it computes in {dtype}, or with no elements")
        if name in MOVES and dtype != args[0].dtype:
            term = _stored_as(term, dtype)
        return cls(term, dtype)


class _Answering(TorchDispatchMode):
    """Answers for the tensors. To ask them itself, torch would first spend a second on imports."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if _Traced in types:
            return _Traced.__torch_dispatch__(function, types, args, kwargs)
        return function(*args, **kwargs or {})


def _stored_as(term: Term, dtype: torch.dtype) -> Term:
    if dtype == torch.bool:
        return step("unequal", term, 0)
    return step(type_name(dtype), term) if dtype in HALF_TYPES else term


def _operand(x: Any) -> Any:
    if isinstance(x, _Traced):
        if x.dtype not in TYPES:
            raise Untraceable(f"it reads {x.dtype}")
        return x.term
    if isinstance(x, Tensor):
        if not x.ndim:
            return x.item()
        if x.dtype != torch.float32 or not x.numel() or x.min() != x.max():
            raise Untraceable("it uses a tensor that is none of its inputs")
        return as_term(x.min().item()).expand(tuple(x.shape))
    return x


def _result_type(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.dtype:
    if name in MOVES:
        return kwargs.get("dtype") or args[0].dtype
    tensors = [x for x in args[name == "where" :] if isinstance(x, Tensor)]
    if any(x.dtype in HALF_TYPES for x in tensors):
        raise Untraceable("it computes in a half type")
    if name in TESTS:
        return torch.bool
    floats = any(x.dtype == torch.float32 for x in tensors)
    is_scaled = not any(x.is_floating_point() for x in tensors) and float in map(type, args)
    return torch.float32 if floats or (is_scaled and name == "mul") else torch.int64


@torch.inference_mode(False)
def trace(
    operator: Operator,
    inputs: Sequence[tuple[Term, Spec]],
    outputs: Sequence[Spec],
    settings: Mapping[int, Tensor],
) -> list[Term | None]:
    """A term for each output that is wanted. It raises `Untraceable` with the reason.

    `settings` are the contents of some inputs, by their positions.
    """
    if not operator.pure or operator.draws_random:
        raise Untraceable("it draws random numbers, or is not declared pure")
    if not inputs or any(spec.opaque for _, spec in inputs):
        raise Untraceable("it does not compute from tensors")
    # Whatever it makes itself must be beside the stand-ins, which say that they are on the CPU.
    operator = copy.copy(operator)
    operator.device = CPU
    types = working_types(operator, [spec.dtype for _, spec in inputs])
    given: list[Tensor] = [
        _Traced(term, dtype) for (term, _), dtype in zip(inputs, types, strict=True)
    ]
    given = [settings.get(at, x) for at, x in enumerate(given)]
    try:
        with _Answering():
            results = as_list(operator.run(*operator.spread(given)))
    except Untraceable:
        raise
    except Exception as error:
        # It looks at values. If it is simply wrong, it says so again when it really runs.
        raise Untraceable(f"it needs real tensors ({type(error).__name__})") from None
    if len(results) < len(outputs):
        raise Untraceable("it gives too few results")
    terms: list[Term | None] = []
    for result, spec, wanted in zip(results, outputs, operator.wanted, strict=False):
        fits = spec.dtype in TYPES and not spec.opaque
        if wanted and not (fits and isinstance(result, _Traced) and result.shape == spec.shape):
            raise Untraceable("a result is not float32, or does not follow from its inputs")
        term = _operand(result) if wanted else None
        terms.append(_stored_as(term, spec.dtype) if term and result.dtype != spec.dtype else term)
    return terms
