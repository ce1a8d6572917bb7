"""Kernels that go through memory once or twice: copies, sums, norms and updates."""
