"""Caffe2's `ATen`: one of torch's own functions as an operator."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError, did_you_mean
from brew.ops.base.arguments import IGNORED
from brew.ops.base.backward import Backward
from brew.ops.base.operator import Operator, as_list, register
from brew.ops.base.spec import ShapeUnknown, Spec, widened
from brew.proto.arguments import argument_value

_SHAPED_BY_DATA = frozenset(
    {"nonzero", "masked_select", "repeat_interleave", "_unique2", "unique_dim", "bincount"}
)
# A file chooses among these. None draws, changes an input, or reaches memory unchecked.
FUNCTIONS = _SHAPED_BY_DATA | frozenset(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _cdist_forward _log_softmax _pdist_forward _softmax
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d abs acos acosh adaptive_avg_pool1d
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
    adaptive_max_pool3d add addmm all amax amin any argmax argmin argsort asin asinh atan atan2
    atanh avg_pool1d avg_pool2d avg_pool3d baddbmm bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor bmm bucketize cat ceil celu clamp col2im
    constant_pad_nd copysign cos cosh cummax cummin cumprod cumsum diagonal diagonal_scatter digamma
    div einsum elu embedding embedding_bag eq erf erfc erfinv exp exp2 expm1 flip floor floor_divide
    fmax fmin fmod gather ge gelu glu grid_sampler_2d grid_sampler_3d group_norm gt hardtanh hypot
    im2col index index_add index_copy index_fill index_put index_select isinf isnan kthvalue
    layer_norm le leaky_relu lerp lgamma linalg_cross linalg_det linalg_vector_norm log log10 log1p
    log2 log_softmax logcumsumexp logical_and logical_not logical_or logical_xor logit logsumexp lt
    masked_fill masked_scatter matmul max max_pool2d_with_indices max_pool3d_with_indices maximum
    mean median min minimum mm movedim mul ne neg norm pixel_shuffle pixel_unshuffle pow prod
    reciprocal relu remainder repeat roll round rsqrt scatter scatter_add scatter_reduce
    searchsorted select_scatter sigmoid sign sin sinh slice_scatter softmax softplus sort sqrt std
    sub sum tan tanh topk tril triu trunc unfold upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
    var var_mean where
    """.split()  # noqa: SIM905
)

_PLACE = re.compile(r"(\w+)(?:\[(\d\d?\d?)\])?")


def _takes_tensors(parameter: Any) -> bool:
    return "Tensor" in str(parameter.real_type)


def _takes_list(parameter: Any) -> bool:
    return "List" in str(parameter.real_type)


def _is_list(value: Any) -> bool:
    return not isinstance(value, int | float | bytes)


@register("inputs:any* -> outputs*")
class ATen(Operator):
    """The function `torch.ops.aten.<operator>`, if it is among the pure ones that are listed.

    Further arguments are the function's own, by name. The inputs are its tensors in order, or the
    `parameters` that are named, such as `weight`, `indices[1]` or `output_size`.
    """

    operator: str
    overload_name: str | None = None
    parameters: tuple[str, ...] = ()

    mixes_precision = True
    takes_any_argument = True

    def setup(self) -> None:
        if self.operator not in FUNCTIONS:
            hint = did_you_mean(self.operator, FUNCTIONS)
            raise OperatorError(f"{self.operator!r} is not among the functions that it runs.{hint}")
        packet, skipped = getattr(torch.ops.aten, self.operator), IGNORED.union(self.arguments)
        given = {x.name: argument_value(x) for x in self.definition.arg if x.name not in skipped}
        for name in packet.overloads():
            fits = self.overload_name is None or name == (self.overload_name or "default")
            if fits and self._bind(getattr(packet, name), given):
                return
        raise OperatorError(
            f"torch's {self.operator} has no form that takes {len(self.input_names)} inputs "
            f"and the arguments {sorted(given)}."
        )

    def _bind(self, function: Any, given: dict[str, Any]) -> bool:
        schema = {each.name: each for each in function._schema.arguments}
        names = self.parameters or self._tensors_in_order(schema, given)
        places = [match.groups() for match in map(_PLACE.fullmatch, names) if match]
        filled = {*given, *(name for name, _ in places)}
        required = [name for name in schema if not schema[name].has_default_value()]
        absent = [name for name in required if name not in filled]
        if (
            function._schema.is_mutable
            or len(places) != len(self.input_names)
            or not filled <= schema.keys()
            or any(_is_list(x) and not _takes_list(schema[name]) for name, x in given.items())
            or not all(str(schema[name].real_type).startswith("Optional") for name in absent)
        ):
            return False
        self._function, self._places = function, [(schema[name], at) for name, at in places]
        self._given = dict.fromkeys(absent) | {
            k: _converted(x, schema[k]) for k, x in given.items()
        }
        return True

    def _tensors_in_order(self, schema: dict[str, Any], given: dict[str, Any]) -> list[str]:
        tensors = [
            each for each in schema.values() if _takes_tensors(each) and each.name not in given
        ]
        listed = range(len(self.input_names) - len(tensors) + 1)
        names = (
            [f"{x.name}[{at}]" for at in listed] if _takes_list(x) else [x.name] for x in tensors
        )
        return [name for each in names for name in each][: len(self.input_names)]

    def setting_positions(self) -> list[int]:
        return [
            at for at, (parameter, _) in enumerate(self._places) if not _takes_tensors(parameter)
        ]

    def _call(
        self, inputs: Sequence[Any], tensor: Callable[..., Any], read: Callable[..., Any]
    ) -> Any:
        keywords = dict(self._given)
        for x, (parameter, at) in zip(inputs, self._places, strict=True):
            if not _takes_tensors(parameter):
                keywords[parameter.name] = list(read(x)) if _takes_list(parameter) else read(x)[0]
            elif at is None:
                keywords[parameter.name] = tensor(x)
            else:
                items = keywords.get(parameter.name) or []
                keywords[parameter.name] = [*items, *[None] * (int(at) - len(items)), tensor(x)]
        return as_list(self._function(**keywords))

    def infer(self, *inputs: Spec) -> list[Spec]:
        masks = self.operator == "index" and any(x.dtype.itemsize == 1 for x in inputs[1:])
        if masks or self.operator in _SHAPED_BY_DATA:
            raise ShapeUnknown
        results = self._call(
            inputs,
            lambda x: torch.empty(x.shape, dtype=widened(x.dtype), device="meta"),
            Spec.integers,
        )
        return [Spec(tuple(y.shape), y.dtype) for y in results]

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self._call(inputs, lambda x: x, lambda x: x.flatten().tolist())

    def gradient(self, backward: Backward) -> None:
        settings = self.setting_positions()
        backward.emit_automatic([at for at in range(len(self._places)) if at not in settings])


def _converted(value: Any, parameter: Any) -> Any:
    kind = str(parameter.real_type)
    if isinstance(value, bytes):
        return getattr(torch, value.decode()) if "ScalarType" in kind else value.decode()
    if isinstance(value, int | float):
        return bool(value) if "bool" in kind else [value] if "List" in kind else value
    return list(value)
