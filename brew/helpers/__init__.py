"""The helpers: plain functions that add a layer's operators and parameters to a model."""

__all__: list[str] = []
