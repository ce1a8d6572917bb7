"""Attention, embeddings, losses and the like, against torch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import brew
from brew import optimizer, workspace
from brew.helpers import registry
from tests.support import gpu
from tests.support.common import assert_matches, feed, fetch_gradient, randn, run

IDS = np.random.default_rng(0).integers(7, size=(3, 6))
MASK = np.arange(6) < np.array([[6], [2], [4]])


def weights_of(model):
    workspace.RunNetOnce(model.param_init_net)
    feed({name: 0.4 * randn(*name.shape, seed=at) for at, name in enumerate(model.params)})
    return {str(name): workspace.FetchTensor(name).requires_grad_() for name in model.params}


def attend(w, x, causal=False, mask=None, memory=None, rotary=False, no_bias=False):
    def project(name, x):
        return F.linear(x, w[f"{name}_w"], None if no_bias else w[f"{name}_b"])

    source = x if memory is None else memory
    q, k, v = (
        project(f"attend_{part}", each).unflatten(2, (2, -1)).transpose(1, 2)
        for part, each in zip("qkv", (x, source, source), strict=True)
    )
    if rotary:
        turns = torch.polar(torch.ones(()), torch.arange(6.0).outer(torch.tensor([1, 0.01])))
        turned = (torch.complex(*each.chunk(2, -1)) * turns for each in (q, k))
        q, k = (torch.cat([each.real, each.imag], -1) for each in turned)
    seen = torch.ones(3, 1, 6, k.shape[2], dtype=torch.bool)
    seen = (seen.tril() if causal else seen) & (True if mask is None else mask[:, None, None])
    mixed = F.scaled_dot_product_attention(q, k, v, seen)
    return project("attend", mixed.transpose(1, 2).flatten(2))


def transformer(kinds, **options):
    model, memory = brew.ModelHelper(**options), "memory" in kinds
    x = brew.embedding(model, model.input("ids", ["batch", "time"], "int64"), "x", 7, 8)
    given = dict.fromkeys(kinds, True)
    if memory:
        given["memory"] = model.input("memory", ["batch", "length", 5])
    if "mask" in kinds:
        given["mask"] = model.input("mask", ["batch", "length" if memory else "time"], "bool")
    x = x + brew.attention(model, brew.rms_norm(model, x, "norm"), "attend", 2, **given)
    brew.fc(model, brew.gelu(model, x), "logits", tied_to="x_w", no_bias=True, axis=-1)
    return model


KINDS = ["", "causal", "mask", "causal mask rotary", "memory", "memory mask no_bias"]


@pytest.mark.parametrize("kinds", [each.split() for each in KINDS], ids=KINDS)
def test_a_transformer_takes_torchs_steps_of_adamw(kinds):
    model, labels = transformer(kinds), np.where(MASK, IDS[::-1], -1)
    brew.cross_entropy(model, "logits", model.input("label", ["batch", "time"], "int64"))
    model.AddGradientOperators(["loss"])
    # The keys' bias has no gradient but rounding, which a smaller epsilon would make a step of.
    optimizer.build_adamw(model, 0.02, weight_decay=0.1, epsilon=1e-4)
    w, memory = weights_of(model), "memory" in kinds
    groups = [
        {"params": [w[name] for name in model.weights]},
        {"params": [w[name] for name in model.biases], "weight_decay": 0},
    ]
    adamw = torch.optim.AdamW(groups, 0.02, weight_decay=0.1, eps=1e-4)
    others = {"memory": randn(3, 4, 5), "mask": MASK[:, :4] if memory else MASK}
    given = {kind: torch.tensor(others[kind]) if kind in others else True for kind in kinds}
    workspace.CreateNet(model.net, keep=["loss"])
    for ids in (IDS, IDS % 3, IDS // 2):
        feed({"ids": ids, "label": labels} | others)
        workspace.RunNet(model.net)
        x = w["x_w"][ids]
        x = x + attend(w, F.rms_norm(x, [8], w["norm_scale"], 1e-6), **given)
        loss = F.cross_entropy((F.gelu(x) @ w["x_w"].T).mT, torch.tensor(labels), ignore_index=-1)
        adamw.zero_grad()
        loss.backward()
        adamw.step()
        assert_matches(workspace.FetchBlob("loss"), loss.detach().numpy())
        for name, want in w.items():
            assert_matches(workspace.FetchBlob(name), want.detach().numpy(), name, atol=3e-5)


@pytest.mark.parametrize("where", ["float16", "bfloat16", "gpu"])
def test_it_trains_alike_in_half_storage_and_on_a_gpu(where):
    def losses(storage=None, on_gpu=False):
        workspace.ResetWorkspace()
        model = transformer(["causal", "mask", "rotary"], storage=storage)
        model.AddGradientOperators([brew.cross_entropy(model, "logits", "ids")])
        optimizer.build_adamw(model, 0.02, accumulate=2, policy="warmupLinear", max_iter=9)
        weights_of(model)
        if on_gpu:
            model.RunAllOnGPU()
        history = brew.fit(model, [(IDS, MASK)] * 3, progress=False, log_every=1)
        return list(history.train["loss"].values())

    want = losses()
    assert want[0] == want[1] > 1.03 * want[2]
    if where == "gpu":
        with gpu.stand_in():
            assert losses(on_gpu=True) == pytest.approx(want, rel=1e-4)
    else:
        assert losses(where) == pytest.approx(want, rel=1e-2)


X, CLASSES = randn(3, 4, 6), np.where(MASK, IDS % 4, -1)
BITS = np.where(randn(3, 4, 6, seed=1) > 1, -1, randn(3, 4, 6, seed=2) > 0).astype(np.float32)
IMAGES = randn(2, 3, 4, 5)


def binary(x, y, share=0):
    return F.binary_cross_entropy_with_logits(x[y >= 0], y[y >= 0] * (1 - share) + share / 2)


CASES = [
    ("cross_entropy", X, CLASSES, {"axis": 1}, lambda x, y: F.cross_entropy(x, y, ignore_index=-1)),
    (
        "cross_entropy",
        X,
        CLASSES % 4,
        {"axis": 1, "ignore": 2, "label_smoothing": 0.2},
        lambda x, y: F.cross_entropy(x, y, ignore_index=2, label_smoothing=0.2),
    ),
    ("binary_cross_entropy", X, BITS, {}, binary),
    ("binary_cross_entropy", X, BITS, {"label_smoothing": 0.2}, lambda x, y: binary(x, y, 0.2)),
    ("mse_loss", X, BITS, {}, F.mse_loss),
    ("l1_loss", X, BITS, {}, F.l1_loss),
    ("huber_loss", X, BITS, {"delta": 0.7}, lambda x, y: F.huber_loss(x, y, delta=0.7)),
    ("silu", X, None, {}, F.silu),
    ("log_softmax", X, None, {"axis": 1}, lambda x: x.log_softmax(1)),
    ("upsample", IMAGES, None, {"scale": 3}, lambda x: F.interpolate(x, scale_factor=3)),
    (
        "upsample",
        IMAGES,
        None,
        {"mode": "bilinear"},
        lambda x: F.interpolate(x, None, 2, "bilinear"),
    ),
]


@pytest.mark.parametrize(("name", "x", "target", "options", "in_torch"), CASES)
def test_values_and_gradients(name, x, target, options, in_torch):
    model, fed = brew.ModelHelper(), {"x": x} | ({} if target is None else {"target": target})
    inputs = [model.input(key, ["batch", *a.shape[1:]], a.dtype) for key, a in fed.items()]
    y = getattr(brew, name)(model, *inputs, **options)
    grads = model.AddGradientOperators([model.net.Sin(y)])
    run(model.net, fed)
    tensors = [torch.tensor(x, requires_grad=True), *map(torch.tensor, list(fed.values())[1:])]
    (want := in_torch(*tensors)).sin().sum().backward()
    assert_matches(workspace.FetchBlob(y), want.detach().numpy())
    assert_matches(fetch_gradient(grads["x"], x), tensors[0].grad.numpy())
    if target is not None:
        parts = [(x[:1], target[:1]), (x[1:], target[1:])]
        assert brew.evaluate(model, parts)["loss"] == pytest.approx(want.item(), rel=1e-5)


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy"])
def test_a_loss_does_not_broadcast(name):
    model = brew.ModelHelper()
    with pytest.raises(brew.OperatorError, match=r"expected shape \(batch, 1\)"):
        getattr(brew, name)(model, model.input("x", ["batch", 1]), model.input("y", ["batch"]))


@pytest.mark.parametrize("bad", [-1, 7])
def test_an_embedding_has_no_row_outside_its_table(bad, interpret):
    model = brew.ModelHelper()
    brew.embedding(model, "ids", "x", 7, 2)
    workspace.RunNetOnce(model.param_init_net)
    with pytest.raises(brew.OperatorError, match=f"holds {bad} .* from 0 to 6"):
        run(model.net, {"ids": np.array([0, bad])}, interpret=interpret)


def test_sparse_blobs_on_different_sites_are_summed_and_joined():
    model, grid = brew.ModelHelper(), (6, 8)
    image = model.input("image", ["batch", 3, *grid])
    fine = brew.dense_to_sparse(model, image, "fine", grid)
    coarse = brew.sparse_conv(model, fine, "down", dim_out=4, kernel=2, stride=2)
    back = brew.sparse_conv_transpose(model, coarse, "up", dim_out=3, kernel=2, stride=2)
    total = brew.sum(model, [fine, back], "total")
    joined = brew.concat(model, [total, fine], "joined")
    assert brew.fc(model, joined, "logits", dim_out=2).features.shape == (None, 2)
    up, dense = (brew.sparse_to_dense(model, each, None, 2) for each in (back, joined))
    grads = model.AddGradientOperators([model.net.SumElements(dense)])
    workspace.RunNetOnce(model.param_init_net)
    x = randn(2, 3, *grid) * (randn(2, 1, *grid) > 0.8)
    run(model.net, {"image": x})
    assert_matches(workspace.FetchBlob(dense), np.concatenate([x + workspace.FetchBlob(up), x], 1))
    assert workspace.FetchBlob(grads["up_b"]).tolist() == [len(workspace.FetchBlob("up"))] * 3


def test_a_script_for_caffe2_may_register_its_own_gelu(monkeypatch):
    monkeypatch.setattr(brew, "gelu", brew.gelu)
    monkeypatch.setitem(registry._helpers, "gelu", brew.gelu)

    @brew.Register
    def gelu(model):
        return "own"

    assert brew.gelu(brew.ModelHelper()) == "own"


@pytest.mark.parametrize("kinds", ["causal", "causal mask rotary"])
def test_a_decoder_gives_what_the_whole_sequence_does(kinds):
    model = transformer(kinds.split())
    places = brew.embedding(model, brew.positions(model, "ids"), "places", 9, 7)
    x = brew.fc(model, places + model.net.GetBlobRef("logits"), "mixed", dim_out=4, axis=-1)
    memory, mask = model.input("memory", ["batch", "length", 5]), MASK[:, ::-1] | (IDS == 1)
    x = brew.attention(model, x, "cross", 2, memory=memory)
    brew.attention(model, x, "y", 1, causal=True, dropout=0.0)
    weights_of(model)
    mask[:, 0] = True
    run(model.net, {"ids": IDS, "mask": mask, "memory": (memory := randn(3, 4, 5))})
    decoder = brew.Decoder(model, "y", capacity=7)
    for _ in range(2):
        for at in (slice(0, 3), slice(3, 4), slice(4, 6)):
            masks = {"mask": mask[:, at]} if "mask" in kinds else {}
            got = decoder(IDS[:, at], memory=memory, **masks)
            assert_matches(got, workspace.FetchBlob("y")[:, at])
        with pytest.raises(brew.BrewError, match="6 of at most 7"):
            decoder(IDS[:, at], memory=memory, **masks)
        decoder.reset()


def test_a_decoder_refuses_a_model_that_looks_ahead():
    model = transformer([])
    weights_of(model)
    with pytest.raises(brew.BrewError, match="one position at a time"):
        brew.Decoder(model, "logits", 8)(IDS)
