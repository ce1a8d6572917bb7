"""Scripts in the manner of Caffe2's users give what Caffe2 printed for them.

Under Caffe2's own Python, `python -I tests/scripts/NAME.py` prints `NAME.json`.
"""

import json
import runpy
import sys

import numpy as np
import pytest

from tests.support.common import ROOT

SCRIPTS = ROOT / "tests" / "scripts"
RUNS = [[path.stem] for path in sorted(SCRIPTS.glob("*.py"))] + [["lenet_from_db", "lmdb"]]


@pytest.mark.filterwarnings("ignore:CNNModelHelper is deprecated")
@pytest.mark.parametrize("command", RUNS, ids=" ".join)
def test_script_prints_what_caffe2_did(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", command)
    runpy.run_path(str(SCRIPTS / f"{command[0]}.py"), run_name="__main__")
    got = json.loads(capsys.readouterr().out)
    want = json.loads((SCRIPTS / f"{command[0]}.json").read_text())
    assert got.keys() == want.keys()
    for name, value in want.items():
        is_text = np.asarray(value).dtype.kind == "U"
        assert got[name] == (value if is_text else pytest.approx(value, rel=1e-4, abs=1e-6)), name
