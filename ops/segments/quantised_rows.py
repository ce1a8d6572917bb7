"""Embedding tables quantised row by row, and the sums that read them.

A value is `code * scale + bias`. A fused row is bytes: its codes, packed from the low bits up,
then its scale and its bias. An operator's name gives the format.
"""

import re
from typing import NamedTuple

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, Operator, register
from brew.ops.base.spec import Shape, Spec
from brew.ops.segments.sums import SegmentReduction
from brew.ops.tensor.moving import expect_vector
from brew.ops.tensor.search import expect_columns


class _Format(NamedTuple):
    bits: int
    # The type that the scale and the bias are stored in.
    dtype: torch.dtype

    @staticmethod
    def of(operator: Operator) -> "_Format":
        name = operator.definition.type
        (bits,) = re.findall(r"(\d)Bit", name)
        half = bits != "8" or "HalfScaleBias" in name
        return _Format(int(bits), torch.float16 if half else torch.float32)

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def tail(self) -> int:
        return 2 * self.dtype.itemsize

    def quantize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The codes, scale and bias of float32 rows."""
        top = 2**self.bits - 1
        bias = x.amin(-1, keepdim=True).to(self.dtype).float()
        spread = x.amax(-1, keepdim=True) - bias
        scale = _divided(spread, top).to(self.dtype).float()
        if self.dtype == torch.float32:
            inverse = torch.full_like(spread, top) / (spread + 1e-8)
        else:
            scale = scale.masked_fill(spread == 0, 1)
            inverse = scale.masked_fill(scale == 0, 1).reciprocal()
        return ((x - bias) * inverse).round().clamp(0, top).byte(), scale, bias

    def shifts(self, device: torch.device) -> Tensor:
        return torch.arange(0, 8, self.bits, dtype=torch.uint8, device=device)

    def fuse(self, codes: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        packed = (codes.unflatten(-1, (-1, self.per_byte)) << self.shifts(codes.device)).sum(-1)
        tail = torch.cat([scale, bias], -1).to(self.dtype).contiguous().view(torch.uint8)
        return torch.cat([packed.byte(), tail], -1)

    def values(self, fused: Tensor) -> Tensor:
        packed, tail = fused[..., : -self.tail], fused[..., -self.tail :]
        codes = (packed[..., None] >> self.shifts(fused.device)) & (2**self.bits - 1)
        # A copy, because the bytes need not lie where a float may.
        tail = tail.clone(memory_format=torch.contiguous_format).view(self.dtype)
        return _values(codes.flatten(-2), tail.float())

    def values_shape(self, fused: Spec) -> Shape:
        if fused.dtype != torch.uint8 or fused.shape[fused.axis(-1)] < self.tail:
            fused.fail(f"uint8 rows that end in {self.tail} bytes of scale and bias")
        return (*fused.shape[:-1], (fused.shape[-1] - self.tail) * self.per_byte)


def _divided(x: Tensor, number: int) -> Tensor:
    """By a tensor, since CUDA divides by a number through its reciprocal, which rounds twice."""
    return x / x.new_full((), number)


def _values(codes: Tensor, scale_bias: Tensor) -> Tensor:
    return codes * scale_bias[..., :1] + scale_bias[..., 1:]


def _expect_values(x: Spec, multiple: int = 1) -> int:
    columns = x.shape[x.axis(-1)]
    if not columns or columns % multiple:
        x.fail("rows that are not empty" if multiple == 1 else f"a multiple of {multiple} columns")
    return columns


@register(
    "X -> fused",
    *(f"{source}ToFused{bits}BitRowwiseQuantized" for source in ("Float", "Half") for bits in "42"),
    *(
        f"{source}ToFused8BitRowwiseQuantized{form}"
        for source in ("Float", "HalfFloat")
        for form in ("", "HalfScaleBias")
    ),
)
class ToFusedRowwise(ConstantOperator):
    """Quantises each row between its extremes, into uint8: its codes, then its scale and bias.

    Those two are float32 for 8 bits, and float16 for fewer or with `HalfScaleBias`.
    """

    def infer(self, x: Spec) -> Spec:
        form = _Format.of(self)
        columns = _expect_values(x, form.per_byte) // form.per_byte + form.tail
        return x.like([*x.shape[:-1], columns], torch.uint8)

    def run(self, x: Tensor) -> Tensor:
        form = _Format.of(self)
        codes, scale, bias = form.quantize(x.float())
        if form.dtype == torch.float16:
            scale = scale.masked_fill(scale == 0, 1)
        return form.fuse(codes, scale, bias)


@register(
    "X -> fused",
    *(
        f"{type_}ToFused{bits}BitFakeRowwiseQuantized"
        for type_ in ("Float", "Half")
        for bits in "42"
    ),
)
class ToFakeRowwise(ConstantOperator):
    """Quantises each row to 4 or 2 bits, but stores it in the fused 8-bit format."""

    def infer(self, x: Spec) -> Spec:
        return x.like([*x.shape[:-1], _expect_values(x) + 8], torch.uint8)

    def run(self, x: Tensor) -> Tensor:
        return _Format(8, torch.float32).fuse(*_Format.of(self).quantize(x.float()))


@register(
    "fused:tensor -> Y",
    *(f"Fused{bits}BitRowwiseQuantizedTo{target}" for target in ("Float", "Half") for bits in "42"),
    *(
        f"Fused8BitRowwiseQuantized{form}To{target}"
        for target in ("Float", "HalfFloat")
        for form in ("", "HalfScaleBias")
    ),
)
class FromFusedRowwise(ConstantOperator):
    """The float32 or float16 values of fused quantised rows."""

    def infer(self, fused: Spec) -> Spec:
        # As in Caffe2, `...HalfScaleBiasToHalfFloat` gives float32 despite its name.
        dtype = torch.float16 if "QuantizedToHalf" in self.definition.type else torch.float32
        return Spec(_Format.of(self).values_shape(fused), dtype)

    def run(self, fused: Tensor) -> Tensor:
        return _Format.of(self).values(fused)


@register("X:tensor indices:int -> Y")
class GatherFused8BitRowwise(ConstantOperator):
    """The values of the rows `indices` of a fused 8-bit table."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        expect_columns(x)
        return Spec((expect_vector(indices), _Format.of(self).values_shape(x)[1]))

    def run(self, x: Tensor, indices: Tensor) -> Tensor:
        self.check_indices("indices", indices, len(x))
        return _Format.of(self).values(x.index_select(0, indices))


class _QuantizedReduction(SegmentReduction):
    def gradient(self, backward: Backward) -> None:
        pass


def _sums(pattern: str, *reducers: str) -> list[str]:
    return [f"SparseLengths{name}{pattern.format(bits)}" for name in reducers for bits in "842"]


@register("X:tensor indices:int lengths:int -> Y", *_sums("Fused{}BitRowwise", "Sum", "Mean"))
class FusedReduction(_QuantizedReduction):
    """`SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""

    def row_shape(self, x: Spec) -> Shape:
        expect_columns(x)
        return _Format.of(self).values_shape(x)[1:]

    def looked_up(self, given: dict[str, Tensor]) -> Tensor:
        return _Format.of(self).values(super().looked_up(given))


@register(
    "X:tensor weights indices:int lengths:int -> Y", *_sums("Fused{}BitRowwise", "WeightedSum")
)
class FusedWeightedSum(FusedReduction):
    """`SparseLengthsWeightedSum` over a fused quantised table."""


@register(
    "X:tensor indices:int lengths:int mapping:int -> Y", *_sums("{}BitRowwiseSparse", "Sum", "Mean")
)
class PrunedReduction(FusedReduction):
    """`SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows.

    `mapping` gives each index's row, or -1 for one that counts as zeros. The mapping `[0]` stands
    for a whole table.
    """

    def looked_up(self, given: dict[str, Tensor]) -> Tensor:
        x, indices, mapping = given["X"], given["indices"], given["mapping"].flatten()
        if len(mapping) == 1 and mapping[0] == 0:
            return super().looked_up(given)
        self.check_indices("indices", indices, len(mapping))
        rows = mapping[indices]
        if (outside := (rows < -1) | (rows >= len(x))).any():
            self.refuse("mapping", f"holds {int(rows[outside][0])}, but X has {len(x)} rows")
        # A row of zero bytes has the values 0.
        fused = x.new_zeros(len(rows), x.shape[1]).index_put_((rows >= 0,), x[rows[rows >= 0]])
        return _Format.of(self).values(fused)


@register(
    "X:tensor weights indices:int lengths:int mapping:int -> Y",
    *_sums("{}BitRowwiseSparse", "WeightedSum"),
)
class PrunedWeightedSum(PrunedReduction):
    """`SparseLengthsWeightedSum` over a fused quantised table that lacks some rows."""


@register("X -> codes scale_bias")
class FloatToRowwiseQuantized8Bits(ConstantOperator):
    """Quantises each row of a matrix to uint8, with its scale and bias in a tensor of their own."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        expect_columns(x)
        _expect_values(x)
        return x.like(dtype=torch.uint8), Spec((x.shape[0], 2))

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        bias, largest = x.aminmax(dim=1, keepdim=True)
        scale = torch.where(largest - bias < 1e-10, 1, _divided(largest - bias, 255))
        # Halves round up here, where the fused formats round them to even.
        codes = (((x - bias) * scale.reciprocal()).double() + 0.5).floor()
        return codes, torch.cat([scale, bias], 1)


def _expect_codes(codes: Spec, scale_bias: Spec) -> None:
    expect_columns(codes)
    if codes.dtype != torch.uint8:
        codes.fail("uint8")
    scale_bias.expect_shape([codes.shape[0], 2], f"(a pair for each row of {codes.label})")


@register("codes:tensor scale_bias -> Y")
class Rowwise8BitQuantizedToFloat(ConstantOperator):
    """The inverse of `FloatToRowwiseQuantized8Bits`."""

    def infer(self, codes: Spec, scale_bias: Spec) -> Spec:
        _expect_codes(codes, scale_bias)
        return Spec(codes.shape)

    def run(self, codes: Tensor, scale_bias: Tensor) -> Tensor:
        return _values(codes, scale_bias)


@register(
    "X:tensor indices:int lengths:int scale_bias -> Y",
    "SparseLengthsSum8BitsRowwise",
    "SparseLengthsMean8BitsRowwise",
)
class UnfusedReduction(_QuantizedReduction):
    """`SparseLengthsSum` or `SparseLengthsMean` over `FloatToRowwiseQuantized8Bits`'s outputs."""

    def infer(self, *inputs: Spec) -> Spec:
        _expect_codes(inputs[0], inputs[-1])
        return super().infer(*inputs)

    def looked_up(self, given: dict[str, Tensor]) -> Tensor:
        return _values(super().looked_up(given), given["scale_bias"][given["indices"]].float())


@register(
    "X:tensor weights indices:int lengths:int scale_bias -> Y",
    "SparseLengthsWeightedSum8BitsRowwise",
    "SparseLengthsWeightedMean8BitsRowwise",
)
class UnfusedWeightedReduction(UnfusedReduction):
    """The weighted sum or mean of segments of `FloatToRowwiseQuantized8Bits`'s rows."""
