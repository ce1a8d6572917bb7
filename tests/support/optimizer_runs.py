"""A few steps of training with each optimizer and regularizer, in Caffe2 or in brewnet.

Under Caffe2's own Python, this records `tests/reference/optimizer_runs.npz`:

    python -I tests/support/optimizer_runs.py
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

RECORD = Path(__file__).parents[1] / "reference" / "optimizer_runs.npz"

STEPS = 7
SCALING = SimpleNamespace(stepsize=2, upper_bound_iter=7, scale=0.5, to_aux=True)

# Which parameters the model has, then the builder and its keywords.
OPTIMIZERS = {
    "sgd_lars": ("dense", "sgd", {"lars": 0.5, "momentum": 0.9, "max_gradient_norm": 0.5}),
    "sgd_mean": ("both", "sgd", {"sparse_dedup_aggregator": "mean"}),
    "sgd_sum": ("both", "sgd", {"sparse_dedup_aggregator": "sum", "momentum": 0.5}),
    "sgd_cosine": ("both", "sgd", {"policy": "cosine", "period": 3}),
    "multi_precision": ("both", "multi_precision_sgd", {"momentum": 0.9}),
    "adagrad_decay": ("both", "adagrad", {"weight_decay": 0.5}),
    "adagrad_lars": ("dense", "adagrad", {"lars": 0.1, "output_effective_lr_and_update": True}),
    "adagrad_scaled": ("both", "adagrad", {"weight_scale": SCALING}),
    "adagrad_rows": ("table", "adagrad", {"rowWise": True, "sparse_dedup_aggregator": "sum"}),
    "adagrad_counts": (
        "table",
        "adagrad",
        {"rowWise": True, "weight_decay": 0.1, "counter_halflife": 3},
    ),
    "adam_rows": ("table", "adam", {"rowWise": True}),
    "adam_rectified": ("table", "adam", {"enableRAdam": True, "beta2": 0.95}),
    "adam_smart": ("table", "adam", {"use_smart_decay": True}),
    "adam_adaption": ("both", "adam", {"use_lr_adaption": True, "lr_alpha": 0.3}),
    "adam_adaption_scaled": ("both", "adam", {"use_lr_adaption": True, "allow_lr_injection": True}),
    "decay_adagrad": ("dense", "decay_adagrad", {"beta1": 0.5, "weight_decay": 0.1}),
    "decay_adagrad_table": ("table", "decay_adagrad", {}),
    "adadelta": ("both", "adadelta", {}),
    "wngrad": ("both", "wngrad", {"moment_init": 2.0}),
    "storm": ("both", "storm", {}),
    "yellowfin": ("dense", "yellowfin", {"beta": 0.5, "curv_win_width": 3}),
    "ftrl": ("both", "ftrl", {"engine": "", "lambda1": 0.1, "lambda2": 0.1}),
    "gftrl": ("dense", "gftrl", {"lambda1": 0.1, "lambda2": 0.0}),
}

# Their state decays, so they sum a row's mentions. Caffe2 has to be told to.
SUMMED = ("multi_precision_sgd", "adam", "storm", "adadelta")

# The parameter, then the arguments.
REGULARIZERS = {
    "L1Norm": ("w", 0.1),
    "L2Norm": ("w", 0.1),
    "LpNorm": ("w", 0.1, 0.7),
    "L0ApproxNorm": ("w", 0.5, 1.5, 1),
    "L1NormTrimmed": ("w", 0.1, 2),
    "ElasticNet": ("w", 0.1, 0.2),
    "ElasticNetL1NormTrimmed": ("w", 0.1, 0.2, 1),
    "GroupL1Norm": ("w", 0.1, [1, 2], 0.5),
    "LogBarrier": ("b", 0.1),
    "BoundedGradientProjection": ("table", -0.5, 0.5, True, False, 0.1),
    "MaxNorm": ("table", 1.5),
    "ConstantNorm": ("table", 1.5),
    "SparseL1Norm": ("table", 0.05),
    "SparseL2Norm": ("table", 0.05),
}


def _model(api, parts, random):
    model = api.model_helper.ModelHelper(name="model")

    def parameter(name, values):
        fill = api.initializers.Initializer("GivenTensorFill", values=values.ravel().tolist())
        return model.create_param(name, list(values.shape), fill)

    x = "x"
    if parts != "dense":
        x = model.net.Gather([parameter("table", random.randn(6, 3)), "rows"], "picked")
    if parts != "table":
        x = model.net.FC(
            [x, parameter("w", random.randn(3, 3)), parameter("b", 1 + random.rand(3))]
        )
    return model, model.net.AveragedLoss(model.net.SquaredL2Distance([x, "target"]), "loss")


def _train(api, model, random, blobs):
    api.workspace.ResetWorkspace()
    api.workspace.RunNetOnce(model.param_init_net)
    for step in range(STEPS):
        api.workspace.FeedBlob("rows", random.randint(6, size=4).astype(np.int32))
        for name in "x", "target":
            api.workspace.FeedBlob(name, random.randn(4, 3).astype(np.float32))
        if not step:
            api.workspace.CreateNet(model.net)
        api.workspace.RunNet(model.net)
    return {str(blob): api.workspace.FetchBlob(blob) for blob in [*model.params, *blobs]}


def run(api, name, is_caffe2=False):
    """The parameters and the optimizer's state, or the penalty, at the end."""
    random = np.random.RandomState(0)
    if name in OPTIMIZERS:
        parts, builder, options = OPTIMIZERS[name]
        if is_caffe2 and builder in SUMMED:
            options = dict(options, sparse_dedup_aggregator="sum")
        if is_caffe2 and name == "decay_adagrad_table":
            # It is plain Adagrad on a table, and cannot be told to sum.
            builder, options = "adagrad", {"epsilon": 0.1, "sparse_dedup_aggregator": "sum"}
        model, loss = _model(api, parts, random)
        model.AddGradientOperators([loss])
        rate = {"alpha" if "ftrl" in builder else "base_learning_rate": 0.1}
        built = getattr(api.optimizer, f"build_{builder}")(model, **rate, **options)
        state = built.get_auxiliary_parameters()
        return _train(api, model, random, state.local + state.shared)
    target, *arguments = REGULARIZERS[name]
    model, loss = _model(api, "both", random)
    regularize, by = getattr(api.regularizer, name)(*arguments), api.regularizer.RegularizationBy
    nets, param = (model.net, model.param_init_net), model.params[model.params.index(target)]
    penalty = regularize(*nets, param, by=by.ON_LOSS)
    penalties = [] if penalty is None else [model.net.Copy(penalty, "penalty")]
    model.AddGradientOperators([loss, *penalties])
    api.optimizer.build_sgd(model, 0.1)
    regularize(*nets, param, model.param_to_grad[param], by=by.AFTER_OPTIMIZER)
    return _train(api, model, random, penalties)


if __name__ == "__main__":
    from caffe2.python import model_helper, optimizer, regularizer, workspace
    from caffe2.python.modeling import initializers

    modules = model_helper, optimizer, regularizer, workspace, initializers
    caffe2 = SimpleNamespace(**{module.__name__.split(".")[-1]: module for module in modules})
    results = {name: run(caffe2, name, True) for name in [*OPTIMIZERS, *REGULARIZERS]}
    arrays = {f"{name}/{k}": v for name, blobs in results.items() for k, v in blobs.items()}
    np.savez_compressed(RECORD, **arrays)
