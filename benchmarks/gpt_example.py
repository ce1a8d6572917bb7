"""The model of `examples/gpt.py` beside the same one in eager torch, in one process by turns."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from side import in_turns, median_milliseconds
from torch import Tensor, nn

import brew
from brew import optimizer, workspace

LETTERS, WIDTH, LAYERS, HEADS, BATCH, CONTEXT = 65, 128, 4, 4, 16, 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        speeds = 10_000 ** -(torch.arange(0, WIDTH // HEADS, 2) / (WIDTH // HEADS))
        angles = torch.arange(CONTEXT).outer(torch.cat([-speeds, speeds]))
        self.cosines, self.sines = angles.cos(), angles.sin()

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.first(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k = (y * self.cosines + y.roll(y.shape[3] // 2, 3) * self.sines for y in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x))))


def main() -> None:
    tokens, targets = np.random.default_rng(0).integers(LETTERS, size=(2, BATCH, CONTEXT))
    blocks = (Block() for _ in range(LAYERS))
    last = nn.RMSNorm(WIDTH, 1e-6), nn.Linear(WIDTH, LETTERS)
    module = nn.Sequential(nn.Embedding(LETTERS, WIDTH), *blocks, *last)
    adamw = torch.optim.AdamW(module.parameters(), 1e-3, weight_decay=0.1)

    def in_torch() -> float:
        adamw.zero_grad()
        logits = module(torch.from_numpy(tokens))
        loss = F.cross_entropy(logits.flatten(0, 1), torch.from_numpy(targets).flatten())
        loss.backward()
        adamw.step()
        return loss.item()

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt.py"))
    model = example["gpt"](LETTERS, WIDTH, LAYERS, HEADS)
    model.AddGradientOperators(["loss"])
    optimizer.build_adamw(model, 1e-3, weight_decay=0.1, policy="warmupCosine", max_iter=10**6)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=["loss"], finite="loss")

    def in_brew() -> float:
        workspace.FeedBlob("tokens", tokens)
        workspace.FeedBlob("targets", targets)
        workspace.RunNet(model.net)
        return float(workspace.FetchBlob("loss"))

    decoder = brew.Decoder(model, "logits", CONTEXT)

    def one_token() -> float:
        if decoder.position == CONTEXT:
            decoder.reset()
        return float(decoder(tokens[:1, :1]).max())

    sides = in_torch, in_brew, one_token
    timers = [partial(median_milliseconds, side, 0.6, 1, warmup=2) for side in sides]
    eager, ours, token = map(min, in_turns(timers))
    print(
        f"A step: eager torch {eager:.4g} ms, brew {ours:.4g} ms, {eager / ours:.2f} times as fast."
    )
    print(f"A sampled token: {token:.3g} ms.")


if __name__ == "__main__":
    main()
