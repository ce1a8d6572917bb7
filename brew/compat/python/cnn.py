"""`CNNModelHelper`, the forerunner of `ModelHelper` with the `brew` helpers."""

from collections.abc import Callable
from typing import Any

import brew
from brew.errors import warn
from brew.graph.blob import BlobOrBlobs
from brew.graph.scope import DeviceOption
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill
from brew.proto import caffe2_pb2

__all__ = ["CNNModelHelper"]

_LAYOUT = ("order", "use_cudnn")
_CONVOLUTION = (*_LAYOUT, "cudnn_exhaustive_search", "ws_nbytes_limit")


def _forwarding(helper: str, *attributes: str) -> Callable[..., Any]:
    """A method that calls a helper, with the model's `attributes` as they are at that time."""

    def method(self: "CNNModelHelper", *args: Any, **kwargs: Any) -> Any:
        defaults = {name: getattr(self, name) for name in attributes}
        return getattr(brew, helper)(self, *args, **(defaults | kwargs))

    method.__doc__ = f"`brew.{helper}` on this model."
    return method


class CNNModelHelper(ModelHelper):
    """Deprecated: `model.Conv(...)` is `brew.conv(model, ...)`, and so on."""

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ValueError(f"order is {order!r}, but expected 'NCHW' or 'NHWC'.")
        warn(
            "CNNModelHelper is deprecated. Use ModelHelper with helpers such as brew.conv.",
            DeprecationWarning,
        )
        self.order, self.use_cudnn = order, use_cudnn
        self.cudnn_exhaustive_search = cudnn_exhaustive_search
        self.ws_nbytes_limit = ws_nbytes_limit
        settings = _CONVOLUTION if ws_nbytes_limit else _CONVOLUTION[:-1]
        super().__init__(
            name=name or "CNN",
            init_params=init_params,
            skip_sparse_optim=skip_sparse_optim,
            param_model=param_model,
            arg_scope={setting: getattr(self, setting) for setting in settings},
        )

    Accuracy = _forwarding("accuracy")
    AddWeightDecay = _forwarding("add_weight_decay")
    AveragePool = _forwarding("average_pool", *_LAYOUT)
    Concat = _forwarding("concat", "order")
    Conv = _forwarding("conv", *_CONVOLUTION)
    ConvNd = _forwarding("conv_nd", *_CONVOLUTION)
    ConvTranspose = _forwarding("conv_transpose", *_CONVOLUTION)
    DepthConcat = _forwarding("concat", "order")
    Dropout = _forwarding("dropout", *_LAYOUT)
    FC = _forwarding("fc")
    FC_Decomp = _forwarding("fc_decomp")
    FC_Prune = _forwarding("fc_prune")
    FC_Sparse = _forwarding("fc_sparse")
    GroupConv = _forwarding("group_conv", *_CONVOLUTION)
    GroupConv_Deprecated = _forwarding("group_conv_deprecated", *_CONVOLUTION)
    ImageInput = _forwarding("image_input", "order")
    InstanceNorm = _forwarding("instance_norm", "order")
    Iter = _forwarding("iter")
    LRN = _forwarding("lrn", *_LAYOUT)
    MaxPool = _forwarding("max_pool", *_LAYOUT)
    MaxPoolWithIndex = _forwarding("max_pool_with_index", "order")
    PackedFC = _forwarding("packed_fc")
    PRelu = _forwarding("prelu")
    Relu = _forwarding("relu", *_LAYOUT)
    Softmax = _forwarding("softmax", "use_cudnn")
    SpatialBN = _forwarding("spatial_bn", "order")
    SpatialGN = _forwarding("spatial_gn", "order")
    Sum = _forwarding("sum")
    Transpose = _forwarding("transpose", "use_cudnn")
    VideoInput = _forwarding("video_input")

    def PadImage(self, blob_in: BlobOrBlobs, blob_out: BlobOrBlobs, **kwargs: Any) -> Any:
        """The operator of that name."""
        return self.net.PadImage(blob_in, blob_out, **kwargs)

    @property
    def XavierInit(self) -> Fill:
        return "XavierFill", {}

    @property
    def MSRAInit(self) -> Fill:
        return "MSRAFill", {}

    @property
    def ZeroInit(self) -> Fill:
        return "ConstantFill", {}

    def ConstantInit(self, value: float) -> Fill:
        """A `weight_init` or `bias_init` that gives every element one value."""
        return "ConstantFill", {"value": value}

    @property
    def CPU(self) -> caffe2_pb2.DeviceOption:
        return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.PROTO_CPU)

    @property
    def GPU(self) -> caffe2_pb2.DeviceOption:
        return DeviceOption(caffe2_pb2.PROTO_CUDA)
