"""The helpers under Caffe2's module names, such as `caffe2.python.helpers.conv.conv`.

As in Caffe2, these are the bare functions: only `brew.conv` takes keywords from an `arg_scope`.
"""

from types import ModuleType as _ModuleType

import brew as _brew
from brew.helpers.registry import has_helper as _has_helper
from brew.helpers.registry import undecorated as _undecorated
from caffe2._aliases import alias as _alias

_CONTENTS = {
    "algebra": "arg_min batch_mat_mul mat_mul reduce_sum sparse_lengths_sum_4bit_rowwise_sparse "
    "sub sum transpose",
    "arg_scope": "arg_scope get_current_scope",
    "array_helpers": "concat depth_concat",
    "control_ops": "cond loop",
    "conv": "conv conv_nd conv_transpose group_conv group_conv_deprecated",
    "db_input": "db_input",
    "dropout": "dropout",
    "elementwise_linear": "elementwise_linear",
    "fc": "fc packed_fc",
    "nonlinearity": "prelu relu tanh",
    "normalization": "instance_norm layer_norm lrn moments_with_running_stats softmax spatial_bn "
    "spatial_gn",
    "pooling": "average_pool max_pool max_pool_with_index",
    "quantization": "fused_8bit_rowwise_quantized_to_float",
    "tools": "image_input",
    "train": "accuracy add_weight_decay iter",
}

__all__ = list(_CONTENTS)


def _module(name: str) -> _ModuleType:
    module = _ModuleType(f"{__name__}.{name}", __doc__)
    names = vars(module)["__all__"] = _CONTENTS[name].split()
    for each in names:
        function = getattr(_brew, each)
        setattr(module, each, _undecorated(function) if _has_helper(each) else function)
    return module


_modules = {name: _module(name) for name in _CONTENTS}
globals().update(_modules)
_alias(__name__, **_modules)
