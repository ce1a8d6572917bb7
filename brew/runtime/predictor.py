"""`Predictor`: a trained model as a function of arrays."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from brew.errors import BlobError, BrewError, FileFormatError, did_you_mean
from brew.graph.blob import BlobOrBlobs, blob_name, blob_names
from brew.graph.frozen import Frozen, computed_blobs
from brew.graph.net import definition_of, origins_of
from brew.modules.net import NetModule
from brew.ops.base import CPU
from brew.ops.spec import Spec
from brew.proto.caffe2_pb2 import DeviceOption, NetDef
from brew.proto.files import StrPath
from brew.proto.nets import read_from_outside
from brew.proto.reader import DBReader
from brew.proto.safetensors_file import write_safetensors
from brew.runtime.blobs import to_blob
from brew.runtime.devices import available, torch_device
from brew.runtime.executor import Executor
from brew.runtime.interface import inputs_of, unread_outputs
from brew.runtime.interpreter import check_and_run
from brew.runtime.profiling import Profile, profile
from brew.runtime.program import refuse_unknown_operators
from brew.runtime.store import AnyNet, Workspace, as_net, shallow_enough
from brew.summary.analysis import summarize, summarize_as_fed
from brew.summary.table import Summary

if TYPE_CHECKING:
    import onnx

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
        self._origins, self._tags = origins_of(net), NetDef(arg=definition_of(init).arg)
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
        given = self._checked(feeds, named)
        with self._lock:
            for name, value in given.items():
                self._workspace.feed(name, value, self._device)
            self._executor.run(self._workspace.blobs)
            return {name: self._workspace.fetch(name) for name in self.outputs}

    def _checked(self, feeds: Mapping[Any, Any] | None, named: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(feeds, Mapping | None):
            raise TypeError(
                f"Pass the inputs {self.inputs} by name, in a dictionary. Only run() takes a list."
            )
        given = {blob_name(name): value for name, value in (feeds or {}).items()} | named
        for name in given:
            if name not in self._read and name not in self._declared:
                hint = did_you_mean(name, self.inputs)
                raise BlobError(f"The model has no input {name!r}; it takes {self.inputs}.{hint}")
        if missing := [name for name in self._required if name not in given]:
            raise BlobError(f"The model needs {missing}: not passed in, and not among its weights.")
        return given

    def run(self, inputs: Mapping[Any, Any] | Sequence[Any]) -> list[Any]:
        """The outputs in order, from a dictionary of inputs or a list in the order of `inputs`."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(self._names_for(inputs), inputs, strict=True))
        results = self(inputs)
        return [results[name] for name in self.outputs]

    def to_torch(self) -> torch.nn.Module:
        """The model as a `torch.nn.Module`, with copies of its weights.

        The module takes tensors in the order of `inputs`, and gives one output or a tuple.
        Trained weights are its parameters, and computed ones its buffers. It starts in the net's
        own mode, which is `eval()` for an exported net.
        """
        return NetModule(frozen(self))

    def to_onnx(
        self,
        path: StrPath | None,
        inputs: Mapping[Any, Any],
        *,
        dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    ) -> "onnx.ModelProto":
        """The model as an ONNX model, which is written to `path` unless that is None.

        Args:
            path: The file to write. Weights past 2 GiB go to a second file beside it.
            inputs: An example of each input, by name.
            dynamic_axes: The axes whose sizes may vary, as `{"data": {0: "batch", 2: "height"}}`.
                By default the batch axis, and the time axis of a recurrent net.
        """
        from brew.onnx.export import export

        given = self._checked(inputs, {})
        order = [name for name in dict.fromkeys([*self.inputs, *given]) if name in given]
        example = {name: to_blob(name, given[name], CPU) for name in order}
        target = None if path is None else Path(path)
        return export(
            frozen(self), example, dynamic_axes, target, self._executor.host, check_and_run
        )

    def to_safetensors(self, path: StrPath) -> None:
        """Write the weights under their blobs' names. `brew.load(path, predict_net)` reads them."""
        write_safetensors(path, frozen(self).weights)

    def summary(self, shapes: Mapping[Any, Any] | None = None, /, **named: Any) -> Summary:
        """A table of the operators, with shapes, parameters and FLOPs. Nothing is run.

        It takes a shape or an example for each input. By default, those of the latest call.
        """
        if given := {**(shapes or {}), **named}:
            return summarize(frozen(self), given)
        with self._lock:
            names = filter(self._workspace.has_value, self.inputs)
            latest = {name: Spec.of(self._workspace.read(name)) for name in names}
        return summarize_as_fed(frozen(self), latest)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __repr__(self) -> str:
        return f"<Predictor {self._executor.definition.name!r}: {self.inputs} -> {self.outputs}>"

    def _names_for(self, arrays: Sequence[Any]) -> list[str]:
        if isinstance(arrays, Sequence):
            # The last is Caffe2's rule, for scripts that pass more than the net seems to need.
            for names in (self.inputs, self._required, self._declared[: len(arrays)]):
                if len(names) == len(arrays) and set(names) >= set(self._required):
                    return names
        raise BlobError(f"Expected a list with one array for each of {self.inputs}.")


def frozen(predictor: Predictor) -> Frozen:
    """The net and its weights as they now are. The weights are not copied."""
    net, workspace = predictor._executor.definition, predictor._workspace
    with predictor._lock:
        held = {name: workspace.read(name) for name in predictor._read if workspace.has_value(name)}
    passed_in = {*predictor.inputs, *predictor._required}
    weights = {name: blob for name, blob in held.items() if name not in passed_in}
    return Frozen(
        net,
        list(dict.fromkeys([*predictor.inputs, *predictor._required])),
        predictor.outputs,
        weights,
        computed_blobs(predictor._tags, net, weights),
        {name: held[name] for name in passed_in.difference(predictor._required) if name in held},
        predictor._origins,
    )


def profiled(predictor: Predictor, inputs: Mapping[str, Any], runs: int) -> Profile:
    """The call that feeds the inputs also plans the net, and is not timed."""
    predictor(inputs)
    with predictor._lock:
        return profile(predictor._workspace, predictor._executor, runs)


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
