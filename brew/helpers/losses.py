"""Losses. Each is one number: the mean over all that it compares."""

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference
from brew.graph.net import Net
from brew.helpers.registry import helper
from brew.helpers.sizes import shape_of
from brew.model.helper import ModelHelper

# The name of a division by the number of examples, which validation weights a batch by.
WEIGHTED_MEAN = "weighted mean"


@helper
def cross_entropy(
    model: ModelHelper,
    logits: Blob,
    label: Blob,
    blob_out: Blob = "loss",
    *,
    axis: int = -1,
    ignore: int = -1,
    label_smoothing: float = 0.0,
) -> BlobReference:
    """Of scores with the classes along `axis`, against class numbers, which lack that axis.

    A label that is `ignore` does not count, and if none counts the loss is 0. `label_smoothing`
    is the share of each label that is spread over all classes.
    """
    net = model.net
    _check_smoothing(label_smoothing)
    if axis != -1:
        axes = list(range(len(shape_of(model, logits, " Without it, only axis=-1 will do."))))
        if not -len(axes) <= axis < len(axes):
            raise BrewError(f"{str(logits)!r} has {len(axes)} axes, and so no axis {axis}.")
        classes = axes.pop(axis)
        logits = net.Transpose(logits, axes=[*axes, classes])
    counted = net.CountedLabels([logits, label], 2, ignore=ignore)
    if not label_smoothing:
        return net.SoftmaxWithLoss([logits, *counted], [blob_out + "_prob", blob_out], axis=-1)[1]
    _, hard = net.SoftmaxWithLoss([logits, *counted], 2, axis=-1, scale=1.0 - label_smoothing)
    uniform = net.Softmax(net.ConstantFill(logits, value=0.0), axis=-1)
    _, soft = net.SoftmaxWithLoss(
        [logits, uniform, counted[1]], 2, axis=-1, scale=float(label_smoothing), label_prob=True
    )
    return net.Sum([hard, soft], blob_out)


@helper
def binary_cross_entropy(
    model: ModelHelper,
    logits: Blob,
    target: Blob,
    blob_out: Blob = "loss",
    *,
    ignore: float = -1,
    label_smoothing: float = 0.0,
) -> BlobReference:
    """Of scores before the sigmoid, against targets from 0 to 1 of the same shape.

    `ignore` and `label_smoothing` are as for `cross_entropy`.
    """
    net = model.net
    _check_smoothing(label_smoothing)
    target = net.StopGradient(net.Cast(target, to="float"))
    weight = net.Cast(net.NE([target, net.Const(float(ignore))]), to="float")
    if label_smoothing:
        kept = net.Scale(target, scale=1.0 - label_smoothing)
        target = net.Add([kept, net.Const(label_smoothing / 2)])
    means = net.WeightedSigmoidCrossEntropyWithLogits([logits, target, weight])
    count = net.StopGradient(net.SumElements(weight))
    total = net.Mul([net.AveragedLoss(means), net.Cast(net.Size(weight), to="float")])
    return net.Div([total, net.Clip(count, min=1e-20)], blob_out, name=WEIGHTED_MEAN)


@helper
def mse_loss(model: ModelHelper, x: Blob, target: Blob, blob_out: Blob = "loss") -> BlobReference:
    """The mean of `(x - target) ** 2`. The two must have one shape."""
    return model.net.AveragedLoss(model.net.Sqr(_errors(model.net, x, target)), blob_out)


@helper
def l1_loss(model: ModelHelper, x: Blob, target: Blob, blob_out: Blob = "loss") -> BlobReference:
    """The mean of `abs(x - target)`. The two must have one shape."""
    return model.net.AveragedLoss(model.net.Abs(_errors(model.net, x, target)), blob_out)


@helper
def huber_loss(
    model: ModelHelper, x: Blob, target: Blob, blob_out: Blob = "loss", *, delta: float = 1.0
) -> BlobReference:
    """Half the squared error up to `delta`, and beyond that a line of slope `delta`."""
    if not delta > 0:
        raise BrewError(f"delta is {delta!r}, but expected a positive number.")
    net = model.net
    errors = _errors(net, x, target)
    slope = net.Clip(errors, min=-float(delta), max=float(delta))
    return net.AveragedLoss(slope * (errors - 0.5 * slope), blob_out)


def _errors(net: Net, x: Blob, target: Blob) -> BlobReference:
    """`Sub` would broadcast `(batch, 1)` against `(batch,)`, and compare every pair."""
    return net.Sum([x, net.Negative(target)])


def _check_smoothing(share: float) -> None:
    if not 0 <= share <= 1:
        raise BrewError(f"label_smoothing is {share!r}, but expected a share from 0 to 1.")
