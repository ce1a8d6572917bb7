"""An ONNX graph under construction. ONNX's own inference types each node as it is added."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from brew.errors import OperatorError
from brew.onnx.value import Operand, Size, Value, Wire
from brew.ops.base.spec import type_name

# The first with dilated average pooling.
OPSET = 19
OPSETS = [helper.make_opsetid("", OPSET)]
# Inference reads the constants that hold shapes and axes, and those are short.
_SHORT = 64

Step = Callable[..., tuple[Value | None, Sequence[Value]]]


class Node(NamedTuple):
    op_type: str
    inputs: list[Wire | None]
    outputs: list[Wire]
    attributes: dict[str, Any]


@dataclass
class Body:
    """The main graph, or one in an attribute of `If`, `Loop` or `Scan`."""

    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(type_name(dtype)))


class Graph:
    """What an operator's form adds its nodes to."""

    def __init__(self) -> None:
        self.body = Body()
        # New wires are named after the blob that is being computed.
        self.scope = "value"

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """Append an ONNX operator with one output.

        An input is a `Value`, a torch tensor, or None for one left out. A number takes the type
        of the last `Value` beside it, and a list of sizes becomes an int64 vector.
        """
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def ops(self, op_type: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """`op` for an operator with `count` outputs."""
        dtype = next((each.dtype for each in inputs[::-1] if isinstance(each, Value)), None)
        values = [None if each is None else self.value(each, dtype) for each in inputs]
        attributes = {
            name: element_type(each) if isinstance(each, torch.dtype) else each
            for name, each in attributes.items()
        }
        outputs = [
            self.unknown(dtype, shape, f"{self.scope}/{op_type}")
            for dtype, shape in _inferred(op_type, values, count, attributes)
        ]
        self.append(op_type, values, outputs, **attributes)
        return outputs

    def append(
        self, op_type: str, inputs: Sequence[Value | None], outputs: Sequence[Value], **given: Any
    ) -> None:
        """Append a node whose outputs were made by `unknown`."""
        wires = [None if each is None else each.wire for each in inputs]
        self.body.nodes.append(Node(op_type, wires, [each.wire for each in outputs], given))

    def unknown(
        self, dtype: torch.dtype, shape: Sequence[int | None] | None, name: str = ""
    ) -> Value:
        """A value that nothing computes yet."""
        return Value(self, Wire(name or self.scope), dtype, None if shape is None else tuple(shape))

    def constant(self, values: Any, dtype: torch.dtype | None = None, name: str = "") -> Value:
        tensor = torch.as_tensor(values, dtype=dtype)
        wire = Wire(name or f"{self.scope}/constant", tensor)
        return Value(self, wire, tensor.dtype, tuple(tensor.shape))

    def value(self, given: Any, dtype: torch.dtype | None = torch.int64) -> Value:
        """Any of the kinds of input that `op` takes. `dtype` is for a number."""
        if isinstance(given, Value):
            return given
        if not isinstance(given, list | tuple):
            return self.constant(given, None if isinstance(given, Tensor) else dtype)
        if not any(isinstance(size, Value) for size in given):
            return self.constant(given, torch.int64)
        return self.concat([self.value(size).reshape([1]) for size in given], 0)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([part.unsqueeze(axis) for part in parts], axis)

    def full(self, sizes: Sequence[Size], value: Operand, dtype: torch.dtype) -> Value:
        return self.value(value, dtype).to(dtype).expand(sizes)

    def arange(self, size: Size) -> Value:
        """The int64 numbers from 0 up to `size`."""
        return self.op("Range", 0, self.value(size), 1).shaped([size])

    def loop(
        self, most: Size | None, go_on: Value | None, first: Sequence[Value], step: Step
    ) -> list[Value]:
        """The values that `step(count, *values)` makes of `first`, in `most` turns at most.

        It returns whether to go on, or None, and the next values, whose first axis may grow.
        """
        with self.nested() as body:
            count, going = self.unknown(torch.int64, []), self.unknown(torch.bool, [])
            shapes = [(None, *x.shape[1:])[: x.ndim] for x in first]
            carried = [self.unknown(x.dtype, shape) for x, shape in zip(first, shapes, strict=True)]
            again, following = step(count, *carried)
            body.inputs = [count, going, *carried]
            body.outputs = [(going if again is None else again).op("Identity")]
            body.outputs += [
                x.op("Identity").shaped(shape) for x, shape in zip(following, shapes, strict=True)
            ]
        last = [self.unknown(x.dtype, x.shape, f"{self.scope}/Loop") for x in carried]
        limits = [
            None if most is None else self.value(most),
            self.value(True if go_on is None else go_on, None),
        ]
        self.append("Loop", [*limits, *first], last, body=body)
        return last

    def joined(self, count: Size, part: Callable[[Value], Sequence[Value]]) -> list[Value]:
        """The results of `part(at)` for each `at` below `count`, joined along their first axes."""
        if isinstance(count, int) and count == 1:
            return list(part(self.value(0)))
        # Only to learn the results' types. These nodes go nowhere.
        with self.nested():
            kinds = part(self.unknown(torch.int64, []))
        empty = [self.constant(torch.zeros(0, *x.fixed(range(1, x.ndim))), x.dtype) for x in kinds]

        def step(at: Value, *so_far: Value) -> tuple[None, list[Value]]:
            return None, [self.concat(pair, 0) for pair in zip(so_far, part(at), strict=True)]

        return self.loop(count, None, empty, step)

    @contextmanager
    def nested(self, body: Body | None = None) -> Iterator[Body]:
        """Nodes go into another body, which may read every value so far."""
        outer, self.body = self.body, body or Body()
        try:
            yield self.body
        finally:
            self.body = outer


def _inferred(
    op_type: str, inputs: Sequence[Value | None], count: int, attributes: dict[str, Any]
) -> Iterator[tuple[torch.dtype, list[int | None] | None]]:
    names = ["" if each is None else f"input{i}" for i, each in enumerate(inputs)]
    given = {name: each for name, each in zip(names, inputs, strict=True) if each is not None}
    node = helper.make_node(op_type, names, [f"output{i}" for i in range(count)], **attributes)
    types = {
        name: helper.make_tensor_type_proto(element_type(each.dtype), each.known_shape)
        for name, each in given.items()
    }
    constants = {
        name: numpy_helper.from_array(tensor.numpy())
        for name, each in given.items()
        if (tensor := each.wire.constant) is not None and tensor.numel() <= _SHORT
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op_type, OPSET), node, types, constants, opset_imports=OPSETS
        )
    except (
        onnx.checker.ValidationError,
        onnx.defs.SchemaError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise OperatorError(f"ONNX refuses the {op_type} in its form: {error}") from None
    for name in node.output:
        kind = found[name].tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in kind.shape.dim]
        dtype = getattr(torch, helper.tensor_dtype_to_np_dtype(kind.elem_type).name)
        yield dtype, shape if kind.HasField("shape") else None
