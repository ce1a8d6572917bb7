"""Summing a blob across devices with plain copies."""

from collections.abc import Sequence

from brew.graph.blob import Blob, BlobReference
from brew.graph.net import Net
from brew.graph.scope import DeviceOption
from brew.proto import caffe2_pb2

__all__ = [
    "Allreduce",
    "Allreduce2",
    "Allreduce4",
    "Allreduce4Group2",
    "Allreduce8",
    "AllreduceFallback",
    "OnCPU",
    "OnGPU",
]


def OnGPU(gpu_id: int) -> caffe2_pb2.DeviceOption:
    """The option of a CUDA device."""
    return DeviceOption(caffe2_pb2.PROTO_CUDA, gpu_id)


def OnCPU() -> caffe2_pb2.DeviceOption:
    """The option of the CPU."""
    return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.PROTO_CPU)


def Allreduce(
    net: Net,
    blobs: Sequence[Blob],
    reduced_affix: str = "_reduced",
    gpu_indices: Sequence[int] | None = None,
) -> list[BlobReference]:
    """Leave the sum of `blobs` on each one's device, under its name plus `reduced_affix`."""
    devices = list(map(OnGPU, range(len(blobs)) if gpu_indices is None else gpu_indices))
    if len(devices) != len(blobs):
        raise ValueError(f"There are {len(blobs)} blobs, but {len(devices)} gpu_indices.")
    names = [blob + reduced_affix for blob in blobs]
    # An operator fetches its inputs from other devices itself, so no layout needs its own case.
    total = net.Sum(list(blobs), names[0], device_option=devices[0])
    others = zip(names[1:], devices[1:], strict=True)
    return [total, *(net.Copy(total, name, device_option=device) for name, device in others)]


Allreduce2 = Allreduce4 = Allreduce4Group2 = Allreduce8 = AllreduceFallback = Allreduce
