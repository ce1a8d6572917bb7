"""Fine-tune an ONNX text encoder to label texts, and write the result as ONNX.

python examples/finetune.py                # Python's own docstrings, by their package
python examples/finetune.py reviews.csv    # a header, and the columns text and label
"""

import argparse
import ast
import csv
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import brew
from brew import optimizer, workspace

Example = tuple[str, str]
Batch = dict[str, Any]

PACKAGES = ("asyncio", "email", "http", "logging", "unittest", "urllib")


def docstrings() -> list[Example]:
    found: dict[str, str] = {}
    for package in PACKAGES:
        files = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
        nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
        texts = (
            ast.get_docstring(x) for x in nodes if isinstance(x, ast.FunctionDef | ast.ClassDef)
        )
        found |= dict.fromkeys([text for text in texts if text][:200], package)
    return list(found.items())


def read_csv(path: Path) -> list[Example]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file, strict=True) if any(map(str.strip, row))]
    header = [name.strip().lower() for name in rows[0]] if rows else []
    if not {"text", "label"} <= set(header):
        raise ValueError(f"its first line must name the columns text and label, but has {header}.")
    text, label = header.index("text"), header.index("label")
    for row in rows[1:]:
        if len(row) != len(header) or not row[label].strip():
            raise ValueError(f"the row {row!r:.80} needs {len(header)} columns, and a label.")
    return [(row[text], row[label].strip()) for row in rows[1:]]


def model_file(source: str, name: str) -> str:
    return str(Path(source, name)) if Path(source).is_dir() else hf_hub_download(source, name)


def batches(examples: list[Example], labels: list[str], tokenizer: Any, size: int) -> list[Batch]:
    found = []
    for start in range(0, len(examples), size):
        texts, names = zip(*examples[start : start + size], strict=True)
        rows = tokenizer.encode_batch(list(texts))
        found.append(
            {
                "input_ids": np.array([row.ids for row in rows]),
                "attention_mask": np.array([row.attention_mask for row in rows]),
                "token_type_ids": np.array([row.type_ids for row in rows]),
                "label": np.array([labels.index(name) for name in names]),
            }
        )
    return found


def classifier(path: str, classes: int, rate: float) -> brew.ModelHelper:
    """The encoder, the mean of its states over the real tokens, and one new layer."""
    model = brew.from_onnx(path)
    mask, label = model.net.GetBlobRef("attention_mask"), model.input("label", ["batch"], "int64")
    mask = model.net.Cast(mask, to="float")[..., None]
    total, count = (x.ReduceSum(axes=[1], keepdims=0) for x in (model.outputs[0] * mask, mask))
    logits = brew.fc(model, total / count, "logits", dim_out=classes)
    loss = brew.cross_entropy(model, logits, label)
    brew.accuracy(model, [logits, label], "accuracy")
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, rate)
    return model


def write_onnx(model: brew.ModelHelper, example: Batch, labels: list[str], path: Path) -> float:
    """Returns how far ONNX Runtime's logits lie from ours."""
    with TemporaryDirectory() as folder:
        brew.export(model, folder, outputs="logits")
        predictor = brew.load(folder)
    feeds = {name: example[name] for name in predictor.inputs}
    written = predictor.to_onnx(None, feeds)
    onnx.helper.set_model_props(written, {f"label_{at}": name for at, name in enumerate(labels)})
    onnx.save(written, path)
    (logits,) = onnxruntime.InferenceSession(path).run(None, feeds)
    return float(abs(logits - predictor(feeds)["logits"]).max())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("csv", nargs="?", type=Path, help="texts and labels, in UTF-8")
    parser.add_argument(
        "--model",
        default="Xenova/all-MiniLM-L6-v2",
        help="a name on the Hugging Face hub, or a folder, with onnx/model.onnx and tokenizer.json",
    )
    parser.add_argument("--to", type=Path, default=Path("finetuned.onnx"), help="the file to write")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=48, help="the most that are read of a text")
    parser.add_argument("--rate", type=float, default=1e-4)
    args = parser.parse_args()
    try:
        examples = read_csv(args.csv) if args.csv else docstrings()
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot read {args.csv}: {error}")
    labels, held_out = sorted({label for _, label in examples}), len(examples) // 5
    if len(labels) < 2 or not held_out or not args.to.parent.is_dir():
        sys.exit("This needs at least five texts, two labels, and a folder for --to that exists.")
    examples = [examples[at] for at in np.random.default_rng(0).permutation(len(examples))]

    tokenizer = Tokenizer.from_file(model_file(args.model, "tokenizer.json"))
    # Each new length costs a plan, so there are only a few.
    tokenizer.enable_padding(pad_to_multiple_of=16)
    tokenizer.enable_truncation(args.tokens)
    test, train = (
        batches(part, labels, tokenizer, args.batch)
        for part in (examples[:held_out], examples[held_out:])
    )
    brew.seed(0)
    model = classifier(model_file(args.model, "onnx/model.onnx"), len(labels), args.rate)
    workspace.RunNetOnce(model.param_init_net)
    brew.fit(model, train, inputs=model.inputs, epochs=args.epochs)
    accuracy = brew.evaluate(model, test, inputs=model.inputs, metrics="accuracy")["accuracy"]
    print(f"Accuracy on {held_out} held-out texts with {len(labels)} labels: {accuracy:.1%}")
    difference = write_onnx(model, test[0], labels, args.to)
    print(f"Wrote {args.to}. ONNX Runtime's logits differ by at most {difference:.1e}.")


if __name__ == "__main__":
    main()
