"""Accumulation, rates for groups, warm-up and `freeze`."""

import math

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, workspace
from tests.support.common import assert_matches, feed, randn, run

BUILDERS = [name for name in optimizer.__all__ if name.startswith("build_")]
IDS, TARGETS = np.arange(24) * 7 % 5, randn(24, 2)


def new_model(dense=False, **options):
    workspace.ResetWorkspace()
    brew.seed(0)
    model = brew.ModelHelper(**options)
    ids = model.input("ids", ["batch"], "int64")
    x = brew.embedding(model, ids, "table", 6, 3, dense_gradient=dense)
    y = brew.fc(model, brew.fc(model, x, "body", dim_out=4), "head", dim_out=2)
    model.AddGradientOperators([brew.mse_loss(model, y, model.input("target", ["batch", 2]))])
    return model


def trained(model, size, count=24):
    batches = [(IDS[at : at + size], TARGETS[at : at + size]) for at in range(0, count, size)]
    brew.fit(model, batches, progress=False)
    return {str(name): workspace.FetchBlob(name) for name in model.params}


def assert_same(got, want, **tolerances):
    for name in want:
        assert_matches(got[name], want[name], name, **tolerances)


@pytest.mark.parametrize("name", BUILDERS)
def test_accumulated_runs_are_one_large_batch(name):
    rate = () if "ftrl" in name else (0.01,)
    getattr(optimizer, name)(large := new_model(dense=True), *rate, max_gradient_norm=0.5)
    want = trained(large, 12)
    getattr(optimizer, name)(small := new_model(), *rate, max_gradient_norm=0.5, accumulate=3)
    assert_same(trained(small, 4), want)


def test_groups_accumulate_together_and_the_schedule_counts_updates():
    def build(**options):
        model = new_model(dense=True)
        optimizer.add_weight_decay(model, 0.1)
        optimizer.build_adamw(model, 0.1, parameters=["head*"], **options)
        schedule = {"policy": "exp", "gamma": 0.5, "momentum": 0.9}
        optimizer.build_sgd(model, 0.1, parameters=["table_w", "body*"], **schedule, **options)
        brew.iter(model, "runs")
        return model

    want = trained(build(), 8, 16)
    assert_same(trained(build(accumulate=2), 4, 20), want)
    assert workspace.FetchBlobs(["optimizer_iteration", "runs"]) == [2, 5]
    optimizer.build_sgd(model := new_model(), 0.1, parameters="head*", accumulate=2)
    with pytest.raises(brew.BrewError, match="give both the same"):
        optimizer.build_sgd(model, 0.1, parameters="body*")


def test_a_run_that_overflows_is_left_out_of_the_mean():
    results = []
    for scales in ([1, 1], [1, 1e30, 1]):
        optimizer.build_sgd(model := new_model(storage="float16"), 0.1, accumulate=2)
        workspace.RunNetOnce(model.param_init_net)
        for scale in scales:
            run(model.net, {"ids": IDS, "target": TARGETS * scale}, keep=[])
        results.append({"w": workspace.FetchBlob("body_w")})
        assert workspace.FetchBlob("optimizer_iteration") == 1
    assert_same(*results, rtol=1e-3)


def test_adamw_is_torchs_with_rates_a_schedule_and_accumulation():
    schedule = {"policy": "warmupCosine", "warmup_iter": 2, "max_iter": 4}
    rates = {"*_w": 0.5, "table*": 0.01, "body_w": 0.1}
    optimizer.build_adamw(model := new_model(), 0.1, rates=rates, accumulate=2, **schedule)
    workspace.RunNetOnce(model.param_init_net)
    w = {str(name): workspace.FetchTensor(name).requires_grad_() for name in model.params}
    peaks = [{"head_w": 0.5, "table_w": 0.01}.get(name, 0.1) for name in w]
    adamw = torch.optim.AdamW(
        [{"params": [x], "weight_decay": 0.01 * name.endswith("w")} for name, x in w.items()]
    )
    for at, factor in zip(range(0, 24, 8), [0.5, 1, 0.5], strict=True):
        for group, peak in zip(adamw.param_groups, peaks, strict=True):
            group["lr"] = peak * factor
        x = w["table_w"][IDS[at : at + 8]] @ w["body_w"].T + w["body_b"]
        errors = x @ w["head_w"].T + w["head_b"] - torch.tensor(TARGETS[at : at + 8])
        adamw.zero_grad()
        errors.square().mean().backward()
        adamw.step()
    assert_same(trained(model, 4), {name: x.detach().numpy() for name, x in w.items()})


def test_lazy_adamw_moves_only_the_rows_that_were_read():
    optimizer.build_adamw(model := new_model(), 0.1)
    want = trained(model, 12)
    optimizer.build_adamw(model := new_model(), 0.1, lazy=True)
    workspace.RunNetOnce(model.param_init_net)
    unread = workspace.FetchBlob("table_w")[5]
    assert unread.tolist() != want["table_w"][5].tolist()
    want["table_w"][5] = unread
    assert_same(trained(model, 12), want)


@pytest.mark.parametrize(
    ("policy", "quarter"), [("warmupLinear", 0.75), ("warmupCosine", 0.5 + math.sqrt(2) / 4)]
)
def test_warm_up_and_decay(policy, quarter):
    net, rates = core.Net("rate"), []
    net.LearningRate(
        "t", "lr", base_lr=1.0, policy=policy, warmup_iter=4, max_iter=12, end_multiplier=0.2
    )
    for t in (1, 4, 6, 8, 12, 99):
        run(net, {"t": np.array([t])})
        rates.append(workspace.FetchBlob("lr"))
    assert rates == pytest.approx([0.25, 1, 0.2 + 0.8 * quarter, 0.6, 0.2, 0.2])


def test_a_pattern_that_matches_nothing_is_refused():
    model = new_model()
    with pytest.raises(brew.BlobError, match=r"Did you mean 'head\*'"):
        model.freeze("head")
    with pytest.raises(brew.BlobError, match="No parameter matches 'tail"):
        optimizer.build_sgd(model, 0.1, rates={"tail*": 1})


@pytest.mark.parametrize("before_gradients", [True, False])
@pytest.mark.parametrize("how", ["held", "statistics=False", "undone"])
def test_freezing_holds_statistics(how, before_gradients):
    def freeze():
        model.freeze("bn*", "head_b", statistics=how != "statistics=False")

    model = brew.ModelHelper()
    x = brew.spatial_bn(model, brew.fc(model, model.input("x", [5, 3]), "stem", dim_out=4), "bn")
    loss = model.net.SumElements(model.net.Sin(brew.fc(model, x, "head", dim_out=2)))
    if before_gradients:
        freeze()
    model.AddGradientOperators([loss])
    if not before_gradients:
        freeze()
    if how == "undone":
        model.unfreeze("*")
    optimizer.build_sgd(model, 1.0)
    workspace.RunNetOnce(model.param_init_net)
    feed({"bn_rm": randn(4)})
    names = ["stem_w", "stem_b", "bn_s", "bn_b", "head_w", "head_b", "bn_rm", "bn_riv"]
    w = {name: workspace.FetchTensor(name) for name in names}
    moving = names[:6] if how == "undone" else ["stem_w", "stem_b", "head_w"]
    sgd = torch.optim.SGD([w[name].requires_grad_() for name in moving], 1.0)
    x = torch.tensor(randn(5, 3)) @ w["stem_w"].T + w["stem_b"]
    x = torch.nn.functional.batch_norm(x, *map(w.get, names[6:] + names[2:4]), how != "held")
    (x @ w["head_w"].T + w["head_b"]).sin().sum().backward()
    sgd.step()
    run(model.net, {"x": randn(5, 3)})
    assert_same({n: workspace.FetchBlob(n) for n in w}, {n: w[n].detach().numpy() for n in w})
