"""A metric does not depend on how the examples are cut into batches."""

import numpy as np
import pytest

import brew
from brew import workspace
from brew.initializers import Initializer

LENGTHS, LABELS = np.int32([9, 7, 1, 2, 1]), np.int32([0, 2, 1, 1, 0])
IDS = np.split(np.arange(20, dtype=np.int32) % 3, LENGTHS.cumsum()[:-1])
WEIGHTS = np.float32([1, 0, 3, 2, 5])


def batch(start, end):
    parts = {"lengths": LENGTHS, "label": LABELS, "weight": WEIGHTS}
    return {"ids": np.concatenate(IDS[start:end])} | {k: v[start:end] for k, v in parts.items()}


@brew.ops.register("X label:int -> Y")
class OwnMean(brew.ops.Operator):
    def infer(self, x, label):
        return x.like(())

    def run(self, x, label):
        return x.mean()


def test_batches_count_by_what_each_metric_is_a_mean_over():
    model = brew.ModelHelper("ragged")
    net, table = model.net, model.create_param("table", [3, 3], Initializer("GaussianFill"))
    x = net.SparseLengthsSum([table, "ids", "lengths"], "x")
    brew.accuracy(model, [x, "label"], "accuracy")
    each = net.LabelCrossEntropy([net.Softmax(x), "label"], "each")
    net.Add([net.SumSqrElements(table), net.AveragedLoss(each)], "penalised")
    net.SoftmaxWithLoss([x, "label", "weight"], ["p", "weighted"])
    net.ReduceMean(net.Gather([table, "ids"]), "per_id")
    net.OwnMean([x, "label"], "own")
    workspace.RunNetOnce(model.param_init_net)
    for metric in ("accuracy", "each", "penalised", "weighted", "per_id", "own"):
        whole = brew.evaluate(model, [batch(0, 5)], metrics=metric)
        cut = brew.evaluate(model, [batch(0, 1), batch(1, 3), batch(3, 5)], metrics=metric)
        assert cut == pytest.approx(whole, rel=1e-5)
