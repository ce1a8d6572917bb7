"""What the operators that move elements about, and compute none, have in common."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Operator, as_list
from brew.ops.base.spec import Spec

_STRINGS = Spec.of(np.empty(0, object)).opaque


class _Numbered(Spec):
    """Stands for a tensor of strings in a shape rule."""

    def __str__(self) -> str:
        return f"strings of shape {self.shape}"


class Moving(Operator):
    """Base of operators whose `tensor` slots take strings too.

    The strings are numbered, `move` moves the numbers, and 0 is the empty string.
    """

    # How many outputs, from the first, hold the moved elements. None is all.
    moved_outputs: ClassVar[int | None] = 1

    keeps_storage = True

    def move(self, *inputs: Any, **_: Any) -> Any:
        """Takes the place of `run`."""
        raise NotImplementedError

    @functools.cached_property
    def _moved(self) -> dict[int, int]:
        """The `tensor` slots: from each one's kernel parameter to its place among the inputs."""
        slots = enumerate(self.input_slots)
        return {i: at for i, (slot, at) in slots if slot.kind == "tensor" and at is not None}

    def output_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        moved = list(self._moved.values())
        strings = [at for at in moved if inputs[at].opaque == _STRINGS]
        if not strings:
            return super().output_specs(inputs)
        if strings != moved:
            names = self.definition.input
            other = next(at for at in moved if at not in strings)
            raise OperatorError(
                f"input {names[strings[0]]!r} holds strings, but {names[other]!r} is "
                f"{inputs[other]}."
            )
        outputs = super().output_specs(
            [_Numbered(x.shape, torch.int64) if at in moved else x for at, x in enumerate(inputs)]
        )
        return self._restored(outputs, lambda y: Spec(y.shape, opaque=_STRINGS))

    def run(self, *inputs: Any) -> Any:
        first = inputs[min(self._moved)]
        if isinstance(first, np.ndarray):
            return self._move_strings(list(inputs))
        if first.dtype != torch.uint16:
            return self.move(*inputs)
        # torch cannot index uint16, but the same bits as int16 it can.
        signed = [x.view(torch.int16) if i in self._moved else x for i, x in enumerate(inputs)]
        return self._restored(self.move(*signed), lambda y: y.view(torch.uint16))

    def _move_strings(self, inputs: list[Any]) -> list[Any]:
        strings = [b""]
        for i in self._moved:
            x = inputs[i]
            inputs[i] = torch.arange(x.size, device=self.device).view(x.shape) + len(strings)
            strings.extend(x.flat)
        table = np.array(strings, object)
        return self._restored(
            self.move(*inputs), lambda y: table[y.flatten().cpu().numpy()].reshape(y.shape)
        )

    def _restored(self, results: Any, restore: Callable[[Any], Any]) -> list[Any]:
        outputs, moved = as_list(results), slice(self.moved_outputs)
        outputs[moved] = map(restore, outputs[moved])
        return outputs


def expect_vector(spec: Spec) -> int:
    """Its length."""
    if spec.ndim != 1:
        spec.fail("a vector")
    return spec.size


def expect_rows(spec: Spec) -> int:
    """How many it has."""
    return spec.shape[spec.axis(0)]


def single_integer(spec: Spec) -> int:
    spec.expect_size(1)
    return spec.integers()[0]


def last_mentions(positions: Tensor, size: int) -> Tensor:
    """For each of `positions`, which lie below `size`, the index of the last that equals it."""
    order = torch.arange(len(positions), device=positions.device)
    return order.new_zeros(size).scatter_reduce_(0, positions, order, "amax")[positions]


def assign_rows(target: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    """`target[positions] = rows`, where the last of equal positions wins on every device."""
    positions = positions.long()
    return target.index_copy_(0, positions, rows[last_mentions(positions, len(target))])


def per_row(values: Tensor, rows: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `rows`."""
    return values.reshape(*values.shape, *[1] * (rows.ndim - values.ndim))
