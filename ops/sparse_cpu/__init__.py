"""numba kernels for lists of sites and their neighbours."""

__all__: list[str] = []
