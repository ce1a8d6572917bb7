"""The fine-tuning example, on a tiny encoder."""

import runpy
import shlex
import sys

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support.common import ROOT, randn
from tests.support.onnx_models import parsed, saved

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "finetune.py"))
WORDS = ["[PAD]", "[UNK]", "good", "fine", "bad", "poor", "film"]
ROWS = [("good film", "yes"), ("bad, film", "no"), ("fine", "yes"), ("film poor", "no")] * 10


def test_it_learns_and_writes_a_model_for_any_batch(tmp_path, monkeypatch, capsys):
    (tmp_path / "onnx").mkdir()
    encoder = """g (int64[b, t] input_ids, int64[b, t] attention_mask) => (float[b, t, 8] y) {
        used = Mul(input_ids, attention_mask)  e = Gather(table, used)  y = Tanh(e) }"""
    saved(parsed(encoder, table=randn(len(WORDS), 8)), tmp_path / "onnx")
    tokenizer = Tokenizer(models.WordPiece({word: at for at, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    lines = ["Label,Text", *(f'{label},"{text}"' for text, label in ROWS), ""]
    (tmp_path / "texts.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", shlex.split("finetune texts.csv --model . --epochs 20 --rate .05")
    )
    EXAMPLE["main"]()
    assert "8 held-out texts with 2 labels: 100.0%" in capsys.readouterr().out
    session, ids = onnxruntime.InferenceSession("finetuned.onnx"), np.array([[2, 6, 0], [4, 0, 0]])
    (logits,) = session.run(None, {"input_ids": ids, "attention_mask": ids.clip(0, 1)})
    labels = session.get_modelmeta().custom_metadata_map
    assert [labels[f"label_{at}"] for at in logits.argmax(1)] == ["yes", "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "first line"), ("a,b\n", "first line"), ("text,label\nno, thanks,bad\n", "2 columns")],
)
def test_a_bad_table_is_refused(text, message, tmp_path):
    (tmp_path / "texts.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        EXAMPLE["read_csv"](tmp_path / "texts.csv")


def test_the_default_texts_have_every_label():
    assert {label for _, label in EXAMPLE["docstrings"]()} == set(EXAMPLE["PACKAGES"])
