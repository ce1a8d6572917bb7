"""brewnet: declarative, Caffe2-style model building, with a fast executor on torch.

Helpers such as `brew.conv` append operators to a `ModelHelper`'s net, `brew.optimizer` appends
its update, and `brew.workspace` runs it.
"""

import os as _os

# Python started in a checkout finds this folder before the installed package, and in a checkout
# `ops` and `proto` lie beside it, until `make` has linked them in.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))

from typing import Any as _Any

from brew import (
    core,
    distributed,
    gru_cell,
    initializers,
    model_helper,
    ops,
    optimizer,
    proto,
    recurrent,
    regularizer,
    rnn_cell,
    scope,
    workspace,
)
from brew.errors import BlobError, BrewError, BrewWarning, FileFormatError, OperatorError
from brew.helpers.activation import dropout, gelu, log_softmax, prelu, relu, silu, softmax, tanh
from brew.helpers.arrays import (
    arg_min,
    concat,
    depth_concat,
    fused_8bit_rowwise_quantized_to_float,
    reduce_sum,
    sparse_lengths_sum_4bit_rowwise_sparse,
    sub,
    sum,
    transpose,
)
from brew.helpers.attention import attention, positions
from brew.helpers.control import cond, loop
from brew.helpers.conv import conv, conv_nd, conv_transpose, group_conv, group_conv_deprecated
from brew.helpers.inputs import db_input, image_input
from brew.helpers.linear import batch_mat_mul, elementwise_linear, embedding, fc, mat_mul, packed_fc
from brew.helpers.losses import binary_cross_entropy, cross_entropy, huber_loss, l1_loss, mse_loss
from brew.helpers.norm import (
    instance_norm,
    layer_norm,
    lrn,
    moments_with_running_stats,
    rms_norm,
    spatial_bn,
    spatial_gn,
)
from brew.helpers.pool import average_pool, max_pool, max_pool_with_index, upsample
from brew.helpers.registry import Register, arg_scope, get_current_scope, has_helper
from brew.helpers.registry import find_helper as _find_helper
from brew.helpers.sparse import (
    sparse_conv,
    sparse_conv_transpose,
    sparse_inverse_conv,
    sparse_max_pool,
    submanifold_conv,
)
from brew.helpers.sparse_blob import SparseBlob
from brew.helpers.sparse_grid import (
    dense_to_sparse,
    devoxelize,
    sparse_global_pool,
    sparse_to_dense,
    voxelize,
)
from brew.helpers.training import accuracy, add_weight_decay, iter
from brew.importing.models import copy_to_torch, from_onnx, from_torch
from brew.io.checkpoint import load_checkpoint, save_checkpoint
from brew.io.loading import load
from brew.io.nets import export
from brew.io.parameters import load_weights, save_weights
from brew.io.single_device import export_single_device
from brew.io.weights import read_weights
from brew.model.helper import ModelHelper
from brew.model.parameters import ParameterInfo, ParameterTags
from brew.model.sharing import ParameterSharing
from brew.proto.limits import limits
from brew.runtime.randomness import seed
from brew.train.decoding import Decoder
from brew.train.divergence import find_not_finite
from brew.train.evaluation import evaluate
from brew.train.loop import fit
from brew.train.reporting import History

__version__ = "0.1.0"

__all__ = [
    "BlobError",
    "BrewError",
    "BrewWarning",
    "Decoder",
    "FileFormatError",
    "History",
    "ModelHelper",
    "OperatorError",
    "ParameterInfo",
    "ParameterSharing",
    "ParameterTags",
    "Register",
    "SparseBlob",
    "accuracy",
    "add_weight_decay",
    "arg_min",
    "arg_scope",
    "attention",
    "average_pool",
    "batch_mat_mul",
    "binary_cross_entropy",
    "concat",
    "cond",
    "conv",
    "conv_nd",
    "conv_transpose",
    "copy_to_torch",
    "core",
    "cross_entropy",
    "db_input",
    "dense_to_sparse",
    "depth_concat",
    "devoxelize",
    "distributed",
    "dropout",
    "elementwise_linear",
    "embedding",
    "evaluate",
    "export",
    "export_single_device",
    "fc",
    "find_not_finite",
    "fit",
    "from_onnx",
    "from_torch",
    "fused_8bit_rowwise_quantized_to_float",
    "gelu",
    "get_current_scope",
    "group_conv",
    "group_conv_deprecated",
    "gru_cell",
    "has_helper",
    "huber_loss",
    "image_input",
    "initializers",
    "instance_norm",
    "iter",
    "l1_loss",
    "layer_norm",
    "limits",
    "load",
    "load_checkpoint",
    "load_weights",
    "log_softmax",
    "loop",
    "lrn",
    "mat_mul",
    "max_pool",
    "max_pool_with_index",
    "model_helper",
    "moments_with_running_stats",
    "mse_loss",
    "ops",
    "optimizer",
    "packed_fc",
    "positions",
    "prelu",
    "proto",
    "read_weights",
    "recurrent",
    "reduce_sum",
    "regularizer",
    "relu",
    "rms_norm",
    "rnn_cell",
    "save_checkpoint",
    "save_weights",
    "scope",
    "seed",
    "silu",
    "softmax",
    "sparse_conv",
    "sparse_conv_transpose",
    "sparse_global_pool",
    "sparse_inverse_conv",
    "sparse_lengths_sum_4bit_rowwise_sparse",
    "sparse_max_pool",
    "sparse_to_dense",
    "spatial_bn",
    "spatial_gn",
    "sub",
    "submanifold_conv",
    "sum",
    "tanh",
    "transpose",
    "upsample",
    "voxelize",
    "workspace",
]


def __getattr__(name: str) -> _Any:
    """The helpers that users have added with `Register`."""
    return _find_helper(name, __all__)
