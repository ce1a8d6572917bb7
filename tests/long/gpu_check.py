"""What only a real GPU can show: `make gpu-check`. It needs no pytest, and downloads nothing.

The checks run side by side, each in a process of its own. The benchmark then has the GPU to itself.
"""

import argparse
import gc
import re
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from brew import core, workspace
from brew.errors import BrewWarning, OperatorError
from brew.runtime.current import current_workspace
from tests.differential.compare import compare
from tests.support import gpu_models as models
from tests.support.common import (
    ROOT,
    assert_matches,
    cases,
    check_gradients,
    check_outputs,
    feed,
    inputs_and_seeds,
    randn,
    run,
)
from tests.support.gpu import CUDA, on_gpu, plans_of
from tests.support.sparse import all_list_operators, check_recorded_case, stored

EXAMPLES = ROOT / "examples"
SECONDS, CHECK_SECONDS, SHARES = 570, 240, 4
SPARSE_TOLERANCE = {torch.float64: 1e-13, torch.float16: 2**-9, torch.bfloat16: 2**-6}


def check_each(chosen, check):
    failures = []
    for case in chosen:
        workspace.ResetWorkspace()
        try:
            check(case)
        except Exception as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    return f"{len(chosen)} cases"


def reference_cases(share=0, shares=1, runs=4):
    """The fourth run of a case is the second replay of its graph."""

    def check(case):
        net = core.Net(case.net())
        seeds = {name: f"{name}_grad" for name in case.group("gout")}
        grads = net.AddGradientOperators(seeds) if seeds else {}
        run(net := on_gpu(net), inputs_and_seeds(case))
        for _ in range(runs - 1):
            for name, value in inputs_and_seeds(case).items():
                workspace.FeedBlob(name, value)
            workspace.RunNet(net)
        check_outputs(case)
        check_gradients(case, grads)

    return check_each(cases("ops/*", "graphs/*")[share::shares], check)


def drawn_cases(share=0, shares=1):
    def check(case):
        recorded = case.net
        case.net = lambda *key: on_gpu(recorded(*key)).Proto()
        compare(case)

    return check_each(cases("drawn/*")[share::shares], check)


def sparse_cases(share=0, shares=1):
    with core.DeviceScope(CUDA):
        return check_each(cases("sparse/*")[share::shares], check_recorded_case)


def sparse_storage(links=400, dtypes=tuple(SPARSE_TOLERANCE)):
    """The recorded cases are all in float32."""
    net, blobs = all_list_operators(links)
    for dtype in dtypes:
        results = []
        for each in (net, on_gpu(net)):
            workspace.ResetWorkspace()
            current_workspace().blobs.update(stored(blobs, dtype))
            run(each)
            made = set(workspace.Blobs()).difference(blobs)
            results.append({name: workspace.FetchBlob(name) for name in made})
        for name, want in results[0].items():
            limit = SPARSE_TOLERANCE[dtype] * float(np.abs(want).max())
            assert_matches(results[1][name], want, f"{name} in {dtype}", rtol=0, atol=limit)
    return "float64, float16 and bfloat16"


def fused_conv_cases():
    for case in (chosen := cases("fused_conv/*")):
        given = [name for name in "XWBZ" if name in case.arrays]
        inputs = ["X", "W", "", "Z"] if given == ["X", "W", "Z"] else given
        net = core.Net("fused")
        net.FusedConv(inputs, "Y", **case.meta["args"])
        grads = net.AddGradientOperators({"Y": "Y_grad"})
        run(on_gpu(net), {name: case.arrays[name] for name in [*given, "Y_grad"]})
        for name, blob in [("Y", "Y"), *((f"{each}_grad", grads[each]) for each in given)]:
            got, want = workspace.FetchBlob(blob), case.arrays[name]
            assert_matches(got, want, f"{case.name}: {name}", **case.meta["tolerances"])
    return f"{len(chosen)} cases"


def captured_training(storage, update="momentum", builds=models.ALL):
    for build in builds:
        model = build(storage, update)
        batches = [models.batch(step) for step in range(5)]
        if storage == "float16":
            batches[3]["data"] *= float("inf")
        wanted = models.train(model, model.net, batches, interpret=True)
        net = on_gpu(model.net)
        models.assert_close(models.train(model, net, batches, keep=["loss"]), wanted, storage)
        (plan,) = plans_of(net)
        assert plan.capture.graph, f"{model.name} was not captured: {plan.capture.obstacle}"
    return "graphs train as the CPU does"


def same_bits(builds=models.ALL):
    batches = [models.batch(step) for step in range(5)]
    for build in builds:
        model = build("float32", "adam")
        first, second = (models.train(model, on_gpu(model.net), batches) for _ in range(2))
        np.testing.assert_equal(first, second, model.name)
    return "two runs agree"


def bad_label(build=models.resnet_block, storage="float32", update="adam", good_steps=4):
    model = build(storage, update)
    batches = [models.batch(step) for step in range(good_steps)]
    trained = models.train(model, net := on_gpu(model.net), batches, keep=["loss"])
    state = {name: blob for name, blob in trained.items() if not name.startswith("loss ")}
    for blobs in (models.batch() | {"label": np.int32([0, 3, 1, 2])}, models.batch()):
        feed(blobs)
        workspace.RunNet(net)
    try:
        workspace.FetchBlob("loss")
    except OperatorError as error:
        assert "label held 3" in str(error), error
    else:
        raise AssertionError("the label was not reported")
    np.testing.assert_equal({name: workspace.FetchBlob(name) for name in state}, state)
    workspace.RunNet(net)
    assert not np.array_equal(workspace.FetchBlob("logits_w"), state["logits_w"])
    return "it updates nothing, and is reported"


def graphs_outlive_each_other(count=40, size=4096):
    """More graphs than torch has streams, with products for which cuBLAS needs scratch memory."""
    feed({"a": randn(16, size), "b": randn(size, 16, seed=1)})
    nets = [core.Net(f"product_{at}") for at in range(count)]
    for at, net in enumerate(nets):
        net.MatMul(["a", "b"], f"y{at}")
        net.RunAllOnGPU()
        workspace.CreateNet(net)
        workspace.RunNet(net, 3)
    wanted = workspace.FetchBlob("y0")
    for at, net in enumerate(nets[:-1]):
        del current_workspace().nets[net.Name()], current_workspace().blobs[f"y{at}"]
    gc.collect()
    torch.cuda.empty_cache()
    workspace.RunNet(nets[-1])
    np.testing.assert_array_equal(workspace.FetchBlob(f"y{count - 1}"), wanted)
    return f"the last of {count} replays alone"


def example(name, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        output = "--out" if name == "mnist" else "--checkpoint"
        command = [sys.executable, EXAMPLES / f"{name}.py", *arguments, output, f"{folder}/run"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0 and "BrewWarning" not in done.stderr, done.stderr[-4000:]
    return done.stdout


def digits(*arguments):
    full, half = (
        float(re.search(r"images: ([\d.]+)%", example("mnist", *arguments, "--storage", each))[1])
        for each in ("float32", "float16")
    )
    result = f"{half}% in float16, {full}% in float32"
    assert min(half, full) >= 97, result
    return result


def characters(*arguments):
    output = example("char_rnn", *arguments, "--storage", "float16")
    loss = float(re.findall(r"validation loss (\S+)", output)[-1])
    assert loss < 2, f"the validation loss is {loss}"
    return f"validation loss {loss} in float16"


CHECKS = {
    **{f"reference-{i + 1}": (reference_cases, i, SHARES) for i in range(SHARES)},
    **{f"capture-{storage}": (captured_training, storage) for storage in models.TOLERANCE},
    **{f"drawn-{i + 1}": (drawn_cases, i, 2) for i in range(2)},
    **{f"sparse-{i + 1}": (sparse_cases, i, 2) for i in range(2)},
    "sparse-storage": (sparse_storage,),
    "same-bits": (same_bits,),
    "bad-label": (bad_label,),
    "many-graphs": (graphs_outlive_each_other,),
    "fused-conv": (fused_conv_cases,),
    "capture-adam": (captured_training, "float16", "adam"),
    "digits": (digits, "sklearn"),
    "characters": (characters, "--steps", "1000"),
}


def in_own_process(name):
    command = [sys.executable, "-m", __spec__.name, name]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=CHECK_SECONDS)
    except subprocess.TimeoutExpired:
        return False, f"not finished in {CHECK_SECONDS} s"
    return done.returncode == 0, done.stderr[-6000:] if done.returncode else done.stdout.strip()


def main():
    start, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=CHECKS, help="run only this one")
    name = parser.parse_args().check
    if not torch.cuda.is_available():
        sys.exit(f"This needs a GPU, and torch {torch.__version__} finds none.")
    if name:
        # A capture that fails only warns.
        warnings.simplefilter("error", BrewWarning)
        check, *arguments = CHECKS[name]
        print(check(*arguments))
        return
    import gpu_speed
    import triton

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        results = list(pool.map(in_own_process, CHECKS))
    for name, (passed, text) in zip(CHECKS, results, strict=True):
        print(f"{'ok' if passed else 'FAILED'}  {name}: {text}")
    print(flush=True)
    sound = gpu_speed.report(SECONDS - (time.monotonic() - start))
    sys.exit(not (sound and all(passed for passed, _ in results)))


if __name__ == "__main__":
    main()
