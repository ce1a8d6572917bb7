"""One of the two processes of `test_parallel.py`: `-m tests.support.parallel_job FOLDER RANK`.

It runs each scenario and stores what that returns. In the end process 1 is killed.
"""

import os
import pickle
import signal
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import brew
from brew import core, distributed, optimizer, workspace
from brew.initializers import Initializer
from brew.proto import array_to_tensor_proto
from brew.proto.caffe2_pb2 import TensorProtos
from brew.proto.stores import MiniDB
from tests.support.common import randn, run
from tests.support.training import INPUTS, classifier, examples, old_style, parameters

SCENARIOS = []
BATCHES = [examples(8, seed) for seed in range(4)]
WORDS = [(np.array([0, 1, 1, 4, 2, 1]) + shift) % 5 for shift in range(3)]


def scenario(function):
    SCENARIOS.append(function)
    return function


def share(batches):
    own = slice(distributed.rank(), None, distributed.world_size())
    return [tuple(part[own] for part in batch) for batch in batches]


def fit(model, batches, **options):
    return brew.fit(model, batches, **{"inputs": INPUTS, "progress": False} | options)


def trained(batch_norm=False, **options):
    model = classifier(batch_norm=batch_norm)
    distributed.parallelize(model, **options)
    history = fit(model, share(BATCHES), epochs=2, validation=share([examples(7, 9)]))
    scores = {"train": history.train["loss"][8], "validation": history.validation["loss"][8]}
    return parameters(model) | scores


@scenario
def one_bucket(folder):
    return trained()


@scenario
def many_buckets(folder):
    return trained(bucket_mb=0)


@scenario
def combined_batch_norm(folder):
    return trained(batch_norm=True, combine_spatial_bn=True)


@scenario
def sparse_and_shared_weights(folder):
    model = brew.ModelHelper("words")
    table = model.create_param("table", [5, 3], Initializer("GaussianFill"))
    x = model.net.Gather([table, "words"], "rows")
    x = brew.tanh(model, brew.fc(model, x, "first", 3, 3), "bent")
    x = model.net.FC([x, "first_w", "first_b"], "second")
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Sqr(x), "loss")])
    distributed.parallelize(model, bucket_mb=0)
    optimizer.build_sgd(model, 0.1)
    fit(model, share([(words,) for words in WORDS]), inputs="words")
    return parameters(model)


@scenario
def old_style_in_a_job(folder):
    return old_style(2, shards=(distributed.rank(), 2))


@scenario
def old_style_with_a_rendezvous(folder):
    workspace.RunOperatorOnce(
        core.CreateOperator("FileStoreHandlerCreate", [], "store", path=str(folder), prefix="old")
    )
    rendezvous = {"kv_handler": "store", "shard_id": distributed.rank(), "num_shards": 2}
    return old_style(1, shards=(distributed.rank(), 2), rendezvous=rendezvous | {"engine": "GLOO"})


@scenario
def separate_batch_norm(folder):
    return trained(batch_norm=True)


@scenario
def overflow_in_one_process(folder):
    model, (data, label) = classifier(batch_norm=True, storage="float16"), BATCHES[1]
    distributed.parallelize(model)
    states = []
    batches = [BATCHES[0], (data * 1e30 if distributed.rank() else data, label), BATCHES[2]]
    try:
        fit(model, batches, callback=lambda _: states.append(parameters(model)))
    except brew.BrewError as error:
        assert "diverged: by step 3" in str(error)
        return states
    raise AssertionError("The loss of the second step was not finite, and fit said nothing.")


@scenario
def order_of_operators(folder):
    model = classifier()
    distributed.parallelize(model, bucket_mb=80 / 2**20)
    return [op.type for op in model.Proto().op]


@scenario
def running_on_during_a_transfer(folder):
    """Process 1 holds its share back until process 0 has got past the `Allreduce`."""
    signals, net = dist.FileStore(str(folder / "signals"), 2), core.Net("overlap")
    signals.set_timeout(timedelta(seconds=60))
    transfer = net.Allreduce("a", "transfer", bucket=True)
    net.Python(lambda inputs, outputs: signals.set("past", "yes"))([], [])
    net.WaitAllreduce([transfer, "a"], "total")
    if distributed.rank():
        signals.wait(["past"])
    run(net, {"a": np.float32([1 + distributed.rank()])})
    return workspace.FetchBlob("total").tolist()


@scenario
def operators(folder):
    rank, net = distributed.rank(), core.Net("operators")
    net.Allreduce(["a", "b"], ["sum", "sum_again"])
    net.NCCLAllreduce(["a", "b"], ["mean", "mean_again"], average=True)
    net.Broadcast(["a", "b"], ["third", "third_again"], root=2)
    net.Broadcast("flag", "first_flag")
    net.Allgather(["a", "b"], "all")
    net.AllreduceSparse(["indices", "rows"], ["all_indices", "all_rows"])
    net.Barrier([], [])
    blobs = {"a": np.float32([1, 2]) + 10 * rank, "b": np.float32([3, 4]), "flag": rank == 0}
    run(net, blobs | {"indices": np.arange(2 * rank), "rows": np.ones((2 * rank, 1), np.float32)})
    return {name: workspace.FetchBlob(name).tolist() for op in net.Proto().op for name in op.output}


@scenario
def uneven_epochs(folder):
    model = classifier()
    distributed.parallelize(model)
    ended = fit(model, BATCHES[: 2 + distributed.rank()], epochs=2)
    stopped = fit(model, BATCHES, callback=lambda history: history.step == 2 + distributed.rank())
    return ended.step, stopped.step


@scenario
def different_models(folder):
    try:
        distributed.parallelize(classifier(hidden=6 + distributed.rank()))
    except brew.BrewError as error:
        return str(error)


def with_own_state(**options):
    """Each process has dropout masks, a shuffle and a recurrent state of its own."""
    model = brew.ModelHelper("stateful")
    x = brew.dropout(model, brew.fc(model, "data", "y", 4, 3), "dropped", is_test=False)
    x = model.net.Add([x, "state"], "mixed")
    model.net.Scale(x, "state", scale=0.5)
    model.AddGradientOperators(model.net.SoftmaxWithLoss([x, "label"], ["p", "loss"])[1])
    optimizer.build_adam(model, 0.1)
    distributed.parallelize(model)
    workspace.FeedBlob("state", randn(4, 3))
    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, examples(12)))
    fit(model, torch.utils.data.DataLoader(dataset, 4, shuffle=True), **options)
    return parameters(model)


@scenario
def never_stopped(folder):
    return with_own_state(steps=8)


@scenario
def resumed(folder):
    with_own_state(steps=4, checkpoint=folder / "resumed.ckpt")
    start(seed=99)
    return with_own_state(steps=8, checkpoint=folder / "resumed.ckpt")


@scenario
def resumed_readers(folder):
    """One reader is a blob, and the other belongs to an operator in a nested net."""
    source = {"db": str(folder / "numbers"), "db_type": "minidb"}
    if distributed.rank() == 0:
        records = (TensorProtos(protos=[array_to_tensor_proto(np.float32([n]))]) for n in range(7))
        pairs = [(b"key", record.SerializeToString()) for record in records]
        MiniDB(source["db"]).write(lambda: pairs, keep_old=False)
    distributed.barrier()
    source |= {"num_shards": distributed.world_size(), "shard_id": distributed.rank()}
    seen = []
    for steps in (2, 5):
        start(seed=0)
        model, branch = brew.ModelHelper("reads"), core.Net("branch")
        model.net.TensorProtosDBInput(model.CreateDB("reader", **source), "x", batch_size=1)
        branch.TensorProtosDBInput(branch.CreateDB([], "inner", **source), "z", batch_size=1)
        model.net.If(model.param_init_net.Const(True, "always"), "z", then_net=branch.Proto())
        model.AddGradientOperators([model.net.SumElements(brew.fc(model, "x", "y", 1, 1), "loss")])
        distributed.parallelize(model)
        optimizer.build_sgd(model, 0.1)
        brew.fit(
            model,
            steps=steps,
            checkpoint=folder / "readers.ckpt",
            keep=["x", "z"],
            progress=False,
            callback=lambda _: seen.append([workspace.FetchBlob(name).item() for name in "xz"]),
        )
    return seen


def start(seed):
    workspace.ResetWorkspace()
    brew.seed(seed)
    torch.manual_seed(seed)


def main(folder, rank):
    torch.set_num_threads(1)
    meeting, timeout = (folder / "store").as_uri(), timedelta(seconds=240)
    dist.init_process_group("gloo", meeting, timeout, world_size=2, rank=rank)
    results = {}
    for function in SCENARIOS:
        start(seed=rank)
        results[function.__name__] = function(folder)
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(results))

    def die(history):
        if rank == 1 and history.step == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    start(seed=rank)
    with_own_state(steps=8, checkpoint=folder / "killed.ckpt", checkpoint_every=4, callback=die)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
