"""Gradient generation: a reverse walk over a `NetDef` that knows no particular operator."""
