"""`examples/gpt.py`, on a text that a tiny model learns by heart."""

import runpy
import sys

import numpy as np
import pytest

import brew
from brew import workspace
from tests.support.common import ROOT

SMALL = ["--width", "16", "--layers", "1", "--heads", "2", "--context", "8", "--rate", "0.03"]


@pytest.fixture
def gpt(tmp_path, monkeypatch, capfd):
    def run(*arguments):
        workspace.ResetWorkspace()
        monkeypatch.setattr(sys, "argv", ["gpt.py", "text.txt", *SMALL, *arguments])
        runpy.run_path(str(ROOT / "examples" / "gpt.py"), run_name="__main__")
        return capfd.readouterr().out

    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("héllo world\n" * 50, "utf-8-sig", newline="\r\n")
    return run


def test_it_trains_resumes_samples_and_exports(gpt):
    gpt("--steps", "30")
    assert "héllo world\n" * 3 in gpt("--steps", "80", "--temperature", "0.1")
    assert workspace.FetchBlob("optimizer_iteration") == 80
    assert gpt("--sample", "9", "--prime", "hé", "--temperature", "0.1") == "héllo world\n"
    logits = brew.load("runs/text-gpt.export")(tokens=np.zeros((3, 5), np.int64))["logits"]
    assert logits.shape == (3, 5, len(set("héllo world\n")))
    with pytest.raises(SystemExit, match="has another heads"):
        gpt("--heads", "4")
