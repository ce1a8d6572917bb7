"""The examples, run as their users run them."""

import gzip
import re
import signal
import subprocess
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

from tests.support.common import ROOT

EXAMPLES = ROOT / "examples"
TEXT = "Zoë sells naïve sea shells.\n" * 300
SMALL = ["--units", "32", "--batch", "8", "--length", "10", "--rate", "0.02"]


def command(name, *arguments):
    return [sys.executable, str(EXAMPLES / f"{name}.py"), *map(str, arguments)]


def example(folder, *arguments):
    done = subprocess.run(
        command(*arguments), cwd=folder, capture_output=True, encoding="utf-8", timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_char_rnn_learns_and_samples(tmp_path):
    (tmp_path / "text.txt").write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    output = example(tmp_path, "char_rnn", "text.txt", "--steps", 150, *SMALL)
    assert f"{len(TEXT):,} characters" in output
    assert float(re.findall(r"validation loss ([\d.]+)", output)[-1]) < 0.1
    sample = example(
        tmp_path, "char_rnn", "text.txt", "--sample", 20, "--prime", "Zo", "--temperature", 0.1
    )
    assert sample == TEXT[:22] + "\n"


def test_char_rnn_resumes_exactly_after_ctrl_c(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    arguments = ["char_rnn", "text.txt", *SMALL, "--report-every", 20]
    with subprocess.Popen(
        command(*arguments, "--steps", 10**6), cwd=tmp_path, stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None and not (tmp_path / "runs" / "text.ckpt").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        stopped = int(
            re.findall(rb"step (\d+): validation", process.communicate(timeout=60)[0])[-1]
        )
    assert f"From step {stopped}." in example(tmp_path, *arguments, "--steps", stopped + 30)
    example(tmp_path, *arguments, "--steps", stopped + 30, "--checkpoint", "straight.ckpt")
    assert (tmp_path / "straight.ckpt").read_bytes() == (
        tmp_path / "runs" / "text.ckpt"
    ).read_bytes()


def accuracy(output):
    return float(re.search(r"held-out images: ([\d.]+)%", output)[1])


def test_digits_reach_96_percent(tmp_path):
    assert accuracy(example(tmp_path, "mnist", "--steps", 400)) >= 96


def test_digits_from_idx_files_and_from_sklearn(tmp_path):
    digits = load_digits()
    for part, rows in (("train", slice(300, None)), ("t10k", slice(300))):
        for kind, array in (("images", digits.images[rows] * 15), ("labels", digits.target[rows])):
            data = (
                bytes([0, 0, 8, array.ndim])
                + np.array(array.shape, ">u4").tobytes()
                + array.astype(np.uint8).tobytes()
            )
            name = f"{part}-{kind}-idx{array.ndim}-ubyte" + ".gz" * (part == "train")
            (tmp_path / name).write_bytes(gzip.compress(data) if part == "train" else data)
    for source in (tmp_path, "sklearn"):
        assert accuracy(example(tmp_path, "mnist", source, "--steps", 200)) >= 90


def test_digits_learn_in_float16(tmp_path):
    arguments = ["sklearn", "--steps", 120, "--batch", 32, "--storage", "float16"]
    assert accuracy(example(tmp_path, "mnist", *arguments)) >= 93
