"""The sliding window of convolution and pooling, in all of Caffe2's spellings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.layout import ImageOperator
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.unread import Selective
from brew.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, NOTSET, SAME, VALID

# The arguments that can be given for each axis or side of an image, as `stride_h` is.
_SUFFIXES = {"kernel": "hw", "stride": "hw", "dilation": "hw", "adj": "hw", "pad": "tlbr"}


@dataclass(frozen=True)
class Window:
    """A window over an input of known size. Every field has one entry per spatial axis."""

    input: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    @property
    def span(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def padded(self) -> Shape:
        return tuple(map(sum, zip(self.before, self.input, self.after, strict=True)))

    @property
    def output(self) -> Shape:
        axes = zip(self.padded, self.span, self.stride, strict=True)
        return tuple((size - span) // stride + 1 for size, span, stride in axes)

    def pad(self, x: Tensor, value: float = 0.0) -> Tensor:
        """Pad the trailing axes of a channels-first tensor. Negative padding cuts."""
        return F.pad(x, self._sides, value=value) if any(self._sides) else x

    def crop(self, x: Tensor) -> Tensor:
        """The inverse of `pad`."""
        return F.pad(x, [-side for side in self._sides]) if any(self._sides) else x

    @property
    def _sides(self) -> list[int]:
        pairs = zip(self.before[::-1], self.after[::-1], strict=True)
        return [side for pair in pairs for side in pair]

    def unfold(self, x: Tensor, padding: float) -> Tensor:
        """A view `[N, C, *output, *kernel]` of every window."""
        windows = self.pad(x, padding)
        for axis, span in enumerate(self.span):
            windows = windows.unfold(2 + axis, span, self.stride[axis])[..., :: self.dilation[axis]]
        return windows

    def fold(self, windows: Tensor) -> Tensor:
        """The transpose of `unfold`: each cell gets the sum over the windows that cover it."""
        axes = zip(self.output, self.kernel, self.stride, self.padded, strict=True)
        if self.span == self.kernel and all(
            n * size == whole and (n == 1 or size == step) for n, size, step, whole in axes
        ):
            # The windows tile the image, so there is nothing to add, and a plan can trace this.
            rank = len(self.kernel)
            order = [2 + axis + side for axis in range(rank) for side in (0, rank)]
            cells = windows.permute(0, 1, *order).reshape(*windows.shape[:2], *self.padded)
            return self.crop(cells)
        for axis in reversed(range(len(self.kernel))):
            shape = list(windows.shape[:-1])
            shape[2 + axis] = self.padded[axis]
            cells = windows.new_zeros(shape)
            for tap in range(self.kernel[axis]):
                reached = cells.movedim(2 + axis, 0)[tap * self.dilation[axis] :: self.stride[axis]]
                reached[: self.output[axis]].add_(windows[..., tap].movedim(2 + axis, 0))
            windows = cells
        return self.crop(windows)


def with_ranks(name: str) -> list[str]:
    """`Conv`, `Conv1D`, `Conv2D` and `Conv3D`, which are one operator. Gradients likewise."""
    stem, suffix, _ = name.partition("Gradient")
    return [stem + rank + suffix for rank in ("", "1D", "2D", "3D")]


class WindowOperator(ImageOperator, Selective):
    """Base of operators with a sliding window."""

    kernel: int | None = None
    kernel_h: int | None = None
    kernel_w: int | None = None
    kernels: tuple[int, ...] = ()
    stride: int = 1
    stride_h: int | None = None
    stride_w: int | None = None
    strides: tuple[int, ...] = ()
    dilation: int = 1
    dilation_h: int | None = None
    dilation_w: int | None = None
    dilations: tuple[int, ...] = ()
    pad: int = 0
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None
    pads: tuple[int, ...] = ()
    legacy_pad: int = NOTSET

    @classmethod
    def spelt_out(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """`stride_h` overrides `stride` on its own axis, and so on."""
        changes: dict[str, Any] = {}
        for name, suffixes in _SUFFIXES.items():
            common = given.get(name, getattr(cls, name, None))
            single = {key: given.get(key, common) for key in (f"{name}_{s}" for s in suffixes)}
            values = list(single.values())
            if None not in values and name + "s" not in given and values != [common] * len(values):
                changes |= single | {name: None}
        return changes

    def passed_over(self) -> Iterator[str]:
        for name, suffixes in _SUFFIXES.items():
            single = {f"{name}_{s}": getattr(self, f"{name}_{s}", None) for s in suffixes}
            if set(single.values()) == {None}:
                continue
            used = self.per_axis(name, suffixes, minimum=None)
            for at, (key, value) in enumerate(single.items()):
                if value is not None and {value} != set(
                    used[at : at + 1] if self.rank == 2 else used
                ):
                    yield f"{key}={value} is not read: the {name} is {used}."

    def setup(self) -> None:
        if not self.kernels and self.kernel is None and None in (self.kernel_h, self.kernel_w):
            raise MissingArgument("it needs the argument kernel (or kernels, or kernel_h and _w).")
        self.read_window(len(self.kernels) or 2)

    def read_window(self, rank: int) -> None:
        self.rank = rank
        self._kernel = self.per_axis("kernel", "hw", minimum=1)
        self._stride = self.per_axis("stride", "hw", minimum=1)
        self._dilation = self.per_axis("dilation", "hw", minimum=1)
        self._pads = self.per_axis("pad", "tlbr", minimum=0)
        modes = (NOTSET, VALID, SAME, CAFFE_LEGACY_POOLING)
        self.check_argument("legacy_pad", self.legacy_pad in modes, "0, 1, 2 or 3")
        if self.legacy_pad in (VALID, SAME) and any(self._pads):
            raise OperatorError(f"legacy_pad={self.legacy_pad} chooses the padding: give no pad.")

    def per_axis(self, name: str, suffixes: str, minimum: int | None) -> Shape:
        """Combine spellings such as `stride`, `stride_h`, `stride_w` and `strides`."""
        count = self.rank * len(suffixes) // 2
        if listed := getattr(self, name + "s"):
            self.check_argument(name + "s", len(listed) == count, f"{count} values")
            values = listed
        elif self.rank == 2:
            values = self.two_axes(name, suffixes)
        else:
            values = (getattr(self, name),) * count
        if minimum is not None and min(values) < minimum:
            raise OperatorError(f"its {name} is {values}, but expected at least {minimum}.")
        return values

    def two_axes(self, name: str, suffixes: str) -> Shape:
        """As in Caffe2, `stride_h` and `stride_w` count only together and without `stride`."""
        names = [f"{name}_{suffix}" for suffix in suffixes]
        common, single = getattr(self, name), tuple(getattr(self, each) for each in names)
        if None not in single and all(each.name != name for each in self.definition.arg):
            return single
        return (common,) * len(names)

    def window(self, size: Shape) -> Window:
        kernel, strides, dilation, starts, ends = (
            values[: len(size)]
            for values in (
                self._kernel,
                self._stride,
                self._dilation,
                self._pads,
                self._pads[self.rank :],
            )
        )
        before, after = list(starts), list(ends)
        for axis, (n, stride) in enumerate(zip(size, strides, strict=True)):
            span = (kernel[axis] - 1) * dilation[axis] + 1
            if self.legacy_pad == SAME:
                # Windows that leave cells over are centred too, so the start can be negative.
                total = (-(-n // stride) - 1) * stride + span - n
                before[axis] = int(total / 2)
                after[axis] = max(total - before[axis], 0)
            elif self.legacy_pad == CAFFE_LEGACY_POOLING:
                # Caffe rounds the size up, unless the last window would start in the padding.
                pad = before[axis]
                steps = -(-(n + 2 * pad - span) // stride)
                steps -= pad > 0 and steps * stride >= n + pad
                after[axis] = max(pad, steps * stride + span - n - pad) if steps >= 0 else pad
        return Window(size, kernel, strides, dilation, tuple(before), tuple(after))

    def window_over(self, x: Spec | Tensor) -> Window:
        return self.window(self.split_shape(x.shape)[2])

    def checked_window(self, x: Spec) -> Window:
        self.expect_images(x, self.rank)
        window = self.window_over(x)
        if min(window.output) < 1 or min(window.input) < 1:
            x.fail(
                f"images no smaller than the window, which spans {window.span}",
                f"In order {self.order} they measure {window.padded} with their padding.",
            )
        return window
