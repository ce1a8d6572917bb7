"""A net in the making, whose blobs have no final names yet and whose constants are worked out."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Union

import torch
from torch import Tensor

from brew.errors import OperatorError, Origin
from brew.ops.base.operator import instantiate
from brew.ops.base.spec import ShapeUnknown, Spec, type_name
from brew.plan.interpreter import run_plain
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import OperatorDef
from brew.proto.tensors import NUMPY_DTYPES

Operand = Union["Ref", float]
Size = Union["Ref", int]
# "unsure" is a tensor in a file that does not say whether it was trained.
Role = Literal["trained", "frozen", "computed", "unsure"]

DATA_TYPES = {getattr(torch, dtype.name): number for number, dtype in NUMPY_DTYPES.items()}
# The end of an axis, however long.
END = 2**63 - 1

_MOST_FOLDED = 4096
_TESTS = frozenset({"EQ", "NE", "LT", "LE", "GT", "GE", "ONNXIsNaN", "ONNXIsInf"})
_COUNTS = frozenset({"Shape", "Size", "ONNXArgMax", "ONNXArgMin", "ONNXNonZero"})


class Unsupported(Exception):
    """A form of an operator that has no translation. The message follows the operator's name."""


@dataclass(eq=False)
class Ref:
    """A blob. Its methods append operators."""

    assembly: "Assembly"
    # The name that it would like.
    name: str
    dtype: torch.dtype = torch.float32
    # None stands for a size that can vary, or for the whole if even the rank is unknown.
    shape: tuple[int | None, ...] | None = None
    # The contents of a constant, or those with which a parameter begins.
    held: Tensor | None = None
    role: Role | None = None
    maker: "Step | None" = None

    @property
    def known(self) -> Tensor | None:
        """The contents, if they may be built into the net as a setting."""
        return self.held if self.role in (None, "unsure") else None

    @property
    def numbers(self) -> list[Any] | None:
        return None if self.known is None else self.known.flatten().tolist()

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def op(self, op_type: str, *others: Any, **arguments: Any) -> "Ref":
        return self.assembly.ops(op_type, 1, self, *others, **arguments)[0]

    def ops(self, op_type: str, count: int, *others: Any, **arguments: Any) -> list["Ref"]:
        return self.assembly.ops(op_type, count, self, *others, **arguments)

    def to(self, dtype: torch.dtype) -> "Ref":
        if dtype == self.dtype:
            return self
        if dtype not in DATA_TYPES:
            raise Unsupported(f"on {type_name(dtype)}")
        y = self.op("Cast", to=DATA_TYPES[dtype])
        y.dtype, y.shape = dtype, self.shape
        return y if self.dtype.is_floating_point or not dtype.is_floating_point else y.detached()

    def detached(self) -> "Ref":
        y = self.op("StopGradient")
        y.shape = self.shape
        return y

    def size(self, axis: int) -> "Ref":
        """As a vector of one element."""
        return self.op("Shape", axes=[axis])

    def reshape(self, sizes: Sequence[Size]) -> "Ref":
        """0 keeps a size."""
        return self.op("ONNXReshape", sizes)

    def unsqueeze(self, *axes: int) -> "Ref":
        return self.op("ExpandDims", dims=axes)

    def cut(self, axis: int, start: Size, end: Size = END, step: int = 1) -> "Ref":
        return self.op("ONNXSlice", [start], [end], [axis], None if step == 1 else [step])

    def pick(self, axis: int, index: int) -> "Ref":
        return self.cut(axis, index, index + 1 or END).op("Squeeze", dims=[axis])

    def where(self, condition: "Ref", other: Operand) -> "Ref":
        y = condition.op("ONNXWhere", self, other)
        y.dtype = self.dtype
        return y

    def __add__(self, other: Operand) -> "Ref":
        return self if other == 0 else self.op("Add", other)

    def __sub__(self, other: Operand) -> "Ref":
        return self if other == 0 else self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Ref":
        if isinstance(other, Ref) or self.dtype != torch.float32:
            return self if other == 1 else self.op("Mul", other)
        return self if other == 1 else self.op("Scale", scale=float(other))

    def __truediv__(self, other: Operand) -> "Ref":
        """Integers round towards zero."""
        return self if other == 1 else self.op("Div", other)


class Step(NamedTuple):
    type: str
    inputs: list[Ref | None]
    outputs: list[Ref]
    # They may hold a `Ref` for a blob's name, and a `Body` for a net.
    arguments: dict[str, Any]
    origin: Origin | None


@dataclass(eq=False)
class Body:
    steps: list[Step] = field(default_factory=list)
    # The steps on sizes that need not be taken again, by what they compute.
    repeated: dict[Hashable, Step] = field(default_factory=dict)

    def reads(self) -> list[Ref]:
        """What it needs from outside."""
        found: dict[Ref, None] = {}
        made: set[Ref] = set()
        for step in self.steps:
            found |= dict.fromkeys(x for x in step.inputs if x and x not in made)
            made.update(step.outputs)
        return list(found)


class Assembly:
    def __init__(self) -> None:
        self.body = Body()
        # New blobs are named after what is being translated, and blamed on its line.
        self.scope = "value"
        self.origin: Origin | None = None
        # Whether a number in the model stands for the size of a first axis.
        self.fixes_batch = False
        # What must be true of the inputs' sizes, and what to say if it is not.
        self.conditions: dict[Ref, str] = {}

    def variable(self, name: str, dtype: torch.dtype = torch.float32) -> Ref:
        """A blob that nothing writes yet."""
        return Ref(self, f"{self.scope}/{name}", dtype)

    def constant(self, values: Any, dtype: torch.dtype | None = None) -> Ref:
        tensor = torch.as_tensor(values, dtype=dtype)
        return Ref(self, f"{self.scope}/constant", tensor.dtype, tuple(tensor.shape), tensor)

    def stored(self, name: str, tensor: Tensor, role: Role | None) -> Ref:
        return Ref(self, name, tensor.dtype, tuple(tensor.shape), tensor, role)

    def ref(self, given: Any, dtype: torch.dtype) -> Ref:
        """A list of sizes becomes an int64 vector, and a number gets `dtype`."""
        if isinstance(given, Ref):
            return given
        if not isinstance(given, list | tuple):
            return self.constant(given, None if isinstance(given, Tensor) else dtype)
        if not any(isinstance(size, Ref) for size in given):
            return self.constant(given, torch.int64)
        parts = [x.op("FlattenToVec") if isinstance(x, Ref) else [x] for x in given]
        return self.concat([self.ref(part, dtype) for part in parts], 0)

    def concat(self, parts: Sequence[Ref], axis: int) -> Ref:
        return parts[0] if len(parts) == 1 else self.ops("Concat", 1, *parts, axis=axis)[0]

    def ops(self, op_type: str, count: int, /, *inputs: Any, **arguments: Any) -> list[Ref]:
        """Append an operator. An input is None, or what `ref` takes.

        A number takes the type of the last blob beside it, and the outputs that of the first.
        """
        types = [x.dtype for x in inputs if isinstance(x, Ref)] or [torch.float32]
        refs = [None if x is None else self.ref(x, types[-1]) for x in inputs]
        while refs and refs[-1] is None:
            refs.pop()
        dtype = torch.bool if op_type in _TESTS else torch.int64 if op_type in _COUNTS else types[0]
        outputs = [self.variable(op_type, dtype) for _ in range(count)]
        step = Step(op_type, refs, outputs, arguments, self.origin)
        if folded := _folded(step):
            return list(map(self.constant, folded))
        if all(x is None or not x.dtype.is_floating_point for x in refs) or op_type == "Shape":
            # Exporters work out the same sizes over and over.
            operands = (x if x is None or x.held is None else _contents(x, x.held) for x in refs)
            key = op_type, count, repr(arguments), *operands
            if "Fill" not in op_type and self.body.repeated.setdefault(key, step) is not step:
                return self.body.repeated[key].outputs.copy()
        self.body.steps.append(step)
        for each in outputs:
            each.maker = step
        return outputs.copy()

    def write(
        self, op_type: str, inputs: Sequence[Ref], outputs: Sequence[Ref], /, **arguments: Any
    ) -> None:
        """Append an operator that writes blobs which are there already."""
        self.body.repeated.clear()
        self.body.steps.append(Step(op_type, [*inputs], [*outputs], arguments, self.origin))

    @contextmanager
    def nested(self) -> Iterator[Body]:
        """Operators go into another net, which may read every blob so far."""
        outer, self.body = self.body, Body()
        try:
            yield self.body
        finally:
            self.body = outer


def _contents(x: Ref, held: Tensor) -> Hashable:
    return x if x.role or held.numel() > 8 else (held.dtype, held.shape, *held.flatten().tolist())


def _folded(step: Step) -> list[Tensor] | None:
    """Small results of constants. What may be a weight stays in the net, to get its gradient."""
    given = list(filter(None, step.inputs))
    if not given or any(x.held is None or x.role for x in given):
        return None
    names = ["input" if x else "" for x in step.inputs]
    definition = OperatorDef(type=step.type, input=names, output=[x.name for x in step.outputs])
    set_arguments(definition, **step.arguments)
    tensors = [x.held for x in given]
    # A mistake may lie in a branch that never runs. If it does run, it is reported then.
    with suppress(OperatorError, ShapeUnknown, RuntimeError, LookupError, ValueError):
        operator = instantiate(definition)
        specs = operator.output_specs(list(map(Spec.of, tensors)))
        if not operator.draws_random and all(spec.size <= _MOST_FOLDED for spec in specs):
            return run_plain(operator, tensors, specs)
    return None
