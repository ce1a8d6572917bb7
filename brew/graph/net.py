"""`Net`: a `NetDef` under construction."""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from brew.autodiff.naming import FreshNames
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
)
from brew.graph.operators import define_operator, origin_of_loose
from brew.graph.scope import ScopedName
from brew.ops.arguments import MissingArgument
from brew.ops.base import instantiate, is_registered, registered_operators
from brew.ops.provenance import Origins, blamed_on
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

GradientMap = dict[BlobReference, BlobReference | GradientSlice]

_net_names = FreshNames()
# Lets a `NetDef` from `Net.Proto()` be traced back to the lines that built it.
_nets_by_proto: "weakref.WeakValueDictionary[int, Net]" = weakref.WeakValueDictionary()


class Net:
    """A list of operators. `net.Relu("x", "y")` appends one and returns its outputs.

    Args:
        name_or_proto: A name, or a `NetDef` to copy. A name already in use gets a number.
        inplace: Build on the given `NetDef` itself.
    """

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        self._origins = Origins()
        if isinstance(name_or_proto, NetDef):
            self._origins.absorb(origins_of(name_or_proto))
            self._proto = name_or_proto if inplace else NetDef()
            if not inplace:
                self._proto.CopyFrom(name_or_proto)
        else:
            self._proto = NetDef(name=name_or_proto)
        self._proto.name = _net_names.claim(self._proto.name)
        # Each blob's last writer, or None for an external input that nothing writes.
        self._known: dict[str, OperatorDef | None] = {}
        self._declared_inputs: set[str] = set()
        # False once `Proto()` has handed the net out for editing.
        self._known_is_current = False
        self._name_counts: Counter[str] = Counter()
        _nets_by_proto[id(self._proto)] = self

    def Name(self) -> str:
        """The net's name."""
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def Proto(self) -> NetDef:
        """The `NetDef` itself, which may be edited in place."""
        self._known_is_current = False
        return self._proto

    def _defined(self) -> dict[str, OperatorDef | None]:
        if not self._known_is_current:
            self._declared_inputs = set(self._proto.external_input)
            self._known = dict.fromkeys(self._proto.external_input)
            self._known |= {name: op for op in self._proto.op for name in op.output}
            self._known_is_current = True
        return self._known

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether the blob is an external input or an operator's output."""
        return blob_name(blob) in self._defined()

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        """A reference to a blob that the net defines."""
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"Net {self.Name()!r} does not define the blob {str(blob_name)!r}.")
        return BlobReference(blob_name, self)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A blob name that is not in use yet."""
        if not prefix:
            self._name_counts[""] += 1
            return f"{self.Name()}_blob_{self._name_counts[''] - 1}"
        base, suffix = f"{self.Name()}/{prefix}", "" if output_id is None else f":{output_id}"
        name = base + suffix
        wish = ScopedName(name)
        while self.BlobIsDefined(ScopedName(name)):
            self._name_counts[wish] += 1
            name = f"{base}_{self._name_counts[wish] + 1}{suffix}"
        return name

    def AddExternalInput(self, *inputs: Blob) -> Any:
        """Declare blobs that come from outside. Returns a reference, or a list of them."""
        references = self.AddExternalInputs(*inputs)
        return references[0] if len(references) == 1 else references

    def AddExternalInputs(self, *inputs: Blob) -> list[BlobReference]:
        """Declare blobs that come from outside. Name scopes do not apply."""
        for name in map(blob_name, inputs):
            self._defined().setdefault(name)
            if name not in self._declared_inputs:
                self._declared_inputs.add(name)
                self._proto.external_input.append(name)
        return [BlobReference(blob, self) for blob in inputs]

    def AddScopedExternalInputs(self, *inputs: Blob) -> list[BlobReference]:
        """`AddExternalInputs` inside the current name scope."""
        return self.AddExternalInputs(*map(ScopedBlobReference, inputs))

    def AddExternalOutput(self, *outputs: Blob) -> None:
        """Declare the blobs that are the net's results."""
        for name in map(blob_name, outputs):
            if name not in self._defined():
                hint = did_you_mean(name, self._defined())
                raise BlobError(f"Net {self.Name()!r} has no blob {name!r} to output.{hint}")
            self._proto.external_output.append(name)

    AddExternalOutputs = AddExternalOutput

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_output]

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> "Net":
        """Append copies of operators, such as those from `CreateOperator`."""
        for definition in new_ops:
            self._origins.record(definition, origin_of_loose(definition))
            self._append(definition)
        return self

    def _append(self, definition: OperatorDef) -> None:
        defined = self._defined()
        self.AddExternalInputs(*(name for name in definition.input if name not in defined))
        self._proto.op.append(definition)
        defined |= dict.fromkeys(definition.output, self._proto.op[-1])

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
            hint = "" if op_type.startswith("_") else did_you_mean(op_type, dir(self))
            raise AttributeError(f"There is no operator or Net method {op_type!r}.{hint}")
        return functools.partial(self._add_operator, op_type)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registered_operators()]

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


def gradient_map(names: Mapping[str, str | Sequence[str]], net: Net) -> GradientMap:
    """References from names. A sparse gradient has two: its indices' and its values'."""
    reference = functools.partial(BlobReference, net=net)
    return {
        reference(name): reference(grad)
        if isinstance(grad, str)
        else GradientSlice(*map(reference, grad))
        for name, grad in names.items()
    }


def origins_of(net: Net | NetDef) -> Origins:
    """The lines that built a net, as far as they are known."""
    built = net if isinstance(net, Net) else _nets_by_proto.get(id(net))
    return Origins() if built is None else built._origins


def definition_of(net: Net | NetDef) -> NetDef:
    """A net's `NetDef`, to be read and not edited."""
    return net._proto if isinstance(net, Net) else net


def writer(net: Net, blob: Blob) -> OperatorDef | None:
    """The last operator that writes a blob."""
    return net._defined().get(blob_name(blob))
