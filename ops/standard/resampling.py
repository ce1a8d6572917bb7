"""Resizing, sampling on a grid, and Fourier transforms."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.spec import Shape, Spec
from brew.ops.standard.defining import standard
from brew.proto.tensors import Array

Floats = tuple[float, ...]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    """In float32, since nearest neighbours hang on how ONNX Runtime rounds."""

    old: int
    new: int
    scale: np.float32

    def positions(self, mode: Coordinates, start: float, end: float) -> Array:
        """Where in the input each new element lies."""
        (old, new, scale), at = self, np.arange(self.new, dtype=np.float32)
        if mode == "tf_crop_and_resize" and new == 1:
            return at + (start + end) * (old - 1) / 2
        if mode in ("align_corners", "tf_crop_and_resize"):
            return start * (old - 1) + at * (end - start) * (old - 1) / max(new - 1, 1)
        if mode == "asymmetric" or (mode == "pytorch_half_pixel" and new == 1):
            return at / scale
        shift = old / 2 - new / (2 * scale) if mode == "half_pixel_symmetric" else 0
        return (at + 0.5) / scale + shift - 0.5 * (mode != "tf_half_pixel_for_nn")


def _axes(
    x: Spec, scales: Floats | None, sizes: Shape | None, axes: Shape, policy: str
) -> dict[int, _Axis]:
    listed = list(map(x.axis, axes or range(x.ndim)))
    if len(given := sizes or scales or ()) != len(listed) or min(given, default=0) < 0:
        raise OperatorError(f"it has the scales or sizes {given} for {len(listed)} axes.")
    old = np.array([x.shape[axis] for axis in listed], np.float32)
    factors = np.array(given, np.float32) / (old.clip(1) if sizes else 1)
    new = np.array(sizes or old * factors)
    if sizes and policy != "stretch":
        factors[:] = factors.min() if policy == "not_larger" else factors.max()
        new = old * factors + 0.5
    return {axis: _Axis(x.shape[axis], int(new[at]), factors[at]) for at, axis in enumerate(listed)}


def _resized_spec(_: Any, x: Spec, roi: Any, scales: Any, sizes: Any, **settings: Any) -> Spec:
    axes = _axes(x, scales, sizes, settings["axes"], settings["keep_aspect_ratio_policy"])
    return x.like(axes[axis].new if axis in axes else size for axis, size in enumerate(x.shape))


@standard("Resize", "X:number roi:settings? scales:settings? sizes:sizes? -> Y", _resized_spec)
def _resized(
    x: Tensor,
    roi: Floats | None,
    scales: Floats | None,
    sizes: Shape | None,
    *,
    antialias: bool = False,
    axes: Shape = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Tensor:
    changes = _axes(Spec.of(x), scales, sizes, axes, keep_aspect_ratio_policy)
    how, count = coordinate_transformation_mode, len(changes)
    box = roi if roi and how == "tf_crop_and_resize" else (0,) * count + (1,) * count
    positions = {
        axis: change.positions(how, *box[at::count])
        for at, (axis, change) in enumerate(changes.items())
        if change.new != change.old or change.scale != 1 or box[at::count] != (0, 1)
    }
    if mode == "nearest":
        y = _picked(x, {axis: _ROUNDINGS[nearest_mode](at) for axis, at in positions.items()})
    elif mode == "linear" and not antialias and _is_as_in_torch(x, changes, positions, how):
        size = [len(positions[2]), len(positions[3])]
        y = F.interpolate(x, size, mode="bilinear", align_corners=how == "align_corners")
    else:
        y, cubic = x if x.is_floating_point() else x.float(), mode == "cubic"
        for axis, at in positions.items():
            sharpness = min(float(changes[axis].scale), 1) if antialias else 1
            y = _blended(y, axis, at, cubic_coeff_a if cubic else None, sharpness, exclude_outside)
    for axis, at in positions.items() if how == "tf_crop_and_resize" else ():
        outside = _along((at < 0) | (at > x.shape[axis] - 1), y, axis)
        y = y.masked_fill(outside, extrapolation_value)
    return y


def _is_as_in_torch(x: Tensor, changes: dict[int, _Axis], changed: Any, how: Coordinates) -> bool:
    if not (x.ndim == 4 and x.is_floating_point() and x.numel() and set(changed) == {2, 3}):
        return False
    is_whole = all(
        1 < new == round(old * scale, 3) for old, new, scale in map(changes.__getitem__, changed)
    )
    return is_whole and how in ("half_pixel", "pytorch_half_pixel", "align_corners")


def _along(values: Array, x: Tensor, axis: int) -> Tensor:
    return torch.from_numpy(values).to(x.device).reshape(-1, *[1] * (x.ndim - 1 - axis))


def _taken(x: Tensor, axis: int, at: Array) -> Tensor:
    inside = at.clip(0, x.shape[axis] - 1).astype(np.int64)
    return x.index_select(axis, torch.from_numpy(inside).to(x.device))


def _picked(x: Tensor, sources: dict[int, Array]) -> Tensor:
    repeats = [1] * x.ndim
    for axis, at in sources.items():
        count = len(at) // max(x.shape[axis], 1)
        if np.array_equal(at.clip(0, x.shape[axis] - 1), np.arange(x.shape[axis]).repeat(count)):
            repeats[axis] = count
        else:
            x = _taken(x, axis, at)
    # With no indices, a plan can generate the kernel.
    pairs = list(zip(x.shape, repeats, strict=True))
    blocks = x[(slice(None), None) * x.ndim].expand([size for pair in pairs for size in pair])
    return blocks.reshape(list(map(math.prod, pairs)))


def _blended(
    x: Tensor, axis: int, at: Array, cubic: float | None, sharpness: float, exclude_outside: bool
) -> Tensor:
    reach = math.ceil((1 if cubic is None else 2) / sharpness)
    taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    d = abs(taps - at) * sharpness
    if cubic is None:
        weights = (1 - d).clip(0)
    else:
        near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, far * (d < 2))
    if exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    totals = weights.sum(0)
    weights /= np.where(totals, totals, 1)
    first, *others = (
        _taken(x, axis, tap) * _along(weight, x, axis).to(x.dtype)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return sum(others, first)


def _sampled_spec(_: Any, x: Spec, grid: Spec, **__: Any) -> Spec:
    return x.like([*x.shape[:2], *grid.shape[1:-1]])


@standard("GridSample", "X grid -> Y", _sampled_spec)
def _sampled(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


def _as_complex(x: Tensor) -> Tensor:
    return torch.complex(x[..., 0], x[..., 1] if x.shape[-1] == 2 else torch.zeros_like(x[..., 0]))


@standard("DFT", "X length:sizes? axis:sizes? -> Y")
def _spectrum(
    x: Tensor,
    length: Shape | None,
    axes: Shape | None,
    *,
    axis: int = 1,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    axis, (size,) = (axes[0] if axes else axis) % x.ndim, length or (None,)
    if inverse and onesided:
        return torch.fft.irfft(_as_complex(x), size, axis)[..., None]
    y = torch.view_as_real(
        (torch.fft.ifft if inverse else torch.fft.fft)(_as_complex(x), size, axis)
    )
    return y.narrow(axis, 0, y.shape[axis] // 2 + 1) if onesided else y


@standard("STFT", "X step:sizes window? length:sizes? -> Y")
def _spectrogram(
    x: Tensor, step: Shape, window: Tensor | None, length: Shape | None, *, onesided: bool = True
) -> Tensor:
    (size,) = length or (x.shape[1] if window is None else len(window),)
    frames = (x[..., None] if x.ndim == 2 else x).unfold(1, size, *step).mT
    frames = frames if window is None else frames * window[:, None]
    real, imaginary = _spectrum(frames, None, None, axis=2, onesided=onesided).unbind(-1)
    # Exporters spell a phase as `Atan(imaginary / real)`, turned by the sign of `imaginary`. For an
    # exact 0 that gives -pi where torch has pi, or NaN. ONNX Runtime's rounding leaves hardly any.
    least = (imaginary == 0) * torch.finfo(torch.float32).tiny
    return torch.stack([real, imaginary + least], -1)
