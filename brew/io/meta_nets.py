"""Describing a model for a predictor file, and building the nets that the file holds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from brew.errors import BrewError
from brew.graph.blob import BlobOrBlobs, blob_name, blob_names, one_or_more
from brew.graph.net import Net, definition_of
from brew.io import predictor_file as keys
from brew.io.examples import data_blobs
from brew.io.mobile import BlobSource, present_shape
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.metanet_pb2 import MetaNetDef
from brew.proto.nets import copy_of_net, read_from_outside
from brew.proto.tensors import data_type_of
from brew.runtime.store import as_net

TRAIN_INIT_PLAN = "TRAIN_INIT_PLAN_TYPE"
TRAIN_PLAN = "TRAIN_PLAN_TYPE"


def get_comp_name(string: str, name: str | None) -> str:
    """The key of one part of the model called `name`."""
    return f"{string}_{name}" if name else string


class _Fields(NamedTuple):
    predict_net: NetDef
    parameters: list[str]
    inputs: list[str]
    outputs: list[str]
    shapes: dict[str, Sequence[int]]
    name: str
    extra_init_net: Net | NetDef | None
    global_init_net: Net | NetDef | None
    net_type: str | None
    num_workers: int | None
    trainer_prefix: str | None


class PredictorExportMeta(_Fields):
    """What goes into a predictor file.

    Args:
        predict_net: The net that computes the outputs.
        parameters: The blobs to store. Any other array that the net reads, and that is not among
            `inputs`, is stored too. One that holds labels or other examples becomes an input.
        inputs: The blobs to pass in.
        outputs: The blobs that come back.
        shapes: Shapes for the inputs' and outputs' placeholders. By default their present ones.
        name: Added to each key in the file.
        extra_init_net: Runs after the placeholders are made.
        global_init_net: Runs after the parameters are loaded.
        net_type: The predict net's `type`.
        num_workers: The predict net's `num_workers`.
        trainer_prefix: Goes before the keys of training plans.
    """

    def __new__(
        cls,
        predict_net: Net | NetDef,
        parameters: BlobOrBlobs,
        inputs: BlobOrBlobs,
        outputs: BlobOrBlobs,
        shapes: Mapping[str, Sequence[int]] | None = None,
        name: str = "",
        extra_init_net: Net | NetDef | None = None,
        global_init_net: Net | NetDef | None = None,
        net_type: str | None = None,
        num_workers: int | None = None,
        trainer_prefix: str | None = None,
    ) -> Self:
        stored = blob_names(parameters)
        given, results = ([*map(blob_name, one_or_more(each))] for each in (inputs, outputs))
        for role, names in (("inputs", given), ("outputs", results)):
            if twice := [blob for blob, count in Counter(names).items() if count > 1]:
                raise BrewError(f"{role} lists {twice} more than once.")
            if both := [blob for blob in names if blob in stored]:
                raise BrewError(f"{both} cannot be both parameters and {role}.")
        return super().__new__(
            cls,
            definition_of(as_net(predict_net)),
            stored,
            given,
            results,
            {blob_name(blob): shape for blob, shape in (shapes or {}).items()},
            name,
            extra_init_net,
            global_init_net,
            net_type,
            num_workers,
            trainer_prefix,
        )

    def inputs_name(self) -> str:
        return get_comp_name(keys.INPUTS, self.name)

    def outputs_name(self) -> str:
        return get_comp_name(keys.OUTPUTS, self.name)

    def parameters_name(self) -> str:
        return get_comp_name(keys.PARAMETERS, self.name)

    def global_init_name(self) -> str:
        return get_comp_name(keys.GLOBAL_INIT_NET, self.name)

    def predict_init_name(self) -> str:
        return get_comp_name(keys.PREDICT_INIT_NET, self.name)

    def predict_net_name(self) -> str:
        return get_comp_name(keys.PREDICT_NET, self.name)

    def train_init_plan_name(self) -> str:
        return self._plan_name(TRAIN_INIT_PLAN)

    def train_plan_name(self) -> str:
        return self._plan_name(TRAIN_PLAN)

    def _plan_name(self, key: str) -> str:
        prefix = f"{self.trainer_prefix}_" if self.trainer_prefix else ""
        return prefix + get_comp_name(key, self.name)


def stored_blobs(workspace: BlobSource, model: PredictorExportMeta) -> list[str]:
    """The listed parameters, and the other arrays that the net needs and that are no data."""
    data = _unlisted_data(workspace, model)
    return [*model.parameters, *(name for name in _unlisted(workspace, model) if name not in data)]


def _unlisted_data(workspace: BlobSource, model: PredictorExportMeta) -> list[str]:
    data = data_blobs(model.predict_net, model.inputs, model.outputs)
    return [name for name in _unlisted(workspace, model) if name in data]


def _unlisted(workspace: BlobSource, model: PredictorExportMeta) -> list[str]:
    inits = [net for net in (model.extra_init_net, model.global_init_net) if net is not None]
    provided = {name for net in inits for op in definition_of(net).op for name in op.output}
    provided.update(model.parameters, model.inputs, model.outputs)
    others = [name for name in read_from_outside(model.predict_net) if name not in provided]
    return [name for name in others if present_shape(workspace, name) is not None]


def create_predict_net(predictor_export_meta: PredictorExportMeta) -> NetDef:
    """A copy of the predict net that declares the model's inputs, parameters and outputs."""
    model, net = predictor_export_meta, copy_of_net(predictor_export_meta.predict_net)
    net.name = net.name or "predict"
    net.external_input[:] = list(
        dict.fromkeys([*model.inputs, *model.parameters, *read_from_outside(net)])
    )
    net.external_output[:] = model.outputs
    net.MergeFrom(NetDef(type=model.net_type, num_workers=model.num_workers))
    return net


def create_predict_init_net(ws: BlobSource, predictor_export_meta: PredictorExportMeta) -> NetDef:
    """The net that fills the inputs and outputs with zeros, and then runs `extra_init_net`."""
    model = predictor_export_meta
    net = NetDef(name="predict-init", external_input=blob_names([*model.inputs, *model.outputs]))
    for name in net.external_input:
        shape = model.shapes.get(name, present_shape(ws, name))
        fill = net.op.add(type="ConstantFill", output=[name])
        set_arguments(fill, shape=[1] if shape is None else shape, value=0.0)
    for name in _unlisted_data(ws, model):
        blob, fill = ws.FetchBlob(name), net.op.add(type="ConstantFill", output=[name])
        set_arguments(fill, shape=blob.shape, dtype=data_type_of(blob))
    return _followed_by(net, model.extra_init_net)


def _followed_by(net: NetDef, more: Net | NetDef | None) -> NetDef:
    if more is not None:
        net.op.extend(definition_of(more).op)
    return net


def meta_net_def(workspace: BlobSource, model: PredictorExportMeta) -> MetaNetDef:
    stored, meta = stored_blobs(workspace, model), MetaNetDef()
    loader = NetDef(name="global-init", external_input=[keys.READER_BLOB], external_output=stored)
    loader.op.add(type="Load", input=[keys.READER_BLOB], output=stored)
    for key, net in {
        model.predict_init_name(): create_predict_init_net(workspace, model),
        model.global_init_name(): _followed_by(loader, model.global_init_net),
        model.predict_net_name(): create_predict_net(model),
    }.items():
        meta.nets.add(key=key, value=net)
    meta.blobs.add(key=model.parameters_name(), value=stored)
    meta.blobs.add(
        key=model.inputs_name(), value=[*model.inputs, *_unlisted_data(workspace, model)]
    )
    meta.blobs.add(key=model.outputs_name(), value=model.outputs)
    return meta
