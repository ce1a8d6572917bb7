"""`brew.from_torch` computes, and trains, what the module does."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import brew
from brew import optimizer, workspace
from tests.support.torch_modules import FAMILIES, images, train_both


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Function(nn.Module):
    """Of a layer's result, so that its gradient shows in the layer's weights."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.first = function, nn.Conv2d(3, 4, 1)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, self.first(x))


def assert_trains_alike(module, draw, model=None, **settings):
    model = model or brew.from_torch(module, {"x": draw(2)})
    trained = train_both(model, module, [draw(3) for _ in range(3)], **settings)
    brew.copy_to_torch(model, module)
    torch.testing.assert_close(module.state_dict(), trained.state_dict(), rtol=1e-4, atol=1e-5)


def run(model, **feeds):
    workspace.RunNetOnce(model.param_init_net)
    for name, x in feeds.items():
        workspace.FeedBlob(name, x)
    workspace.RunNetOnce(model.net)
    return [torch.from_numpy(workspace.FetchBlob(y)) for y in model.outputs]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_takes_the_same_steps_and_goes_on_to_onnx(family, tmp_path):
    make, draw = FAMILIES[family]
    module, varies = make(), draw is not images
    model = brew.from_torch(
        module, {"x": draw(1)}, dynamic_axes={"x": {1: "time"} if varies else {}}
    )
    assert [str(each) for each in model.params] == [name for name, _ in module.named_parameters()]
    assert_trains_alike(module, lambda batch: draw(batch, 7), model, momentum=0.9, nesterov=True)

    brew.export(model, tmp_path, model.inputs, model.outputs)
    written = brew.load(tmp_path).to_onnx(None, {"x": draw(2, 4)})
    x = draw(5, 9)
    (y,) = onnxruntime.InferenceSession(written.SerializeToString()).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(y, module(x).detach(), rtol=1e-4, atol=1e-5)


def without_gradient(m, x):
    with torch.no_grad():
        scale = x.abs().mean(1, keepdim=True)
    return x * scale + x.detach() * x + x.data


def in_place(m, x):
    y = x.clone()
    y[:, 1:3] *= 2
    y[:, 0] = x[:, 3].exp()
    y[:, :, -1] += x[x[:, 0, 0, 0] < 9].topk(2, 2)[0].sum(2)
    return y.masked_fill_(x > 0.5, -1)


def attention(m, x):
    mask = torch.ones(8, 8, dtype=torch.bool).tril(-1)
    return F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], mask, enable_gqa=True)


def pools(m, x):
    parts = (
        F.max_pool2d(x.relu() + 1, 3, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.adaptive_avg_pool2d(x, 3),
        F.adaptive_avg_pool2d(x, 2),
        F.adaptive_max_pool2d(x, 1),
        F.interpolate(x, size=5),
        F.pixel_shuffle(x, 2),
        F.pad(x, (1, 2, 0, 1), "circular"),
        F.pad(x, (1, -2), value=3),
        F.unfold(x, 2),
        F.instance_norm(x),
    )
    return torch.cat([each.flatten(1) for each in parts], 1)


def pointwise(m, x):
    functions = F.hardswish, F.mish, F.softplus, F.elu, F.selu, F.relu6, F.logsigmoid, torch.expm1
    y = sum(function(x) for function in functions) + torch.atan2(x, x + 3) + x % 0.3
    return y + torch.maximum(x, x.flip(1)) + x.clamp(-0.2, 0.4) + 2**x + (1 - x) / x.shape[0] ** 0.5


def along_axes(m, x):
    y = F.normalize(x) + x.std(1, keepdim=True) + x.log_softmax(1) + x.cumsum(2) + x.roll(3, 2)
    y = y + x.sort(-1)[0] + x.gather(1, x.argmax(1, keepdim=True)) + x.max(2, keepdim=True)[0]
    y = y + x[torch.arange(x.shape[0])[:, None], torch.tensor([2, -1, 0, 2])]
    y = y + x[:, [3, 0, 0, 1]] + x[:, :, ::2].repeat(1, 1, 2, 1) + x.logsumexp(3, True)
    return torch.einsum("bchw,bdhw->bcd", y, x)[torch.arange(x.shape[0]), 1] / 64


def at_corners(m, x):
    zeros = x - x.detach()
    grid = x[:, :2].permute(0, 2, 3, 1)
    return zeros.clamp(min=0) + F.leaky_relu(zeros) + F.grid_sample(x, grid, align_corners=False)


@pytest.mark.parametrize(
    "function", [at_corners, without_gradient, in_place, attention, pools, pointwise, along_axes]
)
def test_a_function_and_its_gradient(function):
    assert_trains_alike(Function(function), images)


def test_the_padding_row_of_an_embedding_stays():
    module = nn.Embedding(5, 3, padding_idx=2)
    assert_trains_alike(module, lambda batch: torch.arange(batch * 4).reshape(batch, 4) % 5)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_follows_the_mode(training):
    module = Function(lambda m, x: m.norm(x), norm=nn.BatchNorm2d(4, momentum=0.3))
    module(images(4))
    model = brew.from_torch(module.train(training), {"x": images(2)})
    assert set(map(str, model.computed_params)) == {name for name, _ in module.named_buffers()}
    assert_trains_alike(module, images, model)


def test_dropout_follows_the_mode_and_an_export_switches_it_off(tmp_path):
    module, x = nn.Sequential(nn.Dropout(0.5), nn.Dropout2d(0.5)), torch.ones(40, 8, 4, 4)
    (y,) = run(model := brew.from_torch(module, {"x": x}), x=x)
    assert set(y.unique().tolist()) == {0, 4} and 0.18 < (y > 0).float().mean() < 0.32
    assert 0.35 < (y.sum((2, 3)) == 0).float().mean() < 0.65
    brew.export(model, tmp_path, model.inputs, model.outputs)
    assert (brew.load(tmp_path).run([x])[0] == 1).all()
    assert (run(brew.from_torch(module.eval(), {"x": x}), x=x)[0] == 1).all()


def test_a_frozen_parameter_stays_frozen():
    module = Function(lambda m, x: m.second(x), second=nn.Conv2d(4, 2, 1))
    module.first.requires_grad_(False)
    model = brew.from_torch(module, {"x": images(2)})
    assert (model.params, model.biases[-1:]) == (["second.weight", "second.bias"], ["second.bias"])
    assert_trains_alike(module, images, model)


def test_inputs_go_by_keyword_and_outputs_keep_their_keys():
    class Pair(nn.Module):
        def forward(self, a, scale=2, b=None):
            return {"total": a + scale * b, "same": a, "nothing": None}

    a, b = torch.ones(2, 3), torch.arange(6.0).reshape(2, 3)
    model = brew.from_torch(Pair(), {"b": a, "a": a})
    assert (model.inputs, model.outputs) == (["b", "a"], ["total", "same"])
    torch.testing.assert_close(run(model, a=a, b=b), [a + 2 * b, a])


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda m, x: x / x.shape[2], (2, 3, 9, 8), r"the shape \(batch, 3, 8, 8\)"),
        (lambda m, x: x if x.shape[0] < 5 else -x, (7, 3, 8, 8), "at most 4|other inputs"),
        (lambda m, x: x if x.shape[0] == 7 else -x, (7, 3, 8, 8), r"at .*test_from_torch.py:\d+"),
        (lambda m, x: x if x.shape[0] > 1 else -x, (1, 3, 8, 8), "other way"),
        (lambda m, x: x.squeeze().softmax(0), (1, 3, 8, 8), "squeeze drops"),
        (lambda m, x: x if x.shape[0] % 2 else -x, (3, 3, 8, 8), "other inputs"),
    ],
)
def test_sizes_for_which_the_trace_does_not_hold_are_refused(function, shape, message):
    model = brew.from_torch(Function(function), {"x": images(2)})
    with pytest.raises(brew.OperatorError, match=message):
        run(model, x=torch.zeros(shape))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, dy: -dy)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: Reversal.apply(x), "gradient of its own, ReversalBackward"),
        (lambda m, x: x + m.first.bias.data.add_(1).sum(), r"changes its parameters \['first.bias"),
        (lambda m, x: x if x.sum() > 0 else -x, r"(?s)cannot trace.*test_from_torch.py:\d+"),
        (lambda m, x: (x.register_hook(torch.neg), x)[1], "a hook on a tensor"),
        (lambda m, x: setattr(m, "n", getattr(m, "n", 0) + 1) or x * m.n, "register_buffer"),
        (
            lambda m, x: torch.special.bessel_j0(x) + torch.special.i0e(x),
            r"(?s)bessel_j0.*test_from_torch.py:\d+.*i0e",
        ),
    ],
)
def test_what_would_be_lost_is_refused(function, message):
    module = Function(function)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(brew.BrewError, match=message):
        brew.from_torch(module, {"x": images(2)})
    torch.testing.assert_close(module.state_dict(), before)
    assert module.training and not hasattr(module, "n")


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x if m.training else x.softmax(1),
        lambda m, x: F.alpha_dropout(x, 0.5, m.training),
        lambda m, x: F.dropout(x, 0.5, training=True),
    ],
)
def test_a_test_mode_that_would_not_be_the_modules_is_refused(function, tmp_path):
    run(model := brew.from_torch(Function(function), {"x": images(2)}), x=images(2))
    with pytest.raises(brew.OperatorError, match=r"eval\(\)"):
        brew.export(model, tmp_path, model.inputs, model.outputs)


def fitted(model):
    if not model.gradient_ops_added:
        model.AddGradientOperators([model.net.SumSqrElements(model.outputs[0], "loss")])
        optimizer.build_sgd(model, 0.01)
    brew.fit(model, [{"x": torch.ones(2, 3)}], progress=False)


def test_two_models_with_the_same_names_keep_their_own_weights():
    modules = [nn.Linear(3, 2), nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2))]
    first, second = (brew.from_torch(each, {"x": torch.ones(2, 3)}) for each in modules)
    fitted(first)
    with pytest.raises(brew.BlobError, match="belong to another model"):
        brew.copy_to_torch(second, modules[1])
    fitted(second)
    for model, module in zip((first, second), modules, strict=True):
        (twin := copy.deepcopy(module))(torch.ones(2, 3)).square().sum().backward()
        brew.copy_to_torch(model, module)
        torch.testing.assert_close(module.bias, twin.bias - 0.01 * twin.bias.grad)
    workspace.RunNetOnce(first.param_init_net)
    with pytest.raises(brew.BlobError, match="belong to another model"):
        fitted(second)


def test_stock_modules_that_torch_export_stumbles_over():
    class Translator(nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = nn.EmbeddingBag(9, 4)
            self.layers = nn.Transformer(4, 2, 1, 1, 4, dropout=0, batch_first=True)

        def forward(self, x):
            x = self.bags(x.flatten(0, 1)).unflatten(0, x.shape[:2])
            return self.layers(x, x, tgt_mask=nn.Transformer.generate_square_subsequent_mask(3))

    assert_trains_alike(Translator(), lambda batch: torch.randint(9, (batch, 3, 2)))


def test_nothing_is_copied_into_another_module():
    run(model := brew.from_torch(nn.Linear(3, 2), {"x": torch.ones(2, 3)}), x=torch.ones(1, 3))
    other = nn.Linear(4, 2)
    before = other.bias.clone()
    with pytest.raises(brew.BlobError, match=r"'weight' is float32 of shape \(2, 3\)"):
        brew.copy_to_torch(model, other)
    assert other.bias.equal(before)
