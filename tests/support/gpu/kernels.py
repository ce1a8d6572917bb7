"""Triton's launches, checked as its driver would and run by its interpreter."""

from unittest import mock

import numpy as np
import torch

from tests.support.gpu.machine import tensors_in


def patches(machine, launched):
    import triton.language as tl
    from triton.runtime import KernelInterface, interpreter

    def launcher(kernel, grid):
        name = kernel.fn.__name__

        def interpret(*arguments, **constants):
            with np.errstate(all="ignore"):
                kernel.run(*arguments, grid=grid, warmup=False, **constants)

        def launch(*arguments, **constants):
            tensors, current = list(tensors_in(arguments)), machine.resolve("cuda")
            for device in set(map(machine.device_of, tensors)) - {current}:
                machine.refuse(f"{name} is launched on {current} with a tensor on {device}")
            if not 0 < grid[0] < 2**31 or any(size >= 2**16 for size in grid[1:]):
                machine.refuse(f"{name} is launched with the grid {grid}")
            machine.log.launches.append((name, constants))
            with machine.exposed():
                if launched:
                    launched(kernel, grid, arguments, constants)
                if not machine.computes:
                    return
                # A kernel's writes are not counted in its tensors' versions.
                arguments = [x.data if isinstance(x, torch.Tensor) else x for x in arguments]
                if graph := machine.thread.graph:
                    graph.record(interpret, arguments, constants, tensors)
                else:
                    interpret(*arguments, **constants)

        return launch

    def convert(values, source, target, rounding):
        """The interpreter truncates to bfloat16, where torch and a GPU round."""
        if (source, target) != (tl.float32, tl.bfloat16):
            return real_convert(values, source, target, rounding)
        return torch.tensor(values).bfloat16().view(torch.uint16).numpy()

    real_convert = interpreter._convert_float
    yield mock.patch.object(KernelInterface, "__getitem__", launcher)
    yield mock.patch.object(interpreter, "_convert_float", convert)
