"""Which blobs a call of a predictor may pass in, and which it must."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from brew.errors import BlobError, did_you_mean
from brew.graph.slots import parameter_blobs
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import Blobs
from brew.runtime.serving.interface import inputs_of, is_blank, table_blobs
from brew.runtime.serving.served import Served


class Feeds(NamedTuple):
    inputs: list[str]
    # Those that have no value of their own to fall back on.
    required: list[str]
    # All that the net begins with, weights included.
    read: list[str]
    # The net's `external_input`, by which Caffe2 takes a list.
    declared: list[str]
    # The blobs that the net computes without reading them first.
    inner: frozenset[str]

    def check(self, given: Collection[str], present: Collection[str]) -> None:
        """`present` are required blobs that have a value all the same."""
        for name in given:
            if name in self.inner:
                raise BlobError(
                    f"The model has no input {name!r}: it computes that blob from {self.inputs}. "
                    "To cut the net there, list it in inputs= when you open the model."
                )
            if name not in self.read and name not in self.declared:
                hint = did_you_mean(name, self.inputs)
                raise BlobError(f"The model has no input {name!r}; it takes {self.inputs}.{hint}")
        if missing := [name for name in self.required if name not in given and name not in present]:
            raise BlobError(f"The model needs {missing}: not passed in, and not among its weights.")

    def names_for(self, arrays: object, present: Collection[str]) -> list[str]:
        """The blobs that a list of arrays stands for."""
        if isinstance(arrays, Sequence):
            absent = [name for name in self.required if name not in present]
            as_caffe2 = self.declared[: len(arrays)]
            likely = [as_caffe2] if set(as_caffe2) <= set(self.inputs) and present else []
            # The last two are for scripts that pass more than the net seems to need.
            for names in (self.inputs, *likely, self.required, absent, as_caffe2, self.read):
                if len(names) == len(arrays) and set(names) >= set(absent):
                    return names
        raise BlobError(f"Expected a list with one array for each of {self.inputs}.")


def feeds_of(model: Served, made: Blobs, outside: Blobs) -> Feeds:
    """`made` came with the model, and `outside` are the other blobs that the predictor can see."""
    net, access = model.net, net_access(model.net)
    reads = [*access.reads, *(name for name in net.external_output if name not in access.writes)]
    read = _among(reads, [*net.external_input, *reads])
    weights = parameter_blobs(net) | table_blobs(net) | model.trained
    stored = made | {name: blob for name, blob in outside.items() if name in weights}

    def guessed(names: Sequence[str]) -> tuple[set[str], set[str]]:
        found = inputs_of(net, model.init, names, stored)
        return set(found.names), set(found.required)

    def placeholders(names: Sequence[str]) -> set[str]:
        return {name for name in guessed(names)[0] if is_blank(stored.get(name))}

    inputs, required = guessed(read)
    if required and required <= outside.keys():
        # What the workspace happens to hold does not hide the model's own input.
        inputs |= placeholders([name for name in read if name in stored])
    # A blob that nothing reads may be listed, but not in the place of one that is needed.
    strange = [
        n for n in model.inputs or () if n not in model.names and n not in net.external_input
    ]
    if strange and not inputs.issubset(model.inputs or ()):
        hint = did_you_mean(strange[0], model.names)
        raise BlobError(f"Net {net.name!r} has no blob {strange[0]!r} to be an input.{hint}")
    required |= model.data | placeholders(model.read_uncut) | set(model.inputs or ())
    chosen = _among(inputs | required, read) if model.inputs is None else model.inputs
    declared = list(dict.fromkeys([*net.external_input, *chosen]))
    inner = frozenset(access.writes).difference(read, chosen)
    return Feeds(chosen, _among(required, read), read, declared, inner)


def _among(names: Iterable[str], order: Iterable[str]) -> list[str]:
    chosen = set(names)
    return [name for name in dict.fromkeys(order) if name in chosen]
