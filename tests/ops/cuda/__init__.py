"""The Triton kernels against the plain ones, on the stand-in GPU."""
