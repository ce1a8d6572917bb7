"""Convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference
from brew.helpers.arrays import concat
from brew.helpers.common import (
    InitializerClass,
    bias,
    output_name,
    side_output,
    size,
    weight,
    with_engine,
)
from brew.helpers.registry import helper, undecorated
from brew.helpers.sizes import channels_of
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill

Kernel = int | Sequence[int]
TransformInputs = Callable[[ModelHelper, Blob, list[Blob]], None]
# A kernel's size on each axis, and the operator's arguments that say so.
_Window = tuple[list[int], dict[str, Any]]


@helper
def conv(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Kernel | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    group: int = 1,
    transform_inputs: TransformInputs | None = None,
    **kwargs: Any,
) -> BlobReference:
    """A 2-D convolution of `(N, dim_in, H, W)` images, or `(N, H, W, dim_in)` in order NHWC.

    Its parameters are `<blob_out>_w`, of shape `(dim_out, dim_in / group, kh, kw)` with the
    channels last in NHWC, and `<blob_out>_b`.

    Args:
        model: The model to add to.
        blob_in: The images.
        blob_out: The name of the result, or None for a fresh one.
        dim_in: The number of input channels. By default it follows from `model.input`.
        dim_out: The number of output channels.
        kernel: The window's size, or its height and width.
        weight_init: A fill such as `("GaussianFill", {"std": 0.01})`. The default is Xavier's.
        bias_init: The same for the bias, which by default starts at zero.
        WeightInitializer: The `Initializer` class that applies `weight_init`.
        BiasInitializer: The one that applies `bias_init`.
        group: The number of groups of channels that are convolved apart.
        transform_inputs: Called with the model, `blob_out` and the operator's list of inputs,
            which it may edit.
        **kwargs: `stride`, `pad`, `dilation`, `order`, `no_bias` and `Conv`'s other arguments,
            or `freeze_bias`. With `activation`, such as `"Relu"`, the operator is a `FusedConv`.
    """
    dim_in = channels_of(model, blob_in, dim_in, kwargs.get("order", "NCHW"))
    window, channels = _window_2d(kernel), _grouped_sizes(dim_in, dim_out, group)
    inits = weight_init, WeightInitializer, bias_init, BiasInitializer
    return _convolution(
        model, "Conv", blob_in, blob_out, channels, window, inits, transform_inputs, **kwargs
    )


@helper
def conv_nd(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Kernel | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    group: int = 1,
    transform_inputs: TransformInputs | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """`conv` over one to three axes: one for each size in `kernel`.

    `strides` and `dilations` have a value per axis. `pads` has all the starts, then all the ends.
    """
    dim_in = channels_of(model, blob_in, dim_in, order)
    sizes = [
        size("kernel", each) for each in (kernel if isinstance(kernel, Sequence) else [kernel])
    ]
    window, channels = (sizes, {"kernels": sizes}), _grouped_sizes(dim_in, dim_out, group)
    inits = weight_init, WeightInitializer, bias_init, BiasInitializer
    return _convolution(
        model, "Conv", blob_in, blob_out, channels, window, inits, transform_inputs, order, **kwargs
    )


@helper
def group_conv(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Kernel | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    **kwargs: Any,
) -> BlobReference:
    """`conv`, with `group` earlier among the arguments."""
    return undecorated(conv)(
        model,
        blob_in,
        blob_out,
        dim_in,
        dim_out,
        kernel,
        weight_init,
        bias_init,
        group=group,
        **kwargs,
    )


@helper
def group_conv_deprecated(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Kernel | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    use_cudnn: bool = False,
    order: str = "NCHW",
    cudnn_exhaustive_search: bool = False,
    ws_nbytes_limit: int | None = None,
    **kwargs: Any,
) -> BlobReference:
    """`group_conv` as old models store it: a layer `<blob_out>_gconv_<i>` for each group."""
    dim_in = channels_of(model, blob_in, dim_in, order)
    dim_in, dim_out, group = _grouped_sizes(dim_in, dim_out, group)
    name = output_name(model, blob_out)
    pieces = [side_output(name, f"gconv_split_{i}") for i in range(group)]
    model.net.DepthSplit(blob_in, pieces, dimensions=[dim_in // group] * group, order=order)
    kwargs |= {
        "use_cudnn": use_cudnn,
        "order": order,
        "cudnn_exhaustive_search": cudnn_exhaustive_search,
        "ws_nbytes_limit": ws_nbytes_limit,
    }
    layer = dim_in // group, dim_out // group, kernel, weight_init, bias_init
    results = [
        undecorated(conv)(model, piece, name + f"_gconv_{i}", *layer, **kwargs)
        for i, piece in enumerate(pieces)
    ]
    return undecorated(concat)(model, results, name, order=order)


@helper
def conv_transpose(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Kernel | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    cudnn_exhaustive_search: bool = False,
    ws_nbytes_limit: int | None = None,
    *,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    group: int = 1,
    **kwargs: Any,
) -> BlobReference:
    """The transpose of `conv`: a side of `n` becomes `(n - 1) * stride + kernel + adj - 2 * pad`.

    `<blob_out>_w` has the shape `(dim_in, dim_out / group, kh, kw)`, or channels last in NHWC.
    """
    dim_in = channels_of(model, blob_in, dim_in, order)
    window, channels = _window_2d(kernel), _grouped_sizes(dim_in, dim_out, group)
    inits = weight_init, WeightInitializer, bias_init, BiasInitializer
    kwargs |= {
        "use_cudnn": use_cudnn,
        "cudnn_exhaustive_search": cudnn_exhaustive_search,
        "ws_nbytes_limit": ws_nbytes_limit,
    }
    return _convolution(
        model, "ConvTranspose", blob_in, blob_out, channels, window, inits, None, order, **kwargs
    )


def _window_2d(kernel: Kernel | None) -> _Window:
    if not isinstance(kernel, Sequence):
        side = size("kernel", kernel)
        return [side, side], {"kernel": side}
    if len(kernel) != 2:
        raise BrewError(f"kernel is {kernel!r}, but expected one size or two. Use brew.conv_nd.")
    height, width = (size("kernel", each) for each in kernel)
    return [height, width], {"kernel_h": height, "kernel_w": width}


def _grouped_sizes(dim_in: int, dim_out: int | None, group: int) -> tuple[int, int, int]:
    dim_in, dim_out, group = size("dim_in", dim_in), size("dim_out", dim_out), size("group", group)
    if dim_in % group or dim_out % group:
        raise BrewError(f"group={group} must divide both dim_in={dim_in} and dim_out={dim_out}.")
    return dim_in, dim_out, group


def _convolution(
    model: ModelHelper,
    op_type: str,
    blob_in: Blob,
    blob_out: Blob | None,
    channels: tuple[int, int, int],
    window: _Window,
    inits: tuple[Fill | None, InitializerClass, Fill | None, InitializerClass],
    transform_inputs: TransformInputs | None,
    order: str = "NCHW",
    *,
    no_bias: bool = False,
    use_cudnn: bool = False,
    cudnn_exhaustive_search: bool = False,
    ws_nbytes_limit: int | None = None,
    **kwargs: Any,
) -> BlobReference:
    (dim_in, dim_out, group), (sizes, arguments) = channels, window
    kwargs = dict(**arguments, **kwargs)
    leading, grouped = (dim_in, dim_out) if op_type == "ConvTranspose" else (dim_out, dim_in)
    shape = [leading, *sizes]
    shape.insert(1 if order == "NCHW" else len(shape), grouped // group)
    blob_out = output_name(model, blob_out)
    inputs = [blob_in, weight(model, blob_out, shape, *inits[:2])]
    if not no_bias:
        inputs.append(bias(model, blob_out, dim_out, *inits[2:], kwargs.get("freeze_bias", False)))
    if transform_inputs is not None:
        transform_inputs(model, blob_out, inputs)
    if use_cudnn:
        kwargs = {
            "exhaustive_search": cudnn_exhaustive_search,
            "ws_nbytes_limit": ws_nbytes_limit or None,
        } | kwargs
    fused = op_type == "Conv" and kwargs.get("activation") is not None
    add = getattr(model.net, "FusedConv" if fused else op_type)
    return add(
        inputs,
        blob_out,
        order=order,
        group=None if group == 1 else group,
        **with_engine(use_cudnn, kwargs),
    )
