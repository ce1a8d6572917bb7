"""Run seeded random calls of each operator in real Caffe2 and in brewnet, and compare.

python3.8 -m venv caffe2-env
caffe2-env/bin/pip install torch==1.10.2 protobuf==3.19.6 'numpy<1.20' future six
make differential ARGS="caffe2-env/bin/python [OPERATOR ...]"
"""

import argparse
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

from brew import ops
from brew.ops.base.operator import GradientOperator, operator_class
from tests.differential.call import EXEMPT, GENERATORS, Random
from tests.differential.compare import compare
from tests.support.common import REFERENCE, Case

HERE = Path(__file__).parent


class Caffe2:
    """Caffe2 in a process of its own, which is started again if a call crashes it."""

    def __init__(self, python):
        self.command, self.process = [python, "-I", HERE / "caffe2_side.py"], None

    def record(self, path):
        """Add Caffe2's results to the archive. Returns why it could not, if so."""
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(
                self.command, **pipes, stderr=subprocess.DEVNULL, text=True
            )
        print(path, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            self.process = None
        return answer.strip() if answer else "it crashed"


def draw(op_type, seed, folder):
    generators = GENERATORS[op_type]
    random = Random(zlib.crc32(op_type.encode()), seed)
    call = generators[seed % len(generators)](random, op_type)
    net = call.net(op_type)
    outputs = net.op[0].output
    meta = {
        "rtol": call.rtol,
        "atol": call.atol,
        "seeded": [outputs[i] for i in call.seeded],
        "shape_only": [outputs[i] for i in call.shape_only],
    }
    path = folder / f"{op_type}_{seed}.npz"
    np.savez(
        path,
        net=np.frombuffer(net.SerializeToString(), np.uint8),
        meta=np.frombuffer(json.dumps(meta).encode(), np.uint8),
        **{f"in/{name}": array for name, array in call.blobs().items()},
    )
    shapes = [f"{array.dtype}{list(array.shape)}" for array in call.blobs().values()]
    return path, f"{op_type} seed {seed}: {' '.join(shapes)} {call.arguments!s:.300}"


def check(op_type, caffe2, options, folder):
    """Print the operator's first failure. A call that Caffe2 refuses is the generator's fault."""
    for seed in range(options.calls):
        path, description = draw(op_type, seed, folder)
        if refusal := caffe2.record(path):
            print(f"REFUSED {description}\n  {refusal}")
            return False
        try:
            compare(Case(path))
        except (AssertionError, RuntimeError) as error:
            print(f"DIFFERS {description}\n  {str(error).strip():.700}")
            return False
        if seed < options.record:
            shutil.copy(path, REFERENCE / "drawn")
    return True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("python", help="a Python that has Caffe2")
    parser.add_argument("names", nargs="*", help="operators, or files of cases/ (default: all)")
    parser.add_argument("--calls", type=int, default=30, help="per operator (%(default)s)")
    parser.add_argument(
        "--record", type=int, default=0, metavar="N", help="keep the first N for the tests"
    )
    options = parser.parse_args()
    files = {path.stem for path in HERE.glob("cases/*.py")}
    for name in sorted(files.intersection(options.names) or files):
        importlib.import_module(f"tests.differential.cases.{name}")
    chosen = [name for name in options.names if name not in files] or sorted(GENERATORS)
    caffe2 = Caffe2(options.python)
    with tempfile.TemporaryDirectory() as folder:
        failed = [name for name in chosen if not check(name, caffe2, options, Path(folder))]
    print(f"{len(chosen) - len(failed)} of {len(chosen)} operators agree in {options.calls} calls.")
    uncovered = [
        name
        for name in ([] if options.names else ops.registered_operators())
        if name not in GENERATORS | EXEMPT
        and not issubclass(operator_class(name), GradientOperator)
    ]
    if uncovered:
        print(f"Neither compared nor exempt: {', '.join(uncovered)}")
    sys.exit(bool(failed or uncovered))


main()
