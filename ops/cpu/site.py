"""What a tuned CPU kernel is given to work with: one operator's place in a plan."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import torch

from brew.ops.base.layout import Layout
from brew.ops.base.spec import Spec
from brew.ops.fused.region import Region
from brew.proto.tensors import Array

if TYPE_CHECKING:
    from brew.ops.cpu.machine.launch import task

Job = TypeVar("Job", bound=tuple[Any, ...])
# Makes the error about a bad element, from its position and its value.
Complaint = Callable[[int, int], Exception]


class Site(Protocol):
    """All shapes are fixed here, no tensor is empty, and floats are float32.

    A tuner asks for addresses and lists the tasks to run, or else returns a Python kernel.
    Inputs are numbered as the kernel's parameters are. An address may be moved on by adding bytes.
    """

    inputs: list[Spec]
    outputs: list[Spec]
    threads: int
    # The type in which a product may keep weights that never change.
    weight_type: torch.dtype

    def has(self, input: int) -> bool:
        """Whether an optional input is there."""

    def layout(self, input: int) -> Layout:
        """The layout in which an input costs nothing to read."""

    def read(self, input: int, layout: Layout = None, *, settle: bool = False) -> int:
        """An input's address, or 0 if it is left out. It is copied if it has another layout.

        With `settle`, a blob of the workspace is rearranged once, and stays so.
        """

    def write(self, output: int, layout: Layout = None, *, over: Sequence[int] = ()) -> int:
        """An output's address. It may be that of one of the inputs `over`, once they are read."""

    def update(self, input: int, output: int, layout: Layout = None) -> int:
        """The address of an output that starts out as an input."""

    def view(self, input: int, output: int, old: Layout, new: Layout, offset: int = 0) -> None:
        """The output, in layout `new`, is the input in layout `old` from element `offset` on."""

    def constant(self, output: int, value: Any) -> None:
        """The output is always this: a tensor, or any other object."""

    def in_place(self, input: int, output: int) -> bool:
        """Whether a Python kernel may overwrite that input and return it as that output."""

    def scratch(self, floats: int) -> int:
        """Memory for this operator's tasks, which holds nothing in particular at first."""

    def table(self, values: Array) -> int:
        """The address of an array that never changes."""

    def each_run(self, word: Callable[[], int]) -> int:
        """The address of 64 bits that are asked for anew on each run."""

    def failure_words(self, complaint: Complaint) -> int:
        """Where a task stops the run on a bad element: its position plus 1, then its value."""

    def branch_word(self) -> int:
        """Where a task chooses, by the data, among the operator's branches."""

    def branch(self, number: int) -> AbstractContextManager[None]:
        """Tasks in here run only if that word holds this number, which is not 0."""

    def follower(self, output: int) -> "tuple[Region, Site, int] | None":
        """The region that comes next, its own site, and which of its inputs this output is.

        It reads no other output. A tuner that places the region's outputs does all of its work.
        """

    def is_steady(self, input: int) -> bool:
        """Whether an input is one that the net never changes, as a predictor's weights are."""

    def preparing(self, input: int | None) -> AbstractContextManager[None]:
        """Tasks and scratch in here depend on that input alone, and are kept while it stays."""

    def run(self, kernel: "task[Job]", job: Job, items: int = 1, *, cycles: float = 0) -> None:
        """Append a task. `cycles`, an item's rough cost, decides how threads share the items."""


def holds_words(spec: Spec) -> bool:
    """Whether its elements are of the one size that kernels can rearrange."""
    return spec.dtype.itemsize == 4 and not spec.opaque


def offsets(shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The byte offset of each float of a strided tensor, in order."""
    axes = [
        np.arange(size, dtype=np.int64) * (4 * step)
        for size, step in zip(shape, strides, strict=True)
    ]
    return functools.reduce(np.add.outer, axes).ravel() if axes else np.zeros(1, np.int64)
