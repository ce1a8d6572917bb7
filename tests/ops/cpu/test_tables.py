"""The kernels for rows of tables against the plain interpreter."""

import numpy as np
import pytest

import brew
from brew import core, optimizer, workspace
from brew.errors import OperatorError
from brew.ops.cpu.machine import team
from brew.plan.cpu.calls import PythonCall
from brew.runtime.current import current_workspace
from tests.support.common import assert_plan_matches_interpreter, planned_steps, randn, run

ROWS = 300
# One lane, part of a vector, and every block of vectors with a rest, for 8 lanes and for 16.
ROW_SHAPES = [(), (3,), (16,), (7, 17)]
ID_TYPES = [np.int32, np.int64]


@pytest.fixture
def in_python(monkeypatch):
    """The types of the operators that plans have called into Python for."""
    called, plain = set(), PythonCall.run

    def noting(call, slots):
        called.add(call.node.definition.type)
        plain(call, slots)

    monkeypatch.setattr(PythonCall, "run", noting)
    return called


def words(count, dtype=np.int32, rows=ROWS, from_end=False):
    """A few ids are very common, and most are rare."""
    ids = np.random.default_rng(count).zipf(1.2, count) % rows
    if from_end:
        ids[::3] -= rows
    return ids.astype(dtype)


def lengths_of(count, dtype=np.int32):
    cuts = np.sort(np.random.default_rng(count).integers(0, count, 40))
    return np.diff([0, 0, *cuts, count, count]).astype(dtype)


def net_of(op_type, inputs, outputs, **arguments):
    net = core.Net("tables")
    getattr(net, op_type)(inputs.split(), outputs.split(), **arguments)
    return net


def differentiated(net):
    net.AddGradientOperators({"y": "dy"})
    return net


@pytest.mark.parametrize("dtype", ID_TYPES)
@pytest.mark.parametrize(
    ("shape", "axis", "id_shape", "match_outer"),
    [
        ((ROWS,), 0, (9000,), False),
        ((ROWS, 37), 0, (50, 41), False),
        ((ROWS, 2, 8), 0, (), False),
        ((5, ROWS, 19), 1, (333,), False),
        ((3, 7, ROWS), -1, (20, 31), False),
        ((5, ROWS, 19), 1, (5, 333), True),
        ((1, ROWS, 3), 1, (1, 33), True),
    ],
)
def test_gather_and_its_dense_gradient(shape, axis, id_shape, match_outer, dtype, in_python):
    net = net_of("Gather", "x ids", "y", axis=axis, match_outer=match_outer, dense_gradient=True)
    ids = words(int(np.prod(id_shape)), dtype, from_end=True).reshape(id_shape)
    outer = () if match_outer else shape[:axis]
    dy = randn(*outer, *id_shape, *shape[axis:][1:])
    assert_plan_matches_interpreter(differentiated(net), {"x": randn(*shape), "ids": ids, "dy": dy})
    assert not in_python


@pytest.mark.parametrize("dtype", [*ID_TYPES, np.uint8])
@pytest.mark.parametrize("shape", [(2, ROWS), (2, ROWS, 11)])
def test_gathered_integers_keep_their_bits(shape, dtype, in_python):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype)
    assert_plan_matches_interpreter(net_of("BatchGather", "x ids", "y"), {"x": x, "ids": words(99)})
    assert bool(in_python) == (dtype == np.uint8)


BAGS = [
    ("SparseLengthsSum", "x ids lengths", {}),
    ("SparseLengthsMean", "x ids lengths", {}),
    ("SparseLengthsWeightedSum", "x weights ids lengths", {}),
    ("SparseLengthsWeightedSum", "x weights ids lengths", {"grad_on_weights": True}),
    ("LengthsSum", "x lengths", {}),
    ("LengthsMean", "x lengths", {}),
    ("LengthsWeightedSum", "x weights lengths", {"grad_on_weights": True}),
]


@pytest.mark.parametrize("dtype", ID_TYPES)
@pytest.mark.parametrize("row", ROW_SHAPES)
@pytest.mark.parametrize(("op_type", "inputs", "arguments"), BAGS)
def test_bags_and_their_gradients(op_type, inputs, arguments, row, dtype, in_python):
    lengths, x = lengths_of(1500, dtype), randn(ROWS if "ids" in inputs else 1500, *row)
    blobs = {"x": x, "ids": words(1500, dtype), "lengths": lengths, "weights": randn(1500)}
    net = differentiated(net_of(op_type, inputs, "y", **arguments))
    assert_plan_matches_interpreter(net, blobs | {"dy": randn(len(lengths), *row)})
    assert not in_python


def test_a_nan_reaches_only_the_bags_that_hold_its_row():
    x = np.float32([[1, 2], [np.nan, 3], [4, np.inf]])
    blobs = {"x": x, "ids": np.int32([0, 1, 0, 2]), "lengths": np.int32([1, 2, 0, 1])}
    run(net_of("SparseLengthsMean", "x ids lengths", "y"), blobs)
    want = [[1, 2], [np.nan, 2.5], [0, 0], [4, np.inf]]
    np.testing.assert_array_equal(workspace.FetchBlob("y"), want)


STEPS = [
    ("ScatterWeightedSum", "x one ids grad lr", "x", {}),
    ("ScatterWeightedSum", "x nearly_one ids grad lr grad one", "x", {}),
    ("SparseMomentumSGDUpdate", "grad first lr x ids", "step first x", {"momentum": 0.5}),
    (
        "SparseMomentumSGDUpdate",
        "grad first lr x ids",
        "grad first x",
        {"momentum": 0.9, "nesterov": True},
    ),
    ("SparseAdagrad", "x second ids grad lr", "x second", {}),
    ("SparseAdagrad", "x second ids grad lr", "new_x new_second", {"weight_decay": 0.1}),
    ("RowWiseSparseAdagrad", "x per_row ids grad lr", "x per_row", {}),
    ("RowWiseSparseAdagrad", "x per_row ids grad lr", "x per_row", {"weight_decay": 0.1}),
    ("SparseAdam", "x first second ids grad lr iteration", "x first second", {"beta2": 0.9}),
]
SCATTERS = [
    ("MergeRepeats", "x ids grad", "y", {}),
    ("MergeRepeats", "x ids grad", "grad", {"average": True}),
    ("MergeRepeats", "x ids grad", "y", {"weight_decay": 0.5}),
    ("SparseToDense", "ids grad x", "y", {}),
]
SKIPPING = [(*case[:3], case[3] | {"skip_repeats": True}) for case in STEPS]


def state(row, ids):
    tables = {"x": randn(ROWS, *row), "first": randn(ROWS, *row, seed=1)}
    tables |= {"second": randn(ROWS, *row, seed=2) ** 2, "per_row": randn(ROWS) ** 2}
    numbers = {"lr": -0.1, "one": 1, "nearly_one": 0.99}
    given = {"ids": ids, "grad": randn(*ids.shape, *row), "iteration": np.int64([3])}
    return tables | given | {name: np.float32([value]) for name, value in numbers.items()}


@pytest.mark.parametrize(("row", "dtype"), list(zip(ROW_SHAPES, ID_TYPES * 2, strict=True)))
@pytest.mark.parametrize(("op_type", "inputs", "outputs", "arguments"), STEPS + SKIPPING + SCATTERS)
def test_writing_rows(op_type, inputs, outputs, arguments, row, dtype, in_python):
    blobs = state(row, words(700, dtype, from_end=True).reshape(7, 100))
    assert_plan_matches_interpreter(net_of(op_type, inputs, outputs, **arguments), blobs)
    assert not in_python


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "arguments"), STEPS + SKIPPING + SCATTERS)
def test_the_bits_are_those_of_one_thread(op_type, inputs, outputs, arguments, monkeypatch):
    results = []
    for hands in (1, 2, 7):
        # The hands are those of so many threads, however many this machine has to play them.
        monkeypatch.setattr("brew.plan.cpu.plan.thread_count", lambda hands=hands: hands)
        monkeypatch.setattr(
            "brew.plan.cpu.calls.run_commands",
            lambda *given: team.run_commands(*given[:3], min(given[3], team.thread_count())),
        )
        run(net_of(op_type, inputs, outputs, **arguments), state((20,), words(5000)))
        results.append([workspace.FetchBlob(name).tobytes() for name in outputs.split()])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("row", [(), (37,)])
@pytest.mark.parametrize("reducer", ["Sum", "Mean"])
@pytest.mark.parametrize("case", [STEPS[0], *STEPS[4:8], SKIPPING[4]])
def test_steps_straight_from_bags(case, reducer, row, in_python):
    op_type, inputs, outputs, arguments = case
    net, lengths = net_of(f"SparseLengths{reducer}", "x ids lengths", "y"), lengths_of(1500)
    values = net.AddGradientOperators({"y": "dy"})["x"].values
    inputs = [values if name == "grad" else name for name in inputs.split()]
    getattr(net, op_type)(inputs, outputs.split(), **arguments)
    blobs = state(row, words(1500)) | {"lengths": lengths, "dy": randn(len(lengths), *row)}
    assert_plan_matches_interpreter(net, blobs, keep=["y", *outputs.split()])
    assert ("BagStep" in planned_steps(net)) == (reducer == "Sum") and not in_python


def assert_refused_alike(net, blobs):
    messages = []
    for interpret in (True, False):
        with pytest.raises(OperatorError) as caught:
            run(net, blobs, interpret=interpret)
        messages.append(str(caught.value))
        for name in blobs.keys() & net.Proto().op[0].input:
            np.testing.assert_array_equal(workspace.FetchBlob(name), blobs[name])
    assert messages[0] == messages[1]


@pytest.mark.parametrize("bad", [np.int32(ROWS), np.int32(-ROWS - 1), np.int64(2**40)])
@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "arguments"),
    [*STEPS, *SCATTERS, ("Gather", "x ids", "y", {}), (*BAGS[0][:2], "y", {})],
)
def test_a_bad_id_changes_nothing(op_type, inputs, outputs, arguments, bad):
    ids = words(700, bad.dtype)
    ids[[555, 699]] = bad
    blobs = state((5,), ids) | {"lengths": lengths_of(700)}
    assert_refused_alike(net_of(op_type, inputs, outputs, **arguments), blobs)


@pytest.mark.parametrize(
    ("ids", "lengths"),
    [
        ([0, -1, 1], [1, 2, 0]),
        ([0, 1, 2], [1, 1, 0]),
        ([0, 1, 2], [2, 9, 0]),
        ([0] * 3, [-1, 6, -2]),
    ],
)
def test_bad_bags(ids, lengths):
    blobs = {"x": randn(3, 2), "ids": np.int32(ids), "lengths": np.int32(lengths)}
    assert_refused_alike(net_of("SparseLengthsSum", "x ids lengths", "y"), blobs)
    gradient = "SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient"
    net = net_of(gradient, "weights dy lengths x ids", "dx dweights")
    assert_refused_alike(net, blobs | {"weights": randn(3), "dy": randn(3, 2)})


def test_lengths_whose_sum_wraps_round_are_refused():
    blobs = {"x": randn(3, 2), "lengths": np.int64([2**63 - 1, 2**63 - 1, 5])}
    with pytest.raises(OperatorError, match="but there are 3 items"):
        run(net_of("LengthsSum", "x lengths", "y"), blobs)


def table_of(model, name, width):
    return model.create_param(name, [ROWS, width], brew.initializers.Initializer("GaussianFill"))


def recommender(model):
    bottom = brew.relu(model, brew.fc(model, "dense", "bottom", 13, 16), "bottom")
    tables = [table_of(model, f"table{at}", 16) for at in range(2)]
    bags = [model.net.SparseLengthsSum([table, "ids", "lengths"]) for table in tables]
    top = brew.fc(model, brew.concat(model, [bottom, *bags], "features"), "top", 48, 8)
    return brew.fc(model, brew.relu(model, top, top), "scores", 8, 2)


def word_model(model):
    table = table_of(model, "table0", 16)
    context = model.net.LengthsMean([model.net.Gather([table, "ids"]), "lengths"])
    both = model.net.Sum([context, model.net.Gather([table, "centres"])])
    return brew.fc(model, both, "scores", 16, 2)


@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("build", [recommender, word_model])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {}),
        ("sgd", {"momentum": 0.9}),
        ("adagrad", {"epsilon": 0.1}),
        ("adagrad", {"epsilon": 0.1, "sparse_dedup_aggregator": "mean"}),
        ("adam", {"epsilon": 0.1}),
    ],
)
def test_models_train_natively_and_in_place(build, name, options, keep, in_python):
    model = brew.ModelHelper()
    _, loss = model.net.SoftmaxWithLoss([build(model), "label"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    getattr(optimizer, f"build_{name}")(model, 0.01, **options)
    workspace.RunNetOnce(model.param_init_net)
    lengths = lengths_of(400)
    batch = len(lengths)
    blobs = {"ids": words(400), "lengths": lengths, "dense": randn(batch, 13)}
    blobs |= {"centres": words(batch, np.int64), "label": words(batch, rows=2)}
    in_python.clear()
    assert_plan_matches_interpreter(model.net, blobs, runs=2, keep=keep)
    assert not in_python
    before = current_workspace().read("table0")
    workspace.RunNet(model.net)
    assert current_workspace().read("table0").data_ptr() == before.data_ptr()
