"""`to_torch`: the same numbers, and all that a torch module is expected to do."""

import copy
import io

import numpy as np
import pytest
import torch

import brew
from brew import core, rnn_cell, workspace
from tests.support.common import assert_matches, randn, run
from tests.support.conversions import check_torch, few_cases


@pytest.mark.parametrize("case", few_cases(), ids=repr)
def test_recorded_case(case):
    check_torch(case)


def convnet(order="NCHW", is_test=False):
    model = brew.ModelHelper(arg_scope={"order": order})
    with core.NameScope("gpu_0"):
        x = brew.conv(model, "data", "conv.1", 3, 4, kernel=3, pad=1)
        x = brew.spatial_bn(model, x, "bn", 4, is_test=is_test)
        x = brew.lrn(model, brew.relu(model, x, x), "lrn", size=3, alpha=0.1, beta=0.75)
        x = brew.max_pool(model, x, "pool", kernel=3, stride=2, legacy_pad=3)
        x = brew.concat(model, [x, x], "twice")
        x = brew.average_pool(model, x, "mean", kernel=2, stride=2)
        x = brew.dropout(model, x, "dropped", ratio=0.25, is_test=is_test)
        x, _ = model.net.Reshape(x, ["flat", "old"], shape=[0, -1])
        brew.fc(model, x, "logits", 32, 5)
    workspace.RunNetOnce(model.param_init_net)
    return model


@pytest.fixture
def predictor(tmp_path):
    brew.export(convnet(), tmp_path, inputs="gpu_0/data", outputs="gpu_0/logits")
    return brew.load(tmp_path)


IMAGES = torch.from_numpy(randn(6, 3, 8, 8))


def assert_agree(module, predictor, *inputs):
    (want,) = predictor.run(inputs)
    assert_matches(module(*inputs).detach().numpy(), want)


def test_weights_by_tag(predictor):
    module = predictor.to_torch()
    assert isinstance(module, torch.nn.Module) and not module.training
    trained = ["conv_1_w", "conv_1_b", "bn_s", "bn_b", "logits_w", "logits_b"]
    assert [name for name, _ in module.named_parameters()] == [f"gpu_0/{n}" for n in trained]
    assert [name for name, _ in module.named_buffers()] == ["gpu_0/bn_rm", "gpu_0/bn_riv"]
    assert module.attribute_names["gpu_0/conv.1_w"] == "gpu_0/conv_1_w"
    assert "Conv(gpu_0/data, gpu_0/conv.1_w" in repr(module)
    assert_agree(module, predictor, IMAGES)


def test_constants_and_untagged_statistics_are_buffers(tmp_path):
    model = brew.ModelHelper()
    shift = model.param_init_net.ConstantFill([], "forward", shape=[3], value=1.0)
    brew.fc(model, model.net.Add(["x", shift], "shifted"), "y", 3, 2)
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path, "x", "y")
    assert list(dict(brew.load(tmp_path).to_torch().named_buffers())) == ["forward_"]

    model = convnet(is_test=True)
    module = workspace.Predictor(model.param_init_net, model.net).to_torch()
    assert list(dict(module.named_buffers())) == ["gpu_0/bn_rm", "gpu_0/bn_riv"]


def test_gradients_are_the_nets_own(tmp_path):
    model = convnet(is_test=True)
    brew.export(model, tmp_path, inputs="gpu_0/data", outputs="gpu_0/logits")
    module = brew.load(tmp_path).to_torch()
    module(IMAGES).square().mean().backward()
    grads = model.AddGradientOperators([model.net.Sqr("gpu_0/logits").AveragedLoss([], "loss")])
    run(model.net, {"gpu_0/data": IMAGES}, interpret=True)
    for blob in model.params:
        got = module.get_parameter(module.attribute_names[str(blob)]).grad
        assert_matches(got.numpy(), workspace.FetchBlob(grads[blob]), str(blob))


def test_fine_tuning_leaves_the_predictor_alone(predictor):
    torch.manual_seed(0)
    module, labels = predictor.to_torch().train(), torch.arange(6) % 5
    (before,) = predictor.run([IMAGES])
    assert not torch.equal(module(IMAGES), module(IMAGES))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
    for _ in range(25):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(IMAGES), labels).backward()
        optimizer.step()
    assert module.get_buffer("gpu_0/bn_rm").any()
    assert torch.equal(module.eval()(IMAGES).argmax(1), labels)
    assert_matches(predictor.run([IMAGES])[0], before)


def test_net_in_training_form_updates_its_statistics():
    model = convnet()
    module = workspace.Predictor(
        b"",
        model.net,
        outputs="gpu_0/mean",
        blobs={str(name): workspace.FetchBlob(name) for name in model.GetAllParams()},
    ).to_torch()
    assert module.training
    module(IMAGES).sum().backward()
    run(model.net, {"gpu_0/data": IMAGES}, interpret=True)
    for name in ("gpu_0/bn_rm", "gpu_0/bn_riv"):
        assert_matches(module.get_buffer(name).numpy(), workspace.FetchBlob(name))
    module.eval()(IMAGES)
    assert_matches(module.get_buffer("gpu_0/bn_rm").numpy(), workspace.FetchBlob("gpu_0/bn_rm"))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_to_another_type(predictor, dtype):
    got = predictor.to_torch().to(dtype)(IMAGES.to(dtype))
    assert got.dtype == dtype
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    assert_matches(
        got.detach().float().numpy(), predictor.run([IMAGES])[0], "", tolerance, tolerance
    )


def test_to_another_device(predictor):
    got = predictor.to_torch().to("meta")(IMAGES.to("meta"))
    assert got.is_meta and got.shape == (6, 5)


def test_copies_and_files(predictor):
    module, file = predictor.to_torch(), io.BytesIO()
    module(IMAGES)
    torch.save(module, file)
    file.seek(0)
    other = predictor.to_torch()
    torch.nn.init.zeros_(next(other.parameters()))
    other.load_state_dict(module.state_dict())
    for each in (copy.deepcopy(module), torch.load(file, weights_only=False), other):
        assert_agree(each, predictor, IMAGES)


def test_torch_export_with_a_dynamic_batch(predictor):
    batch = torch.export.Dim("batch")
    program = torch.export.export(predictor.to_torch(), (IMAGES,), dynamic_shapes=(({0: batch},),))
    assert_agree(program.module(), predictor, IMAGES[:3])


def test_torch_export_of_a_recurrent_net_with_stored_sizes(tmp_path):
    model = brew.ModelHelper()
    table = model.create_param("table", [7, 3], brew.initializers.Initializer("GaussianFill"))
    x, *_ = rnn_cell.LSTM(model, model.net.Gather([table, "chars"]), None, None, 3, 4, "lstm")
    shape = model.param_init_net.GivenTensorInt64Fill([], "shape", shape=[2], values=[-1, 4])
    model.net.Reshape([x, shape], ["y", "old"])
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path, "chars", "y")
    predictor, chars = brew.load(tmp_path), torch.tensor([[1, 2], [6, 0]])
    assert_agree(
        torch.export.export(predictor.to_torch(), (chars,)).module(), predictor, chars.flip(0)
    )


def test_hooks_names_and_mistakes():
    net = core.Net("two")
    net.NegateGradient(net.Sub(["a", "b"], "difference"), "y")
    module, seen = workspace.Predictor(b"", net).to_torch(), []
    module.layers[0].register_forward_hook(lambda layer, inputs, output: seen.append(output.item()))
    a, b = torch.tensor(5.0, requires_grad=True), torch.tensor(2.0)
    module(b=b, a=a).backward()
    assert (seen, a.grad) == ([3], -1)
    with pytest.raises(TypeError, match=r"lacks \['b'\]"):
        module(a)
    with pytest.raises(TypeError, match="no torch tensor"):
        module(a, np.ones(1))
    with pytest.raises(brew.OperatorError, match=r"(?s)broadcasts.*test_torch_module.py"):
        module(torch.ones(2), torch.ones(3))
