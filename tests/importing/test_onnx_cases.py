"""Each operator's meaning. `tests.long.onnx_suite` runs all of ONNX's own cases."""

import re

import numpy as np
import onnx
import pytest

from brew.importing.nodes import has_translation
from caffe2.python.onnx import backend
from tests.support.common import randn
from tests.support.onnx_cases import difference, in_runtime, outcome, plain_cases
from tests.support.onnx_models import parsed


def test_a_sample_of_onnx_cases_is_right_or_refused_by_name():
    # Of what is drawn, ONNX records one draw. In its pooling case ONNX Runtime agrees with us.
    unrepeatable = "bernoulli|large_count_include_pad_is_1_ceil_mode_is_True"
    cases = [case for case in plain_cases() if not re.search(unrepeatable, case[0])]
    firsts = {case[1].graph.node[0].op_type: case for case in reversed(cases)}
    chosen = {case[0]: case[1:] for case in (*firsts.values(), *cases[::7])}
    outcomes = {name: outcome(*case) for name, case in chosen.items()}
    assert not {name: each for name, each in outcomes.items() if each[0] in ("wrong", "failed")}
    assert sum(result == "passed" for result, _ in outcomes.values()) > 0.85 * len(outcomes)


IMAGE = "float[n, 4, h, w] x"
# An opset, nodes from x to y, and weights. Settings are constants here, as in real files.
FORMS = [
    (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", {}),
    (9, 'y = Upsample<mode="linear">(x, s)', {"s": [1, 1, 2, 1.5]}),
    (10, "y = Resize(x, s)", {"s": [1, 1, 0.6, 0.5]}),
    (9, "y = Slice<starts=[1, -3], ends=[99, -1], axes=[1, 3]>(x)", {}),
    (9, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 0], mode="reflect">(x)', {}),
    (9, "y = Pad<pads=[0, 1, 1, 2, 0, 0, -2, 0], value=1.5>(x)", {}),
    (9, "a = Clip<min=-0.5>(x) b, y = Split<axis=1, split=[1, 3]>(a)", {}),
    (9, "a, i = TopK<k=2>(x) b = Unsqueeze<axes=[0]>(a) y = Squeeze<axes=[0]>(b)", {}),
    (11, "y = Softmax(x)", {}),
    (11, "y = LogSoftmax<axis=2>(x)", {}),
    (13, "y = Softmax<axis=1>(x)", {}),
    (11, "a = ReduceL2<axes=[1]>(x) y = ReduceMax<axes=[-1], keepdims=0>(a)", {}),
    (9, "a, m = Dropout<ratio=0.3>(x) y = LRN<size=3>(a)", {}),
    (13, "y = Slice(x, s, e, a, t)", {"s": [-1, 1], "e": [-99, 5], "a": [3, 2], "t": [-2, 2]}),
    (13, "y = Gather<axis=2>(x, i)", {"i": -1}),
    (13, 'y = Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(x, k)', {"k": randn(8, 4, 3, 2)}),
    (13, 'y = Conv<auto_pad="SAME_LOWER", strides=[2, 2]>(x, k)', {"k": randn(8, 4, 2, 3)}),
    (13, 'y = Conv<auto_pad="SAME_LOWER", group=2>(x, k)', {"k": randn(8, 2, 2, 4)}),
    (
        13,
        "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]>(x, k, b)",
        {"k": randn(4, 3, 3, 3), "b": randn(3)},
    ),
    (13, "y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1>(x)", {}),
    (13, 'y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)', {}),
    (
        19,
        "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(x)",
        {},
    ),
    (18, "y = GroupNormalization<num_groups=2>(x, s, b)", {"s": randn(2), "b": randn(2)}),
    (13, 'y = Resize<mode="linear">(x, , s)', {"s": [1, 1, 2, 2.0]}),
    (13, "y = Resize(x, , s)", {"s": [1, 1, 2, 3.0]}),
    (13, "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", {"s": 0.1, "z": np.int8(3)}),
]


@pytest.mark.parametrize(("opset", "nodes", "weights"), FORMS, ids=lambda x: str(x)[:40])
def test_a_form_agrees_with_onnx_runtime_and_is_written_back(opset, nodes, weights):
    model = parsed(f"g ({IMAGE}) => (float[] y) {{ {nodes} }}", opset, **weights)
    prepared = backend.prepare(model)
    written = prepared._predictor.to_onnx(None, {"x": randn(1, 4, 7, 8)})
    for x in (randn(2, 4, 6, 9), randn(3, 4, 7, 8)):
        expected = in_runtime(model, {"x": x})
        assert not difference(prepared.run(x), expected)
        assert not difference(in_runtime(written, {"x": x}), expected)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", ["", "lengths"])
@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        ("LSTM", 4, ""),
        ("LSTM", 4, ", clip=0.4"),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        ("RNN", 1, ""),
    ],
)
def test_a_recurrent_layer(kind, gates, attributes, lengths, direction):
    ways = 1 + (direction == "bidirectional")
    shapes = {"w": (gates * 5, 3), "r": (gates * 5, 5), "b": (gates * 10,), "first": (3, 5)}
    model = parsed(
        f"""g (float[t, 3, 3] x, int32[3] lengths) => (float[] y, float[] h) {{
        y, h = {kind}<hidden_size=5, direction="{direction}"{attributes}>
            (x, w, r, b, {lengths}, first)
        }}""",
        **{name: randn(ways, *shape) / 2 for name, shape in shapes.items()},
    )
    feeds = {"x": randn(4, 3, 3), "lengths": np.int32([4, 1, 3])}
    assert not difference(backend.prepare(model).run(feeds), in_runtime(model, feeds))


def test_the_backend_runs_a_node_and_names_its_outputs():
    node = onnx.helper.make_node("Split", ["x"], ["a", "b"], num_outputs=2)
    results = backend.run_node(node, [np.float16([1, 2, 3])])
    assert (results["a"].tolist(), results[1].dtype) == ([1, 2], np.float16)
    assert backend.supports_device("CPU") and not has_translation("StringConcat")


def test_the_spectrum_of_a_flat_signal_has_a_phase():
    model = parsed(
        "g (float[1, n, 1] x) => (float[] y) { y = STFT(x, step, window) }",
        step=5,
        window=0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10),
    )
    levels = np.repeat(randn(40), 40).reshape(1, -1, 1)
    real, imaginary = np.moveaxis(backend.prepare(model).run(levels)[0], -1, 0)
    assert imaginary.all() and (imaginary[..., 0] > 0).all() and (real[..., 0] < 0).any()
