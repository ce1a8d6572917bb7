"""Convolution over a neighbour list, with Open3D's inputs and its rules for importances."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Spec, widened
from brew.ops.points.neighbour_list import Links, ListOperator

_LIST = (
    "neighbors_index:int neighbors_kernel_index:tensor neighbors_importance:tensor "
    "neighbors_row_splits:int"
)
_PLAIN = f"filter features inp_importance:tensor {_LIST}"
_BY_INPUT = "inp_neighbors_importance_sum:tensor inp_neighbors_row_splits:tensor"
_TRANSPOSED = f"out_importance:tensor features {_BY_INPUT} {_LIST}"
_TAP_TYPES = (torch.uint8, torch.int16, torch.int32, torch.int64)


class _Convolution(ListOperator):
    """The operators differ in which inputs they have, so these methods take them by name."""

    normalize: bool = False
    max_temp_mem_MB: int = 64

    fixed_slots: ClassVar[tuple[str, ...]] = ("filter", "bias", "dfilter", "dbias")

    def setup(self) -> None:
        super().setup()
        self.check_argument("max_temp_mem_MB", self.max_temp_mem_MB >= 0, "0 or more")
        self._room = self.max_temp_mem_MB << 20

    def by_name(self, inputs: Sequence[Any]) -> dict[str, Any]:
        slots = zip(self.input_slots, inputs, strict=True)
        return {slot.name: blob for (slot, _), blob in slots if blob is not None}

    def checked_specs(self, inputs: Sequence[Spec | None]) -> tuple[Spec, Spec, Spec]:
        """Returns those of the filter, the features and the convolution's result."""
        given: dict[str, Spec] = self.by_name(inputs)
        w, x, index = given["filter"], given["features"], given["neighbors_index"]
        self.expect_features(x, given.get("coords"))
        if w.ndim < 3 or w.shape[-2] != x.shape[1]:
            w.fail(f"shape (kernel..., {x.shape[1]}, output channels) for {x.label}, which is {x}")
        rows = self.expect_list(index, given["neighbors_row_splits"])
        taps = given["neighbors_kernel_index"]
        if taps.dtype not in _TAP_TYPES:
            taps.fail("uint8, or int32 for more than 256 taps")
        taps.expect_like(index)
        lengths = {
            "neighbors_importance": (index.size, "for each link"),
            "out_importance": (rows, "for each output row"),
            "inp_importance": (x.shape[0], f"for each row of {x.label}"),
            "inp_neighbors_importance_sum": (x.shape[0], f"for each row of {x.label}"),
            "inp_neighbors_row_splits": (x.shape[0] + 1, f"more than {x.label} has rows"),
        }
        for name, (length, each) in lengths.items():
            if name in given and given[name].size:
                given[name].expect_shape([length], f"(one value {each}), or an empty tensor")
        by_input = given.get("inp_neighbors_row_splits")
        if by_input and by_input.size and by_input.dtype not in (torch.int32, torch.int64):
            by_input.fail("integers (int32 or int64)")
        y = x.like([rows, w.shape[-1]])
        if "bias" in given:
            given["bias"].expect_shape(y.shape[1:], f"for {w.label}, which is {w}")
        if "dY" in given:
            given["dY"].expect_shape(y.shape, "to match the convolution's result")
        return w, x, y

    def links(self, given: dict[str, Tensor]) -> Links:
        x, taps = given["features"], given["neighbors_kernel_index"]
        index, splits = self.checked_list(
            given["neighbors_index"], given["neighbors_row_splits"], len(x)
        )
        tap_count, of = math.prod(given["filter"].shape[:-2]), f"taps of {self.label_of('filter')}"
        self.check_entries("neighbors_kernel_index", taps, splits, tap_count, of)
        nothing = x.new_empty(0, dtype=widened(x.dtype))

        def scales(name: str) -> Tensor:
            return given.get(name, nothing).detach().to(nothing.dtype).reshape(-1).contiguous()

        link_scales, sums, by_input = scales("neighbors_importance"), nothing, splits[:0]
        transposed = "inp_neighbors_row_splits" in given
        if transposed and given["inp_neighbors_row_splits"].numel():
            name = "inp_neighbors_row_splits"
            by_input = self.checked_splits(name, given[name], None)
        if transposed and self.normalize and len(link_scales):
            sums = scales("inp_neighbors_importance_sum")
        elif transposed and self.normalize and not len(by_input):
            sums = nothing.new_zeros(len(x)).index_add_(
                0, index, nothing.new_ones(1).expand(len(index))
            )
        return Links(
            index,
            (taps if taps.dtype == torch.uint8 else taps.int()).contiguous(),
            splits,
            link_scales,
            scales("out_importance"),
            scales("inp_importance"),
            sums,
            by_input if self.normalize and not len(link_scales) else splits[:0],
            self.normalize and not transposed,
        )

    def taps_of(self, given: dict[str, Tensor]) -> Tensor:
        """The filter, with its kernel's axes flattened."""
        return self.computed(given["filter"], given["features"]).flatten(0, -3)

    def features_gradient(self, given: dict[str, Tensor], links: Links) -> Tensor:
        x = given["features"]
        dy = self.computed(given["dY"], x)
        dx = self.empty(x.shape, dy)
        self.kernels("conv").convolve(links, dy, self.taps_of(given).mT, None, dx, self._room, True)
        return dx

    def filter_gradient(self, given: dict[str, Tensor], links: Links) -> Tensor:
        x, dy = (self.computed(given[name], given["features"]) for name in ("features", "dY"))
        dw = x.new_empty(given["filter"].shape, dtype=widened(x.dtype))
        self.kernels("conv").correlate(links, x, dy, dw.flatten(0, -3), self._room)
        return dw

    def bias_gradient(self, given: dict[str, Tensor]) -> Tensor:
        dy = self.computed(given["dY"], given["features"])
        return self.kernels("conv").column_sums(dy)


class _Forward(_Convolution):
    narrows = True

    def infer(self, *inputs: Spec | None) -> Spec:
        return self.checked_specs(inputs)[2]

    def run(self, *inputs: Tensor | None) -> Tensor:
        given = self.by_name(inputs)
        links, w = self.links(given), self.taps_of(given)
        x = self.computed(given["features"], given["features"])
        bias = self.computed(given["bias"], x) if "bias" in given else None
        y = self.empty((len(links.splits) - 1, w.shape[-1]), x)
        self.kernels("conv").convolve(links, x, w, bias, y, self._room, False)
        return y


@register(f"{_PLAIN} coords:shape? bias? -> Y")
class SparseConv(_Forward):
    """`Y[o] = bias + sum(c * features[i] @ filter[k])`, over the links `(i, k)` of row `o`.

    `c` is the link's importance times its input's. `normalize` divides it by the sum of the row's
    link importances, unless that is 0. An empty tensor of importances counts as ones.
    `max_temp_mem_MB` bounds scratch memory, and changes no result. `coords` only serves to check
    that the features have a row for each site.
    """


@register(f"{_PLAIN} bias? dY -> dfilter dfeatures dbias?")
class SparseConvGradient(_Convolution, GradientOperator):
    def infer(self, *inputs: Spec | None) -> list[Spec]:
        w, x, y = self.checked_specs(inputs)
        return [w.like(), x.like(), (inputs[-2] or w).like(y.shape[1:])]

    def run(self, *inputs: Tensor | None) -> list[Tensor | None]:
        given = self.by_name(inputs)
        links = self.links(given)
        return [
            self.filter_gradient(given, links) if self.wants(0) else None,
            self.features_gradient(given, links) if self.wants(1) else None,
            self.bias_gradient(given) if self.wants(2) else None,
        ]


@register(
    "filter out_importance:tensor features inp_neighbors_index:shape "
    f"{_BY_INPUT} {_LIST} coords:shape? bias? -> Y"
)
class SparseConvTranspose(_Forward):
    """`SparseConv`, with an importance per output row and `normalize` per input row.

    The divisor is `inp_neighbors_importance_sum` if links have importances, or else the length of
    the input's row in `inp_neighbors_row_splits`, which is counted if that is empty.
    `inp_neighbors_index` is not read.
    """

    def gradient(self, backward: Backward) -> None:
        super().gradient(backward)
        backward.emit_by_slot_names("SparseConvTransposeBackpropFilter")


@register(f"filter {_TRANSPOSED} bias? dY -> dfeatures dbias?")
class SparseConvTransposeGradient(_Convolution, GradientOperator):
    def infer(self, *inputs: Spec | None) -> list[Spec]:
        w, x, y = self.checked_specs(inputs)
        return [x.like(), (inputs[-2] or w).like(y.shape[1:])]

    def run(self, *inputs: Tensor | None) -> list[Tensor | None]:
        given = self.by_name(inputs)
        return [
            self.features_gradient(given, self.links(given)) if self.wants(0) else None,
            self.bias_gradient(given) if self.wants(1) else None,
        ]


@register(f"filter {_TRANSPOSED} dY -> dfilter")
class SparseConvTransposeBackpropFilter(_Convolution, GradientOperator):
    """The gradient of `SparseConvTranspose`'s filter, of which only the shape is read."""

    def infer(self, *inputs: Spec | None) -> Spec:
        return self.checked_specs(inputs)[0].like()

    def run(self, *inputs: Tensor | None) -> Tensor:
        given = self.by_name(inputs)
        return self.filter_gradient(given, self.links(given))
