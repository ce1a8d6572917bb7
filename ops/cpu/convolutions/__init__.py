"""Kernels with a sliding window: each way to convolve, and pooling."""
