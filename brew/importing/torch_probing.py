"""Running a module on copies of its weights, to see what it does that a trace would miss."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from brew.errors import BrewError, user_line
from brew.importing.torch_tracing import Wrapper

_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)
# These become operators that an export switches to test mode.
_SWITCHED = (
    *_DROPOUTS,
    *(F.batch_norm, F.instance_norm, F.multi_head_attention_forward),
    *(F.scaled_dot_product_attention, torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu),
)


class _Run(NamedTuple):
    results: dict[str, Tensor]
    state: dict[str, Tensor]
    # Each function that gave floats, with its settings.
    calls: list[tuple[Any, ...]]
    drops_out: bool


class _Watching(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, ...]] = []
        self.drops_out = False

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.register_hook:
            raise _own_gradient("a hook on a tensor")
        result = function(*args, **(kwargs := kwargs or {}))
        if any(isinstance(y, Tensor) and y.is_floating_point() for y in pytree.tree_leaves(result)):
            settings = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, int | float)]
            self.calls.append((function, repr(settings) * (function not in _SWITCHED)))
        self.drops_out |= function in _DROPOUTS and bool(kwargs.get("training") and kwargs.get("p"))
        return result


def _own_gradient(what: str) -> BrewError:
    return BrewError(
        f"The module has a gradient of its own, {what}, which torch.export leaves out. "
        "Write it with torch's functions and detach()."
    )


@contextmanager
def attributes_restored(module: torch.nn.Module) -> Iterator[None]:
    before = [(vars(each), vars(each).copy()) for each in module.modules()]
    try:
        yield
    finally:
        for attributes, old in before:
            attributes.clear()
            attributes.update(old)


def _run(wrapper: Wrapper, example: Sequence[Tensor]) -> _Run:
    module = wrapper.module
    state = {
        k: x.detach().clone().requires_grad_(x.requires_grad) for k, x in module.named_parameters()
    }
    state |= {name: x.clone() for name, x in module.named_buffers()}
    inputs = [x.clone() for x in example]
    with torch.random.fork_rng(), torch.enable_grad(), _Watching() as seen:
        results = wrapper.call(
            lambda *given: torch.func.functional_call(module, state, *given), inputs
        )
    return _Run(results, state, seen.calls, seen.drops_out)


def _same(a: Tensor, b: Tensor, tolerance: float = 0) -> bool:
    return a.shape == b.shape and a.allclose(b, tolerance, tolerance, equal_nan=True)


def probe(wrapper: Wrapper, example: Sequence[Tensor]) -> tuple[list[str], str | None]:
    """The outputs' names, and the reason why the net has no test mode, if it has none."""
    module = wrapper.module
    with attributes_restored(module):
        first, second = _run(wrapper, example), _run(wrapper, example)
        module.eval()
        testing = _run(wrapper, example)
    if not first.results:
        raise BrewError("The module returns no tensor.")
    parameters = dict(module.named_parameters())
    if changed := [name for name, x in parameters.items() if not _same(x, first.state[name])]:
        raise BrewError(f"The module's forward changes its parameters {changed[:5]} in place.")
    if not all(
        map(_same, first.results.values(), second.results.values(), [1e-4] * len(first.results))
    ):
        raise BrewError(
            "The module gives another result when it is called again with the same weights and "
            "seed. Keep its state with register_buffer, and draw random numbers from torch."
        )
    _refuse_own_gradients(first.results, parameters)
    if testing.drops_out:
        return list(first.results), "The module drops out in eval() too, which test mode would not."
    if second.calls != testing.calls:
        return list(first.results), (
            "The module's eval() does not just switch its dropout and batch norms, so this net has "
            "no test mode. To validate or export, call brew.copy_to_torch, and import "
            f"module.eval(). This one was imported at {user_line()}"
        )
    return list(first.results), None


def _refuse_own_gradients(results: dict[str, Tensor], parameters: dict[str, Any]) -> None:
    if hooked := [name for name, x in parameters.items() if x._backward_hooks]:
        raise _own_gradient(f"a hook on {hooked[0]}")
    seen, waiting = set(), [y.grad_fn for y in results.values()]
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [each for each, _ in step.next_functions]
            if isinstance(step, torch.autograd.function.BackwardCFunction):
                raise _own_gradient(type(step).__name__)
