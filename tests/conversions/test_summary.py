"""The summary table of a model or a predictor."""

from xml.etree import ElementTree

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import brew
from brew import optimizer, rnn_cell, workspace
from tests.support.common import randn
from tests.support.conversions import convertible_cases, operators_of, predictor_of


def trainable(name="conv"):
    model = brew.ModelHelper("net")
    x = brew.conv(model, "data", name, 3, 4, kernel=3)
    x = brew.fc(model, brew.spatial_bn(model, x, "bn", 4, is_test=False), "fc", 4 * 6 * 6, 5)
    _, loss = model.net.SoftmaxWithLoss([x, "label"], ["prob", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1)
    return model


def test_model_that_has_not_run():
    model = trainable()
    summary = model.summary(data=(2, 3, 8, 8), label=[2])
    assert [row.definition.type for row in summary.rows] == [
        "Conv",
        "SpatialBN",
        "FC",
        "SoftmaxWithLoss",
    ]
    assert summary.inputs["label"].dtype == torch.int32
    counts = [summary.parameter_count(tag) for tag in ("weight", "bias", "computed")]
    assert counts == [108 + 4 + 720, 4 + 4 + 5, 8]
    assert summary.flops == 2 * 2 * (144 * 27 + 144 * 5)
    assert model.summary().flops is None and "853" in model._repr_html_()
    with pytest.raises(brew.OperatorError, match=r"(?s)dim_in.*test_summary.py"):
        model.summary(data=randn(2, 3, 9, 9))


def test_notebook_shows_the_latest_call_and_keeps_names_as_text(tmp_path):
    name = "<script>alert('x')</script>&"
    model = trainable(name)
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path, "data", "fc")
    predictor = brew.load(tmp_path)
    predictor(data=randn(7, 3, 8, 8))
    for shown in (model, predictor, predictor.summary()):
        page = ElementTree.fromstring(shown._repr_html_())
        assert {each.tag for each in page.iter()} == {
            "div",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        }
        assert name in [cell.text for cell in page.iter("td")]
    assert "7x4x6x6" in predictor._repr_html_()


PRODUCTS = {"Conv", "ConvTranspose", "FC", "FCTransposed", "MatMul", "BatchMatMul", "LC"}


def test_flops_are_those_that_torch_counts():
    seen = set()
    for case in convertible_cases():
        inputs = case.group("in")
        # torch leaves products with a vector uncounted.
        has_vector = "BatchMatMul" in case.name and any(x.ndim == 1 for x in inputs.values())
        if not (types := operators_of(case)) & PRODUCTS or types & {"If", "While"} or has_vector:
            continue
        predictor, seen = predictor_of(case), seen | types
        with FlopCounterMode(display=False) as counter:
            predictor.to_torch()(*map(torch.tensor, inputs.values()))
        assert predictor.summary(inputs).flops == counter.get_total_flops(), case
    assert seen >= PRODUCTS | {"RecurrentNetwork"}


def test_lengths_of_a_recurrent_net_are_integers():
    model = brew.ModelHelper()
    rnn_cell.LSTM(model, "x", "lengths", None, 3, 4, "lstm")
    summary = model.summary(x=(5, 2, 3), lengths=(2,))
    assert summary.inputs["lengths"].dtype == torch.int32
    assert summary.flops == 2 * 5 * 2 * 16 * (3 + 4)
