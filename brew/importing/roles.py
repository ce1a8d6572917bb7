"""Which of an ONNX model's tensors were trained. The file does not say, so their use has to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence

import torch
from torch import Tensor

from brew.importing.assembly import Body, Ref, Step
from brew.ops.base.operator import ConstantOperator, is_registered, operator_class

_WEIGHT_SLOTS = frozenset({"W", "b", "scale", "bias", "slope"})
_STATISTICS = frozenset({"mean", "var"})
# What exporters put where attention must not look: -100, or anything further down.
_MASKED = -100


def _steps(body: Body) -> Iterator[Step]:
    for step in body.steps:
        for argument in step.arguments.values():
            if isinstance(argument, Body):
                yield from _steps(argument)
        yield step


def _slots(step: Step) -> Iterator[tuple[Ref, str, bool]]:
    """Each input with its slot's name, and whether a gradient can reach it."""
    if not is_registered(step.type):
        yield from ((x, "", True) for x in step.inputs if x)
        return
    kind = operator_class(step.type)
    passes = kind.gradient is not ConstantOperator.gradient and step.type not in ("If", "While")
    for slot, x in zip(kind.signature.inputs.of_each(len(step.inputs)), step.inputs, strict=True):
        is_fixed = (
            slot.is_setting or slot.kind == "shape" or slot.name in (*_STATISTICS, "value", "rois")
        )
        if x:
            yield x, slot.name, passes and not is_fixed and x.dtype.is_floating_point


def _reached(steps: Sequence[Step], outputs: Sequence[Ref], inputs: Sequence[Ref]) -> set[Ref]:
    """By the outputs' gradients. Angles that follow from no data are positions, and stop them."""
    from_data = {x for x in inputs if x.dtype.is_floating_point}
    writers: dict[Ref, list[Step]] = defaultdict(list)
    for step in steps:
        is_data = step.type == "Gather" or any(
            x in from_data for x, _, flows in _slots(step) if flows
        )
        from_data.update(
            step.outputs if is_data and step.outputs[0].dtype.is_floating_point else ()
        )
        if is_data or step.type not in ("Sin", "Cos"):
            for y in step.outputs:
                writers[y].append(step)
    found, waiting = set(outputs), list(outputs)
    while waiting:
        for step in writers[waiting.pop()]:
            new = {x for x, _, flows in _slots(step) if flows} - found
            found |= new
            waiting += new
    return found


def _is_table(x: Tensor) -> bool:
    """Whether it is a mask, or sines and cosines of positions."""
    low, high = map(float, x.aminmax())
    if low == high:
        return not torch.isfinite(x.flatten()[0])
    if (low, high) == (0, 1) or low <= _MASKED:
        return bool(((x == 0) | (x == 1) | (x == low)).all())
    rows = x.squeeze()
    if rows.ndim != 2 or len(rows) < 5 or low < -1 or (high != 1 and rows[0].any()):
        return False
    # Every sinusoid has `x[n - 1] + x[n + 1] = c * x[n]`, with one `c` for all `n`.
    sums, middle = rows[:-2] + rows[2:], rows[1:-1]
    return high > 0.8 and bool((sums[:-1] * middle[1:] - sums[1:] * middle[:-1]).abs().max() < 1e-3)


def tie_to_tables(
    stored: Mapping[str, Ref], tables: Iterable[str], scope: MutableMapping[str, Ref]
) -> None:
    """Exporters store the transpose of a tied table as a weight of its own."""
    matrices = {
        name: x.held for name, x in stored.items() if x.role and x.held is not None and x.rank == 2
    }
    for table in sorted(matrices.keys() & tables):
        turned = matrices[table].T
        for name in matrices.keys() - tables:
            if (
                turned.shape == matrices[name].shape
                and turned.equal(matrices[name])
                and turned.std()
            ):
                scope[name] = y = stored[table].op("Transpose")
                y.name, y.shape = name, tuple(turned.shape)


def settle_roles(body: Body, inputs: Sequence[Ref], outputs: Sequence[Ref]) -> set[Ref]:
    """Leave no role unsure. Returns the blobs that are used as biases."""
    steps = list(_steps(body))
    uses: dict[Ref, set[str]] = defaultdict(set)
    for step in steps:
        for x, slot, _ in _slots(step):
            if x.held is not None:
                uses[x].add(f"{step.type} {slot}" if step.type in ("Add", "Sub", "Div") else slot)
    unsure = [x for x in uses if x.role == "unsure"]
    reached = _reached(steps, outputs, inputs) if unsure else set()
    for x in unsure:
        assert x.held is not None
        is_layers = not uses[x].isdisjoint(_WEIGHT_SLOTS)
        # Inputs are standardised by subtracting and dividing.
        is_fixed = uses[x] <= {"Sub B", "Div B"} or (not is_layers and _is_table(x.held))
        x.role = "trained" if x in reached and not is_fixed else None
        if uses[x] & _STATISTICS:
            x.role = "computed"
    return {x for x in uses if len(x.shape or ()) < 2 and uses[x] & {"b", "bias", "Add A", "Add B"}}
