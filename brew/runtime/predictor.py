"""`Predictor`: a trained model as a function of arrays."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from brew.errors import BlobError, BrewError, FileFormatError, did_you_mean
from brew.graph.blob import BlobOrBlobs, blob_name, blob_names
from brew.graph.net import definition_of, origins_of
from brew.ops.base import CPU
from brew.proto.caffe2_pb2 import DeviceOption, NetDef
from brew.proto.nets import read_from_outside
from brew.proto.reader import DBReader
from brew.runtime.blobs import to_blob
from brew.runtime.devices import available, torch_device
from brew.runtime.executor import Executor
from brew.runtime.interface import inputs_of, unread_outputs
from brew.runtime.program import refuse_unknown_operators
from brew.runtime.store import AnyNet, Workspace, as_net, shallow_enough

Device = str | torch.device | DeviceOption | None


class Predictor:
    """Runs `init_net` once and `predict_net` on every call, in a workspace of its own.

    Args:
        init_net: The net that makes the parameters.
        predict_net: The net that computes the outputs.
        device: Where everything runs, such as `"cuda:0"` or a `DeviceOption`. By default, where
            the nets say.
        inputs: The blobs to pass in. By default they are worked out from the nets.
        outputs: The blobs to give back. By default the net's external outputs, or else what it
            computes and does not use.
        blobs: Arrays by name, which are fed before `init_net` runs.

    Attributes:
        inputs: The names of the blobs to pass in, in order.
        outputs: The names of the blobs that come back, in order.
    """

    def __init__(
        self,
        init_net: AnyNet,
        predict_net: AnyNet,
        device: Device = None,
        *,
        inputs: BlobOrBlobs | None = None,
        outputs: BlobOrBlobs | None = None,
        blobs: Mapping[str, Any] | None = None,
    ) -> None:
        place = _place(device)
        # An init net with nothing in it serializes to no bytes.
        init, net = as_net(NetDef() if init_net == b"" else init_net), shallow_enough(predict_net)
        definition = definition_of(net)
        check_order(definition_of(init), definition, "The first net")
        refuse_unknown_operators(definition, origins_of(net), definition_of(init))
        self._device = place or CPU
        self._lock = threading.Lock()
        self._workspace = Workspace()
        self.outputs = _outputs(definition, outputs)
        self._executor = Executor(
            definition, origins_of(net), self._workspace.streams, keep=self.outputs, device=place
        )
        for name, value in (blobs or {}).items():
            is_reader = isinstance(value, DBReader)
            self._workspace.blobs[name] = value if is_reader else to_blob(name, value, self._device)
        self._workspace.run_once(init, place)
        self._declared = list(dict.fromkeys(definition.external_input))
        self._read = self._executor.program.inputs
        read = [
            name for name in dict.fromkeys([*self._declared, *self._read]) if name in self._read
        ]
        if inputs is None:
            self.inputs, self._required = inputs_of(
                definition, definition_of(init), read, self._workspace.blobs
            )
        else:
            self.inputs = blob_names(inputs)
            self._declared += [name for name in self.inputs if name not in self._declared]
            self._required = [
                name for name in read if name in self.inputs or name not in self._workspace.blobs
            ]

    def __call__(self, feeds: Mapping[Any, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """The outputs by name, from inputs given as keywords or in a dictionary."""
        if not isinstance(feeds, Mapping | None):
            raise TypeError(f"Pass the inputs {self.inputs} by name, or as a list to run().")
        given = {blob_name(name): value for name, value in (feeds or {}).items()} | named
        for name in given:
            if name not in self._read and name not in self._declared:
                hint = did_you_mean(name, self.inputs)
                raise BlobError(f"The model has no input {name!r}; it takes {self.inputs}.{hint}")
        if missing := [name for name in self._required if name not in given]:
            raise BlobError(f"The model needs {missing}: not passed in, and not among its weights.")
        with self._lock:
            for name, value in given.items():
                self._workspace.feed(name, value, self._device)
            self._executor.run(self._workspace.blobs)
            return {name: self._workspace.fetch(name) for name in self.outputs}

    def run(self, inputs: Mapping[Any, Any] | Sequence[Any]) -> list[Any]:
        """The outputs in order, from a dictionary of inputs or a list in the order of `inputs`."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(self._names_for(inputs), inputs, strict=True))
        results = self(inputs)
        return [results[name] for name in self.outputs]

    def _names_for(self, arrays: Sequence[Any]) -> list[str]:
        if isinstance(arrays, Sequence):
            # The last is Caffe2's rule, for scripts that pass more than the net seems to need.
            for names in (self.inputs, self._required, self._declared[: len(arrays)]):
                if len(names) == len(arrays) and set(names) >= set(self._required):
                    return names
        raise BlobError(f"Expected a list with one array for each of {self.inputs}.")


def check_order(init: NetDef, predict: NetDef, source: str) -> None:
    """Refuse a pair that was given the wrong way round. `source` names the first of them."""
    if predict.op and read_from_outside(init) and not read_from_outside(predict):
        raise FileFormatError(f"{source} looks like a predict net: pass the init net first.")


def _place(device: Device) -> torch.device | None:
    if isinstance(device, DeviceOption):
        return torch_device(device)
    try:
        place = None if device is None else torch.device(device)
    except RuntimeError:
        raise BrewError(f"device is {device!r}, but expected 'cpu', 'cuda' or 'cuda:1'.") from None
    return place and available(place)


def _outputs(net: NetDef, chosen: BlobOrBlobs | None) -> list[str]:
    names = list(net.external_output) if chosen is None else blob_names(chosen)
    known = {name for op in net.op for name in (*op.input, *op.output)}
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known)
            raise BlobError(f"Net {net.name!r} has no blob {name!r} to be an output.{hint}")
    return names or unread_outputs(net)
