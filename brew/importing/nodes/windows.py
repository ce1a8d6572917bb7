"""Convolution, pooling and resampling. Caffe2's operators have the tuned kernels."""

from typing import Any

import torch

from brew.importing.assembly import Ref, Unsupported
from brew.importing.nodes.arithmetic import as_weight
from brew.importing.nodes.table import Site, translates
from brew.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME

_WINDOW = frozenset({"auto_pad", "dilations", "kernel_shape", "pads", "strides"})


def _spans(window: dict[str, Any]) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(window["kernels"], window["dilations"], strict=True)]


def _in_caffe2(attributes: dict[str, Any], w: Ref | None = None) -> dict[str, Any] | None:
    """The window's arguments, if Caffe2 can say it."""
    kernel = list(attributes.get("kernel_shape") or ((w and w.shape) or ())[2:])
    if not 1 <= len(kernel) <= 3 or None in kernel:
        return None
    ones, mode = [1] * len(kernel), attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name) or ones for name in ("strides", "dilations"))
    window: dict[str, Any] = {"kernels": kernel, "strides": strides, "dilations": dilations}
    if not mode.startswith("SAME"):
        return window | {"pads": attributes.get("pads") or [0, 0] * len(kernel)}
    if strides == ones:
        less, more = [(n - 1) // 2 for n in _spans(window)], [n // 2 for n in _spans(window)]
        return window | {"pads": less + more if mode == "SAME_UPPER" else more + less}
    covers = all(span >= stride - 1 for span, stride in zip(_spans(window), strides, strict=True))
    return window | {"legacy_pad": SAME} if mode == "SAME_UPPER" and covers else None


@translates("Conv")
def _conv(x: Ref, w: Ref, b: Ref | None = None, *, group: int = 1, site: Site, **given: Any) -> Any:
    if given.keys() <= _WINDOW and (window := _in_caffe2(given, w)):
        return x.op("Conv", as_weight(w), as_weight(b), group=group, **window)
    return site.as_it_is(x, w, as_weight(b), group=group, **given)


@translates("ConvTranspose")
def _transposed(
    x: Ref, w: Ref, b: Ref | None = None, *, group: int = 1, site: Site, **given: Any
) -> Any:
    is_plain = given.keys() <= {*_WINDOW, "output_padding"} and "SAME" not in given.get(
        "auto_pad", ""
    )
    if is_plain and (window := _in_caffe2(given, w)) and set(window.pop("dilations")) == {1}:
        adjs = given.get("output_padding")
        return x.op("ConvTranspose", as_weight(w), as_weight(b), group=group, adjs=adjs, **window)
    return site.as_it_is(x, w, as_weight(b), group=group, **given)


@translates("MaxPool", "AveragePool")
def _pool(x: Ref, *, site: Site, **given: Any) -> Any:
    window, counted = _in_caffe2(given), given.get("count_include_pad") or None
    is_plain = given.keys() <= {*_WINDOW, "ceil_mode", "count_include_pad", "storage_order"}
    if not (window and is_plain and site.outputs == 1 and x.dtype.is_floating_point):
        return site.as_it_is(x, **given)
    spans, pads = _spans(window), window.get("pads", [])
    fits = all(pad < span for pad, span in zip(pads, spans * 2, strict=False))
    if given.get("ceil_mode") and pads and set(window["strides"]) != {1}:
        fits &= pads[: len(spans)] == pads[len(spans) :] and not (counted and any(pads))
        fits &= all(span >= stride for span, stride in zip(spans, window["strides"], strict=True))
        window["legacy_pad"], counted = CAFFE_LEGACY_POOLING, None
    if not fits:
        return site.as_it_is(x, **given)
    if site.op_type == "AveragePool":
        return x.op("AveragePool", count_include_pad=counted, **window)
    # `MaxPool` would give each of several equal maxima the whole gradient.
    return x.op("MaxPoolWithIndex", **window)


@translates("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(x: Ref, *, p: int = 2, site: Site) -> Ref:
    if site.op_type == "GlobalLpPool":
        return x.op("LpPool", global_pooling=1, p=float(p))
    return x.op(
        "AveragePool" if "Average" in site.op_type else "MaxPoolWithIndex", global_pooling=1
    )


@translates("MaxUnpool")
def _unpool(x: Ref, indices: Ref, shape: Ref | None = None, *, site: Site, **given: Any) -> Any:
    if shape:
        raise Unsupported("with an output shape")
    return site.as_it_is(x, indices, **given)


@translates("Resize", "Upsample")
def _resize(x: Ref, *others: Ref | None, site: Site, **given: Any) -> Any:
    if site.op_type == "Upsample" or site.opset < 11:
        others, given["coordinate_transformation_mode"] = (None, *others), "asymmetric"
        scales = others[1] and others[1].numbers
        if given.get("mode", "nearest") == "nearest":
            if scales and min(scales) < 1 < max(scales):
                raise Unsupported("that both shrinks and grows, before opset 11")
            given["nearest_mode"] = "ceil" if scales and min(scales) < 1 else "floor"
    roi, factors, sizes = [*(y if y and y.numbers != [] else None for y in others), None, None][:3]
    x.assembly.fixes_batch |= bool(sizes and sizes.numbers and "axes" not in given)
    roi = roi if given.get("coordinate_transformation_mode") == "tf_crop_and_resize" else None
    return site._replace(op_type="Resize").as_it_is(x, roi, factors, sizes, **given)


@translates("GridSample")
def _grid_sample(x: Ref, grid: Ref, *, mode: str = "linear", site: Site, **given: Any) -> Any:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return site.as_it_is(x, grid, mode=mode, **given)


@translates("RoiAlign")
def _regions(
    x: Ref,
    rois: Ref,
    images: Ref,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    site: Site,
) -> Ref:
    if mode != "avg":
        raise Unsupported(f"with the mode {mode}")
    return x.op(
        "RoIAlign",
        x.assembly.concat([images.to(torch.float32).unsqueeze(1), rois], 1),
        aligned=site.opset >= 16 and coordinate_transformation_mode == "half_pixel",
        pooled_h=output_height,
        pooled_w=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )
