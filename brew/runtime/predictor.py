"""`Predictor`: a trained model as a function of arrays."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from brew.errors import BlobError, did_you_mean
from brew.graph.blob import blob_name
from brew.graph.net import definition_of, origins_of
from brew.ops.base import CPU
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.devices import available
from brew.runtime.executor import Executor
from brew.runtime.store import AnyNet, Workspace, as_net


class Predictor:
    """Runs `init_net` once and `predict_net` on every call, in a workspace of its own.

    Args:
        init_net: The net that makes the parameters.
        predict_net: The net that computes the outputs.
        device: Where everything runs, such as `"cuda:0"`. By default, where the nets say.

    Attributes:
        inputs: The names of the blobs to pass in, in order.
        outputs: The names of the blobs that come back, in order.
    """

    def __init__(
        self, init_net: AnyNet, predict_net: AnyNet, device: str | torch.device | None = None
    ) -> None:
        place = None if device is None else available(torch.device(device))
        net = as_net(predict_net)
        definition = definition_of(net)
        self._device = place or CPU
        self._lock = threading.Lock()
        self._workspace = Workspace()
        self.outputs = list(definition.external_output) or _unread_outputs(definition)
        self._executor = Executor(
            definition, origins_of(net), self._workspace.streams, keep=self.outputs, device=place
        )
        self._workspace.run_once(init_net, place)
        read = self._executor.program.inputs
        self._feedable = [
            name for name in dict.fromkeys([*definition.external_input, *read]) if name in read
        ]
        # Some exporters fill the input with a placeholder; by convention it is listed first.
        self._required = [name for name in self._feedable if name not in self._workspace.blobs]
        self.inputs = list(self._required or self._feedable[:1])

    def __call__(self, feeds: Mapping[Any, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """The outputs by name, from inputs given as keywords or in a dictionary."""
        if not isinstance(feeds, Mapping | None):
            raise TypeError(f"Pass the inputs {self.inputs} by name, or as a list to run().")
        given = {blob_name(name): value for name, value in (feeds or {}).items()} | named
        for name in given:
            if name not in self._feedable:
                hint = did_you_mean(name, self.inputs)
                raise BlobError(f"The model has no input {name!r}; it takes {self.inputs}.{hint}")
        if missing := [name for name in self._required if name not in given]:
            raise BlobError(f"The model needs {missing}: not passed in, and not in its init net.")
        with self._lock:
            for name, value in given.items():
                self._workspace.feed(name, value, self._device)
            self._executor.run(self._workspace.blobs)
            return {name: self._workspace.fetch(name) for name in self.outputs}

    def run(self, inputs: Mapping[Any, Any] | Sequence[Any]) -> list[Any]:
        """The outputs in order, from a dictionary of inputs or a list in the order of `inputs`."""
        if not isinstance(inputs, Mapping):
            if not isinstance(inputs, Sequence) or len(inputs) != len(self.inputs):
                raise BlobError(f"Expected a list with one array for each of {self.inputs}.")
            inputs = dict(zip(self.inputs, inputs, strict=True))
        results = self(inputs)
        return [results[name] for name in self.outputs]


def _unread_outputs(net: NetDef) -> list[str]:
    unread: dict[str, None] = {}
    for definition in net.op:
        for name in definition.input:
            unread.pop(name, None)
        unread |= dict.fromkeys(definition.output[:1])
    return list(unread)
