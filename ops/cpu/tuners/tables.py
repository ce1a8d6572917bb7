"""Rows of tables: gathers, sums over bags, and sparse optimizers."""

import functools
import math

import numpy as np
import torch

from brew.errors import OperatorError
from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import Tuner, tuner_of, tunes
from brew.ops.cpu.elementwise import update
from brew.ops.cpu.elementwise.copy import clear, copy_bytes
from brew.ops.cpu.elementwise.update import Step
from brew.ops.cpu.machine.launch import WORD
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.site import Site
from brew.ops.cpu.tables import bags, gather, ids, scatter, steps
from brew.ops.cpu.tables.dealing import deal
from brew.ops.cpu.tables.ids import Ids, row_cycles
from brew.ops.fused import bag_step
from brew.ops.segments import gradients, sums
from brew.ops.segments.sums import Reducing
from brew.ops.tensor.indexing import (
    BatchGather,
    BatchGatherGradient,
    Gather,
    JoinSparse,
    SparseToDense,
)
from brew.ops.training.rowwise_update import RowWiseSparseAdagrad
from brew.ops.training.sparse_update import (
    MergeRepeats,
    RowUpdate,
    ScatterWeightedSum,
    SparseAdagrad,
    SparseAdam,
    SparseMomentumSGDUpdate,
)


def _inputs_by_name(op: Operator) -> dict[str, int]:
    return {slot.name: i for i, (slot, at) in enumerate(op.input_slots) if at is not None}


def _integers(site: Site, input: int, limit: int = 0) -> Ids:
    spec = site.inputs[input]
    return Ids(site.read(input), spec.dtype == torch.int64, spec.size, limit)


def _checked_ids(op: Operator, site: Site, limit: int, *, from_end: bool = True) -> Ids:
    given, lowest = _integers(site, _inputs_by_name(op)["indices"], limit), -limit * from_end
    failure = site.failure_words(functools.partial(op.bad_index, "indices", limit, lowest=lowest))
    site.run(ids.check_ids, ids.IdCheck(given, lowest, failure))
    return given


def _width(table: Spec) -> int:
    return math.prod(table.shape[1:])


def _gathering(
    op: Gather | BatchGatherGradient, x: Spec, given: Ids, tables: int, rows: int
) -> tuple[gather.Gathering, int]:
    """The job, and the number of tables that `x` is a stack of."""
    axis = x.axis(op.axis)
    outer, width = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize // F
    each = given.size // outer if op.match_outer else given.size
    return gather.Gathering(tables, rows, width, given, each, each * op.match_outer), outer


def _gathers_words(op: Gather, x: Spec, indices: Spec) -> bool:
    return not (op.indexes_sites or x.opaque or x.dtype.itemsize % F)


@tunes("cpu", Gather, BatchGather, when=_gathers_words)
def _gather(op: Gather, site: Site) -> None:
    x = site.inputs[0]
    given = _checked_ids(op, site, x.shape[op.axis], from_end=op.from_end)
    job, outer = _gathering(op, x, given, site.read(0, settle=True), site.write(0))
    cycles = row_cycles(job.width) if job.width > 1 else 3
    site.run(gather.gather, job, outer * job.each, cycles=cycles)


def _add_rows(site: Site, given: Ids, table: int, rows: int, width: int) -> None:
    cycles = given.size * row_cycles(width)
    hands = deal(site, given, width, cycles)
    job = scatter.Adding(hands, table, rows, width)
    site.run(scatter.add_rows, job, hands.number, cycles=cycles / hands.number)


@tunes("cpu", BatchGatherGradient, when=lambda op, *_: not op.indexes_sites)
def _gather_gradient(op: BatchGatherGradient, site: Site) -> None:
    dx = site.outputs[0]
    given, dy = _checked_ids(op, site, dx.shape[op.axis]), site.read(2)
    job, outer = _gathering(op, dx, given, site.write(0), dy)
    clear(site, job.tables, dx.size)
    if outer == 1:
        _add_rows(site, given, job.tables, dy, job.width)
    else:
        site.run(gather.add_back, job, outer, cycles=job.each * (4 + job.width / 2))


def _adds_floats(op: SparseToDense, indices: Spec, values: Spec, like: Spec | None) -> bool:
    return values.dtype == torch.float32 and not op.indexes_sites


@tunes("cpu", SparseToDense, when=_adds_floats)
def _sparse_to_dense(op: SparseToDense, site: Site) -> None:
    y = site.outputs[0]
    given, rows, table = _checked_ids(op, site, y.shape[0]), site.read(1), site.write(0)
    clear(site, table, y.size)
    _add_rows(site, given, table, rows, _width(y))


def _joins_alike(op: JoinSparse, *inputs: Spec) -> bool:
    return all(
        indices.dtype in (torch.int32, torch.int64)
        and values.dtype == torch.float32
        and values.size * inputs[0].size == inputs[1].size * indices.size
        for indices, values in zip(inputs[::2], inputs[1::2], strict=True)
    )


@tunes("cpu", JoinSparse, when=_joins_alike)
def _join_sparse(op: JoinSparse, site: Site) -> None:
    indices, values = site.write(0), site.write(1)
    for at in range(0, len(site.inputs), 2):
        given, size = _integers(site, at), site.inputs[at + 1].size * F
        site.run(ids.widen, ids.Widening(given, indices), given.size, cycles=0.5)
        copy_bytes(site, site.read(at + 1), values, size)
        indices, values = indices + given.size * WORD, values + size


def _checked_starts(op: Reducing, site: Site, input: int, rows: int) -> int:
    def complaint(problem: int, value: int) -> OperatorError:
        return op.too_short(value) if problem == ids.NEGATIVE else op.wrong_total(value, rows)

    lengths = _integers(site, input, rows)
    starts = site.scratch((lengths.size + 1) * WORD // F)
    site.run(ids.check_lengths, ids.LengthCheck(lengths, starts, site.failure_words(complaint)))
    return starts


def _looked_up(op: Reducing, site: Site) -> tuple[int, Ids]:
    """The table, and its ids if there are any."""
    at = _inputs_by_name(op)
    table, rows = site.read(at["X"], settle=True), site.inputs[at["X"]].shape[0]
    return table, _checked_ids(op, site, rows, from_end=False) if "indices" in at else Ids()


def _adds_up(op: Reducing, *inputs: Spec | None) -> bool:
    return op.reducer in ("Sum", "Mean")


@tunes("cpu", sums.LengthsReduction, sums.LengthsWeightedSum, when=_adds_up)
@tunes("cpu", sums.SparseLengthsReduction, sums.SparseLengthsWeightedSum, when=_adds_up)
def _sum_bags(op: Reducing, site: Site) -> None:
    at, y = _inputs_by_name(op), site.outputs[0]
    (table, given), rows = _looked_up(op, site), site.inputs[at.get("indices", 0)].shape[0]
    starts = _checked_starts(op, site, at["lengths"], rows)
    weights = site.read(at["weights"]) if "weights" in at else 0
    job = bags.Bags(table, _width(y), given, starts, weights, op.reducer == "Mean", site.write(0))
    site.run(bags.sum_bags, job, y.shape[0], cycles=(rows / y.shape[0] + 1) * row_cycles(job.width))


@tunes("cpu", gradients.LengthsReductionGradient, when=_adds_up)
@tunes("cpu", gradients.SparseLengthsReductionGradient, when=_adds_up)
@tunes("cpu", gradients.LengthsWeightedSumGradient, when=_adds_up)
@tunes("cpu", gradients.LengthsWeightedSumWithMainInputGradient, when=_adds_up)
def _spread_gradients(op: Reducing, site: Site) -> None:
    at, dx = _inputs_by_name(op), site.outputs[0]
    rows, count = dx.shape[0], site.inputs[at["dY"]].shape[0]
    starts = _checked_starts(op, site, at["lengths"], rows)
    table, given = _looked_up(op, site) if op.wants(1) else (0, Ids())
    weights, dy = site.read(at["weights"]) if "weights" in at else 0, site.read(at["dY"])
    grads = [site.write(output) if op.wants(output) else 0 for output in range(2)]
    job = bags.Bags(table, _width(dx), given, starts, weights, op.reducer == "Mean", dy, *grads)
    site.run(bags.spread_gradients, job, count, cycles=rows / count * row_cycles(job.width))


@tunes("cpu", MergeRepeats)
def _merge_repeats(op: MergeRepeats, site: Site) -> None:
    given, width = _checked_ids(op, site, site.inputs[0].shape[0]), _width(site.inputs[0])
    table = site.read(0, settle=True) if op.weight_decay else 0
    cycles = given.size * row_cycles(width)
    hands = deal(site, given, width, cycles, repeats=True)
    job = scatter.Merging(hands, site.update(2, 0), width, op.average, table, op.weight_decay)
    site.run(scatter.merge_repeats, job, hands.number, cycles=cycles / hands.number)


@tunes("cpu", ScatterWeightedSum, when=lambda op, *inputs: inputs[3] is not None)
def _scatter_weighted_sum(op: ScatterWeightedSum, site: Site, bag_starts: int = 0) -> None:
    given, width = _checked_ids(op, site, site.inputs[0].shape[0]), _width(site.inputs[0])
    retained, cycles = site.read(1), given.size * row_cycles(width)
    hands = deal(site, given, width, cycles, repeats=op.skip_repeats, bag_starts=bag_starts)
    table = site.update(0, 0)
    for at in range(3, len(op.input_slots), 2):
        job = scatter.Adding(hands, table, site.read(at), width, site.read(at + 1), retained)
        site.run(scatter.add_rows, job, hands.number, cycles=cycles / hands.number)
        retained = 0


def _is_usual_step(op: RowUpdate, *inputs: Spec) -> bool:
    if isinstance(op, SparseAdam):
        return not (op.enableRAdam or op.wants(3)) and inputs[6].dtype == torch.int64
    return not isinstance(op, RowWiseSparseAdagrad) or inputs[5] is None or op.counter_halflife <= 0


def _placed(op: RowUpdate, site: Site) -> tuple[Step, int, int]:
    """Place every output. Returns the step, the gradient, and any squares that are one to a row."""
    if isinstance(op, SparseMomentumSGDUpdate):
        # A mention that is skipped keeps its gradient as its step.
        grads = site.update(0, 0) if op.wants(0) else site.read(0)
        rate, moment, param = site.read(2), site.update(1, 1), site.update(3, 2)
        kind, taken = update.NESTEROV if op.nesterov else update.MOMENTUM, grads * op.wants(0)
        return Step(kind, param, rate, first=moment, taken=taken, first_decay=op.momentum), grads, 0
    if isinstance(op, SparseAdam):
        param, first, second = (site.update(i, i) for i in range(3))
        step = Step(update.ADAM, param, site.read(5), 0, site.read(6), first, second)
        step = step._replace(first_decay=op.beta1, second_decay=op.beta2, epsilon=op.epsilon)
        return step, site.read(4), 0
    assert isinstance(op, SparseAdagrad | RowWiseSparseAdagrad)
    param, squares = site.update(0, 0), site.update(1, 1)
    decay = site.table(np.array(op.weight_decay, np.float32)) if op.weight_decay else 0
    step = Step(update.WEIGHTED_SUM, param, site.read(4), param_weight=decay)
    step = step._replace(second_decay=op.decay, epsilon=op.epsilon)
    if isinstance(op, RowWiseSparseAdagrad):
        return step, site.read(3), squares
    return step._replace(kind=update.ADAGRAD, second=squares), site.read(3), 0


@tunes("cpu", SparseMomentumSGDUpdate, SparseAdam, when=_is_usual_step)
@tunes("cpu", SparseAdagrad, RowWiseSparseAdagrad, when=_is_usual_step)
def _step_rows(op: RowUpdate, site: Site, bag_starts: int = 0) -> None:
    param = site.inputs[_inputs_by_name(op)["param"]]
    given, width = _checked_ids(op, site, param.shape[0]), _width(param)
    (step, grads, row_squares), cycles = _placed(op, site), 3 * given.size * row_cycles(width)
    narrowest = 1 if row_squares else width
    hands = deal(site, given, narrowest, cycles, repeats=op.skip_repeats, bag_starts=bag_starts)
    job = steps.RowSteps(hands, step, grads, width, row_squares)
    site.run(steps.step_rows, job, hands.number, cycles=cycles / hands.number)


def _inner_tuner(op: bag_step.BagStep, *inputs: Spec) -> Tuner | None:
    return tuner_of("cpu", op.inner, op.parts(inputs)[0])


@tunes("cpu", bag_step.BagStep, when=lambda *given: _inner_tuner(*given) is not None)
def _step_from_bags(op: bag_step.BagStep, site: Site) -> None:
    rows, tuner = site.inputs[bag_step.INDICES].size, _inner_tuner(op, *site.inputs)
    assert tuner
    tuner(op.inner, site, _checked_starts(op.spreading, site, bag_step.OWN_INPUTS, rows))
