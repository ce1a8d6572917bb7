"""`storage=` and loss scaling, on the CPU."""

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, rnn_cell, workspace
from brew.errors import BlobError, BrewError
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile
from tests.support import gpu_models as models
from tests.support.common import feed, planned_steps, randn, run
from tests.support.regions import all_of_float32

each_half = pytest.mark.parametrize("storage", ["float16", "bfloat16"])


def start(model, **options):
    brew.seed(1)
    workspace.RunNetOnce(model.param_init_net)
    state = [name for name in workspace.Blobs() if "mutex" not in name and "loss_scale" not in name]
    workspace.CreateNet(model.net, **options)
    return state


def step(model, blobs):
    feed(blobs)
    workspace.RunNet(model.net)


def stored_as(*names):
    return {str(current_workspace().read(name).dtype).removeprefix("torch.") for name in names}


@each_half
def test_what_is_stored_in_half(storage, interpret):
    model = models.resnet_block(storage)
    state = start(model, interpret=interpret)
    step(model, models.batch())
    assert model.storage == storage
    assert stored_as("conv1", "bn1", "sum", "pool", "logits", "conv2_grad", "pool_grad") == {
        storage
    }
    state.remove("optimizer_iteration")
    assert stored_as("data", "loss", "conv2_w_grad", "bn1_sm", *state) == {"float32"}


@each_half
@pytest.mark.parametrize("build", models.ALL)
def test_training_follows_float32(build, storage):
    results = []
    for model in (build(), build(storage)):
        workspace.ResetWorkspace()
        start(model, interpret=True)
        first = workspace.FetchBlobs(model.params)
        step(model, models.batch())
        moves = zip(workspace.FetchBlobs(model.params), first, strict=True)
        results.append(np.concatenate([(new - old).ravel() for new, old in moves]))
    error = np.linalg.norm(results[1] - results[0]) / np.linalg.norm(results[0])
    assert 0 < error < 10 * torch.finfo(getattr(torch, storage)).eps


def test_scaling_saves_gradients_that_would_underflow():
    grads = []
    for storage in (None, "float16"):
        model = brew.ModelHelper(storage=storage)
        y = brew.fc(model, brew.fc(model, "x", "h", 3, 3), "y", 3, 2)
        found = model.AddGradientOperators({y: "dy"})
        start(model)
        step(model, {"x": randn(4, 3), "dy": 2e-8 * randn(4, 2)})
        grads.append(workspace.FetchBlobs([found["h_w"], found["x"]]))
    for want, got in zip(*grads, strict=True):
        np.testing.assert_allclose(got, want, atol=0.01 * abs(want).max())


def test_reductions_and_probabilities_stay_float32(interpret):
    model = brew.ModelHelper(storage="float16")
    y = brew.fc(model, "x", "y", 1, 2, weight_init=("GivenTensorFill", {"values": [1.0, 0.0]}))
    entropies = model.LabelCrossEntropy([brew.softmax(model, y, "p"), "label"], "entropies")
    model.ReduceSum(y, "total")
    model.ReduceFrontSum(y, "totals")
    grads = model.AddGradientOperators([model.AveragedLoss(entropies, "loss")])
    start(model, interpret=interpret)
    step(model, {"x": np.full((4000, 1), 20, np.float32), "label": np.ones(4000, np.int32)})
    loss, total, totals, db = workspace.FetchBlobs(["loss", "total", "totals", grads["y_b"]])
    np.testing.assert_allclose([loss, total.item(), totals[0], *db], [20, 8e4, 8e4, 1, -1], 1e-3)


def by_hand(model):
    iteration = brew.iter(model, "iter")
    rate = model.LearningRate(iteration, "rate", base_lr=-0.1, policy="fixed")
    one = model.param_init_net.ConstantFill([], "one", shape=[1], value=1.0)
    for param in model.params:
        model.WeightedSum([param, one, model.param_to_grad[param], rate], param)


def in_a_branch(model):
    inner = brew.ModelHelper("update")
    due = model.param_init_net.Const(np.array(True), "due")
    one, rate = (model.param_init_net.Const(np.float32([value])) for value in (1, -0.1))
    for param in model.params:
        inner.net.WeightedSum([param, one, model.param_to_grad[param], rate], param)
    brew.cond(model, due, [due, one, rate, *model.params, *model.param_to_grad.values()], inner)


def in_python(model):
    def descend(inputs, outputs):
        outputs[0].feed(inputs[0].data - 0.1 * inputs[1].data)

    for param in model.params:
        model.net.Python(descend)([param, model.param_to_grad[param]], [param])


OWN_UPDATES = {"by hand": by_hand, "in a branch": in_a_branch, "in Python": in_python}


@pytest.mark.parametrize("update", [*models.OPTIMIZERS, *OWN_UPDATES, "yellowfin"])
def test_a_step_that_overflows_changes_nothing_but_the_scale(update, interpret, monkeypatch):
    monkeypatch.setattr(models, "OPTIMIZERS", models.OPTIMIZERS | OWN_UPDATES)
    monkeypatch.setitem(models.OPTIMIZERS, "yellowfin", optimizer.build_yellowfin)
    model = models.resnet_block("float16", update)
    state = start(model, interpret=interpret)
    step(model, models.batch())
    before = workspace.FetchBlobs(state)
    step(model, models.batch() | {"data": 1e6 * models.batch()["data"]})
    for name, old in zip(state, before, strict=True):
        np.testing.assert_array_equal(workspace.FetchBlob(name), old, name)
    assert workspace.FetchBlobs(["loss_scale", "loss_scale_overflow"]) == [512, True]
    step(model, models.batch())
    for name in map(str, model.GetAllParams()):
        assert (workspace.FetchBlob(name) != before[state.index(name)]).any(), name


def test_sparse_gradients_are_unscaled_and_guarded():
    tables = []
    for storage in (None, "float16"):
        workspace.ResetWorkspace()
        model = brew.ModelHelper(storage=storage)
        table = model.create_param("table", [5, 3], brew.initializers.Initializer("XavierFill"))
        y = brew.fc(model, model.net.Mul([model.Gather([table, "ids"], "rows"), "x"]), "y", 3, 2)
        model.AddGradientOperators([y])
        optimizer.build_adagrad(model, 0.1, epsilon=1.0)
        start(model)
        step(model, {"ids": np.int32([1, 4]), "x": randn(2, 3)})
        tables.append(workspace.FetchBlob(table))
    np.testing.assert_allclose(*tables, atol=1e-4)
    step(model, {"x": np.full((2, 3), np.inf, np.float32)})
    np.testing.assert_array_equal(workspace.FetchBlob(table), tables[1])


def test_a_recurrent_net(interpret):
    grads = []
    for storage in (None, "float16"):
        model = brew.ModelHelper(storage=storage)
        hidden, *_ = rnn_cell.LSTM(model, "x", "lengths", ("h", "c"), 3, 4, scope="lstm")
        model.AddGradientOperators([hidden])
        start(model, interpret=interpret)
        blobs = {"x": randn(5, 2, 3), "h": randn(1, 2, 4), "c": randn(1, 2, 4, seed=1)}
        step(model, blobs | {"lengths": np.int32([5, 3])})
        grads.append(workspace.FetchBlobs(list(model.param_to_grad.values())))
    assert stored_as(str(hidden)) == {"float16"}
    for want, got in zip(*grads, strict=True):
        np.testing.assert_allclose(got, want, atol=3e-3 * abs(want).max())


def test_the_scale_grows_and_stays_within_bounds():
    net = core.Net("net")
    net.UpdateLossScale(["s", "n", "bad"], ["s", "n"], interval=2, min_scale=2.0, max_scale=8.0)
    feed({"s": np.float32([4]), "n": np.int32([0])})
    scales = []
    for bad in (0, 0, 0, 0, 0, 1, 0, 1, 1):
        run(net, {"bad": np.bool_(bad)})
        scales.append(workspace.FetchBlob("s").item())
    assert scales == [4, 8, 8, 8, 8, 4, 4, 2, 2]


@each_half
def test_a_checkpoint_resumes_exactly(storage, tmp_path):
    model = models.alexnet_block(storage, "adam")
    start(model)
    step(model, models.batch() | {"data": np.full((4, 3, 8, 8), np.inf, np.float32)})
    step(model, models.batch(1))
    brew.save_checkpoint(model, tmp_path / "run.ckpt")
    names, results = [*map(str, model.params), "loss_scale", "loss_scale_good_steps"], []
    for _ in range(2):
        step(model, models.batch(2))
        results.append(workspace.FetchBlobs(names))
        workspace.ResetWorkspace()
        model = brew.load_checkpoint(tmp_path / "run.ckpt")
        workspace.CreateNet(model.net)
    np.testing.assert_equal(*results)
    assert (model.storage, results[1][-2:]) == (storage, [512, 2])


def test_a_model_trained_in_half_is_exported_in_float32_and_loads_in_either(tmp_path):
    model = models.resnet_block("float16")
    start(model)
    step(model, models.batch())
    brew.export(model, tmp_path, inputs=["data"], outputs=["logits"])
    data = models.batch(1)["data"]
    full, half = (brew.load(tmp_path, storage=s)(data=data)["logits"] for s in (None, "float16"))
    assert (full.dtype, half.dtype) == (np.float32, np.float16)
    np.testing.assert_allclose(half, full, atol=2e-3)


def test_mistakes():
    assert brew.ModelHelper(storage=np.float16).storage == "float16"
    with pytest.raises(BrewError, match="storage is 'fp16', but expected 'float32', 'float16'"):
        brew.ModelHelper(storage="fp16")
    model = brew.ModelHelper(storage="float16")
    brew.fc(model, "x", "loss", 2, 1)
    with pytest.raises(BlobError, match="Did you mean 'loss'"):
        model.AddGradientOperators(["loss", "los"])
    assert len(model.net.Proto().op) == 1


def test_half_data_into_float32_filters(interpret):
    model = brew.ModelHelper()
    brew.conv(model, "data", "conv", 3, 2, kernel=3)
    start(model, interpret=interpret)
    results = []
    for dtype in (np.float32, np.float16):
        step(model, {"data": models.batch()["data"].astype(dtype)})
        results.append(workspace.FetchBlob("conv"))
    assert results[1].dtype == np.float16
    np.testing.assert_allclose(*results, atol=3e-3)


def stored(x, storage):
    return torch.from_numpy(x).to(getattr(torch, storage))


@each_half
def test_conversions_give_torchs_bits(storage):
    net, x = core.Net("convert"), all_of_float32(5000)
    ties = stored(x, storage).float().numpy() * np.float32(
        1 + torch.finfo(getattr(torch, storage)).eps / 2
    )
    net.Add([net.Scale("zero", "nothing", scale=0.0), "x"], "wide")
    net.WeightedSum(["zero", "one", "x", "one", "zero", "one"], "narrow")
    x = np.concatenate([x, ties])
    run(net, {"x": x, "zero": stored(np.zeros_like(x), storage), "one": np.float32([1])})
    assert set(planned_steps(net)) == {"Region"} and stored_as("narrow") == {storage}
    np.testing.assert_array_equal(
        current_workspace().read("narrow").float(), stored(x, storage).float()
    )


@each_half
@pytest.mark.parametrize("keep", [None, ["y"]])
def test_values_are_rounded_between_operators_whether_or_not_they_are_kept(storage, keep):
    net, results = core.Net("half"), []
    scaled = net.Scale(net.Transpose("x", "turned"), "scaled", scale=1.001)
    net.Sub([net.Mul([scaled, "row"], "product"), "z"], "y")
    shapes = {"x": (19, 37), "z": (37, 19), "row": (37, 1)}
    for options in {"interpret": True}, {"keep": keep}:
        run(net, {name: stored(randn(*own), storage) for name, own in shapes.items()}, **options)
        results.append(workspace.FetchBlob("y"))
    np.testing.assert_array_equal(*results)


@each_half
@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("build", models.ALL)
def test_layers_and_updates_are_native_and_follow_the_interpreter(build, storage, keep):
    model, batches = build(storage), [models.batch(step) for step in range(2)]
    wanted = models.train(model, model.net, batches, interpret=True)
    models.assert_close(models.train(model, model.net, batches, keep=keep), wanted, storage)
    steps = profile(current_workspace(), model.net, runs=1, warmup=0).steps
    in_python = {step.kind for step in steps if step.not_native}
    assert not in_python & {"Conv", "FusedConv", "ConvGradient", "FC", "FCGradient", "LSTMLayer"}
    assert not in_python & {"Converted", "CheckOverflow", "AtomicIter", "MomentumSGDUpdate"}


@each_half
@pytest.mark.parametrize(
    ("batch", "features", "outputs"), [(1, 2100, 1030), (1, 300, 333), (7, 600, 200)]
)
def test_many_weights_for_a_few_rows_are_read_in_half(storage, batch, features, outputs):
    model = brew.ModelHelper(storage=storage)
    brew.fc(model, "x", "y", features, outputs)
    start(model)
    x, w = np.maximum(randn(batch, features), 0), randn(outputs, features)
    step(model, {"x": x, "y_w": w})
    want = x.astype(np.float64) @ stored(w, storage).double().numpy().T
    got = current_workspace().read("y").double().numpy()
    np.testing.assert_allclose(got, want, torch.finfo(getattr(torch, storage)).eps / 2, 2e-4)


@pytest.mark.parametrize(("batch", "features", "outputs"), [(1, 2100, 1030), (5, 256, 257)])
def test_weights_past_the_range_of_float16_keep_their_size(batch, features, outputs):
    model = brew.ModelHelper(storage="float16")
    brew.fc(model, "x", "y", features, outputs)
    start(model)
    for size in 1e6, 1e-9:
        x, w = np.abs(randn(batch, features)) / size, np.abs(randn(outputs, features)) * size
        w[3] = 0
        step(model, {"x": x, "y_w": w})
        np.testing.assert_allclose(workspace.FetchBlob("y"), x @ w.T, 1e-3)
