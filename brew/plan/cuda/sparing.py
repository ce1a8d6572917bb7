"""How a plan leaves its state as it was while a bad index waits to be reported.

The optimizers' kernels look at the device's word themselves. All other state is put back at the
end of the step, by operations that a graph can hold.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from brew.ops.cuda.update import bytes_of, put_back
from brew.ops.devices import faults
from brew.plan.bad_indices import are_alike
from brew.plan.cuda.binding import Binder
from brew.plan.program import Value

# Tensors up to this size, such as the statistics of all batch norms, are saved in one piece.
_SMALL = 1 << 14


class _State(NamedTuple):
    old: Value
    new: Value
    # Whether a kernel may write over the old value.
    in_place: bool

    @property
    def is_small(self) -> bool:
        spec = self.old.spec
        alike = spec == self.new.spec and self.old.device == self.new.device
        return alike and spec is not None and not spec.opaque and 0 < spec.size <= _SMALL


class Sparing:
    def __init__(self, binder: Binder) -> None:
        program = binder.program
        exposed = {
            value.name
            for node in program.nodes
            for value in node.outputs
            if value.name in program.read and value not in binder.spared
        }
        self._together: list[_State] = []
        self._singly: list[_State] = []
        for name, old in program.inputs.items():
            if name in exposed and name in program.results:
                state = _State(old, program.results[name], len(binder.memory[old].values) > 1)
                (self._together if state.is_small else self._singly).append(state)

    def save(self, held: dict[Value, Any]) -> tuple[Tensor | None, list[Any]]:
        small = [held[each.old] for each in self._together]
        others = [held[old].clone() if in_place else held[old] for old, _, in_place in self._singly]
        return bytes_of(small) if small else None, others

    def restore(self, held: dict[Value, Any], before: tuple[Tensor | None, list[Any]]) -> None:
        saved, olds = before
        if saved is not None:
            news = [each.new for each in self._together]
            # Sizes are computed on the host.
            blobs = [held[new].to(saved.device) for new in news]
            state = put_back(faults.is_pending(saved.device), saved, blobs)
            held.update(zip(news, state, strict=True))
        for old, (_, new, _) in zip(olds, self._singly, strict=True):
            if are_alike(old, held[new]) and old.device == new.device:
                held[new] = torch.where(faults.is_pending(old.device), old, held[new])
