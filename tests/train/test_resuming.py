"""On resuming, settings come from the script and state from the file. Readers keep their places."""

import functools

import numpy as np
import pytest

import brew
from brew import core, optimizer, workspace
from brew.proto import array_to_tensor_proto, caffe2_pb2, db
from tests.support.common import feed
from tests.support.training import INPUTS, assert_same_bits, examples

fit = functools.partial(brew.fit, progress=False)
BATCH = dict(zip(INPUTS, examples(8), strict=True))


def script(path, steps, decay=0.01, limit=5.0, scale=1.0, fed=1.0, frozen=(), **options):
    workspace.ResetWorkspace()
    brew.seed(0)
    model = brew.ModelHelper("m")
    constant = model.param_init_net.ConstantFill([], "constant", shape=[1], value=scale)
    factor = model.net.Mul([model.param_init_net.Sqr(constant, "derived"), "fed"], "factor")
    logits = model.net.Mul([brew.fc(model, "data", "y", 4, 3), factor], "logits", broadcast=1)
    model.params = [param for param in model.params if param not in frozen]
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["p", "loss"])[1]])
    optimizer.add_weight_decay(model, decay)
    build = options.pop("build", functools.partial(optimizer.build_sgd, momentum=0.9))
    build(model, 0.1, max_gradient_norm=limit, allow_lr_injection=True)
    feed({"fed": np.float32([fed])})
    fit(model, lambda _: BATCH, steps=steps, checkpoint=path, **options)
    return {name: workspace.FetchBlob(name) for name in ("y_w", "y_b")}


def after_step(step, values):
    arrays = {name: np.float32([value]) for name, value in values.items()}
    return lambda history: feed(arrays) if history.step == step else None


@pytest.mark.parametrize(
    ("settings", "blobs"),
    [
        ({}, {}),
        ({"decay": 0.5}, {"wd_0_0": 0.5}),
        ({"limit": 0.01}, {"norm_clipped_grad_update/clip_norm": 0.01}),
        ({"scale": 2.0}, {"derived": 4}),
        ({"fed": 3.0}, {"fed": 3}),
    ],
)
def test_resuming_with_a_changed_setting_is_changing_it_at_that_step(settings, blobs, tmp_path):
    # What the callback feeds is state, unless the script has changed it.
    early = after_step(1, {"lr_injection": 0.5, "fed": 1.5})

    def both(history):
        early(history)
        for name, value in blobs.items() if history.step == 3 else ():
            workspace.FeedBlob(name, np.full_like(workspace.FetchBlob(name), value))

    want = script(None, 6, callback=both)
    script(tmp_path / "run", 3, callback=early)
    script(tmp_path / "run", 4, **settings)
    assert_same_bits(script(tmp_path / "run", 6, **settings), want)


def test_another_optimizer_starts_with_its_own_count(tmp_path):
    before = script(tmp_path / "run", 5)
    after = script(tmp_path / "run", 6, build=optimizer.build_adam)
    assert workspace.FetchBlob("optimizer_iteration") == 1
    # Adam's first step has this size for any gradient. As in Caffe2, it corrects for step 2.
    size = 0.1 * (0.1 / (1 - 0.9**2)) / np.sqrt(0.001 / (1 - 0.999**2))
    np.testing.assert_allclose(abs(after["y_w"] - before["y_w"]), size, rtol=1e-3)


def test_momentum_is_a_setting_of_sgd(tmp_path):
    script(tmp_path / "run", 5)
    script(tmp_path / "run", 6, build=optimizer.build_sgd)
    assert workspace.FetchBlob("optimizer_iteration") == 6


def test_the_script_says_what_is_frozen(tmp_path):
    first = script(tmp_path / "run", 2, frozen=["y_b"])
    second = script(tmp_path / "run", 4, frozen=["y_w"])
    np.testing.assert_array_equal(second["y_w"], first["y_w"])
    assert second["y_b"].all() and not first["y_b"].any()


def database(path, numbers, db_type="minidb"):
    store = db.create_db(db_type, str(path), db.Mode.new)
    transaction = store.new_transaction()
    for number in numbers:
        tensors = [array_to_tensor_proto(np.float32([number]))] * 2
        key = bytes([200, number])
        transaction.put(key, caffe2_pb2.TensorProtos(protos=tensors).SerializeToString())
    transaction.commit()
    store.close()
    return {"db": str(path), "db_type": db_type}


def reading(where, **source):
    model = brew.ModelHelper("reads")
    net = model.net if where != "nested" else core.Net("branch")
    reader = (model.param_init_net if where == "init" else net).CreateDB([], "reader", **source)
    net.TensorProtosDBInput(reader, ["x", "target"], batch_size=1)
    if where == "nested":
        always = model.param_init_net.Const(True, "always")
        model.net.If(always, ["x", "target"], then_net=net.Proto())
    y = brew.fc(model, model.net.StopGradient("x", "x"), "y", 1, 1)
    model.AddGradientOperators([model.net.SumElements(model.net.Sub([y, "target"]), "loss")])
    optimizer.build_sgd(model, 0.1)
    return model


def read_by(model, **options):
    return list(fit(model, metrics="x", log_every=1, **options).train["x"].values())


@pytest.mark.parametrize("where", ["init", "net", "nested"])
def test_readers_resume_on_what_the_script_names(where, tmp_path):
    def resumed(steps, **source):
        workspace.ResetWorkspace()
        return read_by(reading(where, **source), steps=steps, checkpoint=tmp_path / "run")

    source = database(tmp_path / "db", range(10))
    assert resumed(2, **source) == [0, 1]
    assert resumed(4, **source) == [2, 3]
    assert resumed(6, **source, num_shards=2, shard_id=1) == [5, 7]
    assert resumed(8, **database(tmp_path / "other", range(20, 30))) == [20, 21]


@pytest.mark.parametrize("where", ["init", "net", "nested"])
def test_a_second_call_reads_on(where, tmp_path):
    model = reading(where, **database(tmp_path / "db", range(10)))
    assert read_by(model, steps=2) + read_by(model, steps=2) == [0, 1, 2, 3]


@pytest.mark.parametrize("where", ["init", "net"])
def test_each_process_loads_its_own_shard_from_one_checkpoint(where, tmp_path, monkeypatch):
    model = reading(where, **database(tmp_path / "db", range(7)), num_shards=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert read_by(model, steps=5) == [0, 2, 4, 6, 0]
    brew.save_checkpoint(model, tmp_path / "run")
    workspace.ResetWorkspace()
    monkeypatch.setenv("RANK", "1")
    assert read_by(brew.load_checkpoint(tmp_path / "run"), steps=2) == [5, 1]


def test_validation_takes_nothing_from_the_training_database(tmp_path):
    model, one = reading("init", **database(tmp_path / "db", range(10))), np.float32([[1]])
    with pytest.raises(brew.BlobError, match=r"take \['target'\] from the training data"):
        fit(model, steps=1, validation=[{"x": one}])
    fit(model, steps=1, validation=[{"x": one, "target": one}])
    assert read_by(model, steps=2) == [2, 3]


@pytest.mark.parametrize(
    ("taken", "shard", "following"),
    [(0, None, 0), (1, None, 1), (3, None, 3), (7, None, 0), (2, 1, 5)],
)
def test_save_keeps_an_lmdb_readers_place(taken, shard, following, tmp_path):
    source, file = database(tmp_path / "db", range(7), "lmdb"), str(tmp_path / "saved")
    shards = 1 if shard is None else 2

    def run(op_type, inputs, outputs, **arguments):
        workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))

    run("CreateDB", [], "reader", **source, num_shards=shards)
    for _ in range(taken):
        run("TensorProtosDBInput", "reader", ["x", "target"])
    run("Save", "reader", [], db=file, db_type="minidb")
    workspace.ResetWorkspace()
    if shard is not None:
        run("CreateDB", [], "reader", **source, num_shards=shards, shard_id=shard)
    run("Load", [], "reader", db=file, db_type="minidb")
    run("TensorProtosDBInput", "reader", ["x", "target"])
    assert workspace.FetchBlob("x") == following
