"""The modules of `caffe2.python`. Those named here are brewnet's own, and not copies."""

import sys as _sys

import brew
from brew import (
    _c,
    core,
    gru_cell,
    model_helper,
    optimizer,
    recurrent,
    regularizer,
    rnn_cell,
    scope,
    workspace,
)
from caffe2._aliases import alias as _alias
from caffe2._out_of_scope import OutOfScope as _OutOfScope
from caffe2.proto import caffe2_pb2

__all__ = [
    "brew",
    "caffe2_pb2",
    "core",
    "gru_cell",
    "model_helper",
    "optimizer",
    "recurrent",
    "regularizer",
    "rnn_cell",
    "scope",
    "workspace",
]

_alias(__name__, **{name: globals()[name] for name in __all__})
_import_c_extension = _c
_alias(__name__, _import_c_extension=_c)
# First, since a folder that an older install left behind would pass for a namespace package.
_sys.meta_path.insert(0, _OutOfScope())
