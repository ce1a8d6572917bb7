"""Kernels that are generated for a region, by llvmlite, when a plan first needs them."""
