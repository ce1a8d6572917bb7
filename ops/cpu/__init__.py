"""numba kernels. They check no bounds: the shape rules have done that before they are bound."""

__all__: list[str] = []
