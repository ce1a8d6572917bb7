import numpy as np

from tests.differential.call import EXEMPT, Call, calls

EXEMPT |= dict.fromkeys(
    ["FP16MomentumSGDUpdate", "FP32MomentumSGDUpdate"], "Caffe2 has it only on CUDA"
)
EXEMPT["MergeRepeats"] = "Caffe2 has no such operator. See tests/model/test_optimizers.py."
EXEMPT |= dict.fromkeys(
    [
        "CheckOverflow",
        "RestoreStateIf",
        "SaveState",
        "ScaledSeed",
        "SkipUpdatesIf",
        "Unscale",
        "UpdateLossScale",
    ],
    "Caffe2 has no such operator. See tests/plan/test_half_storage.py.",
)
EXEMPT |= dict.fromkeys(
    [
        "CreateMutex",
        "AtomicIter",
        "CreateCounter",
        "CountUp",
        "CountDown",
        "ResetCounter",
        "RetrieveCount",
        "CheckCounterDone",
        "CreateBlobsQueue",
        "CloseBlobsQueue",
        "EnqueueBlobs",
        "SafeEnqueueBlobs",
        "DequeueBlobs",
        "SafeDequeueBlobs",
    ],
    "it makes or takes a blob that is no tensor",
)


def update(inputs, changed, arguments=None, further=0, **tolerance):
    outputs = [f"in{i}" for i in changed] + [f"out{i}" for i in range(further)]
    return Call(inputs, arguments or {}, outputs, seeded=(), **tolerance)


def share(random, low=0.05, high=0.95):
    return random.maybe(random.uniform(low, high))


def rate(random):
    return random.between(-0.5, 0.5, 1)


def iteration(random, low=0, high=30):
    return np.int64([random.size(low, high)])


def sums(random, *shape):
    return random.between(0.1, 2, *shape)


def gradient(random, op_type, shape):
    """A dense gradient, or rows with repeats and their gradient."""
    if "Sparse" not in op_type and "Scatter" not in op_type:
        return [random.floats(*shape)]
    count = random.size(0, 7)
    indices = random.indices(shape[0], count, dtype=random.pick(np.int32, np.int64))
    return [indices, random.floats(count, *shape[1:])]


@calls("MomentumSGD", "MomentumSGDUpdate", "SparseMomentumSGDUpdate")
def momentum(random, op_type):
    shape = random.shape()
    *indices, grad = gradient(random, op_type, shape)
    inputs = [grad, random.floats(*shape), rate(random)]
    arguments = {"momentum": share(random), "nesterov": random.maybe(random.flag())}
    if op_type == "MomentumSGD":
        return update(inputs, [0, 1], arguments)
    return update([*inputs, random.floats(*shape), *indices], [0, 1, 3], arguments)


@calls("ScatterWeightedSum")
def scatter(random, op_type):
    shape = random.shape()
    indices = random.indices(shape[0], random.size(1, 7))
    terms = [(random.floats(len(indices), *shape[1:]), rate(random)) for _ in range(random.size())]
    return update([random.floats(*shape), rate(random), indices, *sum(terms, ())], [0])


@calls("Adam", "SparseAdam", "RowWiseSparseAdam", "SmartDecaySparseAdam", "DecayAdagrad")
def adam(random, op_type):
    shape, now = random.shape(), iteration(random)
    second = sums(random, *(shape[:1] if "RowWise" in op_type else shape))
    state = [random.floats(*shape), random.floats(*shape), second]
    arguments = {"beta1": share(random), "beta2": share(random), "epsilon": share(random)}
    further = random.flag() if "Decay" not in op_type else 0
    if op_type == "SmartDecaySparseAdam":
        state.append(random.indices(now[0] + 1, shape[0], dtype=np.int64))
    if op_type == "SparseAdam":
        arguments["enableRAdam"] = random.maybe(random.flag())
    if op_type == "DecayAdagrad":
        arguments["weight_decay"] = share(random)
        arguments["bias_correction_first"] = random.maybe(random.flag())
    inputs = [*state, *gradient(random, op_type, shape), rate(random), now]
    return update(inputs, range(len(state)), arguments, further)


@calls("Adagrad", "SparseAdagrad", "RowWiseSparseAdagrad")
def adagrad(random, op_type):
    shape = random.shape()
    squares = sums(random, *(shape[:1] if "RowWise" in op_type else shape))
    inputs = [random.floats(*shape), squares, *gradient(random, op_type, shape), rate(random)]
    arguments = {"epsilon": share(random), "weight_decay": share(random)}
    if op_type == "Adagrad":
        return update(inputs, [0, 1], arguments | {"decay": share(random)}, random.size(0, 2))
    if "RowWise" in op_type and random.flag():
        inputs.append(random.indices(4, shape[0]) * 1.5)
        arguments["counter_halflife"] = random.size()
    return update(inputs, [0, 1], arguments)


@calls("RowWiseCounter")
def row_counter(random, op_type):
    rows = random.size()
    inputs = [random.indices(12, rows, dtype=np.int64), random.uniform(0, 3, rows)]
    inputs += [gradient(random, "Sparse", [rows])[0], iteration(random, 0, 20)]
    return update(inputs, [0, 1], {"counter_halflife": random.maybe(random.size())})


@calls("RmsProp")
def rms_prop(random, op_type):
    shape = random.shape()
    inputs = [random.floats(*shape), sums(random, *shape), random.floats(*shape), rate(random)]
    return update(inputs, range(3), {k: share(random) for k in ("decay", "momentum", "epsilon")})


@calls("Adadelta", "SparseAdadelta")
def adadelta(random, op_type):
    shape = random.shape()
    state = [random.floats(*shape), sums(random, *shape), sums(random, *shape)]
    inputs = [*state, *gradient(random, op_type, shape), rate(random)]
    return update(inputs, range(3), {"decay": share(random), "epsilon": share(random)})


@calls("Wngrad", "SparseWngrad")
def wngrad(random, op_type):
    shape = random.shape()
    inputs = [random.floats(*shape), sums(random, 1), *gradient(random, op_type, shape)]
    further = random.size(0, 2) if op_type == "Wngrad" else 0
    return update([*inputs, rate(random)], [0, 1], {"epsilon": share(random)}, further)


@calls("Storm", "SparseStorm")
def storm(random, op_type):
    shape = random.shape()
    state = [random.floats(*shape), random.floats(*shape), sums(random, 1)]
    inputs = [*state, *gradient(random, op_type, shape)[::-1], rate(random)]
    return update(inputs, range(3), {"momentum": share(random, 1, 9), "beta": share(random)})


@calls("Ftrl", "SparseFtrl", "GFtrl")
def ftrl(random, op_type):
    shape = random.shape()
    state = np.stack([sums(random, *shape), random.floats(*shape)], -1)
    inputs = [random.floats(*shape), state, *gradient(random, op_type, shape)]
    arguments = {name: share(random) for name in ("beta", "lambda1", "lambda2")}
    if random.flag():
        return update([*inputs, sums(random, 1)], [0, 1], arguments, atol=1e-4)
    # The default alpha of 0.005 multiplies rounding errors by 200.
    return update(inputs, [0, 1], arguments | {"alpha": share(random)}, atol=1e-4)


@calls("YellowFin")
def yellowfin(random, op_type):
    shape, width = random.shape(), random.size()
    state = [random.floats(*shape), random.floats(*shape), *random.between(0, 0.9, 2, 1)]
    state += [random.floats(width), random.floats(*shape) / 9, sums(random, *shape)]
    arguments = {"curv_win_width": width, "beta": random.uniform(0.3, 0.8)}
    arguments |= {"epsilon": share(random, 0, 3), "nesterov": random.maybe(random.flag())}
    arguments["zero_debias"] = random.maybe(random.flag())
    # At iteration 0 Caffe2 writes outside the window.
    inputs = [*state, sums(random, 5), random.floats(*shape), iteration(random, 1, 9)]
    return update(inputs, range(8), arguments)


@calls("Lars")
def lars(random, op_type):
    shape = random.shape()
    inputs = [random.floats(*shape) * random.pick(0, 1, 1, 1), random.floats(*shape)]
    arguments = {"offset": share(random), "lr_min": share(random)}
    return update([*inputs, *sums(random, 3, 1)], [], arguments, 1)


@calls("LearningRateAdaption")
def adaption(random, op_type):
    arguments = {"lr_alpha": share(random), "normalized_lr_adaption": random.maybe(random.flag())}
    return update([rate(random), *random.floats(2, *random.shape())], [0], arguments)


@calls("ClipTensorByScaling")
def clip_by_scaling(random, op_type):
    inputs = [random.floats(*random.shape()), *sums(random, random.size(1, 2), 1)]
    return update(inputs, [], {"threshold": random.uniform(0.1, 2)}, 1)


@calls("WeightScale")
def weight_scale(random, op_type):
    arguments = {"stepsize": random.size(1, 3), "scale": share(random)}
    arguments["upper_bound_iter"] = random.maybe(random.size(1, 9))
    return update([random.floats(*random.shape()), iteration(random, 0, 8)], [0], arguments)


@calls("SparseNormalize", "Float16SparseNormalize", "SparseLpRegularizer")
def row_limit(random, op_type):
    shape, half = random.shape(), "16" in op_type
    param = random.floats(*shape).astype(np.float16 if half else np.float32)
    inputs = [param, *gradient(random, op_type, shape)[: random.size(1, 2)]]
    if op_type == "SparseLpRegularizer":
        return update(inputs, [0], {"p": random.pick(1.0, 2.0, None), "reg_lambda": share(random)})
    arguments = {"use_max_norm": random.maybe(random.flag()), "norm": share(random, 0.1, 3)}
    return update(inputs, [0], arguments, rtol=2e-3 if half else 1e-4)


@calls("EnsureClipped")
def ensure_clipped(random, op_type):
    shape = random.shape()
    rows = gradient(random, "Sparse", shape) if random.flag() else []
    bounds = {"min": share(random, -1, 0), "max": share(random)}
    return update([random.floats(*shape), *rows], [0], bounds)


@calls("Iter")
def count(random, op_type):
    return update([iteration(random)], [0]) if random.flag() else update([], [], further=1)


def policy_arguments(random, policy):
    def steps():
        return random.size(1, 9)

    def some(*names):
        return {name: share(random) for name in names}

    gamma, power = {"gamma": random.uniform(0.5, 1)}, {"power": random.uniform(0.2, 2)}
    warmup = some("start_warmup_multiplier")
    warmup |= {"constant_warmup_num_iter": steps(), "linear_warmup_num_iter": steps()}
    cosine = some("lr_shrink") | {"min_lr": share(random, 0, 0.4), "max_lr": share(random, 0.4, 1)}
    cosine |= {"period": random.maybe(steps()), "t_mult": share(random, 1.1, 2)}
    both = some("multiplier_1", "multiplier_2")
    return {"policy": policy} | {
        "fixed": {},
        "step": gamma | {"stepsize": steps()},
        "exp": gamma,
        "inv": gamma | power,
        "poly": power | {"max_iter": 30 + steps()},
        "linearWarmup": some("start_multiplier") | {"num_iter": random.maybe(3 * steps())},
        "constantWarmup": some("multiplier") | {"num_iter": random.maybe(3 * steps())},
        "pieceWarmup": some("m1", "m2", "m3") | {"n1": steps(), "n2": 9 + steps()},
        "constantThenLinearWarmup": warmup,
        "alter": {"active_period": steps(), "inactive_period": steps()}
        | {"active_first": random.maybe(random.flag())},
        "gate": both | {"num_iter": 3 * steps()},
        "hill": gamma | power | some("start_multiplier", "end_multiplier") | {"num_iter": steps()},
        "slope": both | {"num_iter_1": steps(), "num_iter_2": 10 + steps()},
        "cyclical": some("max_lr", "decay") | {"stepsize": steps()},
        "cosine": cosine,
        "compositeCyclical": warmup
        | some("cyclical_max_lr", "cyclical_decay")
        | {"cyclical_step_size": random.maybe(steps())},
        "compositeCosine": warmup | {f"cosine_{name}": value for name, value in cosine.items()},
    }[policy]


POLICIES = [
    "fixed",
    "step",
    "exp",
    "inv",
    "poly",
    "linearWarmup",
    "constantWarmup",
    "pieceWarmup",
    "alter",
    "gate",
    "hill",
    "slope",
    "constantThenLinearWarmup",
    "cyclical",
    "cosine",
    "compositeCyclical",
    "compositeCosine",
]


@calls("LearningRate")
def composite(random, op_type):
    lengths = [random.size(1, 9) for _ in range(random.size(1, 4))]
    arguments = {"base_lr": random.uniform(-1, 1), "policy": "composite"}
    for index in range(len(lengths)):
        part = policy_arguments(random, random.pick(*POLICIES)) | {"lr_scale": share(random)}
        arguments |= {f"sub_policy_{index}_{name}": value for name, value in part.items()}
    # At iteration 0 Caffe2 crashes.
    return update([iteration(random, 1)], [], arguments | {"sub_policy_num_iters": lengths}, 1)


@calls("LearningRate", "LearningRate", "LearningRate")
def schedule(random, op_type):
    arguments = policy_arguments(random, random.pick(*POLICIES))
    return update([iteration(random)], [], arguments | {"base_lr": random.uniform(-1, 1)}, 1)
