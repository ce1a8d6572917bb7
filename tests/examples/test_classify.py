"""How the classifier example reads images. `tests/io/test_weights.py` runs it whole."""

import runpy

import numpy as np
import pytest
from PIL import Image

from tests.support.common import ROOT

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "classify.py"))
AS_IT_IS = {"input_size": [3, 8, 8], "crop_pct": 1, "mean": [0] * 3, "std": [1] * 3}
GRAY = np.linspace(0, 255, 64).round().reshape(8, 8)
HIDDEN = GRAY == 0


def palette_with_a_clear_colour():
    image = Image.fromarray(GRAY.astype(np.uint8)).convert("P")
    image.info["transparency"] = 0
    return image


def deep_with_a_clear_colour():
    image = Image.fromarray((257 * GRAY).astype(np.uint16))
    image.info["transparency"] = 0
    return image


def with_alpha(channels, alpha):
    return Image.fromarray(np.dstack([GRAY] * channels + [alpha]).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "image", "looks"),
    [
        ("16.png", Image.fromarray((257 * GRAY).astype(np.uint16)), GRAY),
        ("16.tif", Image.fromarray((257 * GRAY).astype(">u2")), GRAY),
        ("16.pgm", Image.fromarray((257 * GRAY).astype(np.uint16)), GRAY),
        ("dark.pgm", Image.fromarray(GRAY.astype(np.uint16)), (GRAY / 257).round()),
        ("32.tif", Image.fromarray((257 * GRAY).astype(np.int32)), GRAY),
        ("unit.tif", Image.fromarray(np.float32(GRAY / 255)), GRAY),
        ("bright.tif", Image.fromarray(np.float32(GRAY / 200)), (GRAY * 1.275).clip(0, 255)),
        ("bytes.tif", Image.fromarray(np.float32(np.where(HIDDEN, np.nan, GRAY))), GRAY),
        ("rgba.png", with_alpha(3, 255 * ~HIDDEN), GRAY + 255 * HIDDEN),
        ("faint.png", with_alpha(1, 51 + 0 * GRAY), 0.2 * GRAY + 204),
        ("palette.png", palette_with_a_clear_colour(), GRAY + 255 * HIDDEN),
        ("clear16.png", deep_with_a_clear_colour(), GRAY + 255 * HIDDEN),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_is_read_as_it_looks(name, image, looks, tmp_path):
    image.save(tmp_path / name)
    pixels = 255 * EXAMPLE["read_image"](tmp_path / name, {"pretrained_cfg": AS_IT_IS})
    np.testing.assert_allclose(pixels, np.stack([looks] * 3), atol=0.51)
