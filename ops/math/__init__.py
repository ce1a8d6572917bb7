"""Arithmetic: element-wise functions, activations, comparisons, casts and reductions."""
