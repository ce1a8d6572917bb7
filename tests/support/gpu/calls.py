"""Calls of torch that name a GPU, turned into calls that a torch without CUDA can make."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.support.gpu.machine import HOST, tensors_in

_FROM_DATA = (torch.tensor, torch.as_tensor)


def _arguments_of_to(args, kwargs):
    """All of them by name."""
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    names = ("device", "dtype", "non_blocking", "copy")
    names = names[1:] if args and isinstance(args[0], torch.dtype) else names
    return dict(zip(names, args, strict=False)) | kwargs


class Calls(TorchFunctionMode):
    """It leaves the device that was asked for where `Rules` will find it."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, function, types, args=(), kwargs=None):
        machine, kwargs = self.machine, dict(kwargs or {})
        if getattr(function, "__name__", None) == "__get__":
            return function(*args)
        gpus = machine.gpus_of(tensors_in([args, *kwargs.values()]))
        if gpus and function in self._READERS:
            return self._READERS[function](self, function, *args, **kwargs)
        if function is Tensor.cpu:
            return self._to(*args, device=HOST, **kwargs)
        if function is Tensor.cuda:
            return self._to(
                args[0], *args[1:2], **({} if args[1:] else {"device": "cuda"}) | kwargs
            )
        if function is Tensor.to or (function is torch.as_tensor and isinstance(args[0], Tensor)):
            return self._to(*args, **kwargs)
        if function is Tensor.new_tensor:
            kwargs = {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            function, args = torch.tensor, args[1:]
        if function in _FROM_DATA and machine.resolve(kwargs.get("device") or HOST).type == "cuda":
            tensor = self._call(torch.tensor, args, kwargs, gpus)
            # `meta` alone skips the operation that shows a tensor made of Python's data.
            lift = torch.ops.aten.lift_fresh
            return tensor if machine.computes else self._call(lift, [tensor], {}, [tensor.device])
        return self._call(function, args, kwargs, gpus)

    def _call(self, function, args, kwargs, gpus):
        machine, asked = self.machine, kwargs.get("device")
        if asked is not None:
            asked = machine.resolve(asked)
            kwargs = kwargs | {"device": machine.backing if asked.type == "cuda" else asked}
        elif not gpus:
            return function(*args, **kwargs)
        with machine.setting(asked=asked, beside=gpus[0] if gpus else None):
            result = function(*args, **kwargs)
        if asked is not None and asked.type == "cuda":
            machine.place(result, asked)
        return result

    def _to(self, tensor, *args, **kwargs):
        machine, kwargs = self.machine, _arguments_of_to(args, kwargs)
        source, target = machine.device_of(tensor), kwargs.get("device")
        if target is not None and machine.resolve(target) != source:
            kwargs["copy"] = True
        return self._call(Tensor.to, [tensor], kwargs, machine.gpus_of([tensor]))

    def _as_array(self, function, tensor, *args, force=False, **kwargs):
        if not force:
            self.machine.refuse(f"can't convert {tensor.device} tensor to numpy", TypeError)
        return self._to(tensor, HOST).numpy(force=True)

    def _by_way_of_the_host(self, function, tensor, *args, **kwargs):
        return function(self._to(tensor, HOST), *args, **kwargs)

    def _exported(self, function, tensor, **kwargs):
        if tensor.device.index != self.machine.thread.gpu:
            self.machine.refuse("DLPack exports only from the current device", BufferError)
        return self._call(function, [tensor], kwargs, [tensor.device])

    # These reach a tensor's memory without an operation.
    _READERS = {  # noqa: RUF012
        Tensor.numpy: _as_array,
        Tensor.__array__: _as_array,
        Tensor.tolist: _by_way_of_the_host,
        Tensor.__repr__: _by_way_of_the_host,
        Tensor.__dlpack__: _exported,
    }
