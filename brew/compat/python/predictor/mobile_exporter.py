"""A net and its parameters as `init_net` and `predict_net`."""

from brew.io.mobile import Export, add_tensor

__all__ = ["Export", "add_tensor"]
