"""One operator as a torch module. It runs the plain kernel, which autograd can follow."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from brew.errors import BlobError, Origin
from brew.modules.kernels import KERNELS
from brew.ops.base.operator import (
    CPU,
    Blobs,
    ConstantOperator,
    Operator,
    WorkspaceOperator,
    as_list,
    instantiate,
)
from brew.ops.base.provenance import blamed_on
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.base.storage import kernel_arguments
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import nested_nets


class Layers(nn.ModuleList):
    """A net's operators, which run in turn on a dictionary of blobs."""

    def __init__(self, net: NetDef, origins: Sequence[Origin | None] = ()) -> None:
        lines = origins or [None] * len(net.op)
        super().__init__(Layer(op, line, net.name) for op, line in zip(net.op, lines, strict=True))

    def run(self, blobs: Blobs, device: torch.device) -> None:
        for layer in self:
            assert isinstance(layer, Layer)
            layer.run(blobs, device)


class Layer(nn.Module):
    """Takes the operator's inputs and gives its outputs, so forward hooks see both.

    It is also the operator's `Host`.
    """

    def __init__(self, definition: OperatorDef, origin: Origin | None, net_name: str) -> None:
        super().__init__()
        self.definition, self._origin, self._net_name = definition, origin, net_name
        self._operators: dict[tuple[torch.device, bool], Operator] = {}
        self._nets = list(nested_nets(definition))
        if self._nets:
            self.nets = nn.ModuleList(map(Layers, self._nets))
        with blamed_on(definition, origin, net_name):
            operator = instantiate(definition)
        self.training = not getattr(operator, "is_test", True)
        # The built-in operators that have two modes have kernels for both.
        self._switches = "is_test" in operator.arguments and definition.type not in KERNELS

    def __getstate__(self) -> dict[str, Any]:
        # Operators hold closures, and are made again when they are needed.
        return super().__getstate__() | {"_operators": {}}

    def _get_name(self) -> str:
        return self.definition.type

    def extra_repr(self) -> str:
        return f"{', '.join(self.definition.input)} -> {', '.join(self.definition.output)}"

    def random_key(self, seed: int | None) -> int:
        return int(torch.randint(2**63 - 1, ()))

    def runner(
        self, net: NetDef, device: torch.device, *, in_workspace: bool = False
    ) -> Callable[[Blobs], None]:
        layers = self.nets[self._nets.index(net)]
        assert isinstance(layers, Layers)
        return lambda blobs: layers.run(blobs, device)

    def _operator(self, device: torch.device) -> Operator:
        key = device, self._switches and self.training
        if key not in self._operators:
            definition = self.definition
            if self._switches:
                definition = copy.deepcopy(definition)
                set_arguments(definition, is_test=not self.training)
            operator = instantiate(definition)
            operator.host, operator.device = self, operator.fixed_device or device
            self._operators[key] = operator
        return self._operators[key]

    def run(self, blobs: Blobs, device: torch.device) -> None:
        with blamed_on(self.definition, self._origin, self._net_name):
            if isinstance(operator := self._operator(device), WorkspaceOperator):
                operator.run_in(blobs)
                return
            for name in operator.input_names:
                if name not in blobs:
                    raise BlobError(f"blob {name!r} is no input, and nothing has computed it.")
            results = self(*(blobs[name] for name in operator.input_names), device=device)
        blobs.update(zip(self.definition.output, as_list(results), strict=True))

    def forward(self, *inputs: Any, device: torch.device = CPU) -> Any:
        operator = self._operator(device)
        if isinstance(operator, ConstantOperator):
            inputs = tuple(x.detach() if isinstance(x, Tensor) else x for x in inputs)
        arguments = kernel_arguments(operator, inputs)
        doubles = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in inputs)
        # After `module.double()`, what the net's own fills make is widened to go with the rest.
        checked = [x for x in arguments if x is not None] if doubles else inputs
        dtypes = _output_types(operator, checked)
        kernel = KERNELS.get(self.definition.type)
        results = (
            kernel(operator, self.training, *arguments) if kernel else operator.run(*arguments)
        )
        outputs = as_list(results)[: operator.output_count]
        for at, (y, dtype) in enumerate(zip(outputs, dtypes, strict=False)):
            outputs[at] = y.to(dtype) if isinstance(y, Tensor) and y.dtype != dtype else y
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _output_types(operator: Operator, inputs: Sequence[Any]) -> list[torch.dtype]:
    """Check the inputs by the shape rule, and give the outputs' types if it can tell them."""
    try:
        return [spec.dtype for spec in operator.output_specs(list(map(_spec, inputs)))]
    except ShapeUnknown:
        return []


def _spec(blob: Any) -> Spec:
    if not isinstance(blob, Tensor) or not torch.compiler.is_compiling():
        return Spec.of(blob)
    # Checking a symbolic size would fix it in the exported program, so the example's is checked.
    shape = [size.node.hint if isinstance(size, torch.SymInt) else size for size in blob.shape]
    if None in shape:
        raise ShapeUnknown
    return Spec(tuple(shape), blob.dtype)
