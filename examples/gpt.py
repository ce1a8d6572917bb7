"""Train a character transformer on a UTF-8 text file, have it write, and export it.

Ctrl-C saves and stops. The same command then goes on from where it was.
"""

import argparse
import json
import sys
import zlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

import brew
from brew import optimizer, workspace

Codes = NDArray[np.int64]


def gpt(letters: int, width: int, layers: int, heads: int) -> brew.ModelHelper:
    model = brew.ModelHelper("gpt")
    x = brew.embedding(
        model, model.input("tokens", ["batch", "time"], "int64"), "x", letters, width
    )
    for n in range(layers):
        y = brew.rms_norm(model, x, f"before_attention{n}")
        x = x + brew.attention(model, y, f"attention{n}", heads, causal=True, rotary=True)
        y = brew.rms_norm(model, x, f"before_up{n}")
        y = brew.gelu(model, brew.fc(model, y, f"up{n}", dim_out=4 * width, axis=-1))
        x = x + brew.fc(model, y, f"down{n}", dim_out=width, axis=-1)
    logits = brew.fc(model, brew.rms_norm(model, x, "last"), "logits", dim_out=letters, axis=-1)
    brew.cross_entropy(model, logits, model.input("targets", ["batch", "time"], "int64"))
    return model


def windows(codes: Codes, starts: Any, length: int) -> tuple[Codes, Codes]:
    """Passages, and the same one character later."""
    passages = codes[np.add.outer(starts, np.arange(length + 1))]
    return passages[:, :-1], passages[:, 1:]


def train(args: argparse.Namespace) -> brew.ModelHelper:
    text = args.text.read_text(encoding="utf-8-sig") if args.text else "\n".join(topics.values())
    alphabet, codes = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, held_out = np.split(codes, [len(codes) * 19 // 20])
    if len(held_out) <= args.context:
        sys.exit(f"{len(text)} characters are too few: use more, or a smaller --context.")
    settings = {name: getattr(args, name) for name in ("width", "layers", "heads", "context")}
    settings |= {"alphabet": "".join(map(chr, alphabet)), "text": zlib.crc32(text.encode())}
    if args.checkpoint.exists() and not args.restart:
        saved = saved_settings(args.checkpoint)
        if changed := [name for name in settings if saved.get(name) != settings[name]]:
            sys.exit(f"{args.checkpoint} has another {changed[-1]}: use --restart or --checkpoint.")

    brew.seed(args.seed)
    model = gpt(len(alphabet), args.width, args.layers, args.heads)
    model.AddGradientOperators(["loss"])
    schedule = {"warmup_iter": args.steps // 20, "max_iter": args.steps, "end_multiplier": 0.1}
    optimizer.build_adamw(model, args.rate, weight_decay=0.1, policy="warmupCosine", **schedule)

    def batch(step: int) -> tuple[Codes, Codes]:
        random = np.random.default_rng([args.seed, step])
        starts = random.integers(len(training) - args.context, size=args.batch)
        return windows(training, starts, args.context)

    starts = range(0, len(held_out) - args.context, args.context)
    workspace.FeedBlob("settings", json.dumps(settings))
    history = brew.fit(
        model,
        batch,
        steps=args.steps,
        validation=[
            windows(held_out, starts[at : at + args.batch], args.context)
            for at in range(0, len(starts), args.batch)
        ],
        validate_every=500,
        minimize="loss",
        checkpoint=args.checkpoint,
        checkpoint_every=500,
        resume=not args.restart,
        keep=["settings"],
    )
    print(f"Validation loss {min(history.validation['loss'].values()):.3f}.")
    brew.export(model, args.checkpoint.with_suffix(".export"), outputs="logits")
    print(f"Exported to {args.checkpoint.with_suffix('.export')}.")
    return model


def saved_settings(checkpoint: Path) -> dict[str, Any]:
    with workspace.WorkspaceGuard("saved"):
        brew.load_checkpoint(checkpoint)
        return dict(json.loads(workspace.FetchBlob("settings")))


def sample(model: brew.ModelHelper, prime: str, length: int, temperature: float, seed: int) -> str:
    settings, random = json.loads(workspace.FetchBlob("settings")), np.random.default_rng(seed)
    alphabet, context = settings["alphabet"], settings["context"]
    if unknown := set(prime) - set(alphabet):
        sys.exit(f"--prime has characters that the model never saw: {sorted(unknown)}")
    decoder, text = brew.Decoder(model, "logits", context), prime or alphabet[0]
    unread = text[-context:]
    for _ in range(length):
        if decoder.position == context:
            decoder.reset()
            unread = text[-context // 2 :]
        logits = decoder([[alphabet.index(letter) for letter in unread]])[0, -1]
        unread = alphabet[np.argmax(logits / temperature + random.gumbel(size=len(alphabet)))]
        text += unread
    return text if prime else text[1:]


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="the text to learn (default: Python's own manual)")
    positive = {
        "steps": (1500, "steps in all"),
        "width": (128, "features of each position"),
        "layers": (4, "blocks"),
        "heads": (4, "heads of attention"),
        "context": (64, "characters that the model sees"),
        "batch": (16, "passages in a step"),
        "rate": (0.003, "the highest learning rate"),
        "temperature": (0.8, "lower samples are more cautious"),
    }
    for name, (default, meaning) in positive.items():
        add(f"--{name}", type=type(default), default=default, help=f"{meaning} ({default})")
    add("--checkpoint", type=Path, help="where to save (default: runs/<text's name>-gpt.ckpt)")
    add("--restart", action="store_true", help="start afresh, replacing the checkpoint")
    add("--sample", type=int, metavar="N", help="only write N characters, from the checkpoint")
    add("--prime", default="", help="how the sample begins")
    add("--seed", type=int, default=0, help="for the first weights, the batches and the sample")
    args = parser.parse_args()
    if args.seed < 0 or not all(getattr(args, name) > 0 for name in positive):
        parser.error(f"--seed must not be negative, and --{', --'.join(positive)} be positive")
    stem = args.text.stem if args.text else "pydoc"
    args.checkpoint = args.checkpoint or Path("runs", f"{stem}-gpt.ckpt")
    try:
        model = train(args) if args.sample is None else brew.load_checkpoint(args.checkpoint)
        print(sample(model, args.prime, args.sample or 500, args.temperature, args.seed))
    except KeyboardInterrupt:
        print(f"\nStopped. The same command resumes from {args.checkpoint}.")
    except UnicodeDecodeError as error:
        sys.exit(f"{args.text} is not UTF-8 text: {error}")
    except (OSError, ModuleNotFoundError, brew.BrewError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
