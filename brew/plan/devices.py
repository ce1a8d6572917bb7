"""From a `DeviceOption` to a torch device."""

import functools

import numpy as np
import torch

from brew.errors import BrewError, warn
from brew.graph.scope import CurrentDeviceScope
from brew.ops.base.operator import CPU
from brew.ops.devices import faults
from brew.proto.caffe2_pb2 import PROTO_CUDA, PROTO_HIP, DeviceOption
from brew.proto.tensors import Array


def torch_device(option: DeviceOption) -> torch.device:
    # torch calls ROCm devices "cuda" too. Caffe2's remaining device types were CPU libraries.
    if option.device_type not in (PROTO_CUDA, PROTO_HIP):
        return CPU
    return available(torch.device("cuda", option.device_id))


def feeding_device(option: DeviceOption | bytes | None) -> torch.device:
    """Where a fed blob goes: to `option`, or else to the device scope."""
    if isinstance(option, bytes):
        option = DeviceOption.FromString(option)
    option = CurrentDeviceScope() if option is None else option
    return CPU if option is None else torch_device(option)


def available(device: torch.device) -> torch.device:
    """`device` with its index filled in, or the CPU on a machine without CUDA."""
    if device.type != "cuda":
        return torch.device(device.type)
    if not torch.cuda.is_available():
        warn_no_cuda()
        return CPU
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= (count := torch.cuda.device_count()):
        raise BrewError(f"CUDA device {index} was asked for, but this machine has {count}.")
    return torch.device("cuda", index)


@functools.cache
def warn_no_cuda() -> None:
    warn("CUDA was asked for but is not available, so everything runs on the CPU.")


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor` on `device`. A copy from the host does not wait for the GPU's earlier work."""
    if not tensor.is_cpu and tensor.device != device:
        if device == CPU:
            faults.raise_pending(tensor.device)
        else:
            faults.pass_on(tensor.device, device)
    # CUDA has read memory that is not pinned by the time that the call returns.
    return tensor.to(device, non_blocking=tensor.is_cpu)


def NumCudaDevices() -> int:
    """How many CUDA devices torch can use."""
    return torch.cuda.device_count()


def GetCUDAVersion() -> int:
    """CUDA's version as it writes it, such as 12080 for 12.8, or 0 without CUDA."""
    major, minor, *_ = map(int, (torch.version.cuda or "0.0").split("."))
    return 1000 * major + 10 * minor


def GetCuDNNVersion() -> int:
    """cuDNN's version, or 0 without it."""
    return torch.backends.cudnn.version() or 0


def GetGpuPeerAccessPattern() -> Array:
    """A bool matrix of which CUDA device can reach the memory of which."""
    indices = range(NumCudaDevices())
    rows = [[i == j or torch.cuda.can_device_access_peer(i, j) for j in indices] for i in indices]
    return np.array(rows, bool).reshape(len(indices), len(indices))
