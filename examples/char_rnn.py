"""Train a character-level LSTM on a UTF-8 text file, and have it write some text of its own.

It uses a GPU if there is one. Ctrl-C saves and stops. The same command then goes on from
where it was.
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
from brew import core, optimizer, rnn_cell, workspace
from brew.errors import optional_module
from brew.initializers import Initializer

Codes = NDArray[np.int32]
Settings = dict[str, Any]

EMBEDDING = 64
VALIDATION_SHARE = 0.05


def add_network(model: brew.ModelHelper, settings: Settings) -> core.BlobReference:
    """From `chars` and `targets`, both `(time, batch)`, to the next character's probabilities."""
    letters, units = len(settings["alphabet"]), settings["units"]
    table = model.create_param("embedding", [letters, EMBEDDING], Initializer("GaussianFill"))
    inputs = model.net.Gather([table, "chars"], "inputs", dense_gradient=True)
    outputs, hidden, _, cell = rnn_cell.LSTM(
        model, inputs, None, ["hidden", "cell"], EMBEDDING, units, scope="lstm"
    )
    logits = brew.fc(model, outputs, "logits", dim_in=units, dim_out=letters, axis=2)
    _, loss = model.net.SoftmaxWithLoss([logits, "targets"], ["probabilities", "loss"], axis=2)
    # The next run continues the same passages, so it starts from the states this one ends with.
    model.net.Copy(hidden, "hidden")
    model.net.Copy(cell, "cell")
    return loss


def use_gpu_if_any(model: brew.ModelHelper) -> None:
    if workspace.NumCudaDevices():
        model.RunAllOnGPU()


def clear_states(scope: str, batch: int, settings: Settings) -> None:
    for state in ("hidden", "cell"):
        workspace.FeedBlob(scope + state, np.zeros((1, batch, settings["units"]), np.float32))


def new_model(settings: Settings, storage: str) -> brew.ModelHelper:
    model = brew.ModelHelper("train", storage=storage)
    model.AddGradientOperators([add_network(model, settings)])
    optimizer.build_adam(model, settings["rate"], max_gradient_norm=5.0)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("settings", json.dumps(settings))
    clear_states("", settings["batch"], settings)
    return model


class Reader:
    """A second net on the same parameters, with states of its own, that does not learn."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.model = settings, brew.ModelHelper("read", init_params=False)
        with brew.ParameterSharing({"read": ""}), core.NameScope("read"):
            add_network(self.model, settings)
        use_gpu_if_any(self.model)
        workspace.CreateNet(self.model.net, keep=["read/loss", "read/probabilities"])

    def read(self, chars: Codes, targets: Codes) -> None:
        workspace.FeedBlob("read/chars", chars)
        workspace.FeedBlob("read/targets", targets)
        workspace.RunNet(self.model.net)

    def loss(self, columns: Codes) -> float:
        clear_states("read/", columns.shape[1], self.settings)
        total = 0.0
        for start in range(0, len(columns) - 1, 100):
            window = columns[start : start + 101]
            self.read(window[:-1], window[1:])
            total += float(workspace.FetchBlob("read/loss")) * (len(window) - 1)
        return total / (len(columns) - 1)

    def sample(self, prime: str, length: int, temperature: float, seed: int) -> str:
        alphabet, random = self.settings["alphabet"], np.random.default_rng(seed)
        if unknown := set(prime) - set(alphabet):
            sys.exit(f"--prime has characters that the model never saw: {sorted(unknown)}")
        clear_states("read/", 1, self.settings)
        text, unread = prime, prime or alphabet[0]
        for _ in range(length):
            chars = encode(unread, alphabet)[:, None]
            self.read(chars, chars)
            odds = workspace.FetchBlob("read/probabilities")[-1, 0].astype(np.float64)
            odds = (odds / odds.max()) ** (1 / temperature)
            unread = alphabet[random.choice(len(alphabet), p=odds / odds.sum())]
            text += unread
        return text


def encode(text: str, alphabet: str) -> Codes:
    numbers = {letter: number for number, letter in enumerate(alphabet)}
    return np.fromiter(map(numbers.__getitem__, text), np.int32, len(text))


def as_columns(codes: Codes, count: int) -> Codes:
    """`count` passages side by side, with time running down."""
    return codes[: len(codes) // count * count].reshape(count, -1).T


def train(args: argparse.Namespace) -> None:
    tqdm = optional_module("tqdm", "examples").tqdm
    text = args.text.read_text(encoding="utf-8-sig") if args.text else "\n".join(topics.values())
    settings = {name: getattr(args, name) for name in ("units", "batch", "length", "rate")}
    settings |= {"alphabet": "".join(sorted(set(text))), "text": zlib.crc32(text.encode())}
    codes, held_out = encode(text, settings["alphabet"]), max(int(len(text) * VALIDATION_SHARE), 2)
    if len(text) - held_out < args.batch * (args.length + 1):
        sys.exit(f"{len(text)} characters are too few: use more, or a smaller --batch or --length.")
    training = as_columns(codes[:-held_out], args.batch)
    validation = as_columns(codes[-held_out:], min(args.batch, max(held_out // 500, 1)))

    if args.checkpoint.exists() and not args.restart:
        model = brew.load_checkpoint(args.checkpoint)
        saved = json.loads(workspace.FetchBlob("settings")) | {"storage": model.storage}
        asked = settings | {"storage": args.storage}
        if changed := [name for name in asked if saved[name] != asked[name]]:
            sys.exit(f"{args.checkpoint} has another {changed[-1]}: use --restart or --checkpoint.")
    else:
        brew.seed(args.seed)
        model = new_model(settings, args.storage)
    use_gpu_if_any(model)
    reader = Reader(settings)
    print(f"{len(text):,} characters, {len(settings['alphabet'])} different. From step {step()}.")

    def batch(number: int) -> tuple[Codes, Codes]:
        start = number % ((len(training) - 1) // args.length) * args.length
        window = training[start : start + args.length + 1]
        return window[:-1], window[1:]

    def report() -> dict[str, float]:
        loss = reader.loss(validation)
        tqdm.write(f"\nstep {step()}: validation loss {loss:.3f}")
        length, seed = (200, step()) if step() < args.steps else (500, args.seed)
        tqdm.write(reader.sample(args.prime, length, args.temperature, seed))
        return {"loss": loss}

    try:
        brew.fit(
            model,
            batch,
            inputs=["chars", "targets"],
            steps=args.steps,
            validation=report,
            validate_every=args.report_every,
            checkpoint=args.checkpoint,
            checkpoint_every=args.report_every,
            resume=not args.restart,
            keep=["settings"],
            log_dir=args.log_dir,
        )
    except KeyboardInterrupt:
        print(f"\nstep {step()}: validation loss {reader.loss(validation):.3f}")
        print(f"\nStopped. The same command resumes from {args.checkpoint}.")
    else:
        print(f"\nSaved {args.checkpoint}.")


def step() -> int:
    return int(workspace.FetchBlob("optimizer_iteration")[0])


def positive(kind: type[float]) -> Any:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not positive")
        return value

    return number


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    parser = argparse.ArgumentParser(description=__doc__)
    add, count, amount = parser.add_argument, positive(int), positive(float)
    add("text", nargs="?", type=Path, help="the text to learn (default: Python's own manual)")
    add("--steps", type=count, default=2000, help="steps in all (%(default)s)")
    add("--units", type=count, default=256, help="the LSTM's size (%(default)s)")
    add("--batch", type=count, default=32, help="passages read side by side (%(default)s)")
    add("--length", type=count, default=25, help="characters of each per step (%(default)s)")
    add("--rate", type=amount, default=0.003, help="Adam's learning rate (%(default)s)")
    add(
        "--storage",
        choices=["float32", "float16", "bfloat16"],
        default="float32",
        help="the type of activations in training (%(default)s)",
    )
    add("--report-every", type=count, default=500, help="steps between saves (%(default)s)")
    add("--checkpoint", type=Path, help="where to save (default: runs/<text's name>.ckpt)")
    add("--restart", action="store_true", help="start afresh, replacing the checkpoint")
    add("--log-dir", type=Path, help="a folder for TensorBoard's curves")
    add("--sample", type=count, metavar="N", help="only write N characters, from the checkpoint")
    add("--prime", default="", help="how samples begin")
    add("--temperature", type=amount, default=0.8, help="lower is more cautious (%(default)s)")
    add("--seed", type=int, default=0, help="for the first weights and for samples")
    args = parser.parse_args()
    args.checkpoint = args.checkpoint or Path(
        "runs", f"{args.text.stem if args.text else 'pydoc'}.ckpt"
    )
    try:
        if args.sample:
            brew.load_checkpoint(args.checkpoint)
            reader = Reader(json.loads(workspace.FetchBlob("settings")))
            print(reader.sample(args.prime, args.sample, args.temperature, args.seed))
        else:
            train(args)
    except UnicodeDecodeError as error:
        sys.exit(f"{args.text} is not UTF-8 text: {error}")
    except (OSError, ModuleNotFoundError, brew.BrewError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
