"""Convolution and pooling over the occupied sites of voxel grids."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.net import definition_of
from brew.graph.operators import define_operator
from brew.helpers.common import InitializerClass, bias, output_name, size, weight
from brew.helpers.registry import helper
from brew.helpers.sizes import assume_rows, channels_of
from brew.helpers.sparse_blob import SparseBlob, resolved
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill
from brew.ops.base.arguments import IGNORED
from brew.ops.points.rulebook import Rulebook

Sizes = int | Sequence[int]

_LIST = ("coords", "neighbors_index", "neighbors_kernel_index", "neighbors_row_splits")


class _Rules(NamedTuple):
    coords: Blob
    inputs: BlobReference
    taps: BlobReference
    splits: BlobReference
    spatial_shape: tuple[int, ...]
    kernel: tuple[int, ...]


def fresh_names(model: ModelHelper, layer: Blob, purposes: Sequence[str]) -> list[BlobReference]:
    """Names for a layer's side outputs. They overwrite nothing, even if its own name is reused."""
    stem, count = ScopedBlobReference(layer), 1
    names = [stem + f"_{purpose}" for purpose in purposes]
    while any(map(model.net.BlobIsDefined, names)):
        count += 1
        names = [stem + f"_{purpose}_{count}" for purpose in purposes]
    return names


def _shared(
    model: ModelHelper, op_type: str, inputs: list[Blob], outputs: list[BlobReference], **args: Any
) -> tuple[Any, list[BlobReference]]:
    """Add an operator, unless an equal one's results still hold. Returns it, and its outputs."""
    wanted = define_operator(op_type, inputs, outputs, **args)
    written: set[str] = set()
    for old in reversed(definition_of(model.net).op):
        if not set(wanted.input).isdisjoint(old.output):
            break
        fields = ("type", "input", "arg", "device_option")
        same = all(getattr(old, field) == getattr(wanted, field) for field in fields)
        if same and written.isdisjoint(old.output):
            return old, [BlobReference(name, model.net) for name in old.output]
        written.update(old.output)
    getattr(model.net, op_type)(inputs, outputs, **args)
    return wanted, [BlobReference(name, model.net) for name in outputs]


def _per_axis(name: str, sizes: Any, axes: int) -> list[int]:
    values = np.ravel(sizes).tolist()
    if len(values) not in (1, axes) or not all(
        isinstance(n, int | float) and n % 1 == 0 for n in values
    ):
        raise BrewError(f"{name} is {sizes!r}, but expected a whole number, or {axes} of them.")
    return [int(value) for value in values] * (axes // len(values))


def _rules(
    model: ModelHelper,
    x: SparseBlob,
    layer: Blob,
    geometry: str,
    options: dict[str, Any],
    onto: SparseBlob | None = None,
    **window: Sizes,
) -> _Rules:
    sizes = {name: _per_axis(name, each, len(x.spatial_shape)) for name, each in window.items()}
    pointwise = all(set(sizes.get(name, [1])) == {1} for name in ("kernel", "stride"))
    if geometry == "ordinary" and pointwise and not any(sizes["pad"]):
        # It lands on its input's sites. In their order, it can be added to other such layers.
        geometry, sizes = "submanifold", {name: sizes[name] for name in ("kernel", "dilation")}
    definition, (coords, inputs, taps, splits) = _shared(
        model,
        "Rulebook",
        [x.coords] if onto is None else [x.coords, onto.coords],
        fresh_names(model, layer, _LIST),
        geometry=geometry,
        spatial_shape=x.spatial_shape,
        onto_shape=onto and onto.spatial_shape,
        device_option=options.get("device_option"),
        **{name + "s": values for name, values in sizes.items()},
    )
    landing = x if geometry == "submanifold" else onto
    shape, kernel = Rulebook(definition).out_shape, tuple(sizes["kernel"])
    return _Rules(landing.coords if landing else coords, inputs, taps, splits, shape, kernel)


def _convolution(
    model: ModelHelper,
    blob_in: SparseBlob,
    blob_out: Blob | None,
    dim_in: int | None,
    dim_out: int | None,
    geometry: str,
    window: dict[str, Any],
    *,
    no_bias: bool = False,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    **kwargs: Any,
) -> SparseBlob:
    x, name, options = resolved(blob_in), output_name(model, blob_out), operator_options(kwargs)
    dim_in, dim_out = channels_of(model, x.features, dim_in, "NHWC"), size("dim_out", dim_out)
    rules = _rules(model, x, name, geometry, options, **window)
    # XavierFill takes the first axis for the outputs, and so would misjudge the fan-in.
    bound = math.sqrt(3 / (math.prod(rules.kernel) * dim_in))
    weight_init = weight_init or ("UniformFill", {"min": -bound, "max": bound})
    w = weight(model, name, [*rules.kernel, dim_in, dim_out], weight_init, WeightInitializer)
    frozen = kwargs.get("freeze_bias", False)
    b = [] if no_bias else [bias(model, name, dim_out, bias_init, BiasInitializer, frozen)]
    _, (unused,) = _shared(
        model,
        "ConstantFill",
        [],
        fresh_names(model, name, ["unused"]),
        shape=[0],
        device_option=options.get("device_option"),
    )
    links = [rules.inputs, rules.taps, unused, rules.splits, x.coords, *b]
    if geometry in ("transposed", "inverse"):
        inputs = [w, unused, x.features, unused, unused, unused, *links]
        features = model.net.SparseConvTranspose(inputs, name, **options)
    else:
        features = model.net.SparseConv([w, x.features, unused, *links], name, **options)
    assume_rows(model, features, rules.coords, dim_out)
    return SparseBlob(rules.coords, features, rules.spatial_shape)


def operator_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without the keywords that a model gives every helper, which mean nothing for sites."""
    return {key: value for key, value in kwargs.items() if key not in IGNORED}


@helper
def sparse_conv(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Sizes | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    **kwargs: Any,
) -> SparseBlob:
    """A convolution, with an output site wherever the window holds an input site.

    Its parameters are `<name>_w`, of shape `(kernel..., dim_in, dim_out)`, and `<name>_b`.
    Layers with the same input sites and the same window share one `Rulebook`.

    Args:
        model: The model to add to.
        x: The input.
        name: The name of the result's features, or None for a fresh one.
        dim_in: The number of input channels.
        dim_out: The number of output channels.
        kernel: The window's size. Like the next three, it is one number or one per axis.
        stride: The step between windows.
        pad: The empty cells added at both ends.
        dilation: The step between a window's cells.
        **kwargs: `no_bias`; `weight_init`, `bias_init`, `WeightInitializer` and `BiasInitializer`
            as for `brew.conv`; and the operator's `normalize` and `max_temp_mem_MB`.
    """
    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    return _convolution(model, x, name, dim_in, dim_out, "ordinary", window, **kwargs)


@helper
def submanifold_conv(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Sizes | None = None,
    dilation: Sizes = 1,
    **kwargs: Any,
) -> SparseBlob:
    """`sparse_conv` with an odd window centred on each input site, and no other output site."""
    window = {"kernel": kernel, "dilation": dilation}
    return _convolution(model, x, name, dim_in, dim_out, "submanifold", window, **kwargs)


@helper
def sparse_conv_transpose(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Sizes | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    adj: Sizes = 0,
    **kwargs: Any,
) -> SparseBlob:
    """`sparse_conv` the other way: each site fills its window in a finer grid.

    `adj` adds cells to the end of that grid.
    """
    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation, "adj": adj}
    return _convolution(model, x, name, dim_in, dim_out, "transposed", window, **kwargs)


@helper
def sparse_inverse_conv(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    kernel: Sizes | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    onto: SparseBlob | None = None,
    **kwargs: Any,
) -> SparseBlob:
    """`sparse_conv_transpose` onto just the sites of `onto`, in their order.

    `onto` is the input of the convolution or pooling that is to be undone, and the window is that
    layer's.
    """
    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    fine = {"onto": resolved(onto, "argument onto")}
    return _convolution(model, x, name, dim_in, dim_out, "inverse", window | fine, **kwargs)


@helper
def sparse_max_pool(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    kernel: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    **kwargs: Any,
) -> SparseBlob:
    """The maximum over the sites in each window of `sparse_conv`.

    Empty cells do not count as 0, and every tied maximum gets the gradient.
    """
    x, name, options = resolved(x), output_name(model, name), operator_options(kwargs)
    rules = _rules(
        model,
        x,
        name,
        "ordinary",
        options,
        kernel=kernel,
        stride=stride,
        pad=pad,
        dilation=dilation,
    )
    inputs = [x.features, rules.inputs, rules.splits, x.coords]
    features = model.net.SparseMaxPool(inputs, name, **options)
    assume_rows(model, features, rules.coords, x.features)
    return SparseBlob(rules.coords, features, rules.spatial_shape)
