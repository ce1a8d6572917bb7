"""A model as one database of nets and parameters."""

import copy
from typing import Any

from brew import workspace
from brew.graph.net import Net
from brew.graph.scope import CurrentDeviceScope
from brew.io import predictor_file
from brew.io.meta_nets import PredictorExportMeta, meta_net_def, stored_blobs
from brew.io.mobile import BlobSource
from brew.proto.caffe2_pb2 import DeviceOption, NetDef
from brew.proto.checksums import remove_checksums
from brew.proto.files import StrPath
from brew.proto.metanet_pb2 import MetaNetDef, ModelInfo
from brew.proto.reader import DBReader
from brew.proto.stores import open_store
from brew.runtime.current import current_workspace
from brew.runtime.serving.trust import refuse_writing
from caffe2.python.predictor_constants import predictor_constants

__all__ = [
    "PredictorExportMeta",
    "get_meta_net_def",
    "get_predictor_exporter_helper",
    "load_from_db",
    "predictor_constants",
    "prepare_prediction_net",
    "save_to_db",
    "set_model_info",
]


def get_predictor_exporter_helper(submodelNetName: str) -> PredictorExportMeta:
    """An empty description, whose methods give the keys of the model of that name."""
    return PredictorExportMeta(NetDef(name=submodelNetName), [], [], [], name=submodelNetName)


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta,
    ws: BlobSource | None = None,
    db_type: str | None = None,
) -> MetaNetDef:
    """The nets and lists of blobs that `save_to_db` writes."""
    return meta_net_def(workspace if ws is None else ws, predictor_export_meta)


def set_model_info(
    meta_net_def: MetaNetDef, project_str: str, model_class_str: str, version: str
) -> None:
    """Label a model with its project, class and version."""
    info = ModelInfo(project=project_str, modelClass=model_class_str, version=str(version))
    meta_net_def.modelInfo.MergeFrom(info)


def save_to_db(
    db_type: str,
    db_destination: StrPath,
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Write the model to a `"minidb"` or `"lmdb"`, with its parameters as they now are."""
    names = stored_blobs(workspace, predictor_export_meta)
    predictor_file.write_predictor_file(
        open_store(db_type, db_destination),
        get_meta_net_def(predictor_export_meta),
        {name: current_workspace().read(name) for name in names},
    )


def load_from_db(
    filename: StrPath,
    db_type: str,
    device_option: DeviceOption | None = None,
    *args: Any,
    trusted: bool = False,
    **kwargs: Any,
) -> MetaNetDef:
    """The file's nets, with every operator on `device_option` or else on the device scope.

    It also leaves the reader in the workspace that the global init net loads from. Unless the
    file is `trusted`, its nets may not write files, or run Python that is not this program's.
    """
    store = open_store(db_type, filename)
    meta = predictor_file.read_meta(store)
    if not trusted:
        nets = [each.value for each in meta.nets]
        nets += [net for each in meta.plans for net in each.value.network]
        refuse_writing(
            {f"net {at} of {filename}, {net.name!r}": net for at, net in enumerate(nets)}
        )
    blobs = current_workspace().blobs
    blobs[predictor_file.READER_BLOB] = DBReader(store)
    # A script may save this blob again, beside parameters that it has trained further.
    unchecked = copy.deepcopy(meta)
    for entry in unchecked.nets:
        remove_checksums(entry.value)
    blobs[predictor_file.META_BLOB] = unchecked.SerializeToString()
    option = CurrentDeviceScope() if device_option is None else device_option
    if option is not None:
        for entry in meta.nets:
            for op in entry.value.op:
                op.device_option.CopyFrom(option)
    return meta


def prepare_prediction_net(
    filename: StrPath,
    db_type: str,
    device_option: DeviceOption | None = None,
    *,
    trusted: bool = False,
) -> Net:
    """Load the parameters into the workspace, and create and return the predict net."""
    meta = load_from_db(filename, db_type, device_option, trusted=trusted)
    parts = predictor_file.parts_of(meta, str(filename))
    workspace.RunNetOnce(parts.init)
    net = Net(parts.predict)
    workspace.CreateNet(net, overwrite=True)
    return net
