"""Kernels for lists of sites and their neighbours, which run without a plan."""
