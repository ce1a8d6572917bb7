"""Blobs as arrays while a net is built: their shapes, and arithmetic and slicing on them."""
