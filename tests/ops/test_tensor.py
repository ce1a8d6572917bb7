"""Shape, indexing and segment operators, where Caffe2 has no result to compare with."""

import numpy as np
import pytest

from brew import core, workspace
from brew.errors import BrewError
from brew.plan import stages
from tests.support.common import assert_matches, fetch_gradient, numeric_gradient, randn, run
from tests.support.single_operators import doubles, ints, one_operator

X, MASK, WORDS = randn(3, 2), np.array([True, False, True]), np.array([b"a", b"b"], object)
FUSED = np.zeros((2, 10), np.uint8)

BAD_CALLS = [
    ("SparseLengthsSum", [X, ints(0, 3), ints(2)], {}, "indices 'in1' holds 3 at position 1"),
    ("SparseLengthsSum", [X, ints(0, 1), ints(3)], {}, "lengths 'in2' adds up to 3.* 2 items"),
    ("LengthsSum", [X, ints(4, -1)], {}, "lengths 'in1' holds -1"),
    ("LengthsWeightedSum", [X, randn(2), ints(3)], {}, r"weights 'in1'.* shape \(3,\)"),
    ("SortedSegmentSum", [X, ints(0, 2, 2)], {}, "without gaps"),
    ("UnsortedSegmentSum", [X, ints(0, 2, 1)], {"num_segments": 2}, "'in1' holds 2"),
    ("UnsortedSegmentSum", [X, ints(0, -1, 1)], {}, "'in1' holds -1"),
    ("SegmentIdsToLengths", [ints(1, 0)], {}, "not sorted"),
    ("LengthsToShape", [ints(1, 2)], {}, "equal lengths"),
    ("LengthsPad", [X, ints(3)], {"target_length": 2}, "'in1' holds 3"),
    ("UnpackSegments", [ints(1, 3, 1), X], {}, "'in0' holds 3"),
    ("RemovePadding", [randn(4), ints(3, 1)], {}, "lengths of 2 or more"),
    ("GatherRanges", [randn(3), ints([[2, 2]])], {"outputs": 2}, "2 items from 2 on"),
    ("SplitByLengths", [X, ints(1, 2)], {"outputs": 2}, "adds up to 3"),
    ("BooleanMask", [X, ints(1, 0, 1)], {}, "vector of bool"),
    ("BooleanUnmask", [MASK, randn(2)], {}, "no mask is true at position 1"),
    ("BooleanUnmask", [MASK, randn(2), ~MASK, randn(2)], {}, "'in3' has 2 values"),
    ("SequenceMask", [X], {"mode": "window"}, "needs the centres"),
    ("Scatter", [X, ints([2]), randn(1, 1)], {}, "'in1' holds 2"),
    ("ScatterAssign", [X, ints(0), ints([1, 2])], {}, "expected float32"),
    ("Gather", [X, ints([0], [1])], {"axis": 1, "match_outer": 1}, r"begins with \(3,\)"),
    ("Expand", [X, ints(4, 2)], {}, r"broadcasts against \(4, 2\)"),
    ("Tile", [X], {}, "needs the argument tiles"),
    ("SpaceToBatch", [randn(1, 1, 3, 4)], {}, "multiples of 2"),
    ("Concat", [WORDS, ints(1)], {"axis": 0}, "'in0' holds strings, but 'in1' is int32"),
    ("Reshape", [WORDS], {"shape": [3]}, r"is strings of shape \(2,\)"),
    ("FloatToFused2BitRowwiseQuantized", [X], {}, "multiple of 4 columns"),
    ("SparseLengthsSumFused8BitRowwise", [X, ints(0), ints(1)], {}, "expected uint8 rows"),
    ("SparseLengthsSum8BitRowwiseSparse", [FUSED, ints(1), ints(1), ints(0, 2)], {}, "holds 2"),
]


@pytest.mark.parametrize(("op_type", "inputs", "arguments", "message"), BAD_CALLS)
def test_bad_input_is_named(op_type, inputs, arguments, message, interpret):
    with pytest.raises(BrewError, match=message):
        run(*one_operator(op_type, inputs, **arguments), interpret=interpret)


TABLE, WEIGHTED = doubles(3, 2), {"grad_on_weights": 1}

# Caffe2 has no gradient for these calls, or a wrong one.
DERIVATIVES = [
    ("SortedSegmentWeightedSum", [TABLE, doubles(3), ints(0, 0, 1)], WEIGHTED),
    ("SparseUnsortedSegmentWeightedSum", [TABLE, doubles(2), ints(2, 2), ints(1, 0)], WEIGHTED),
    ("SparseLengthsPositionalWeightedSum", [TABLE, doubles(2), ints(2, 0, 2), ints(2, 1)], {}),
    ("PackSegments", [ints(2, 1), TABLE], {"max_length": 1}),
    ("UnpackSegments", [ints(1, 0, 1), TABLE], {}),
    ("BatchDenseToSparse", [ints(2, 0, 1), ints(1, 1, 0), TABLE], {}),
    ("BatchPermutation", [TABLE, ints(2, 0, 0)], {}),
    ("BooleanMask", [TABLE, MASK], {}),
    ("BooleanUnmask", [MASK, doubles(2), ~MASK, doubles(1)], {}),
    ("TopK", [TABLE, ints(3)], {}),
    ("MergeDim", [TABLE], {}),
    ("NumpyTile", [TABLE, ints(2, 3)], {}),
    ("LengthsGather", [TABLE, ints(1, 2), ints(1, 1)], {}),
    ("SpaceToBatch", [doubles(1, 2, 4, 3)], {"order": "NHWC", "pad": 1}),
]


@pytest.mark.parametrize(("op_type", "inputs", "arguments"), DERIVATIVES)
def test_gradient_is_the_derivative(op_type, inputs, arguments):
    net, blobs = one_operator(op_type, inputs, **arguments)
    net.Tanh("out0", "loss")
    varying = [name for name, array in blobs.items() if array.dtype == np.float64]
    wanted = {name: numeric_gradient(net, blobs, "loss", name) for name in varying}
    grads = net.AddGradientOperators(["loss"])
    run(net, blobs)
    for name, want in wanted.items():
        assert_matches(fetch_gradient(grads[name], want), want, name)


def test_scatter_with_fewer_indices_than_x_has_rows():
    x, indices, updates = np.zeros((2, 2, 2), np.float32), ints([[1]], [[0]]), randn(2, 1, 1)
    run(*one_operator("Scatter", [x, indices, updates], axis=2))
    x[0, 0, 1], x[1, 0, 0] = updates.ravel()
    assert_matches(workspace.FetchBlob("out0"), x)


def test_an_embedding_sum_has_a_sparse_gradient_and_one_plan(monkeypatch):
    plans, make = [], stages.Plan.__init__
    monkeypatch.setattr(stages.Plan, "__init__", lambda *a, **k: plans.append(a) or make(*a, **k))
    net, blobs = one_operator("SparseLengthsMean", [X, ints(2, 0, 2), ints(1, 2)])
    grad = net.AddGradientOperators(["out0"])["in0"]
    run(net, blobs)
    workspace.FeedBlob("in2", ints(3, 0))
    workspace.RunNet(net)
    assert len(plans) == 1
    assert_matches(workspace.FetchBlob(grad.indices), ints(2, 0, 2))
    assert_matches(workspace.FetchBlob(grad.values), np.full((3, 2), 1 / 3, np.float32))


def test_a_refused_scatter_assign_leaves_the_table_as_it_was():
    net = core.Net("net")
    net.ScatterAssign(["table", "indices", "rows"], "table")
    with pytest.raises(BrewError, match="holds 3"):
        run(net, {"table": X, "indices": ints(0, 3), "rows": randn(2, 2)})
    assert_matches(workspace.FetchBlob("table"), X)
