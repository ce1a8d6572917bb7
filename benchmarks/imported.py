"""Models from elsewhere: trained ONNX files, and fine-tuning an encoder of MiniLM's size."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from cases import MODELS, Case
from torch import Tensor, nn

_WIDTH, _HEADS, _LAYERS, _WORDS, _CLASSES, _RATE = 384, 12, 6, 30522, 4, 1e-5


def feeds_of(case: Case) -> dict[str, Any]:
    random = np.random.default_rng(0)
    if len(case.shape) == 4:
        return {"x": random.standard_normal(case.shape, np.float32)}
    ids = random.integers(3, 100, case.shape)
    if "ljspeech" in case.file:
        # Without noise, every run speaks for equally long.
        return {
            "input": ids,
            "input_lengths": np.array(case.shape[1:]),
            "scales": np.array([0, 1, 0], np.float32),
        }
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(_WIDTH, _WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.first, self.second = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (
            f(x).unflatten(2, (_HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        attended = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.first(x + self.out(attended))
        return self.second(x + self.down(F.gelu(self.up(x))))


class _Encoder(nn.Module):
    """MiniLM's layers, and like its ONNX file without dropout."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(n, _WIDTH) for n in (_WORDS, 512, 2))
        self.norm = nn.LayerNorm(_WIDTH)
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        places = self.places(torch.arange(input_ids.shape[1]))
        x = self.norm(self.words(input_ids) + places + self.kinds(token_type_ids))
        mask = (1 - attention_mask[:, None, None].float()) * -1e9
        for layer in self.layers:
            x = layer(x, mask)
        return x


def _tuning_in_torch(feeds: dict[str, Any], labels: Any, is_fused: bool) -> Callable[[], Any]:
    encoder, head = _Encoder(), nn.Linear(_WIDTH, _CLASSES)
    adam = torch.optim.Adam([*encoder.parameters(), *head.parameters()], _RATE, fused=is_fused)

    def step() -> float:
        adam.zero_grad()
        states = encoder(**{name: torch.from_numpy(x) for name, x in feeds.items()})
        (loss := F.cross_entropy(head(states.mean(1)), torch.from_numpy(labels))).backward()
        adam.step()
        return loss.item()

    return step


def _tuning_in_brew(feeds: dict[str, Any], labels: Any, path: Path | None) -> Callable[[], Any]:
    import with_brew

    import brew

    model = brew.from_onnx(path) if path else brew.from_torch(_Encoder(), feeds)
    mean = model.net.ReduceMean(model.outputs[0], "mean", axes=[1], keepdims=0)
    logits = brew.fc(model, mean, "logits", dim_in=_WIDTH, dim_out=_CLASSES)
    model.net.SoftmaxWithLoss([logits, "label"], ["probabilities", "loss"])
    model.AddGradientOperators(["loss"])
    brew.optimizer.build_adam(model, _RATE)
    brew.workspace.RunNetOnce(model.param_init_net)
    return with_brew.stepper(model, [feeds | {"label": labels}], "loss", keep=True)


def stepper(case: Case, side: str) -> Callable[[], Any]:
    feeds, path = feeds_of(case), Path(os.environ[MODELS], case.file) if case.file else None
    if case.training:
        labels = np.arange(case.shape[0]) % _CLASSES
        return (
            _tuning_in_brew(feeds, labels, path)
            if side == "keep"
            else _tuning_in_torch(feeds, labels, is_fused=side == "tuned")
        )
    import with_onnx

    import brew

    assert path
    if side == "keep":
        predictor = brew.load(path)
        return lambda: predictor.run(feeds)[0]
    runtime = with_onnx.onnx_runtime if side == "onnx" else with_onnx.open_vino
    run = runtime(path.read_bytes(), torch.get_num_threads())
    return lambda: run(feeds)
