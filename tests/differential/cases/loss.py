import math

import numpy as np

from tests.differential.call import Call, calls


def probabilities(random, *shape):
    values = random.between(0.05, 1, *shape)
    return values / values.sum(-1, keepdims=True)


@calls("SoftmaxWithLoss")
def softmax_loss(random, op_type):
    batch, classes, soft = random.shape(1, 2), random.size(), random.maybe(1)
    rows = math.prod(batch)
    label = probabilities(random, *batch, classes) if soft else random.indices(classes, *batch)
    weight = [random.between(0, 2, rows)] * random.flag()
    arguments = {
        "axis": len(batch),
        "label_prob": soft,
        "scale": random.maybe(0.5),
        "average_by_batch_size": random.maybe(1),
    }
    return Call([random.floats(*batch, classes), label, *weight], arguments, 2, seeded=(1,))


@calls("LabelCrossEntropy")
def label_cross_entropy(random, op_type):
    rows, classes = random.shape(2, 2)
    label = random.indices(classes, rows, *[1] * random.flag())
    return Call([probabilities(random, rows, classes), label])


@calls("CrossEntropy")
def cross_entropy(random, op_type):
    shape = random.shape(2, 2)
    return Call([probabilities(random, *shape), probabilities(random, *shape)])


@calls("SigmoidCrossEntropyWithLogits")
def sigmoid_loss(random, op_type):
    shape = random.shape(0, 3)
    arguments = random.pick({}, {"log_D_trick": 1}, {"unjoined_lr_loss": 1})
    return Call([4 * random.floats(*shape), random.between(0, 1, *shape)], arguments)


@calls("WeightedSigmoidCrossEntropyWithLogits")
def weighted_sigmoid_loss(random, op_type):
    shape = random.shape(0, 3)
    return Call([4 * random.floats(*shape), *(random.between(0, 1, *shape) for _ in range(2))])


@calls("Accuracy", "MultiClassAccuracy")
def accuracy(random, op_type):
    rows, classes = random.size(1, 9), random.size()
    inputs = [np.round(random.floats(rows, classes)), random.indices(classes, rows)]
    if op_type == "Accuracy":
        return Call(inputs, {"top_k": random.maybe(random.size(1, classes))}, seeded=())
    return Call(inputs, outputs=2, seeded=())


@calls("Perplexity")
def perplexity(random, op_type):
    return Call([random.between(0.01, 1, random.size(1, 9))], seeded=())


@calls("Dropout")
def dropout(random, op_type):
    # Only the forms that draw nothing can be compared.
    x = random.floats(*random.shape())
    if random.flag():
        return Call([x], {"is_test": 0, "ratio": 0.0}, 2)
    return Call([x], {"is_test": 1, "ratio": random.maybe(0.3)}, seeded=())


@calls("SpatialSoftmaxWithLoss")
def pixel_loss(random, op_type):
    batch, classes, *size = random.shape(4, 4)
    inputs = [random.floats(batch, classes, *size), random.indices(classes + 1, batch, *size) - 1]
    inputs += [random.between(0, 2, batch, *size)] * random.flag()
    return Call(inputs, {"scale": random.maybe(0.5)}, 2, seeded=(1,))


@calls("MarginRankingCriterion", "CosineEmbeddingCriterion")
def criterion(random, op_type):
    shape, count = random.shape(1, 2), 2 if op_type == "MarginRankingCriterion" else 1
    # Whole numbers land on the hinge.
    scores = [np.round(random.floats(*shape), random.pick(0, 3)) for _ in range(count)]
    return Call([*scores, 2 * random.indices(2, *shape) - 1], {"margin": random.maybe(0.5)})


@calls("BernoulliJSD")
def divergence(random, op_type):
    shape = random.shape(1, 2)
    target = random.pick(random.between(0, 1, *shape), np.round(random.between(0, 1, *shape)))
    return Call([random.between(0.01, 0.99, *shape), target])


@calls("MakeTwoClass")
def two_classes(random, op_type):
    return Call([random.between(0, 1, *random.shape(0, 3))])


@calls("PairWiseLoss")
def pairs(random, op_type):
    lengths = random.indices(5, random.size()) + 1
    shape = (lengths.sum(), *[1] * random.flag())
    inputs = [random.floats(*shape), np.round(random.floats(*shape))]
    return Call(inputs + [lengths] * random.flag())
