"""Records each case of `ops/` and `graphs/` with the gradient operators that Caffe2 adds to it.

The cases list those operators without their arguments. Under Caffe2's own Python:

    python -I tests/differential/differentiate_cases.py tests/reference
"""

import sys
from pathlib import Path

import numpy as np

from caffe2.proto import caffe2_pb2
from caffe2.python import core

reference, nets = Path(sys.argv[1]), {}
for path in sorted([*reference.glob("ops/*.npz"), *reference.glob("graphs/*.npz")]):
    with np.load(path) as case:
        seeded = [key.partition("/")[2] for key in case if key.startswith("gout/")]
        net = core.Net(caffe2_pb2.NetDef.FromString(case["net"].tobytes()))
    if seeded:
        net.AddGradientOperators({name: f"{name}_grad" for name in seeded})
        nets[path.stem] = np.frombuffer(net.Proto().SerializeToString(), np.uint8)
np.savez_compressed(reference / "differentiated.npz", **nets)
