"""Segments and embeddings: rows that are grouped by lengths or ids, and their features."""
