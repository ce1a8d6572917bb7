"""Runs under Caffe2's own Python: reads an archive's path per line, and adds Caffe2's results.

It answers each line with one: empty, or why Caffe2 refused the call.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from caffe2.proto import caffe2_pb2
from caffe2.python import core, dyndep, workspace


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


def fetch(name):
    array = workspace.FetchBlob(name)
    # Not `astype(bytes)`, which pads a scalar to 64 bytes.
    return np.array(array.tolist(), bytes).reshape(array.shape) if array.dtype == object else array


def start(arrays):
    workspace.ResetWorkspace()
    for key, array in arrays.items():
        kind, _, name = key.partition("/")
        if kind in ("in", "gout"):
            value = array.astype(object) if array.dtype.kind == "S" else array
            workspace.FeedBlob(name if kind == "in" else name + "_grad", value)


def add_gradients(arrays, meta, net):
    random = np.random.RandomState(0)
    for name in meta["seeded"]:
        value = arrays["out/" + name]
        arrays["gout/" + name] = np.asarray(random.standard_normal(value.shape), value.dtype)
    grads = net.AddGradientOperators({name: name + "_grad" for name in meta["seeded"]})
    start(arrays)
    workspace.RunNetOnce(net)
    arrays["differentiated"] = as_bytes(net.Proto().SerializeToString())
    for blob, grad in grads.items():
        value = arrays.get(f"in/{blob}")
        if value is None:
            continue
        if isinstance(grad, core.GradientSlice):
            dense = np.zeros_like(value)
            np.add.at(dense, fetch(grad.indices), fetch(grad.values))
            meta["grad_blobs"][str(blob)] = {key: str(b) for key, b in grad._asdict().items()}
        else:
            dense, meta["grad_blobs"][str(blob)] = fetch(grad), str(grad)
        arrays[f"gin/{blob}"] = dense


def record(path):
    with np.load(path) as file:
        arrays = dict(file)
    meta = dict(json.loads(arrays["meta"].tobytes()), grad_blobs={})
    net = core.Net(caffe2_pb2.NetDef.FromString(arrays["net"].tobytes()))
    start(arrays)
    workspace.RunNetOnce(net)
    arrays.update({"out/" + name: fetch(name) for op in net.Proto().op for name in op.output})
    if meta["seeded"]:
        add_gradients(arrays, meta, net)
    arrays["meta"] = as_bytes(json.dumps(meta).encode())
    np.savez_compressed(path, **arrays)


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    dyndep.InitOpsLibrary(str(Path(torch.__file__).parent / "lib/libcaffe2_detectron_ops_gpu.so"))
    for line in sys.stdin:
        try:
            record(line.strip())
            answer = ""
        except Exception as error:
            answer = repr(error)[:300]
        print(answer, file=answers, flush=True)
