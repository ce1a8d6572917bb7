from tests.differential.call import EXEMPT

for name in ("Allgather", "Allreduce", "Barrier", "Broadcast", "NCCLAllreduce", "NCCLBroadcast"):
    EXEMPT[name] = "It needs several processes or GPUs. See tests/train/test_parallel.py."
for name in ("CloneCommonWorld", "CreateCommonWorld", "FileStoreHandlerCreate"):
    EXEMPT[name] = "It connects processes. See tests/train/test_parallel.py."
for name in ("AllreduceSparse", "WaitAllreduce"):
    EXEMPT[name] = "Caffe2 has no such operator."
