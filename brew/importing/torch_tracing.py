"""Having `torch.export` trace a module, without losing what matters to training."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from brew.errors import Origin

aten = torch.ops.aten

# What `Wrapper` puts before the module's own names.
PREFIX = "module."

_KEPT_WHOLE = """
    embedding_bag linalg_vector_norm
    linear matmul pad pixel_shuffle pixel_unshuffle scaled_dot_product_attention
    silu upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d im2col col2im logsumexp roll
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
_RECURRENT = {
    torch.lstm: "LSTM",
    torch.gru: "GRU",
    torch.rnn_tanh: "Tanh",
    torch.rnn_relu: "Relu",
}
_CAUSAL_TEST = "torch.nn.modules.transformer._detect_is_causal_mask"
_DATA = inspect.getattr_static(Tensor, "data").__get__
_DETACHING = (Tensor.detach, torch.detach, _DATA)
_CHANNEL_DROPOUTS = {F.dropout1d: 1, F.dropout2d: 2, F.dropout3d: 3}


@torch.library.custom_op("brew::stop_gradient", mutates_args=())
def _stop_gradient(x: Tensor) -> Tensor:
    return x.clone()


_stop_gradient.register_fake(lambda x: torch.empty_like(x))


@torch.library.custom_op("brew::recurrent", mutates_args=())
def _recurrent(
    kind: str,
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    """torch would write its own layers out step by step, for one length of sequence."""
    raise NotImplementedError


@_recurrent.register_fake
def _(kind: str, x: Tensor, states: list[Tensor], *settings: Any) -> list[Tensor]:
    units = states[0].shape[-1] * (1 + settings[-2])
    return [x.new_empty(*x.shape[:2], units), *map(torch.empty_like, states)]


class _ForTraining(TorchFunctionMode):
    """The exported graph has no trace of `detach` and `no_grad`, so they become an operator."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        given = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        result = self._call(function, args, kwargs)
        is_cut_off = function in _DETACHING or not torch.is_grad_enabled()
        if not (is_cut_off and any(x.requires_grad for x in given)):
            return result

        def stopped(y: Any) -> Any:
            is_new = isinstance(y, Tensor) and all(y is not x for x in given)
            return _stop_gradient(y) if is_new and y.is_floating_point() else y

        return pytree.tree_map(stopped, result)

    def _call(self, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
        if function == _DATA:
            # The trace would lose sight of it.
            return args[0].detach()
        if function in _RECURRENT and not isinstance(args[2], Tensor) and isinstance(args[3], bool):
            x, states, *others = args
            listed = [states] if isinstance(states, Tensor) else list(states)
            return tuple(_recurrent(_RECURRENT[function], x, listed, *others))
        if function not in (F.instance_norm, *_CHANNEL_DROPOUTS):
            return function(*args, **kwargs)
        call = inspect.signature(function).bind(*args, **kwargs)
        call.apply_defaults()
        x, given = call.args[0], call.arguments
        if function is F.instance_norm and given["running_mean"] is None:
            return F.group_norm(x, x.shape[1], given["weight"], given["bias"], given["eps"])
        if x.ndim - 2 == _CHANNEL_DROPOUTS.get(function):
            # As ordinary dropout, which an export switches off.
            ones = x.new_ones(*x.shape[:2], *[1] * (x.ndim - 2))
            kept = F.dropout(ones, given["p"], given["training"])
            return x.mul_(kept) if given["inplace"] else x * kept
        return function(*args, **kwargs)


class Wrapper(torch.nn.Module):
    """The module as a function from a list of tensors to a list of tensors."""

    def __init__(self, module: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module = module
        # Takes the line of each condition on sizes.
        self.note: Callable[[Origin], None] = lambda line: None
        parameters = inspect.signature(module.forward).parameters
        self._keywords = names if parameters.keys() >= set(names) else None

    def call(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        """`function` takes the module's arguments and its keywords."""
        if self._keywords is None:
            results = function(tuple(tensors), {})
        else:
            results = function((), dict(zip(self._keywords, tensors, strict=True)))
        leaves = pytree.tree_leaves_with_path(
            dict(results) if isinstance(results, dict) else results
        )
        return {_output_name(path): y for path, y in leaves if isinstance(y, Tensor)}

    def forward(self, tensors: list[Tensor]) -> list[Any]:
        """After the module's results come the conditions on sizes that its Python went by."""
        conditions: list[Any] = []
        decide = torch.SymBool.__bool__

        def noting(condition: Any) -> bool:
            holds, frame = decide(condition), sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename == torch.__file__:
                frame = frame.f_back
            if not frame.f_globals.get("__name__", "").startswith(("torch.", "brew.")):
                conditions.append(condition if holds else torch.sym_not(condition))
                self.note(Origin(frame.f_code.co_filename, frame.f_lineno))
            return holds

        with (
            _ForTraining(),
            # torch drops some conditions, and decides those about size 1 without a word.
            mock.patch.object(torch.SymBool, "__bool__", noting),
            # It looks at the mask's values, only to choose a faster kernel.
            mock.patch(_CAUSAL_TEST, lambda mask, is_causal, size: bool(is_causal), create=True),
        ):
            results = self.call(lambda args, kwargs: self.module(*args, **kwargs), tensors)
        return [*results.values(), *conditions]


def _output_name(path: Sequence[Any]) -> str:
    parts = [str(key).strip("[].'") for key in path]
    return "_".join(parts if parts and not parts[0].isdigit() else ["output", *parts])


def traced(
    wrapper: Wrapper, example: Sequence[Tensor], varying: Sequence[Mapping[int, Any]]
) -> tuple[ExportedProgram, list[Origin]]:
    """The program, and the lines of the conditions that are its last results.

    `varying` has the axes that must vary. First axes do, unless the module fixes them.
    """
    lines: list[Origin] = []
    wrapper.note = lambda line: lines.append(line)
    axes = [
        dict.fromkeys(range(min(x.ndim, 1)), Dim.AUTO) | dict.fromkeys(own, Dim.DYNAMIC)
        for x, own in zip(example, varying, strict=True)
    ]

    def export(is_batch: bool) -> ExportedProgram:
        # torch takes an axis of size 1 for fixed, and two inputs that are one tensor for one.
        tensors = [
            x.repeat(
                *(
                    1 + (n == 1 and (at in own or (is_batch and not at)))
                    for at, n in enumerate(x.shape)
                )
            )
            if x.ndim
            else x.clone()
            for x, own in zip(example, varying, strict=True)
        ]
        lines.clear()
        with torch.enable_grad():
            return torch.export.export(
                wrapper,
                (tensors,),
                dynamic_shapes=(axes,),
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )

    try:
        program = export(is_batch=example[0].shape[:1] == (1,))
    except Exception:
        if example[0].shape[:1] != (1,):
            raise
        program = export(is_batch=False)
    table = torch.export.default_decompositions()
    for packet in (getattr(aten, name) for name in _KEPT_WHOLE.split()):
        for overload in packet.overloads():
            table.pop(getattr(packet, overload), None)
    return program.run_decompositions(table), lines
