"""Kernels for CUDA: our own in Triton, and calls of cuDNN and cuBLAS through torch."""
