"""A whole net as a torch module."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from brew.errors import did_you_mean
from brew.graph.frozen import Frozen
from brew.modules.layer import Layers
from brew.ops.base.operator import CPU, Blobs
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef

# The arguments that can take the place of an operator's later inputs.
_SIZE_ARGUMENTS = {
    "Reshape": ("shape",),
    "Slice": ("starts", "ends"),
    "Split": ("split",),
}


class NetModule(nn.Module):
    """Takes the net's inputs, in order or by name, and gives its output or a tuple of them.

    Attributes:
        inputs: The names of the inputs, in order.
        outputs: The names of the outputs, in order.
        attribute_names: For each stored blob, the name of its parameter or buffer. That is the
            blob's own name, unless it has a dot or is taken.
        layers: A module for each operator.
    """

    def __init__(self, model: Frozen) -> None:
        super().__init__()
        model = model.pruned(keep_state=True)
        self.inputs, self.outputs = list(model.inputs), list(model.outputs)
        origins = model.origins.of(model.net.op)
        _write_sizes_into_arguments(model.net, model)
        self.layers = Layers(model.net, origins)
        self.training = any(layer.training for layer in self.layers.modules() if _is_leaf(layer))
        self.attribute_names: dict[str, str] = {}
        self._unregistered: Blobs = dict(model.defaults)
        for name, blob in model.weights.items():
            if not isinstance(blob, Tensor):
                self._unregistered[name] = blob
                continue
            attribute = name.replace(".", "_")
            while not attribute or hasattr(self, attribute):
                attribute += "_"
            self.attribute_names[name] = attribute
            own = blob.clone(memory_format=torch.contiguous_format)
            if name in model.computed:
                self.register_buffer(attribute, own)
            else:
                self.register_parameter(attribute, nn.Parameter(own))

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        given = self._named_inputs(inputs, named)
        stored = {name: getattr(self, each) for name, each in self.attribute_names.items()}
        tensors = itertools.chain(given.values(), stored.values())
        devices = [x.device for x in tensors if isinstance(x, Tensor)]
        blobs = self._unregistered | stored | given
        self.layers.run(blobs, next((each for each in devices if each != CPU), CPU))
        for name, before in stored.items():
            # State that the net carries from call to call, such as batch norm's statistics.
            if blobs[name] is not before and self.attribute_names[name] in self._buffers:
                setattr(self, self.attribute_names[name], blobs[name].detach().clone())
        results = tuple(blobs[name] for name in self.outputs)
        return results[0] if len(results) == 1 else results

    def _named_inputs(self, inputs: tuple[Tensor, ...], named: dict[str, Tensor]) -> Blobs:
        takes = f"The module takes the inputs {self.inputs}"
        if len(inputs) > len(self.inputs):
            raise TypeError(f"{takes}, but got {len(inputs)}.")
        given = dict(zip(self.inputs, inputs, strict=False))
        for name in named:
            if name in given or name not in self.inputs:
                problem = "twice" if name in given else "as well"
                raise TypeError(
                    f"{takes}, but got {name!r} {problem}.{did_you_mean(name, self.inputs)}"
                )
        given |= named
        if missing := [n for n in self.inputs if n not in given and n not in self._unregistered]:
            raise TypeError(f"{takes}, but lacks {missing}.")
        for name, value in given.items():
            if hasattr(value, "dtype") and not isinstance(value, Tensor) and value.dtype != object:
                raise TypeError(f"Input {name!r} is no torch tensor: pass torch.as_tensor({name}).")
        return given


def _is_leaf(module: nn.Module) -> bool:
    return not isinstance(module, nn.ModuleList)


def _write_sizes_into_arguments(net: NetDef, model: Frozen) -> None:
    """`torch.export` cannot read a stored shape out of a buffer."""
    written = {name for op in net.op for name in op.output}
    for op in net.op:
        names, sizes = _SIZE_ARGUMENTS.get(op.type, ()), op.input[1:]
        fixed = all(name in model.weights and name not in written for name in sizes)
        if names and len(names) == len(sizes) and fixed:
            values = (model.weights[name].flatten().tolist() for name in sizes)
            set_arguments(op, **dict(zip(names, values, strict=True)))
            del op.input[1:]
