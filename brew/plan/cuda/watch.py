"""Finding out, by watching one run, whether a step ever involves the host."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from brew.ops.devices.replay import needs_host

aten = torch.ops.aten

_COPIES = (aten._to_copy, aten.copy_, aten.index_put, aten.index_put_)
_BY_INDEX = (aten.index, aten.index_put, aten.index_put_)


def tensors_in(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from tensors_in(item)


def waits_for_device(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the host needs the contents of an operation's tensors to carry it out."""
    if function.overloadpacket in _BY_INDEX:
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    if kwargs.get("output_size") is not None:
        return False
    return Tag.data_dependent_output in function.tags or Tag.dynamic_output_shape in function.tags


class HostWatch(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        given = list(tensors_in([args, list(kwargs.values())]))
        # Before it runs: a wait within a capture would leave CUDA and torch in a bad state.
        if not all(x.is_cpu for x in given) and waits_for_device(function, args, kwargs):
            needs_host(f"{function} waits for the device")
        result = function(*args, **kwargs)
        tensors = [*given, *tensors_in(result)]
        on_host = [tensor for tensor in tensors if tensor.is_cpu]
        if len(on_host) == len(tensors):
            return result
        # A scalar on the host is passed to a kernel by value, unless it is what gets copied.
        copies = function.overloadpacket in _COPIES
        # `torch.tensor(..., device=)` shows as `lift_fresh`, its copy having been made unseen.
        if any(copies or x.ndim for x in on_host) or function.overloadpacket is aten.lift_fresh:
            needs_host(f"{function} copies between the host and the device")
        return result
