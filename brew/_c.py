"""What scripts reach as `workspace.C` and `core.C`, which in Caffe2 is the compiled module."""

from brew.proto.db import Mode, create_db
from brew.runtime.handles import Blob, Net, TensorCPU, Workspace
from brew.runtime.profiling import BenchmarkNet as benchmark_net

__all__ = ["Blob", "Mode", "Net", "TensorCPU", "Workspace", "benchmark_net", "create_db"]
