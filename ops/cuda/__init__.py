"""Kernels for CUDA: our own in Triton, and calls of cuDNN and cuBLAS through torch.

`faults` and `toolchain` need only torch. The rest is imported with the first GPU plan.
"""
