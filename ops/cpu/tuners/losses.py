"""Softmax and cross-entropy."""

import functools

import torch

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import softmax, sums
from brew.ops.cpu.elementwise.softmax import Rows, each_row
from brew.ops.cpu.site import Site
from brew.ops.fused.layers import SoftmaxCrossEntropyGradient
from brew.ops.math.activations import Softmax, SoftmaxGradient
from brew.ops.nn.cross_entropy import (
    LabelCrossEntropy,
    LabelCrossEntropyGradient,
    SoftmaxWithLoss,
    SoftmaxWithLossGradient,
)


def _rows_and_classes(site: Site) -> tuple[int, int]:
    """Of an operator whose inputs begin with scores and one label for each row."""
    rows = site.inputs[1].size
    return rows, site.inputs[0].size // rows


def _checked_labels(op: Operator, site: Site) -> softmax.Labels:
    rows, classes = _rows_and_classes(site)
    labels = softmax.Labels(site.read(1), site.inputs[1].dtype == torch.int64)
    failure = site.failure_words(functools.partial(op.bad_index, "label", classes))
    site.run(softmax.check_labels, softmax.Check(labels, classes, failure), rows)
    return labels


@tunes("cpu", Softmax)
def _softmax(op: Softmax, site: Site) -> None:
    rows, classes = site.inputs[0].as_matrix(op.axis)
    each_row(site, softmax.softmax, Rows(classes, site.read(0), site.write(0, over=[0])), rows)


@tunes("cpu", SoftmaxGradient)
def _softmax_gradient(op: SoftmaxGradient, site: Site) -> None:
    rows, classes = site.inputs[0].as_matrix(op.axis)
    y, dy = site.read(0), site.read(1)
    job = Rows(classes, y, site.write(0, over=[1, 0]), other=dy)
    each_row(site, softmax.softmax_gradient, job, rows)


def _is_plain(op: SoftmaxWithLoss | SoftmaxWithLossGradient, *inputs: Spec | None) -> bool:
    """Whether it has class numbers, and no weights."""
    return not op.label_prob and inputs[2] is None


@tunes("cpu", SoftmaxWithLoss, when=_is_plain)
def _mean_loss(op: SoftmaxWithLoss, site: Site) -> None:
    rows, classes = _rows_and_classes(site)
    job = Rows(classes, site.read(0), site.write(0), _checked_labels(op, site), site.scratch(rows))
    each_row(site, softmax.softmax, job, rows)
    site.run(sums.total, sums.Total(job.other, site.write(1), rows, op.scale / rows))


@tunes("cpu", SoftmaxWithLossGradient, when=_is_plain)
def _mean_loss_gradient(op: SoftmaxWithLossGradient, site: Site) -> None:
    rows, classes = _rows_and_classes(site)
    p, labels, dloss = site.read(3), _checked_labels(op, site), site.read(4)
    job = Rows(classes, p, site.write(0, over=[3]), labels, dloss, op.scale / rows)
    each_row(site, softmax.mean_loss_gradient, job, rows)


@tunes("cpu", LabelCrossEntropy)
def _cross_entropy(op: LabelCrossEntropy, site: Site) -> None:
    rows, classes = _rows_and_classes(site)
    job = Rows(classes, site.read(0), site.write(0), _checked_labels(op, site))
    site.run(softmax.cross_entropy, job, rows, cycles=30)


@tunes("cpu", LabelCrossEntropyGradient)
def _cross_entropy_gradient(op: LabelCrossEntropyGradient, site: Site) -> None:
    rows, classes = _rows_and_classes(site)
    job = Rows(classes, site.read(0), site.write(0), _checked_labels(op, site), site.read(2))
    each_row(site, softmax.cross_entropy_gradient, job, rows)


@tunes("cpu", SoftmaxCrossEntropyGradient)
def _row_loss_gradient(op: SoftmaxCrossEntropyGradient, site: Site) -> None:
    rows, classes = _rows_and_classes(site)
    p, labels, dy = site.read(0), _checked_labels(op, site), site.read(2)
    job = Rows(classes, p, site.write(0, over=[0]), labels, dy)
    each_row(site, softmax.row_loss_gradient, job, rows)
