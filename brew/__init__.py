"""brewnet: declarative, Caffe2-style model building, with a fast executor on torch.

Helpers such as `brew.conv` append operators to a `ModelHelper`'s net, `brew.optimizer` appends
its update, and `brew.workspace` runs it.
"""

import os as _os

# Python started in a checkout finds this folder before the installed package, and in a checkout
# `ops` and `proto` lie beside it.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))

from typing import Any as _Any

from brew import (
    core,
    initializers,
    model_helper,
    ops,
    optimizer,
    proto,
    recurrent,
    rnn_cell,
    scope,
    workspace,
)
from brew.errors import BlobError, BrewError, BrewWarning, FileFormatError, OperatorError
from brew.errors import did_you_mean as _did_you_mean
from brew.helpers.activation import dropout, prelu, relu, softmax, tanh
from brew.helpers.arrays import concat, sum, transpose
from brew.helpers.conv import conv, conv_nd, conv_transpose, group_conv
from brew.helpers.linear import fc
from brew.helpers.norm import lrn, spatial_bn
from brew.helpers.pool import average_pool, max_pool, max_pool_with_index
from brew.helpers.registry import Register, arg_scope, get_current_scope, has_helper
from brew.helpers.registry import registered_helpers as _registered_helpers
from brew.helpers.training import accuracy, add_weight_decay, iter
from brew.io.checkpoint import load_checkpoint, save_checkpoint
from brew.io.nets import export, load
from brew.model.helper import ModelHelper
from brew.model.parameters import ParameterInfo, ParameterTags
from brew.model.sharing import ParameterSharing
from brew.runtime.randomness import seed

__version__ = "0.1.0"

__all__ = [
    "BlobError",
    "BrewError",
    "BrewWarning",
    "FileFormatError",
    "ModelHelper",
    "OperatorError",
    "ParameterInfo",
    "ParameterSharing",
    "ParameterTags",
    "Register",
    "accuracy",
    "add_weight_decay",
    "arg_scope",
    "average_pool",
    "concat",
    "conv",
    "conv_nd",
    "conv_transpose",
    "core",
    "dropout",
    "export",
    "fc",
    "get_current_scope",
    "group_conv",
    "has_helper",
    "initializers",
    "iter",
    "load",
    "load_checkpoint",
    "lrn",
    "max_pool",
    "max_pool_with_index",
    "model_helper",
    "ops",
    "optimizer",
    "prelu",
    "proto",
    "recurrent",
    "relu",
    "rnn_cell",
    "save_checkpoint",
    "scope",
    "seed",
    "softmax",
    "spatial_bn",
    "sum",
    "tanh",
    "transpose",
    "workspace",
]


def __getattr__(name: str) -> _Any:
    """The helpers that users have added with `Register`."""
    helpers = _registered_helpers()
    if name not in helpers:
        raise AttributeError(
            f"brew has no helper {name!r}.{_did_you_mean(name, [*helpers, *__all__])}"
        )
    return helpers[name]
