"""The sparse U-Net example."""

import re
import runpy
import sys

import numpy as np
import pytest

from tests.support.common import ROOT

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "sparse_unet.py"))


def test_it_learns_generated_shapes_and_draws_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sparse_unet", "--steps", "30", "--out", str(tmp_path)])
    EXAMPLE["main"]()
    accuracy, commonest = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert accuracy > 85 and commonest < 60
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")


def test_it_reads_points_and_voxels(tmp_path):
    floor = np.argwhere(np.ones((9, 9, 1)))
    xyz = np.vstack([floor, floor[:, ::-1] + [20, 0, 0]])
    np.save(tmp_path / "points.npy", np.vstack([xyz / 2 - 7, [np.nan] * 3]))
    np.savez(tmp_path / "voxels.npz", coords=np.insert(xyz[:, ::-1], 0, 3, axis=1), meta=[1])
    np.savez(tmp_path / "named.npz", scan=xyz, labels=["floor"] * 81 + ["wall"] * 81)
    for name, size in (("points.npy", 0.5), ("voxels.npz", None), ("named.npz", None)):
        cloud, names = EXAMPLE["from_file"](tmp_path / name, size)
        assert sorted(cloud.coords[:, :0:-1].tolist()) == sorted(xyz.tolist())
        np.testing.assert_array_equal(cloud.labels, cloud.coords[:, 3] == 20)
        assert names[:2] == (["floor", "wall"] if name == "named.npz" else ["level", "upright"])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:50])
    with pytest.raises(SystemExit, match=r"Cannot read .*cut\.npz"):
        EXAMPLE["from_file"](tmp_path / "cut.npz", None)


POINTS = np.random.default_rng(0).random((200, 3))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"points": (POINTS * 20_000).astype(int)}, "Voxels 1 wide barely touch"),
        ({"points": POINTS.T}, "Transpose it"),
        ({"points": POINTS, "labels": POINTS[:, 0]}, "not whole numbers"),
    ],
)
def test_it_refuses_clouds_that_it_would_learn_nothing_from(arrays, message, tmp_path):
    np.savez(tmp_path / "cloud.npz", **arrays)
    with pytest.raises(SystemExit, match=message):
        EXAMPLE["from_file"](tmp_path / "cloud.npz", None)
