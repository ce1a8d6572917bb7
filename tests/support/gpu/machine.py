"""The stand-in's state: which memory is on which GPU, which GPU is current, and what happened."""

import contextlib
import threading
from dataclasses import dataclass, field
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import _disable_current_modes

HOST, GPUS = torch.device("cpu"), 2
TensorBase = torch._C.TensorBase


@dataclass
class Log:
    # The names of the kernels that were launched, and the constants of each launch.
    launches: list = field(default_factory=list)
    # Operations that were refused; that copy to a GPU; that wait for one.
    refusals: list = field(default_factory=list)
    uploads: list = field(default_factory=list)
    waits: list = field(default_factory=list)
    captures: int = 0
    replays: int = 0

    @property
    def kernels(self):
        return {name for name, _ in self.launches}

    def clear(self):
        for entries in (self.launches, self.uploads, self.waits):
            entries.clear()


def tensors_in(nested):
    if isinstance(nested, torch.Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from tensors_in(item)


class _Thread(threading.local):
    gpu = 0
    # The graph that is being captured.
    graph = None
    # Within a call of torch: the device that it names, and that of its tensors.
    asked = beside = None
    # Whether tensors show where they really are.
    exposed = False


class Machine:
    def __init__(self, computes):
        self.computes, self.log, self.thread = computes, Log(), _Thread()
        # Where a GPU's tensors really are.
        self.backing = HOST if computes else torch.device("meta")
        # By storage, so that views and aliases are where their base is.
        self._homes = WeakKeyDictionary()

    def device_of(self, tensor):
        with torch._C.DisableTorchFunction():
            home = tensor.layout == torch.strided and self._homes.get(tensor.untyped_storage())
            return home or TensorBase.device.__get__(tensor)

    def gpus_of(self, tensors):
        return [device for device in map(self.device_of, tensors) if device.type == "cuda"]

    def place(self, tensors, gpu):
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(tensors):
                if tensor.layout == torch.strided and self.device_of(tensor) == self.backing:
                    self._homes[tensor.untyped_storage()] = gpu

    def resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return torch.device(device.type)
        index = self.thread.gpu if device.index is None else device.index
        if index >= GPUS:
            self.refuse(f"invalid device ordinal {index}")
        return torch.device("cuda", index)

    def refuse(self, reason, error=RuntimeError):
        self.log.refusals.append(reason)
        raise error(f"CUDA would refuse this: {reason}")

    def involve_host(self, function, waits):
        if self.thread.graph:
            self.refuse(f"{function} is not permitted when stream is capturing")
        (self.log.waits if waits else self.log.uploads).append(function)

    @contextlib.contextmanager
    def setting(self, **values):
        before = {name: getattr(self.thread, name) for name in values}
        vars(self.thread).update(values)
        try:
            yield
        finally:
            vars(self.thread).update(before)

    @contextlib.contextmanager
    def exposed(self):
        """For the GPU's own work, which nothing watches."""
        with self.setting(exposed=True), torch._C.DisableTorchFunction(), _disable_current_modes():
            yield

    def patches(self):
        """What tensors and `torch.cuda` say of themselves."""
        thread, real_import = self.thread, torch._C._from_dlpack

        def seen(tensor):
            return TensorBase.device.__get__(tensor) if thread.exposed else self.device_of(tensor)

        def device(tensor):
            # torch's own Python passes this on to factories, where `Calls` cannot translate it.
            return TensorBase.device.__get__(tensor) if thread.beside else seen(tensor)

        def current(device):
            device = self.resolve(device)
            return self.setting(gpu=device.index if device.type == "cuda" else thread.gpu)

        def from_dlpack(capsule):
            tensor = real_import(capsule)
            for storage, gpu in list(self._homes.items()):
                if 0 <= tensor.data_ptr() - storage.data_ptr() < storage.nbytes():
                    self.place(tensor, gpu)
            return tensor

        yield mock.patch.multiple(
            torch.Tensor,
            device=property(device),
            is_cpu=property(lambda tensor: seen(tensor).type == "cpu"),
            is_cuda=property(lambda tensor: seen(tensor).type == "cuda"),
        )
        yield mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: GPUS,
            current_device=lambda: thread.gpu,
            set_device=lambda device: setattr(thread, "gpu", self.resolve(device).index),
            device=current,
            device_of=lambda tensor: current(self.device_of(tensor)),
            synchronize=lambda device=None: self.involve_host("synchronize", waits=True),
        )
        yield mock.patch.object(torch._C, "_from_dlpack", from_dlpack)
