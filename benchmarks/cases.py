"""What is timed. Real Caffe2 runs this file too, under Python 3.8."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import architectures
import batches
import families
import numpy as np
from families import LETTERS

if TYPE_CHECKING:
    from collections.abc import Callable

    from batches import Batch

    # Feeds, runs, and fetches the loss or the logits.
    Step = Callable[[], Any]

__all__ = ["CASES", "GROUPS", "IMPORTED", "LENGTH", "LETTERS", "MODELS", "MOMENTUM", "RATE", "Case"]

RATE, MOMENTUM = 0.001, 0.9
LENGTH = 25
MODELS = "BREWNET_BENCH_MODELS"


class Case(NamedTuple):
    title: str
    # Takes the layers and the inputs. None is the character model.
    architecture: Callable[..., Any] | None
    # Of the input "data". An axis of -1 takes each of `lengths` in turn.
    shape: tuple[int, ...]
    # "sgd", "momentum", "adam" or "adagrad". None is inference.
    update: str | None = "momentum"
    draw: Callable[[np.random.Generator, tuple[int, ...]], Batch] = batches.examples
    lengths: tuple[int, ...] = ()
    units: int = 0
    in_jax: bool = False
    # The ONNX file of an imported model, in the folder that the variable `MODELS` names.
    file: str = ""

    @property
    def training(self) -> bool:
        return self.update is not None

    def batches(self) -> list[Batch]:
        """What the steps are fed in turn. Inference has no labels."""
        random = np.random.default_rng(0)
        shapes = [tuple(n if size < 0 else size for size in self.shape) for n in self.lengths]
        drawn = [self.draw(random, shape) for shape in shapes or [self.shape]]
        return [{k: v for k, v in each.items() if self.training or k != "label"} for each in drawn]


def _characters(title: str, batch: int, units: int) -> Case:
    return Case(title, None, (LENGTH, batch, LETTERS), "sgd", batches.letters, units=units)


_IMAGE, _LARGER_IMAGE = (3, 224, 224), (3, 227, 227)
# Each of 10 to 50 once, out of order.
_SENTENCES = tuple(10 + 17 * n % 41 for n in range(41))

_CLASSIC = {
    "lenet": Case("LeNet training, batch 64", architectures.lenet, (64, 1, 28, 28)),
    "alexnet": Case("AlexNet training, batch 16", architectures.alexnet, (16, *_LARGER_IMAGE)),
    "resnet18": Case("ResNet-18 training, batch 8", architectures.resnet18, (8, *_IMAGE)),
    "alexnet-1": Case("AlexNet inference", architectures.alexnet, (1, *_LARGER_IMAGE), None),
    "resnet18-1": Case("ResNet-18 inference", architectures.resnet18, (1, *_IMAGE), None),
    "char-small": _characters("Characters, batch 1, 100 units", 1, 100),
    "char": _characters("Characters, batch 32, 256 units", 32, 256),
    "inception-1": Case("Inception inference", architectures.inception, (1, *_IMAGE), None),
    "resnet50-1": Case("ResNet-50 inference", architectures.resnet50, (1, *_IMAGE), None),
}
_FAMILIES = {
    "mobile-1": Case("Mobile net inference", families.mobile, (1, *_IMAGE), None),
    "excited-1": Case(
        "The same with Swish and squeeze-excitation", families.excited_mobile, (1, *_IMAGE), None
    ),
    "dense-1": Case(
        "Densely connected net inference", families.densely_connected, (1, *_IMAGE), None
    ),
    "restyle-1": Case(
        "Image to image with instance norm", families.restyler, (1, 3, 192, 192), None
    ),
    "encoder-1": Case(
        "Transformer encoding, 128 tokens",
        families.encoder,
        (1, 128),
        None,
        batches.tokens,
        in_jax=True,
    ),
    "sampling": Case(
        "Transformer sampling, 1 to 64 tokens",
        families.sampler,
        (1, -1),
        None,
        batches.tokens,
        tuple(range(1, 65)),
    ),
    "mobile": Case("Mobile net training, batch 8", families.mobile, (8, 3, 128, 128)),
    "unet": Case(
        "U-Net with group norm training", families.unet, (4, 3, 64, 64), "adam", batches.pixels
    ),
    "gpt": Case("Small GPT training", families.gpt, (8, 128), "adam", batches.tokens, in_jax=True),
    "recommender": Case(
        "Recommender training, batch 512",
        families.recommender,
        (512, families.DENSE_FEATURES),
        "adagrad",
        batches.clicks,
    ),
    "dilated": Case("Dilated 1-D convolutions training", families.dilated, (4, 1, 2048), "adam"),
    "volumes": Case("3-D convolutions training", families.volumes, (2, 1, 32, 32, 32)),
    "mlp": Case("Tiny MLP training", families.tiny_mlp, (32, 32), "adam", in_jax=True),
    "rnn": Case(
        "Plain RNN training",
        families.plain_rnn,
        (50, 16, LETTERS),
        "sgd",
        batches.letters,
        in_jax=True,
    ),
    "lstm-varying": Case(
        "LSTM training, 10 to 50 steps",
        families.lstm,
        (-1, 16, LETTERS),
        "sgd",
        batches.letters,
        _SENTENCES,
    ),
    "own-operator": Case(
        "Training around a user's operator", families.around_own_operator, (512, 64), in_jax=True
    ),
}
GROUPS = {"classic": _CLASSIC, "families": _FAMILIES}
CASES = {
    **_CLASSIC,
    **_FAMILIES,
    # In no group: it is what the varying lengths are held against.
    "lstm-50": Case(
        "LSTM training, 50 steps", families.lstm, (50, 16, LETTERS), "sgd", batches.letters
    ),
}
_TRAINED = {
    name: Case(title, None, shape, None, file=f"{stem}.onnx")
    for name, title, shape, stem in (
        ("minilm", "MiniLM, 128 tokens", (1, 128), "model"),
        ("detection", "PP-OCRv6 detection, 480x640", (1, 3, 480, 640), "PP-OCRv6_det_small"),
        ("recognition", "PP-OCRv6 recognition, 48x320", (1, 3, 48, 320), "PP-OCRv6_rec_small"),
        ("speech", "Piper speech, 60 phonemes", (1, 60), "en_US-ljspeech-medium"),
    )
}
GROUPS["imported"] = _TRAINED
IMPORTED = {
    **_TRAINED,
    "tuning": Case("Fine-tuning MiniLM, 16x64 tokens", None, (16, 64), "adam", file="model.onnx"),
    "tuning-torch": Case("The same layers as a torch module", None, (16, 64), "adam"),
}
