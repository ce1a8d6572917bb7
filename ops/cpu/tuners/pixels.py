"""The two ends of a style-transfer net."""

from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import pixels
from brew.ops.cpu.site import Site
from brew.ops.tensor.pixels import StylizerDeprocess, StylizerPreprocess

_CHANNELS_LAST = (0, 2, 3, 1)


@tunes("cpu", StylizerPreprocess)
def _preprocess(op: StylizerPreprocess, site: Site) -> None:
    batch, height, width, _ = site.inputs[0].shape
    packed, mean, noise = site.read(0), site.read(1), site.table(op.noise().float().numpy())
    planes = site.write(0, _CHANNELS_LAST)
    job = pixels.Pixels(packed, planes, mean, height * width, noise, op.noise_size)
    site.run(pixels.unpack, job, batch * height * width, cycles=8)


@tunes("cpu", StylizerDeprocess)
def _deprocess(op: StylizerDeprocess, site: Site) -> None:
    planes, mean = site.read(0, _CHANNELS_LAST), site.read(1)
    site.run(
        pixels.pack, pixels.Pixels(site.write(0), planes, mean), site.inputs[0].size // 3, cycles=8
    )
