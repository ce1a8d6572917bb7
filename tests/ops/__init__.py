"""Operators by their plain kernels: recorded cases, and each family's own behaviour."""
