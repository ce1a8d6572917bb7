"""Weights to and from safetensors, torch tensors in the workspace, and the classifier example."""

import json
import runpy
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image

import brew
from brew import workspace
from tests.support.common import ROOT, assert_matches, randn


def small_model(outputs=2):
    model = brew.ModelHelper()
    brew.fc(model, brew.spatial_bn(model, "x", "bn", 3, is_test=True), "gpu_0/y", 3, outputs)
    return model


@pytest.fixture
def saved(tmp_path):
    """A file of the model's weights, and those as arrays. The workspace is left empty."""
    model = small_model()
    workspace.RunNetOnce(model.param_init_net)
    brew.save_weights(model, tmp_path / "w.safetensors")
    arrays = {str(blob): workspace.FetchBlob(blob) for blob in model.GetAllParams()}
    workspace.ResetWorkspace()
    return tmp_path / "w.safetensors", arrays


def test_round_trip(saved):
    path, arrays = saved
    assert set(safetensors.torch.load_file(path)) == set(arrays)
    assert brew.load_weights(small_model(), path.rename(path.with_name("weights.bin"))) == []
    for name, want in arrays.items():
        assert_matches(workspace.FetchBlob(name), want, name, 0, 0)


def test_predictor_to_and_from_safetensors(tmp_path):
    model, x = small_model(), randn(4, 3)
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path, "x", "gpu_0/y")
    predictor = brew.load(tmp_path)
    (want,) = predictor.run([x])
    predictor.to_safetensors(tmp_path / "model.safetensors")
    assert len(brew.read_weights(tmp_path / "model.safetensors")) == 6
    (tmp_path / "init_net.pb").unlink()
    assert_matches(brew.load(tmp_path).run([x])[0], want)
    with pytest.raises(brew.FileFormatError, match="pass it first"):
        brew.load(tmp_path / "predict_net.pb", tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn]
)
def test_parameters_keep_their_own_type(saved, dtype):
    path, arrays = saved
    tensors = {name: torch.from_numpy(array).to(dtype) for name, array in arrays.items()}
    safetensors.torch.save_file(tensors, path)
    brew.load_weights(small_model(), path)
    assert_matches(workspace.FetchBlob("gpu_0/y_w"), tensors["gpu_0/y_w"].float().numpy())


def test_what_does_not_fit_changes_nothing(saved):
    path, arrays = saved
    with pytest.raises(brew.BlobError, match=r"'gpu_0/y_w' as float32 of shape \(2, 3\).*\(5, 3\)"):
        brew.load_weights(small_model(5), path)
    arrays["bn_mean"] = arrays.pop("bn_rm")
    with pytest.raises(brew.BlobError, match=r"lacks 1 .*\['bn_rm'\].*\['bn_mean'\]"):
        brew.load_weights(small_model(), arrays)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(brew.FileFormatError, match="cut-short safetensors"):
        brew.load_weights(small_model(), path)
    assert not workspace.Blobs()
    assert brew.load_weights(small_model(), arrays, strict=False) == ["bn_rm"]


def test_a_new_head_is_skipped_unless_strict(saved):
    path, arrays = saved
    with pytest.raises(brew.BlobError, match="strict=False skips"):
        brew.load_weights(small_model(5), path)
    assert brew.load_weights(small_model(5), path, strict=False) == ["gpu_0/y_w", "gpu_0/y_b"]
    assert set(workspace.Blobs()) == {name for name in arrays if name.startswith("bn")}


def test_torch_tensors_in_and_out():
    fed = torch.arange(6.0, requires_grad=True).reshape(2, 3).T.bfloat16()
    workspace.FeedBlob("x", fed)
    copy, own = workspace.FetchTensor("x"), workspace.FetchTensor("x", copy=False)
    assert torch.equal(copy, fed) and copy.dtype == torch.bfloat16 and not copy.requires_grad
    assert own.data_ptr() == workspace.FetchTensor("x", copy=False).data_ptr()
    assert len({own.data_ptr(), copy.data_ptr(), fed.data_ptr()}) == 3
    workspace.FeedBlob("text", "words")
    with pytest.raises(brew.BlobError, match="'text' is a string"):
        workspace.FetchTensor("text")


def torch_resnet18(x, weights):
    """Makes up each weight as it comes to it, under torch's name."""

    def drawn(name, *shape, scale=1.0, shift=0.0):
        weights[name] = torch.randn(shape) * scale + shift
        return weights[name]

    def conv_bn(x, conv, bn, dim, kernel, stride):
        w = drawn(
            f"{conv}.weight", dim, len(x[0]), kernel, kernel, scale=len(x[0]) ** -0.5 / kernel
        )
        shifts = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
        vectors = [drawn(f"{bn}.{n}", dim, scale=0.1, shift=shift) for n, shift in shifts.items()]
        weights[f"{bn}.num_batches_tracked"] = torch.tensor(0)
        return F.batch_norm(F.conv2d(x, w, None, stride, kernel // 2), *vectors)

    x = F.max_pool2d(conv_bn(x, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
    for index in range(8):
        name, dim = f"layer{index // 2 + 1}.{index % 2}", 64 << index // 2
        stride = dim // len(x[0])
        y = conv_bn(x, f"{name}.conv1", f"{name}.bn1", dim, 3, stride).relu()
        y = conv_bn(y, f"{name}.conv2", f"{name}.bn2", dim, 3, 1)
        if stride > 1:
            x = conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", dim, 1, 2)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), drawn("fc.weight", 3, 512, scale=0.05), drawn("fc.bias", 3))


def test_classify_example_with_a_local_folder(tmp_path, monkeypatch, capsys):
    torch.manual_seed(0)
    pixels, weights = torch.randint(256, (32, 40, 3), dtype=torch.uint8), {}
    want = torch_resnet18((pixels[:, 4:36].permute(2, 0, 1)[None] / 255 - 0.5) / 0.25, weights)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    preparation = {"input_size": [3, 32, 32], "crop_pct": 1, "mean": [0.5] * 3, "std": [0.25] * 3}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": preparation}))
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfant\r\nbee\r\ncat\r\n")
    Image.fromarray(pixels.numpy()).convert("RGBA").save(tmp_path / "image.png")

    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(str(ROOT / "examples" / "classify.py"))["main"]
    options = ["--weights", ".", "--labels", "labels.txt", "--logits", "logits.npy"]
    monkeypatch.setattr(sys, "argv", ["classify.py", "image.png", *options])
    main()
    assert_matches(np.load("logits.npy"), want.numpy(), atol=1e-3)
    assert capsys.readouterr().out.splitlines()[1].endswith(["ant", "bee", "cat"][want.argmax()])

    monkeypatch.setattr(sys, "argv", ["classify.py", "labels.txt", *options])
    workspace.ResetWorkspace()
    with pytest.raises(SystemExit, match="cannot identify image"):
        main()
