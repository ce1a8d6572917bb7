"""Compile the Triton kernels for sm_80 and sm_90, with the arguments that plans give them.

Triton must not be interpreting, so this is a program of its own. It prints what it compiled.
Each kernel is built for every storage and architecture, and each further variant once.
"""

import functools
import json
import re

import torch
import triton
from triton.backends.compiler import GPUTarget

from brew import core, workspace
from brew.ops.cuda.tail import Activation, apply_tail
from brew.runtime.current import current_workspace
from tests.support import gpu
from tests.support import gpu_models as models
from tests.support import sparse as sparse_support
from tests.support.regions import FUNCTIONS

ARCHITECTURES = (80, 90)
# The constants that choose between branches of a kernel.
BRANCHES = ("RULE", "ACTIVATION", "FIRST_ONLY", "SUM", "LINKS", "ROOTS", "ONCE", "DECAY", "WIDE")


class Driver:
    """Enough of a driver to compile. Its devices are numbered by their architectures."""

    architecture = 0

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


driver, built, variants, compiled_words = Driver(), {}, set(), set()


def compile_launch(storage, kernel, grid, arguments, constants):
    name = kernel.fn.__name__
    variant = (name, *map(constants.get, BRANCHES), *(each is None for each in arguments))
    if name == "_region":
        # Of the many that nets make, one for each step and each kind of reduction.
        words = set(re.findall(r"\w+(?=\()|KEPT, REDUCED|REDUCED, KEPT", kernel.src))
        variant = (*variant[: 1 + len(BRANCHES)], bool(words - compiled_words) and kernel)
        compiled_words.update(words)
    targets = [] if variant in variants else ARCHITECTURES[-1:]
    variants.add(variant)
    for driver.architecture in targets if (name, storage, 80) in built else ARCHITECTURES:
        binary = kernel.warmup(*arguments, grid=grid, **constants)
        assert binary.asm["cubin"]
        built.setdefault((name, storage, driver.architecture), []).append(binary.asm["ptx"])


def train(model):
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    for name, value in models.batch().items():
        workspace.FeedBlob(name, value)
    net = gpu.on_gpu(model.net)
    workspace.CreateNet(net, keep=["loss"])
    workspace.RunNet(net)


def sparse(dtype, **options):
    workspace.ResetWorkspace()
    net, blobs = sparse_support.all_list_operators(**options)
    current_workspace().blobs.update(sparse_support.stored(blobs, dtype))
    workspace.CreateNet(net := gpu.on_gpu(net))
    workspace.RunNet(net)


def remaining_variants():
    sparse(torch.float64)
    sparse(torch.float16, links=400, weighted=False, channels=(1, 1))
    for update in ("sgd", "nesterov", "adam", "adagrad"):
        train(models.embedding_block("float16", update))
    x = torch.empty(8, 8, dtype=torch.float16, device="cuda")
    for name in ("Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"):
        apply_tail(x, x, None, x, Activation(name, 0.5, 1))
    net, y = core.Net("functions"), "x"
    for name in FUNCTIONS:
        y = net.Apply(y, function=name)
    net.ReduceMax(y, axes=[0]), net.ReduceMean(y, axes=[1])
    current_workspace().blobs["x"] = x
    workspace.CreateNet(net := gpu.on_gpu(net))
    workspace.RunNet(net)
    # Over 2**31 elements, and over 65,535 images.
    net = core.Net("large")
    normalised = net.LRN("x", "normalised", size=3, alpha=0.1, beta=0.5)
    y, _ = net.MaxPoolWithIndex(normalised, ["y", "index"], kernel=2, dilation=2)
    net.AddGradientOperators({y: y})
    net.ReduceSum("x", axes=[0, 2])
    current_workspace().blobs["x"] = x.new_empty(70_000, 64, 24, 24)
    net.RunAllOnGPU()
    workspace.CreateNet(net)
    workspace.RunNet(net)


def main():
    triton.runtime.driver.set_active(driver)
    for storage in ("float16", "bfloat16", "float32"):
        with gpu.stand_in(computes=False, launched=functools.partial(compile_launch, storage)):
            for build in (models.inference_block, *models.ALL):
                train(build(storage))
            (net := core.Net("check")).CheckOverflow("logits_b", "loss")
            workspace.CreateNet(net := gpu.on_gpu(net))
            workspace.RunNet(net)
            sparse(getattr(torch, storage))
            if storage == "float16":
                remaining_variants()
    atomic = {name for (name, *_), texts in built.items() if any("atom." in ptx for ptx in texts)}
    wide = {variant[0] for variant in variants if variant[len(BRANCHES)]}
    print(json.dumps({"built": list(built), "atomic": sorted(atomic), "wide": sorted(wide)}))


if __name__ == "__main__":
    main()
