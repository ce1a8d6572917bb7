"""Reading and editing a `MetaNetDef`. Where a key is there twice, the first counts."""

from collections.abc import Iterable
from typing import Any

from brew.graph.blob import Blob, blob_name
from brew.io.meta_nets import create_predict_init_net, create_predict_net, get_comp_name
from brew.proto.caffe2_pb2 import AOTConfig, Argument, NetDef, PlanDef, TensorBoundShapes
from brew.proto.metanet_pb2 import MetaNetDef

__all__ = [
    "AddBlobs",
    "AddNet",
    "AddPlan",
    "GetApplicationSpecificInfo",
    "GetApplicationSpecificInfoDict",
    "GetArgumentByName",
    "GetBlobs",
    "GetBlobsByTypePrefix",
    "GetBlobsOrder",
    "GetNet",
    "GetNetOriginal",
    "GetPlan",
    "GetPlanOriginal",
    "ReplaceBlobs",
    "SetAOTConfig",
    "SetBlobsOrder",
    "SetPreLoadBlobs",
    "SetRequestOnlyEmbeddings",
    "SetTensorBoundShapes",
    "create_predict_init_net",
    "create_predict_net",
    "get_comp_name",
    "to_first_match_dict",
]


def to_first_match_dict(kv_list: Iterable[Any]) -> dict[str, Any]:
    """Entries that have a `key` and a `value`, as a dictionary."""
    found: dict[str, Any] = {}
    for entry in kv_list:
        found.setdefault(entry.key, entry.value)
    return found


def GetNet(meta_net_def: MetaNetDef, key: str) -> NetDef | None:
    """The net under `key`."""
    return to_first_match_dict(meta_net_def.nets).get(key)


def GetPlan(meta_net_def: MetaNetDef, key: str) -> PlanDef | None:
    """The plan under `key`."""
    return to_first_match_dict(meta_net_def.plans).get(key)


GetNetOriginal = GetNet
GetPlanOriginal = GetPlan


def GetBlobs(meta_net_def: MetaNetDef, key: str) -> Any:
    """The blob names under `key`."""
    return to_first_match_dict(meta_net_def.blobs).get(key, [])


def GetBlobsByTypePrefix(meta_net_def: MetaNetDef, blob_type_prefix: str) -> list[str]:
    """The blob names under all keys that start so, each once."""
    lists = [each.value for each in meta_net_def.blobs if each.key.startswith(blob_type_prefix)]
    return list(dict.fromkeys(name for names in lists for name in names))


def GetApplicationSpecificInfoDict(meta_net_def: MetaNetDef) -> dict[str, str]:
    """All the notes that are stored with the model."""
    return to_first_match_dict(meta_net_def.applicationSpecificInfo)


def GetApplicationSpecificInfo(meta_net_def: MetaNetDef, key: str) -> str | None:
    """The note under `key`."""
    return GetApplicationSpecificInfoDict(meta_net_def).get(key)


def GetBlobsOrder(meta_net_def: MetaNetDef) -> Any:
    """The names in `blobsOrder`."""
    return meta_net_def.blobsOrder


def GetArgumentByName(net_def: NetDef, arg_name: str) -> Argument | None:
    """The net's own argument of that name."""
    return next((argument for argument in net_def.arg if argument.name == arg_name), None)


def _names_under(meta_net_def: MetaNetDef, key: str) -> Any:
    names = to_first_match_dict(meta_net_def.blobs).get(key)
    return meta_net_def.blobs.add(key=key).value if names is None else names


def AddBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[Blob]) -> None:
    """Append to the names under the key `blob_name`."""
    _names_under(meta_net_def, blob_name).extend([str(blob) for blob in blob_def])


def ReplaceBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[Blob]) -> None:
    """Set the names under the key `blob_name`."""
    _names_under(meta_net_def, blob_name)[:] = [str(blob) for blob in blob_def]


def AddNet(meta_net_def: MetaNetDef, net_name: str, net_def: NetDef) -> None:
    """Add a copy of a net."""
    meta_net_def.nets.add(key=net_name, value=net_def)


def AddPlan(meta_net_def: MetaNetDef, plan_name: str, plan_def: PlanDef) -> None:
    """Add a copy of a plan."""
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def SetBlobsOrder(meta_net_def: MetaNetDef, blobs_order: Iterable[Blob]) -> None:
    """Append to `blobsOrder`."""
    meta_net_def.blobsOrder.extend(map(blob_name, blobs_order))


def SetPreLoadBlobs(meta_net_def: MetaNetDef, pre_load_blobs: Iterable[Blob]) -> None:
    """Append to `preLoadBlobs`."""
    meta_net_def.preLoadBlobs.extend(map(blob_name, pre_load_blobs))


def SetRequestOnlyEmbeddings(
    meta_net_def: MetaNetDef, request_only_embeddings: Iterable[Blob]
) -> None:
    """Append to `requestOnlyEmbeddings`."""
    meta_net_def.requestOnlyEmbeddings.extend(map(blob_name, request_only_embeddings))


def SetTensorBoundShapes(meta_net_def: MetaNetDef, tensor_bound_shapes: TensorBoundShapes) -> None:
    """Set `tensorBoundShapes`."""
    meta_net_def.tensorBoundShapes.CopyFrom(tensor_bound_shapes)


def SetAOTConfig(meta_net_def: MetaNetDef, aot_config: AOTConfig) -> None:
    """Set `aotConfig`."""
    meta_net_def.aotConfig.CopyFrom(aot_config)
