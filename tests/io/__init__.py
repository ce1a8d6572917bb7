"""Saving and loading models, and files that are damaged or come from strangers."""
