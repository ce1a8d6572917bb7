"""`Net`: a `NetDef` under construction."""

import functools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, overload

from brew.autodiff.walk import differentiate
from brew.errors import BlobError, BrewError, did_you_mean, user_line
from brew.graph.blob import (
    Blob,
    BlobOrBlobs,
    BlobReference,
    GradientSlice,
    ScopedBlobReference,
    blob_name,
    blob_names,
    one_or_more,
)
from brew.graph.callbacks import Callback, Function, register_callbacks
from brew.graph.completions import Operators
from brew.graph.constants import constant_fill
from brew.graph.copying import RemapFunctions, part_to_copy, renamed_copy
from brew.graph.ledger import Ledger, ledger_behind
from brew.graph.operators import define_operator, origin_of_loose
from brew.graph.rewrite import unread_outputs
from brew.graph.scope import DeviceOption, ScopedName
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.describing import call_signature, description
from brew.ops.base.left_out import missing_hint
from brew.ops.base.operator import instantiate, is_registered, operator_class, registered_operators
from brew.ops.base.provenance import Origins, blamed_on
from brew.proto import caffe2_pb2
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import PROTO_CUDA, NetDef, OperatorDef
from brew.proto.nets import nested_nets, read_from_outside

GradientMap = dict[BlobReference, BlobReference | GradientSlice]


class Net(Operators):
    """A list of operators. `net.Relu("x", "y")` appends one and returns its outputs.

    Args:
        name_or_proto: A name, or a `NetDef` to copy. A name already in use gets a number.
        inplace: Build on the given `NetDef` itself.
    """

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        proto = name_or_proto if isinstance(name_or_proto, NetDef) else NetDef(name=name_or_proto)
        self._ledger = Ledger(proto, inplace)
        self._attributes: dict[str, list[Any]] = {}

    def Name(self) -> str:
        """The net's name."""
        return self._ledger.proto.name

    def __str__(self) -> str:
        return self.Name()

    def Proto(self) -> NetDef:
        """The `NetDef` itself, which may be edited in place."""
        return self._ledger.editable()

    @property
    def _net(self) -> NetDef:
        """Caffe2's own attribute, to which scripts assign a net that they have rewritten."""
        return self.Proto()

    @_net.setter
    def _net(self, proto: NetDef) -> None:
        self._ledger.replace(proto)

    def _reference(self, blob: Blob) -> BlobReference:
        return BlobReference(blob, self)

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether the blob is an external input or an operator's output."""
        return blob_name(blob) in self._ledger.writers()

    def UsesBlob(self, blob: Blob) -> bool:
        """Whether the blob is an operator's input or an external input."""
        return self.is_external_input(blob) or any(
            blob_name(blob) in definition.input for definition in self._ledger.proto.op
        )

    def UsedBlobNames(self) -> set[str]:
        """Every blob that the net reads, writes or declares."""
        proto = self._ledger.proto
        used = {name for op in proto.op for name in (*op.input, *op.output)}
        return {*used, *proto.external_input, *proto.external_output}

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        """A reference to a blob that the net defines."""
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"Net {self.Name()!r} does not define the blob {str(blob_name)!r}.")
        return self._reference(blob_name)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A blob name that is not in use yet."""
        return self._ledger.next_name(prefix, output_id)

    def NextBlob(self, prefix: Blob = "unnamed") -> BlobReference:
        """Reserve a new blob: `prefix`, or else `prefix_auto_0` and so on. Scopes do not apply."""
        return self._reference(self._ledger.reserve(str(prefix)))

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """`NextBlob` inside the current name scope."""
        return self.NextBlob(ScopedName(prefix))

    def _declared(self, inputs: Sequence[Blob]) -> list[BlobReference]:
        self._ledger.declare_inputs(map(blob_name, inputs))
        return list(map(self._reference, inputs))

    def AddExternalInput(self, *inputs: Blob) -> Any:
        """Declare blobs that come from outside. Name scopes do not apply.

        Returns a reference, or for several a list of them.
        """
        references = self._declared(inputs)
        return references[0] if len(references) == 1 else references

    AddExternalInputs = AddExternalInput

    def AddScopedExternalInput(self, blob: Blob) -> BlobReference:
        """`AddExternalInput` inside the current name scope."""
        return self.AddScopedExternalInputs(blob)[0]

    def AddScopedExternalInputs(self, *inputs: Blob) -> list[BlobReference]:
        """`AddExternalInput` inside the current name scope. It always returns a list."""
        return self._declared(list(map(ScopedBlobReference, inputs)))

    def AddExternalOutput(self, *outputs: Blob) -> None:
        """Declare the blobs that are the net's results."""
        for name in map(blob_name, outputs):
            if name not in self._ledger.writers():
                hint = did_you_mean(name, self._ledger.writers())
                raise BlobError(f"Net {self.Name()!r} has no blob {name!r} to output.{hint}")
            self._ledger.proto.external_output.append(name)

    AddExternalOutputs = AddExternalOutput

    def AddScopedExternalOutputs(self, *outputs: Blob) -> None:
        """`AddExternalOutput` inside the current name scope."""
        self.AddExternalOutput(*map(ScopedBlobReference, outputs))

    def is_external_input(self, blob: Blob) -> bool:
        """Whether the blob is declared to come from outside."""
        return blob_name(blob) in self._ledger.proto.external_input

    @property
    def external_inputs(self) -> list[BlobReference]:
        return list(map(self._reference, self._ledger.proto.external_input))

    @property
    def external_outputs(self) -> list[BlobReference]:
        return list(map(self._reference, self._ledger.proto.external_output))

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> "Net":
        """Append copies of operators, such as those from `CreateOperator`."""
        for definition in list(new_ops):
            self._ledger.origins.record(definition, origin_of_loose(definition))
            self._ledger.append(definition)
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
            self._ledger.check_shapes(definition)
        self._ledger.origins.record(definition, origin)
        self._ledger.append(definition)
        references = tuple(BlobReference(name, self) for name in definition.output)
        return references[0] if len(references) == 1 else references or None

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not is_registered(op_type):
            hint = "" if op_type.startswith("_") else missing_hint(op_type, dir(self))
            raise AttributeError(f"There is no operator or Net method {op_type!r}.{hint}")

        def add(*args: Any, **kwargs: Any) -> Any:
            return self._add_operator(op_type, *args, **kwargs)

        cls: Any = operator_class(op_type)
        add.__name__, add.__qualname__, add.__doc__ = op_type, f"Net.{op_type}", description(cls)
        vars(add)["__signature__"] = call_signature(cls)
        return add

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registered_operators()]

    def AppendNet(
        self, net: "Net | NetDef", device_option: caffe2_pb2.DeviceOption | None = None
    ) -> Self:
        """Append copies of another net's operators, on `device_option` if it is given."""
        ledger, other = self._ledger, NetDef()
        other.CopyFrom(definition_of(net))
        ledger.join(other, ledger_of(net))
        ledger.declare_inputs(name for name in other.external_input if name not in ledger.writers())
        for definition, origin in zip(other.op, origins_of(net).of(other.op), strict=True):
            if device_option is not None:
                definition.device_option.CopyFrom(device_option)
            ledger.origins.record(definition, origin)
            ledger.append(definition)
        declared = ledger.proto.external_output
        declared.extend([name for name in other.external_output if name not in declared])
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Blob] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: RemapFunctions | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Self:
        """A copy under another name.

        Args:
            name: The copy's name.
            blob_remap: New names for blobs, which also apply inside nested nets.
            op_id_mask: The positions of the operators to copy. By default, all.
            remap_funcs: By operator type, a function `f(op, prefix, blob_remap)` to edit the copy.
            keep_schema: Accepted for Caffe2's sake.
            update_external_list: Declare just the inputs and outputs that the copy has.
        """
        remap = {blob_name(old): blob_name(new) for old, new in (blob_remap or {}).items()}
        source = self._ledger.proto
        origins = self._ledger.origins.of(source.op)
        positions = range(len(source.op)) if op_id_mask is None else list(op_id_mask)
        copy = renamed_copy(source, name, positions, remap, remap_funcs or {})
        if update_external_list:
            copy.external_input[:] = read_from_outside(copy)
            copy.external_output[:] = unread_outputs(copy, side_outputs=True)
        clone = type(self)(copy, inplace=True)
        for definition, position in zip(copy.op, positions, strict=True):
            clone._ledger.origins.record(definition, origins[position])
        return clone

    def ClonePartial(
        self,
        name: str,
        inputs: BlobOrBlobs | Mapping[Any, Blob],
        outputs: BlobOrBlobs,
        remap_funcs: RemapFunctions | None = None,
    ) -> tuple[Self, list[BlobReference]]:
        """A copy of the operators that lead from `inputs` to `outputs`, and its outputs.

        `inputs` may map each blob to one that takes its place. The blobs that the copy computes
        are put under `name/`; parameters and other blobs from outside are shared.
        """
        if not isinstance(inputs, Mapping):
            pairs = one_or_more(inputs)
            inputs = dict(pair if isinstance(pair, tuple) else (pair, pair) for pair in pairs)
        given = {blob_name(old): blob_name(new) for old, new in inputs.items()}
        wanted = blob_names(outputs)
        positions, remap = part_to_copy(self._ledger.proto, name, given, wanted)
        clone = self.Clone(name, remap, positions, remap_funcs, update_external_list=True)
        proto = clone.Proto()
        proto.external_input[:] = dict.fromkeys([*given.values(), *proto.external_input])
        proto.external_output[:] = [remap.get(blob, blob) for blob in wanted]
        return clone, clone.external_outputs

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
        set_arguments(self._ledger.proto, **{arg_name: arg_value})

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
        for position, definition in enumerate(self._ledger.proto.op):
            offset = zlib.crc32(definition.SerializeToString()) if seed_on_op_def else 0
            offset += position if sequence_seed else 0
            definition.device_option.random_seed = (seed + offset) % 2**32

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Make a CUDA device that of all operators which have none of their own."""
        _move_to_gpu(self._ledger.proto, gpu_id, use_cudnn)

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
        operators, gradients = differentiate(self.Proto(), seeds, self._ledger.origins, skip=skip)
        for definition in operators:
            self._ledger.append(definition)
        return gradient_map(gradients, self)


@overload
def ledger_of(net: Net) -> Ledger: ...
@overload
def ledger_of(net: NetDef) -> Ledger | None: ...
def ledger_of(net: Net | NetDef) -> Ledger | None:
    return net._ledger if isinstance(net, Net) else ledger_behind(net)


def definition_of(net: Net | NetDef) -> NetDef:
    """A net's `NetDef`, to be read and not edited."""
    return net._ledger.proto if isinstance(net, Net) else net


def origins_of(net: Net | NetDef) -> Origins:
    """The lines that built a net, as far as they are known."""
    return ledger.origins if (ledger := ledger_of(net)) else Origins()


def writer(net: Net, blob: Blob) -> OperatorDef | None:
    """The last operator that writes a blob."""
    return net._ledger.writers().get(blob_name(blob))


def _move_to_gpu(net: NetDef, gpu_id: int, use_cudnn: bool) -> None:
    # Merged, so that the net keeps its seed.
    net.device_option.MergeFrom(DeviceOption(PROTO_CUDA, gpu_id))
    for definition in net.op:
        if use_cudnn:
            definition.engine = "CUDNN"
        if definition.type.startswith("RecurrentNetwork"):
            for step_net in nested_nets(definition):
                _move_to_gpu(step_net, gpu_id, use_cudnn)


def gradient_map(names: Mapping[str, str | Sequence[str]], net: Net | None) -> GradientMap:
    """References from names. A sparse gradient has two: its indices' and its values'."""
    reference = functools.partial(BlobReference, net=net)
    return {
        reference(name): reference(grad)
        if isinstance(grad, str)
        else GradientSlice(*map(reference, grad))
        for name, grad in names.items()
    }
