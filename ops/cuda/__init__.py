"""Kernels for CUDA: our own in Triton, and calls of cuDNN and cuBLAS through torch.

`replay` and `faults` need only torch. The rest is imported when a plan is first made for a GPU.
"""
