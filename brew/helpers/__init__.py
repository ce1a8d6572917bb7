"""The helpers: plain functions that add a layer's operators and parameters to a model."""
