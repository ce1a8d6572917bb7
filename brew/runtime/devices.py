"""From a `DeviceOption` to a torch device."""

import functools

import torch

from brew.errors import BrewError, warn
from brew.ops.base import CPU
from brew.proto.caffe2_pb2 import PROTO_CUDA, PROTO_HIP, DeviceOption


def torch_device(option: DeviceOption) -> torch.device:
    # torch calls ROCm devices "cuda" too. Caffe2's remaining device types were CPU libraries.
    if option.device_type not in (PROTO_CUDA, PROTO_HIP):
        return CPU
    return available(torch.device("cuda", option.device_id))


def available(device: torch.device) -> torch.device:
    """`device` with its index filled in, or the CPU on a machine without CUDA."""
    if device.type != "cuda":
        return torch.device(device.type)
    if not torch.cuda.is_available():
        warn_no_cuda()
        return CPU
    index = device.index or 0
    if index >= (count := torch.cuda.device_count()):
        raise BrewError(f"CUDA device {index} was asked for, but this machine has {count}.")
    return torch.device("cuda", index)


@functools.cache
def warn_no_cuda() -> None:
    warn("CUDA was asked for but is not available, so everything runs on the CPU.")
