"""What scripts reach as `workspace.C` and `core.C`, which in Caffe2 is the compiled module."""

import importlib
from typing import Any

from brew.proto.db import Mode, create_db
from brew.runtime.current import current_workspace as _current_workspace
from brew.runtime.handles import Blob, Net, TensorCPU, Workspace

__all__ = ["Blob", "Mode", "Net", "TensorCPU", "Workspace", "create_db", "delete_net"]

# Members of `workspace`, which imports this module, by their names here. They take bytes too.
_OF_WORKSPACE = {
    "benchmark_net": "BenchmarkNet",
    "benchmark_net_once": "BenchmarkNetOnce",
    "blobs": "Blobs",
    "create_blob": "CreateBlob",
    "create_net": "CreateNet",
    "current_workspace": "CurrentWorkspace",
    "deserialize_blob": "DeserializeBlob",
    "feed_blob": "FeedBlob",
    "fetch_blob": "FetchBlob",
    "get_blob_size_bytes": "GetBlobSizeBytes",
    "get_cuda_peer_access_pattern": "GetGpuPeerAccessPattern",
    "get_cuda_version": "GetCUDAVersion",
    "get_cudnn_version": "GetCuDNNVersion",
    "get_operator_cost": "GetOperatorCost",
    "global_init": "GlobalInit",
    "has_blob": "HasBlob",
    "has_cuda_support": "has_cuda_support",
    "has_gpu_support": "has_gpu_support",
    "has_hip_support": "has_hip_support",
    "nets": "Nets",
    "num_cuda_devices": "NumCudaDevices",
    "registered_operators": "RegisteredOperators",
    "reset_blob": "ResetBlob",
    "reset_workspace": "ResetWorkspace",
    "root_folder": "RootFolder",
    "run_net": "RunNet",
    "run_net_once": "RunNetOnce",
    "run_operator_multiple": "RunOperatorMultiple",
    "run_operator_once": "RunOperatorOnce",
    "run_plan": "RunPlan",
    "run_plan_in_background": "RunPlanInBackground",
    "serialize_blob": "SerializeBlob",
    "switch_workspace": "SwitchWorkspace",
    "workspaces": "Workspaces",
}


def __getattr__(name: str) -> Any:
    if name not in _OF_WORKSPACE:
        raise AttributeError(f"module 'workspace.C' has no attribute {name!r}")
    return getattr(importlib.import_module("brew.workspace"), _OF_WORKSPACE[name])


def __dir__() -> list[str]:
    return sorted([*__all__, *_OF_WORKSPACE])


def delete_net(name: str) -> bool:
    """Forget a created net, and free its plans."""
    _current_workspace().nets.pop(name, None)
    return True
