"""Layers: products, convolution, pooling, normalisation, resizing and losses."""
