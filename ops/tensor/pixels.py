"""Between a camera's packed pixels and a style-transfer net's planes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Spec

_OPAQUE = 255


@register("X:tensor mean -> Y", "PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
class StylizerPreprocess(ConstantOperator):
    """Bytes `(N, H, W, 4)` as floats `(N, 3, H, W)` less their `mean`, with Gaussian noise.

    The noise has the deviation `noise_std`, and repeats after `noise_size` elements. It is the
    same for every image and every run, so that a video does not flicker.
    """

    noise_std: float = 10.0
    noise_size: int = 491

    def setup(self) -> None:
        self.check_argument("noise_size", self.noise_size > 0, "a positive number")

    def infer(self, x: Spec, mean: Spec) -> Spec:
        if x.dtype != torch.uint8 or x.ndim != 4 or x.shape[3] != 4:
            x.fail("uint8 of shape (N, H, W, 4): blue, green, red and alpha")
        mean.expect_size(3)
        Spec((self.noise_size,)).within_limit()
        return mean.wide([x.shape[0], 3, *x.shape[1:3]])

    def noise(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return torch.randn(self.noise_size, generator=generator, device="cpu") * self.noise_std

    def run(self, x: Tensor, mean: Tensor) -> Tensor:
        planes = x[..., :3].movedim(-1, 1) - mean.reshape(3, 1, 1)
        count = planes.shape[1:].numel()
        noise = self.noise().to(planes).repeat(count // self.noise_size + 1)
        return planes + noise[:count].reshape(planes.shape[1:])


@register("X mean -> Y", "BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
class StylizerDeprocess(ConstantOperator):
    """Floats `(N, 3, H, W)` plus their `mean`, cut to bytes `(N, H, W, 4)` with an alpha of 255."""

    def infer(self, x: Spec, mean: Spec) -> Spec:
        if x.ndim != 4 or x.shape[1] != 3:
            x.fail("shape (N, 3, H, W)")
        mean.expect_size(3)
        return x.like([x.shape[0], *x.shape[2:], 4], torch.uint8)

    def run(self, x: Tensor, mean: Tensor) -> Tensor:
        colours = (x.movedim(1, -1) + mean.flatten()).nan_to_num(0).clamp(0, 255)
        return F.pad(colours.to(torch.uint8), (0, 1), value=_OPAQUE)
