"""One side of `programs.py`. Real Caffe2 runs this file too, under Python 3.8."""

from __future__ import annotations

import itertools
import os
import resource
import runpy
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from side import ANSWER, median_milliseconds

from caffe2.python import data_parallel_model, model_helper, optimizer, workspace
from caffe2.python.models import resnet

if TYPE_CHECKING:
    from collections.abc import Callable

TURN_SECONDS = 0.1


def answer_peak() -> None:
    print(ANSWER, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)


def memory(option: str) -> None:
    def forward(model: Any, scale: float) -> list[Any]:
        return [resnet.create_resnet50(model, "data", 3, 1000, "label", no_bias=True)[1]]

    def update(model: Any) -> Any:
        optimizer.add_weight_decay(model, 1e-4)
        return optimizer.build_sgd(model, 0.01, momentum=0.9, nesterov=True)

    model = model_helper.ModelHelper("resnet")
    options = {} if option == "none" else {option: True}
    data_parallel_model.Parallelize_CPU(
        model, lambda _: None, forward, optimizer_builder_fun=update, devices=[0], **options
    )
    answer_peak()
    workspace.FeedBlob("cpu_0/data", np.random.rand(8, 3, 224, 224).astype(np.float32))
    workspace.FeedBlob("cpu_0/label", np.arange(8, dtype=np.int32))
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 2)
    answer_peak()


def recommender() -> None:
    """Run the script in `sys.argv`, and then the body of its loop for each line of input."""
    served = sys.argv.pop() == "served"
    os.chdir(os.path.dirname(sys.argv[0]))
    # The scripts are older than numpy's removal of this alias.
    vars(np).setdefault("int", int)
    left = runpy.run_path(sys.argv[0], run_name="__main__")
    batches = [(x, left["lS_l"][at], left["lS_i"][at]) for at, x in enumerate(left["lX"])]
    if served:
        step = serving(left, batches[0])
    else:
        model = next(
            each for each in left.values() if hasattr(each, "model") and hasattr(each, "run")
        )
        turns = itertools.cycle(batches)
        step = lambda: model.run(*next(turns))  # noqa: E731
    for _ in itertools.chain([""], sys.stdin):
        print(ANSWER, median_milliseconds(step, TURN_SECONDS, len(batches), warmup=0), flush=True)


def serving(left: dict[str, Any], batch: tuple[Any, ...]) -> Callable[[], float]:
    """The work of the server's two threads for one request, whose size goes round."""
    workspace.ResetWorkspace()
    args, (x, lengths, ids) = left["args"], map(np.array, batch)
    args.queue = True
    wrapper = next(each for name, each in left.items() if name.endswith("_Wrapper"))(args)
    wrapper.create(*batch, left["lT"][0])
    model = next(each for each in vars(wrapper).values() if hasattr(each, "model"))
    sizes = itertools.cycle([len(x), len(x) // 2, len(x), len(x) // 4])

    def step() -> float:
        size = next(sizes)
        wrapper.run_queues(
            ids[:, : size * args.num_indices_per_lookup], lengths[:, :size], x[:size], size
        )
        return model.run()

    return step


if __name__ == "__main__":
    del sys.argv[0]
    if sys.argv[0] == "memory":
        memory(sys.argv[1])
    else:
        recommender()
