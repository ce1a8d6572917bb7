"""Showing images, filters and feature maps side by side, with matplotlib."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from brew.errors import optional_module
from brew.proto.tensors import Array

__all__ = ["NCHW", "NHWC", "ChannelFirst", "ChannelLast", "PatchVisualizer"]

Background = Callable[[Array], Any]


def ChannelFirst(arr: Array) -> Array:
    """From `(..., H, W, C)` to `(..., C, H, W)`."""
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: Array) -> Array:
    """From `(..., C, H, W)` to `(..., H, W, C)`."""
    return np.moveaxis(arr, -3, -1)


class PatchVisualizer:
    """Draws channels-last patches, `gap` pixels apart. Each method returns what it drew."""

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def get_patch_shape(self, patch: Array) -> tuple[int, ...]:
        """The square image, grey or else in three colours, that a flat patch can be."""
        for colours in ((), (3,)):
            side = math.isqrt(patch.size // math.prod(colours))
            if math.prod(shape := (side, side, *colours)) == patch.size:
                return shape
        raise ValueError(f"A flat patch of {patch.size} values is no square image.")

    def _image(self, patch: Array) -> Array:
        if patch.ndim == 1:
            return patch.reshape(self.get_patch_shape(patch))
        if patch.ndim == 3 and patch.shape[2] == 1:
            return patch[:, :, 0]
        if patch.ndim != 2 and patch.shape[2:] != (3,):
            raise ValueError(
                f"A patch of shape {patch.shape} is neither grey nor in three colours. "
                "ShowChannels draws each channel by itself."
            )
        return patch

    def ShowSingle(self, patch: Array, cmap: Any = None) -> Array:
        """Draw one patch."""
        image = self._image(patch)
        pyplot = optional_module("matplotlib.pyplot", extra="drawing")
        pyplot.imshow(image, cmap="gray" if cmap is None else cmap, interpolation="nearest")
        return image

    def ShowMultiple(
        self,
        patches: Array,
        ncols: int | None = None,
        cmap: Any = None,
        bg_func: Background = np.mean,
    ) -> Array:
        """Draw patches in a grid, on a background of `bg_func(patches)`."""
        if not len(patches):
            raise ValueError("There are no patches to show.")
        images = [self._image(patch) for patch in patches]
        ncols = ncols or math.ceil(math.sqrt(len(images)))
        height, width, *colours = images[0].shape
        down, across = height + self.gap, width + self.gap
        size = math.ceil(len(images) / ncols) * down - self.gap, ncols * across - self.gap
        grid = np.full((*size, *colours), bg_func(patches), float)
        for index, image in enumerate(images):
            row, column = divmod(index, ncols)
            grid[row * down :, column * across :][:height, :width] = image
        self.ShowSingle(grid, cmap)
        optional_module("matplotlib.pyplot", extra="drawing").axis("off")
        return grid

    def ShowImages(self, patches: Array, *args: Any, **kwargs: Any) -> Array:
        """`ShowMultiple`, after scaling all values to between 0 and 1."""
        shifted = patches.astype(float) - patches.min()
        return self.ShowMultiple(shifted / (shifted.max() or 1), *args, **kwargs)

    def ShowChannels(self, patch: Array, cmap: Any = None, bg_func: Background = np.mean) -> Array:
        """Draw each channel of one patch as a grey image."""
        if patch.ndim != 3:
            raise ValueError(f"Expected a patch with three axes, not shape {patch.shape}.")
        return self.ShowMultiple(ChannelFirst(patch), cmap=cmap, bg_func=bg_func)


class _ChannelsFirstVisualizer:
    """`PatchVisualizer`'s methods, for patches whose channels come first."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        show = getattr(NHWC, name)
        return lambda patch, *args, **kwargs: show(ChannelLast(patch), *args, **kwargs)


NHWC = PatchVisualizer()
NCHW = _ChannelsFirstVisualizer()
