"""torch's rules for operations on a GPU: which devices may meet, and what involves the host."""

import functools

import torch
from torch import DispatchKey, Tag
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.gpu.machine import HOST, tensors_in
from tests.support.gpu.numerics import as_on_cuda

aten = torch.ops.aten

_PUTS = (aten.index_put, aten.index_put_, aten._index_put_impl_)
_FILLS = (aten.fill, aten.fill_, aten.masked_fill, aten.masked_fill_, aten.index_fill_)
_PRODUCTS = (aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.baddbmm, aten.convolution)


@functools.cache
def _is_composite(function):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return function.namespace == "aten" and has_kernel(function.name(), "CompositeImplicitAutograd")


def _written(function, args, kwargs):
    schema = function._schema.arguments
    given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
    return list(tensors_in([given.get(each.name) for each in schema if each.is_write]))


def _reads_back(function, args, kwargs):
    if function.overloadpacket in (aten.index, *_PUTS):
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    if Tag.dynamic_output_shape in function.tags:
        return kwargs.get("output_size") is None
    return Tag.data_dependent_output in function.tags


class Rules(TorchDispatchMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which saves importing it

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        machine, kwargs = self.machine, kwargs or {}
        given = list(tensors_in([args, *kwargs.values()]))
        gpus, asked = machine.gpus_of(given), machine.thread.asked
        # What torch makes from nothing, in the course of a call, belongs with that call's tensors.
        target = asked or (gpus[0] if gpus else None if given else machine.thread.beside)
        if not gpus and (target is None or target.type != "cuda"):
            return function(*args, **kwargs)
        if _is_composite(function):
            # Inference mode hands these over whole.
            with self:
                return function._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            written = _written(function, args, kwargs) if function._schema.is_mutable else []
            self._check(function, args, kwargs, given, written, target)
            with machine.setting(exposed=True):
                result = self._run(function, args, kwargs, written, target)
            if target.type == "cuda" and not written:
                machine.place(result, target)
        return result

    def _check(self, function, args, kwargs, given, written, target):
        machine, packet = self.machine, function.overloadpacket
        if packet is aten.lift_fresh:
            machine.involve_host(function, waits=True)
        elif packet is aten._to_copy:
            self._check_copy(function, args[0], target, kwargs.get("non_blocking"))
        elif packet is aten.copy_:
            self._check_copy(function, args[1], machine.device_of(args[0]), any(args[2:]))
        else:
            self._check_devices(function, args, given, written)
            if _reads_back(function, args, kwargs):
                machine.involve_host(function, waits=True)
        if packet in _PRODUCTS and not (given[0].is_floating_point() or given[0].is_complex()):
            machine.refuse(f"{function} is not implemented for {given[0].dtype}")

    def _check_copy(self, function, tensor, target, non_blocking):
        source = self.machine.device_of(tensor)
        if {source.type, target.type} == {"cpu", "cuda"}:
            self.machine.involve_host(function, waits=target == HOST or not non_blocking)

    def _check_devices(self, function, args, given, written):
        machine, packet = self.machine, function.overloadpacket
        devices = set(map(machine.device_of, given))
        if len(devices) < 2:
            return
        on_host = [tensor for tensor in given if machine.device_of(tensor) == HOST]
        if packet in (aten.index, *_PUTS):
            # Indices may come from the host, and so may a single value. Both are copied over.
            held = [args[0], *(value for value in args[2:3] if value.ndim)]
            is_allowed = len(machine.gpus_of(held)) == len(held)
        else:
            # A scalar on the host is passed by value.
            is_allowed = Tag.pointwise in function.tags or packet in _FILLS
            is_allowed &= not any(tensor.ndim for tensor in on_host)
        if (
            not is_allowed
            or len(devices - {HOST}) > 1
            or len(machine.gpus_of(written)) < len(written)
        ):
            found = " and ".join(sorted(map(str, devices)))
            machine.refuse(f"{function} expected all tensors on the same device, but found {found}")
        if any(tensor.ndim for tensor in on_host):
            machine.involve_host(function, waits=True)

    def _run(self, function, args, kwargs, written, target):
        machine = self.machine
        if not machine.computes:
            if function is aten._local_scalar_dense.default:
                return torch.zeros((), dtype=args[0].dtype).item()
            if function is aten._to_copy.default and target == HOST:
                return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
            return function(*args, **kwargs)
        kernel = as_on_cuda(function, args, lambda tensor: machine.device_of(tensor) == HOST)
        if machine.thread.graph and not function.is_view:
            return machine.thread.graph.record(kernel, args, kwargs, written)
        return kernel(*args, **kwargs)
