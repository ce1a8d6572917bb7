"""How parameters are made, described and shared."""

from brew import initializers
from caffe2._aliases import alias as _alias

__all__ = ["initializers"]

_alias(__name__, initializers=initializers)
