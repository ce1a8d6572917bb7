"""Between packed pixels of four bytes and channels-last pixels of three floats."""

from typing import NamedTuple

import numba

from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import floats, octets


class Pixels(NamedTuple):
    packed: int
    planes: int
    mean: int
    # For unpacking: the pixels of one image, and the noise with its length.
    area: int = 0
    noise: int = 0
    period: int = 0


@task
def unpack(job: Pixels, first: int, last: int, thread: int) -> None:
    packed, planes, noise = octets(job.packed), floats(job.planes), floats(job.noise)
    for channel in range(3):
        mean, start = floats(job.mean)[channel], channel * job.area % job.period
        pixel = first % job.area
        phase = (start + pixel) % job.period
        for at in range(first, last):
            planes[3 * at + channel] = numba.float32(packed[4 * at + channel]) - mean + noise[phase]
            pixel, phase = pixel + 1, 0 if phase + 1 == job.period else phase + 1
            if pixel == job.area:
                pixel, phase = 0, start


@task
def pack(job: Pixels, first: int, last: int, thread: int) -> None:
    packed, planes, mean = octets(job.packed), floats(job.planes), floats(job.mean)
    for at in range(first, last):
        for channel in range(3):
            colour = planes[3 * at + channel] + mean[channel]
            packed[4 * at + channel] = int(min(colour, 255)) if colour > 0 else 0
        packed[4 * at + 3] = 255
