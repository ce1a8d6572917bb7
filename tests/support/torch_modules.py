"""Small modules of several families, and training one beside its import."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from brew import optimizer, workspace


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 4, stride=4)
        self.token = nn.Parameter(torch.zeros(1, 1, 16))
        self.positions = nn.Parameter(torch.randn(1, 5, 16))
        self.block = nn.TransformerEncoderLayer(
            16, 2, 24, 0, "gelu", batch_first=True, norm_first=True
        )
        self.norm, self.head = nn.LayerNorm(16), nn.Linear(16, 3)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.block(x))[:, 0])


class Decoder(nn.Module):
    """With rotary positions, from a table or worked out, and tied embeddings."""

    def __init__(self, from_table=False):
        super().__init__()
        self.words, self.gain = nn.Embedding(11, 16), nn.Parameter(torch.ones(16))
        self.qkv, self.out = nn.Linear(16, 48, bias=False), nn.Linear(16, 16)
        self.up, self.down = nn.Linear(16, 32), nn.Linear(16, 16)
        self.head = nn.Linear(16, 11, bias=False)
        self.head.weight = self.words.weight
        self.from_table, rates = from_table, 100 ** -(torch.arange(4) / 4)
        angles = torch.outer(torch.arange(12.0), rates)
        for name, x in {"rates": rates, "cos": angles.cos(), "sin": angles.sin()}.items():
            self.register_buffer(name, x)

    def turned(self, x):
        if self.from_table:
            cos, sin = self.cos[: x.shape[2]], self.sin[: x.shape[2]]
        else:
            angles = torch.arange(x.shape[2]).float()[:, None] * self.rates
            cos, sin = angles.cos(), angles.sin()
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, x):
        x = self.words(x)
        h = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain
        q, k, v = self.qkv(h).view(*x.shape[:2], 3, 2, 8).permute(2, 0, 3, 1, 4)
        h = F.scaled_dot_product_attention(self.turned(q), self.turned(k), v, is_causal=True)
        x = x + self.out(h.transpose(1, 2).reshape(x.shape))
        gate, value = self.up(x).chunk(2, -1)
        return self.head(x + self.down(F.silu(gate) * value)) / math.sqrt(16)


class Upsampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(2, 8),
            nn.LeakyReLU(0.2, inplace=True),
            nn.MaxPool2d(2),
        )
        self.up = nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1)
        self.wide = nn.ConvTranspose2d(8, 2, 2, dilation=4)
        self.last = nn.Conv2d(22, 2, 1)

    def forward(self, x):
        small = self.down(x)
        nearest = F.interpolate(small, scale_factor=2)
        smooth = F.interpolate(small, x.shape[2:], mode="bilinear")
        y = self.last(torch.cat([self.up(small), self.wide(small), nearest, smooth], 1))
        return F.interpolate(y, scale_factor=1.5, mode="bicubic", align_corners=True).tanh()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(10, 4, batch_first=True, bidirectional=True)
        self.rnn = nn.RNN(8, 4, bias=False, batch_first=True, bidirectional=True)
        self.head = nn.Linear(8 + 4 + 5, 2)

    def forward(self, x):
        x, (_, c) = self.lstm(x)
        x, h = self.gru(x)
        return self.head(torch.cat([self.rnn(x)[0].mean(1), h[1], c[-2]], 1))


def images(batch, _=None):
    return torch.randn(batch, 3, 8, 8)


def tokens(batch, length=6):
    return torch.randint(11, (batch, length))


def sequences(batch, length=6):
    return torch.randn(batch, length, 3)


# Each with a function that draws its input, from a batch size and perhaps a length.
FAMILIES = {
    "vision transformer": (VisionTransformer, images),
    "decoder": (Decoder, tokens),
    "decoder with tables": (lambda: Decoder(from_table=True), tokens),
    "upsampler": (Upsampler, images),
    "recurrent": (Recurrent, sequences),
}


def train_both(model, module, batches, **settings):
    """Steps of SGD, whose losses must agree. It returns the copy of the module that took them."""
    module, (x,), y = copy.deepcopy(module), model.inputs, model.outputs[0]
    loss = model.net.AveragedLoss(model.net.Sqr(model.net.Sub([y, "target"])), "loss")
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1, **settings)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=["loss"])
    sgd = torch.optim.SGD(module.parameters(), 0.1, **settings)
    for batch in batches:
        sgd.zero_grad()
        result = module(batch)
        (expected := F.mse_loss(result, target := torch.randn_like(result))).backward()
        sgd.step()
        workspace.FeedBlob(x, batch)
        workspace.FeedBlob("target", target)
        workspace.RunNet(model.net)
        np.testing.assert_allclose(workspace.FetchBlob("loss"), expected.item(), rtol=1e-4)
    return module
