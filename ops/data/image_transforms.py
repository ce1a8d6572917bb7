"""Decoding, resizing and recolouring one image: an array of height, width and BGR or grey."""

import io
from types import ModuleType
from typing import Any

import numpy as np

from brew.errors import BrewError, FileFormatError
from brew.proto.tensors import Array

# How much blue, green and red count towards brightness.
_LUMA = np.array([0.114, 0.587, 0.299], np.float32)
# The principal components of ImageNet's colours, with a row for each of blue, green and red,
# and then each component's strength.
_COMPONENTS = np.array(
    [[-0.5836, -0.6948, 0.4203], [-0.5808, -0.0045, -0.8140], [-0.5675, 0.7192, 0.4009]]
)
_STRENGTHS = np.array([0.2175, 0.0188, 0.0045]) * 255


def _pillow() -> ModuleType:
    try:
        from PIL import Image
    except ImportError:
        raise BrewError(
            "decoding and resizing images needs pillow: pip install 'brewnet[images]'"
        ) from None
    return Image


def decoded(data: bytes, color: bool) -> Array:
    pillow = _pillow()
    try:
        with pillow.open(io.BytesIO(data)) as file:
            image: Any = file
            if image.mode.startswith("I"):
                # pillow would clip 16-bit values to 8 bits, and not scale them.
                image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.asarray(image.convert("RGB" if color else "L"))
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        known = not isinstance(error, pillow.UnidentifiedImageError)
        cause = error if known else "it is no JPEG, PNG or other known format"
        raise FileFormatError(f"its image cannot be decoded: {cause}.") from None
    return np.atleast_3d(pixels)[..., ::-1]


def with_channels(image: Array, color: bool) -> Array:
    if color:
        return np.broadcast_to(image, (*image.shape[:2], 3))
    return image if image.shape[2] == 1 else np.rint(image @ _LUMA)[..., None].astype(np.uint8)


def resized(image: Array, height: int, width: int) -> Array:
    if image.shape[:2] == (height, width):
        return image
    pillow = _pillow()
    shrinks = height <= image.shape[0] and width <= image.shape[1]
    method = pillow.Resampling.BOX if shrinks else pillow.Resampling.BILINEAR
    source = pillow.fromarray(np.ascontiguousarray(image if image.shape[2] == 3 else image[..., 0]))
    return np.atleast_3d(np.asarray(source.resize((width, height), method)))


def random_patch(image: Array, random: np.random.Generator) -> Array | None:
    """8% to 100% of the area with sides within 3:4, or None if ten tries find none that fits."""
    rows, columns = image.shape[:2]
    for _ in range(10):
        area, ratio = random.uniform(0.08, 1) * rows * columns, random.uniform(3 / 4, 4 / 3)
        height, width = int((area / ratio) ** 0.5), int((area * ratio) ** 0.5)
        if 0 < height <= rows and 0 < width <= columns:
            top, left = random.integers([rows - height + 1, columns - width + 1])
            return image[top : top + height, left : left + width]
    return None


def jittered(
    image: Array, saturation: float, brightness: float, contrast: float, random: np.random.Generator
) -> Array:
    """Each of the three is scaled by a factor within 1 +- its amount, in a random order."""
    for change in random.permutation(3):
        factor = 1 + (saturation, brightness, contrast)[change] * random.uniform(-1, 1)
        grey = (image @ _LUMA)[..., None]
        image = image * factor + (grey, 0, grey.mean())[change] * (1 - factor)
    return image


def relit(image: Array, std: float, random: np.random.Generator) -> Array:
    return image + _COMPONENTS @ (_STRENGTHS * random.normal(0, std, 3))
