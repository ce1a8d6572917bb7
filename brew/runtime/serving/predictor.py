"""`Predictor`: a trained model as a function of arrays."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from brew.errors import BrewError, FileFormatError
from brew.graph.blob import BlobOrBlobs, blob_name, blob_names
from brew.graph.frozen import Frozen, computed_blobs
from brew.graph.net import definition_of, origins_of
from brew.modules.net import NetModule
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import CPU
from brew.ops.base.provenance import Origins
from brew.ops.base.spec import Spec
from brew.plan.blobs import to_blob
from brew.plan.devices import available, torch_device
from brew.plan.interpreter import check_and_run
from brew.plan.program import refuse_unknown_operators
from brew.proto.caffe2_pb2 import DeviceOption, NetDef
from brew.proto.files import StrPath
from brew.proto.nets import read_from_outside
from brew.proto.reader import DBReader
from brew.proto.safetensors_file import write_safetensors
from brew.runtime.current import current_workspace
from brew.runtime.executor import Executor
from brew.runtime.profiling import Profile, profile
from brew.runtime.serving.feeds import feeds_of
from brew.runtime.serving.interface import carried_state
from brew.runtime.serving.predictor_workspace import PredictorWorkspace
from brew.runtime.serving.served import Served, served
from brew.runtime.serving.trust import refuse_writing
from brew.runtime.store import AnyNet, Workspace, shallow_enough
from brew.summary.analysis import summarize, summarize_as_fed
from brew.summary.table import Summary

if TYPE_CHECKING:
    import onnx

Device = str | torch.device | DeviceOption | None


class Predictor:
    """Runs `init_net` once and `predict_net` on every call, but never an update of the weights.

    As in Caffe2, its workspace is a child of the current one: it sees the blobs that are there,
    and writes those that exist there. Threads may share it, and it can be pickled and copied.

    Args:
        init_net: The net that makes the parameters.
        predict_net: The net that computes the outputs.
        device: Where everything runs, such as `"cuda:0"` or a `DeviceOption`. By default, where
            the nets say.
        inputs: The blobs to pass in. At an inner blob, the net is cut. By default they are worked
            out from the nets.
        outputs: The blobs to give back, beyond which nothing runs. By default the net's external
            outputs, or else what it computes and does not use.
        blobs: Arrays by name, which are fed before `init_net` runs, to the predictor alone.
        trusted: Allow operators that write files, or run Python that is not this program's.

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
        trusted: bool = False,
    ) -> None:
        # An init net with nothing in it serializes to no bytes.
        init, net = map(shallow_enough, (NetDef() if init_net == b"" else init_net, predict_net))
        check_order(definition_of(init), definition_of(net), "The first net")
        parent, own = current_workspace(), {blob_name(n): v for n, v in (blobs or {}).items()}
        model = served(
            definition_of(init),
            definition_of(net),
            None if inputs is None else blob_names(inputs),
            None if outputs is None else blob_names(outputs),
            provided={*own, *parent.blobs},
            shared=parent.blobs.keys() - own.keys(),
        )
        if not trusted:
            refuse_writing({"the init net": model.init, "the predict net": model.net})
        self._open(model, device, own, parent, origins_of(net), origins_of(init))

    def _open(
        self,
        model: Served,
        device: Device,
        blobs: Mapping[str, Any],
        parent: Workspace | None,
        origins: Origins,
        init_origins: Origins,
    ) -> None:
        self._place, self._origins = _place(device), origins
        self._net, self._tags = model.net, NetDef(arg=model.init.arg)
        refuse_unknown_operators(model.net, origins, model.init)
        own = {
            name: value if isinstance(value, DBReader) else to_blob(name, value, self._place or CPU)
            for name, value in blobs.items()
        }
        self._workspace = PredictorWorkspace(own, parent)
        aliases = self._workspace.store.aliases
        init = Executor(
            model.init, init_origins, {}, planned=False, device=self._place, aliases=aliases
        )
        self._feeds = feeds_of(model, *self._workspace.initialise(init))
        self._workspace.expect_writes([*self._passed_in, *net_access(model.net).writes])
        self._plan()

    def _plan(self) -> None:
        workspace, results = self._workspace, net_access(self._net).writes
        self._forks = workspace.turns.abandoned
        self._executor = Executor(
            self._net,
            self._origins,
            workspace.store.streams,
            keep=workspace.shared.intersection(results),
            device=self._place,
            aliases=workspace.store.aliases,
        )
        for name in self._feeds.inner:
            workspace.reserve(name)

    @property
    def _lock(self) -> AbstractContextManager[Any]:
        return self._workspace.turns.lock

    @property
    def _passed_in(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *self._feeds.required]))

    @property
    def _stored(self) -> list[str]:
        """What the next call begins with, besides what it is passed."""
        return [name for name in self._feeds.read if name not in self._feeds.required]

    @property
    def inputs(self) -> list[str]:
        return self._feeds.inputs

    @property
    def outputs(self) -> list[str]:
        return list(self._net.external_output)

    def __call__(self, feeds: Mapping[Any, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """The outputs by name, from inputs given as keywords or in a dictionary."""
        given, workspace = self._by_name(feeds, named), self._workspace
        left_out = [name for name in self._feeds.required if name not in given]
        with self._lock:
            if self._forks != workspace.turns.abandoned:
                self._plan()
            self._feeds.check(given, workspace.in_parent(left_out))
            state = self._executor.program.results
            workspace.begin_call(
                n for n in given if n not in self._feeds.required and n not in state
            )
            for name in left_out:
                workspace.forget(name)
            for name, value in given.items():
                workspace.reserve(name)
                workspace.store.feed(name, value, self._place or CPU)
            workspace.store.run_created(self._executor)
            return {name: workspace.store.fetch(name) for name in self.outputs}

    def _by_name(self, feeds: Mapping[Any, Any] | None, named: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(feeds, Mapping | None):
            raise TypeError(
                f"Pass the inputs {self.inputs} by name, in a dictionary. Only run() takes a list."
            )
        return {blob_name(name): value for name, value in (feeds or {}).items()} | named

    def run(self, inputs: Mapping[Any, Any] | Sequence[Any]) -> list[Any]:
        """The outputs in order, from a dictionary of inputs or a list in the order of `inputs`."""
        if not isinstance(inputs, Mapping):
            present = self._workspace.in_parent(self._feeds.required)
            names = self._feeds.names_for(inputs, present)
            inputs = dict(zip(names, inputs, strict=True))
        results = self(inputs)
        return [results[name] for name in self.outputs]

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock:
            blobs = self._workspace.pickled(self._stored, self._feeds.required)
        nets = [net.SerializeToString() for net in (self._net, self._tags)]
        return nets, blobs, self._place, self._origins, self._feeds

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """A copy shares nothing. Its net was admitted before, and no init net runs."""
        nets, blobs, self._place, self._origins, self._feeds = state
        self._net, self._tags = map(NetDef.FromString, nets)
        self._workspace = PredictorWorkspace.unpickled(blobs)
        self._plan()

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

        ONNX keeps nothing between runs. So a blob that the net carries from call to call becomes
        an input, and its next value the output `<name>_next`.

        Args:
            path: The file to write. Weights past 2 GiB go to a second file beside it.
            inputs: An example of each input, by name.
            dynamic_axes: The axes whose sizes may vary, as `{"data": {0: "batch", 2: "height"}}`.
                By default the batch axis, and the time axis of a recurrent net.
        """
        from brew.onnx.export import export

        given = self._by_name(inputs, {})
        self._feeds.check(given, ())
        order = [name for name in dict.fromkeys([*self.inputs, *given]) if name in given]
        example = {name: to_blob(name, given[name], CPU) for name in order}
        target = None if path is None else Path(path)
        model = frozen(self)
        held = model.defaults | model.weights
        state = {name: held[name] for name in carried_state(model.net) if name not in example}
        model, example = model.handing_over(list(state)), example | state
        return export(model, example, dynamic_axes, target, self._executor.host, check_and_run)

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
            latest = {name: Spec.of(x) for name, x in self._workspace.values(self.inputs).items()}
        return summarize_as_fed(frozen(self), latest)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __repr__(self) -> str:
        return f"<Predictor {self._net.name!r}: {self.inputs} -> {self.outputs}>"


def standing_alone(
    model: Served, device: Device, blobs: Mapping[str, Any], origins: Origins | None = None
) -> Predictor:
    """A predictor with a workspace of its own. Whether to trust `model` is for the caller."""
    predictor = Predictor.__new__(Predictor)
    predictor._open(model, device, blobs, None, origins or Origins(), Origins())
    return predictor


def frozen(predictor: Predictor) -> Frozen:
    """The net and its weights as they now are. The weights are not copied."""
    net, passed_in = predictor._executor.definition, predictor._passed_in
    with predictor._lock:
        held = predictor._workspace.as_stored(predictor._stored)
    weights = {name: blob for name, blob in held.items() if name not in passed_in}
    return Frozen(
        net,
        passed_in,
        predictor.outputs,
        weights,
        computed_blobs(predictor._tags, net, weights),
        {name: held[name] for name in passed_in if name in held},
        predictor._origins,
    )


def profiled(predictor: Predictor, inputs: Mapping[str, Any], runs: int) -> Profile:
    """The call that feeds the inputs also plans the net, and is not timed."""
    predictor(inputs)
    with predictor._lock:
        return profile(predictor._workspace.store, predictor._executor, runs)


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
