"""Starting Triton kernels, and the index arithmetic that they share.

Every grid has one axis, since only the first may exceed 65,535. Offsets are 32 bits wide unless
a tensor needs more, which the constant `WIDE` says.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

jit: Callable[[Callable[..., Any]], Any] = triton.jit

# Elements for each program: 16 bytes of a half type for each thread of four warps.
BLOCK = 1024
# Masked lanes count on past a tensor's end, so 32 bits are given up well before they run out.
MOST_NARROW = 2**30


def launch(
    kernel: Any, programs: int, *arguments: Any, extent: float = 0, **constants: Any
) -> None:
    """`extent` is how far the kernel counts, if that may be past the size of its tensors."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    wide = extent > MOST_NARROW or any(tensor.numel() > MOST_NARROW for tensor in tensors)
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(tensors[0]):
        start(kernel, programs, arguments, constants | {"WIDE": wide})


def start(
    kernel: Any, programs: int, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> None:
    kernel[(programs,)](*arguments, **constants)


def launch_flat(kernel: Any, size: int, *arguments: Any, **constants: Any) -> None:
    """For a kernel that finds its elements with `flat_block`."""
    launch(kernel, -(-size // BLOCK), *arguments, size, BLOCK=BLOCK, **constants)


class Tiling(NamedTuple):
    """A matrix of pixels by channels, cut into tiles of `rows` by `columns`."""

    rows: int
    columns: int
    down: int
    across: int

    @staticmethod
    def of(pixels: int, channels: int, elements: int = BLOCK) -> "Tiling":
        # 96 channels make three tiles of 32, where tiles of 64 would leave lanes idle.
        dividing = channels & -channels
        columns = min(dividing if dividing >= 16 else triton.next_power_of_2(channels), 64)
        rows = elements // columns
        return Tiling(rows, columns, -(-pixels // rows), -(-channels // columns))

    @property
    def programs(self) -> int:
        return self.down * self.across

    @property
    def constants(self) -> dict[str, int]:
        return {"ROWS": self.rows, "COLUMNS": self.columns}


@jit
def program(WIDE: tl.constexpr) -> tl.tensor:
    number = tl.program_id(0)
    if WIDE:
        number = number.to(tl.int64)
    return number


@jit
def flat_block(BLOCK: tl.constexpr, WIDE: tl.constexpr) -> tl.tensor:
    return program(WIDE) * BLOCK + tl.arange(0, BLOCK)


@jit
def tile_place(channels: tl.tensor, COLUMNS: tl.constexpr, WIDE: tl.constexpr) -> Any:
    """How far down this program's tile is, and its channels as a row."""
    across = (channels + COLUMNS - 1) // COLUMNS
    number = program(WIDE)
    return number // across, (number % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]


@jit
def transposed(at: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """Where an element of a stack of matrices lies once each matrix is transposed."""
    if ROWS > 1 and COLUMNS > 1:
        within = at % (ROWS * COLUMNS)
        at = at - within + within % COLUMNS * ROWS + within // COLUMNS
    return at


@jit
def read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Any storage as float32, and 0 where masked."""
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@jit
def tanh(x: tl.tensor) -> tl.tensor:
    # The exponential form cancels near 0, where the series is exact to float32.
    square = x * x
    series = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    return tl.where(square < 0.02, series, 1 - 2 / (tl.exp(2 * x) + 1))
