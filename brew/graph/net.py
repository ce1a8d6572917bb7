"""`Net`: a `NetDef` under construction."""

import functools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from brew.autodiff.walk import differentiate
from brew.errors import BrewError, user_line
from brew.graph.blob import Blob, BlobOrBlobs, BlobReference, GradientSlice, blob_name, blob_names
from brew.graph.callbacks import Callback, Function, register_callbacks
from brew.graph.constants import constant_fill
from brew.graph.copying import Copying
from brew.graph.ledger import definition_of, origins_of, writer
from brew.graph.operators import define_operator, origin_of_loose
from brew.graph.scope import DeviceOption
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.left_out import missing_hint
from brew.ops.base.operator import instantiate, is_registered, registered_operators
from brew.ops.base.provenance import blamed_on
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import PROTO_CUDA, NetDef, OperatorDef
from brew.proto.nets import nested_nets

__all__ = ["GradientMap", "Net", "definition_of", "gradient_map", "origins_of", "writer"]

GradientMap = dict[BlobReference, BlobReference | GradientSlice]


class Net(Copying):
    """A list of operators. `net.Relu("x", "y")` appends one and returns its outputs.

    Args:
        name_or_proto: A name, or a `NetDef` to copy. A name already in use gets a number.
        inplace: Build on the given `NetDef` itself.
    """

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        super().__init__(name_or_proto, inplace)
        self._attributes: dict[str, list[Any]] = {}

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> "Net":
        """Append copies of operators, such as those from `CreateOperator`."""
        for definition in list(new_ops):
            self._origins.record(definition, origin_of_loose(definition))
            self._append(definition)
        return self

    _ExtendOps = extend_ops

    def insert_op_at_idx(self, op: OperatorDef, op_idx: int) -> None:
        """Put a copy of an operator at a position."""
        self.extend_ops([op])
        operators = self.Proto().op
        del operators[-1]
        operators.insert(op_idx, op)

    def _add_operator(
        self,
        op_type: str,
        /,
        inputs: BlobOrBlobs = (),
        outputs: BlobOrBlobs | int | None = None,
        **kwargs: Any,
    ) -> Any:
        if outputs is None:
            outputs = self.NextName(op_type)
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, index) for index in range(outputs)]
        definition, origin = define_operator(op_type, inputs, outputs, **kwargs), user_line()
        with blamed_on(definition, origin, self.Name()), suppress(MissingArgument):
            instantiate(definition)
        self._origins.record(definition, origin)
        self._append(definition)
        references = tuple(BlobReference(name, self) for name in definition.output)
        return references[0] if len(references) == 1 else references or None

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not is_registered(op_type):
            hint = "" if op_type.startswith("_") else missing_hint(op_type, dir(self))
            raise AttributeError(f"There is no operator or Net method {op_type!r}.{hint}")
        return functools.partial(self._add_operator, op_type)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registered_operators()]

    def Const(self, array: Any, blob_out: Blob | None = None, dtype: Any = None) -> BlobReference:
        """Append a fill that gives `array`: as bool, int32, int64 or strings, or else float32."""
        op_type, arguments = constant_fill(array, dtype)
        return self._add_operator(op_type, [], blob_out or 1, **arguments)

    def Python(
        self,
        f: Callback,
        grad_f: Callback | None = None,
        python_func_type: Function | None = None,
        pass_workspace: bool = False,
        grad_output_indices: Sequence[int] | None = None,
        grad_input_indices: Sequence[int] | None = None,
    ) -> Callable[..., Any]:
        """An operator that calls a function: `net.Python(f)(["x"], ["y"])`.

        Args:
            f: Called as `f(inputs, outputs)`. Each tensor has `data` and `shape`. An output is set
                with `feed(array)`, or with `reshape(shape)` and then `data[...] = array`.
            grad_f: Called with the inputs, the outputs and the outputs' gradients in one list, and
                with the inputs' gradients to set.
            python_func_type: Makes from `f` an object with `forward` and `backward` methods.
            pass_workspace: Give the functions the workspace as a third argument.
            grad_output_indices: The outputs whose gradients `grad_f` gets. By default, all.
            grad_input_indices: The inputs whose gradients `grad_f` sets. By default, all.
        """
        return functools.partial(
            self._add_operator,
            "Python",
            token=register_callbacks(f, grad_f, python_func_type, pass_workspace),
            grad_output_indices=grad_output_indices,
            grad_input_indices=grad_input_indices,
        )

    def LogInfo(self, *msg_or_blobs: Blob) -> None:
        """Print strings, and the blobs that are given as references, whenever the net runs."""
        for item in msg_or_blobs:
            is_blob = isinstance(item, BlobReference)
            self.Print(item if is_blob else self.Const(str(item), self.NextName("log")), [])

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """A sparse gradient with each index once: its rows' `"sum"` or `"mean"`."""
        if aggregator.lower() not in ("sum", "mean"):
            raise ValueError(f"aggregator is {aggregator!r}, but expected 'sum' or 'mean'.")
        indices, segments = self.Unique([g.indices], 2)
        reduce = getattr(self, f"UnsortedSegment{aggregator.title()}")
        return GradientSlice(indices, reduce([g.values, segments], 1))

    def AddArgument(self, arg_name: str, arg_value: Any) -> None:
        """Set an argument of the net itself."""
        set_arguments(self._proto, **{arg_name: arg_value})

    def add_attribute(self, name: str, obj: Any) -> None:
        """Keep any object with the net, under a name. It is not saved."""
        self._attributes.setdefault(name, []).append(obj)

    def get_attributes(self, name: str) -> list[Any]:
        """The objects that `add_attribute` was given under this name."""
        return self._attributes.get(name, [])

    def set_rand_seed(
        self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False
    ) -> None:
        """Seed the operators that the net now has: by position, by definition, or all alike."""
        if sequence_seed and seed_on_op_def:
            raise ValueError("Choose one of sequence_seed and seed_on_op_def.")
        for position, definition in enumerate(self._proto.op):
            offset = zlib.crc32(definition.SerializeToString()) if seed_on_op_def else 0
            offset += position if sequence_seed else 0
            definition.device_option.random_seed = (seed + offset) % 2**32

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Make a CUDA device that of all operators which have none of their own."""
        _move_to_gpu(self._proto, gpu_id, use_cudnn)

    def AddGradientOperators(
        self, ys: BlobOrBlobs | Mapping[Any, Blob | None], skip: int = 0
    ) -> GradientMap:
        """Append the operators that compute gradients, and return each blob's gradient.

        Args:
            ys: The losses, whose sum is differentiated; or a dictionary from each blob to the
                blob that holds its gradient. Name scopes do not apply.
            skip: How many of the first operators to leave out.
        """
        if not isinstance(ys, Mapping):
            ys = dict.fromkeys(blob_names(ys))
        if not ys:
            raise BrewError("AddGradientOperators needs at least one loss.")
        seeds = {blob_name(y): None if grad is None else blob_name(grad) for y, grad in ys.items()}
        operators, gradients = differentiate(self.Proto(), seeds, self._origins, skip=skip)
        for definition in operators:
            self._append(definition)
        return gradient_map(gradients, self)


def _move_to_gpu(net: NetDef, gpu_id: int, use_cudnn: bool) -> None:
    # Merged, so that the net keeps its seed.
    net.device_option.MergeFrom(DeviceOption(PROTO_CUDA, gpu_id))
    for definition in net.op:
        if use_cudnn:
            definition.engine = "CUDNN"
        if definition.type.startswith("RecurrentNetwork"):
            for step_net in nested_nets(definition):
                _move_to_gpu(step_net, gpu_id, use_cudnn)


def gradient_map(names: Mapping[str, str | Sequence[str]], net: Net) -> GradientMap:
    """References from names. A sparse gradient has two: its indices' and its values'."""
    reference = functools.partial(BlobReference, net=net)
    return {
        reference(name): reference(grad)
        if isinstance(grad, str)
        else GradientSlice(*map(reference, grad))
        for name, grad in names.items()
    }
