"""Losses and scores, for nets that are exported with their labels."""

import math
from typing import Any

import torch

from brew.onnx.forms.reduce import divided
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value
from brew.ops.nn.cross_entropy import FLOOR


def _of_labels(rows: Value, label: Value) -> Value:
    """Each row's entry for its label, as a column."""
    return rows.op("GatherElements", label.flatten().unsqueeze(1), axis=1)


def _share(total: Value, count: Value) -> Value:
    return count.where(count.equals(0), total / count)


def _rows(x: Value) -> Value:
    return x.as_matrix(min(x.ndim - 1, 1))


@form("SoftmaxWithLoss")
def softmax_with_loss(
    graph: Graph, op: Any, x: Value, label: Value, weight: Value | None
) -> list[Value]:
    rows = x.as_matrix(op.axis)
    log_p = rows.op("LogSoftmax", axis=1)
    if op.label_prob:
        terms = log_p.clamp(math.log(FLOOR)) * label.reshape(rows.sizes)
    else:
        terms = _of_labels(log_p, label)
    total = (terms if weight is None else terms * weight.flatten().unsqueeze(1)).sum() * -op.scale
    if weight is None or op.average_by_batch_size:
        loss = divided(total, rows.size(0))
    else:
        loss = _share(total, weight.sum())
    return [rows.op("Softmax", axis=1).reshape(x.sizes), loss]


@form("SpatialSoftmaxWithLoss")
def spatial_softmax_with_loss(
    graph: Graph, op: Any, x: Value, label: Value, weight: Value | None
) -> list[Value]:
    plane = [x.size(0), 1, *x.sizes[2:]]
    label = label.reshape(plane)
    counts = (label >= 0).to(x.dtype) * (1 if weight is None else weight.reshape(plane))
    terms = x.op("LogSoftmax", axis=1).op("GatherElements", label.clamp(0), axis=1)
    total = -(terms.clamp(math.log(FLOOR)) * counts).sum()
    return [x.op("Softmax", axis=1), _share(total, counts.sum())]


@form("LabelCrossEntropy")
def label_cross_entropy(graph: Graph, op: Any, p: Value, label: Value) -> Value:
    return -_of_labels(_rows(p), label).clamp(FLOOR).op("Log").squeeze(1)


@form("CrossEntropy")
def cross_entropy(graph: Graph, op: Any, p: Value, target: Value) -> Value:
    return -_rows(target * p.clamp(FLOOR).op("Log")).sum([1])


def _last_axis_mean(terms: Value) -> Value:
    return terms.mean([-1]) if terms.ndim else terms


@form("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(graph: Graph, op: Any, x: Value, target: Value) -> Value:
    if op.log_D_trick:
        return _last_axis_mean((2 * target - 1) * (-x).op("Softplus"))
    softplus = x.op("Softplus") * (1 - target if op.unjoined_lr_loss else 1)
    return _last_axis_mean(softplus - target * x)


@form("WeightedSigmoidCrossEntropyWithLogits")
def weighted_sigmoid(graph: Graph, op: Any, x: Value, target: Value, weight: Value) -> Value:
    return _last_axis_mean((x.op("Softplus") - target * x) * weight)


@form("MarginRankingCriterion")
def margin_ranking(graph: Graph, op: Any, a: Value, b: Value, sign: Value) -> Value:
    return (op.margin - sign.to(a.dtype).reshape(a.sizes) * (a - b.reshape(a.sizes))).op("Relu")


@form("CosineEmbeddingCriterion")
def cosine_embedding(graph: Graph, op: Any, s: Value, label: Value) -> Value:
    return (1 - s).where(label.reshape(s.sizes).equals(1), (s - op.margin).op("Relu"))


def _entropy(p: Value) -> Value:
    heads, tails = (q.where(q.equals(0), q * q.op("Log")) for q in (p, 1 - p))
    return -(heads + tails)


@form("BernoulliJSD")
def bernoulli_jsd(graph: Graph, op: Any, p: Value, target: Value) -> Value:
    target = target.reshape(p.sizes)
    return _entropy((p + target) / 2) - (_entropy(p) + _entropy(target)) / 2


@form("MakeTwoClass")
def make_two_class(graph: Graph, op: Any, p: Value) -> Value:
    return graph.concat([(1 - p).unsqueeze(-1), p.unsqueeze(-1)], -1)


def _hits(graph: Graph, p: Value, label: Value, top_k: int) -> Value:
    own, column = _of_labels(p, label), label.to(torch.int64).flatten().unsqueeze(1)
    ahead = (p > own).op("Or", p.equals(own).op("And", graph.arange(p.size(1)) < column))
    among = ahead.to(torch.int64).sum([1]) < top_k
    return among.op("And", own.squeeze(1).op("IsNaN").op("Not")).to(torch.float32)


@form("Accuracy")
def accuracy(graph: Graph, op: Any, p: Value, label: Value) -> Value:
    return _hits(graph, p, label, op.top_k).mean()


@form("MultiClassAccuracy")
def multi_class_accuracy(graph: Graph, op: Any, p: Value, label: Value) -> list[Value]:
    column = label.to(torch.int64).flatten().unsqueeze(1)
    members = column.equals(graph.arange(p.size(1))).to(torch.float32)
    amounts = members.sum([0])
    return [divided((_hits(graph, p, label, 1).unsqueeze(1) * members).sum([0]), amounts), amounts]


@form("Perplexity")
def perplexity(graph: Graph, op: Any, p: Value) -> Value:
    return divided(-p.op("Log").sum(), p.size(0)).op("Exp")
