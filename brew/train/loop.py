"""`fit`: the training loop."""

import math
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from brew import workspace
from brew.errors import BrewError
from brew.graph.blob import Blob, BlobOrBlobs, blob_names
from brew.graph.net import definition_of
from brew.helpers.common import expect_model
from brew.importing.ownership import claim_weights
from brew.model.helper import ModelHelper, freezing_of
from brew.ops.base.signals import HeldSignals
from brew.ops.training.world import World
from brew.plan.blobs import expect_listed_blobs
from brew.proto.files import StrPath
from brew.runtime.current import current_workspace
from brew.runtime.not_finite import NotFinite, losses_of
from brew.runtime.randomness import process_stream
from brew.runtime.readers import hand_over
from brew.train.batches import END, Batches, Cursor
from brew.train.best import Best
from brew.train.divergence import cause_on
from brew.train.evaluation import Evaluator, world_of
from brew.train.feeding import Inputs, Means, holds_examples, refuse_leftovers
from brew.train.reporting import History, Reporter
from brew.train.saving import RunFile
from brew.train.starting import State

Measure = Callable[[], Mapping[str, float]]


def fit(
    model: ModelHelper,
    batches: Batches = None,
    *,
    inputs: BlobOrBlobs | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    metrics: BlobOrBlobs = "loss",
    validation: Iterable[Any] | Measure | None = None,
    validate_every: int | None = None,
    minimize: Blob | None = None,
    maximize: Blob | None = None,
    patience: int | None = None,
    checkpoint: StrPath | None = None,
    checkpoint_every: int = 1000,
    resume: bool = True,
    keep: BlobOrBlobs = (),
    log_dir: StrPath | None = None,
    log_every: int = 10,
    progress: bool = True,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train a model that has its gradient and optimizer operators, in the current workspace.

    Parameters that the workspace lacks are filled first, and a new model's optimizer starts afresh.
    With a `checkpoint`, Ctrl-C and SIGTERM take effect once the step is finished and saved. A loss
    that is not finite is an error, which says where the value came from.

    Args:
        model: The model to train.
        batches: An iterable of batches, such as a `DataLoader`; a function from a step's number
            to its batch; or None for a net that reads its own data.
        inputs: The blob for each part of a batch: by default `model.inputs`. A batch that is a
            dictionary names its own.
        steps: Stop at this step, counted from the start of the run and not from resuming.
        epochs: Stop after this many passes over `batches`. Without `steps` the default is 1.
        metrics: The blobs to report.
        validation: Batches for `evaluate`, or a function that returns numbers by name.
        validate_every: Steps between validations: by default an epoch. The end has one too.
        minimize: A metric of the validation. The run ends with the weights at its lowest.
        maximize: Likewise, at its highest.
        patience: Stop once that many validations in a row have not been the best.
        checkpoint: The file to save to, and to resume from if it exists.
        checkpoint_every: Steps between saves. The end has one too.
        resume: False leaves `checkpoint` unread, and replaces it at the first save.
        keep: Further blobs that can be fetched during the run and are saved with it.
        log_dir: A folder for TensorBoard's scalars.
        log_every: Steps over which each reported value of a metric is averaged.
        progress: Show a progress bar.
        callback: Called with the history after each step and its validation. Returning True
            ends the run, and any other value is passed over.
    """
    expect_model(model, "fit")
    counts = {"steps": steps, "epochs": epochs, "validate_every": validate_every}
    counts |= {"checkpoint_every": checkpoint_every, "log_every": log_every, "patience": patience}
    for name, count in counts.items():
        if count is not None and not count >= 1:
            raise ValueError(f"{name} is {count}, but expected a positive number.")
    claim_weights(model, may_fill=True)
    state = State(model)
    access = state.access
    if set(access.writes).isdisjoint(model.params or access.reads):
        raise BrewError(
            f"Model {model.name!r} updates none of its parameters: call "
            "model.AddGradientOperators([loss]) and add an optimizer first."
        )
    freezing_of(model).refuse_thawed(definition_of(model.net), access.writes)
    cursor, names, world = Cursor(batches), blob_names(metrics), world_of(model)
    best = _best(state, minimize, maximize, patience, validation)
    if best and not callable(validation):
        names = blob_names([*names, best.metric])
    expect_listed_blobs("metrics", names, f"model {model.name!r}", [*access.writes, *access.reads])
    if cursor.is_endless and steps is None:
        raise ValueError("These batches have no end, so fit needs steps.")
    if steps is None and epochs is None:
        epochs = 1
    first = world.rank == 0
    reporter = Reporter(progress and first, log_dir if first else None)
    file = RunFile(checkpoint, state, blob_names(keep), world) if checkpoint else None
    run = _Run(
        state,
        Inputs(model, inputs),
        cursor,
        world,
        reporter,
        names,
        _measure(model, inputs, names, validation),
        file,
        callback,
        best,
    )
    if file and resume and file.exists():
        run.resume(file)
    else:
        state.set_up()
    state.claim()
    # A blob that is only to be saved, such as the run's settings, is none of the net's business.
    kept = [
        name for name in blob_names(keep) if name in access.writes or not workspace.HasBlob(name)
    ]
    # A computed parameter may be written on every step without being read first.
    kept += [name for name in access.writes if name in state.rows]
    _create_again(model, [*names, *kept], world)
    with ExitStack() as stack:
        # What a callback feeds is this model's too.
        stack.callback(state.claim)
        signals = file and stack.enter_context(HeldSignals([signal.SIGINT, signal.SIGTERM]))
        limits = [steps, epochs and epochs * len(cursor)]
        reporter.open(min(filter(None, limits), default=None), stack)
        history, stop, first_step = reporter.history, run.is_out_of_patience, reporter.history.step
        while (steps is None or history.step < steps) and (epochs is None or cursor.epoch < epochs):
            stop, batch = run.next_batch(stop or bool(signals))
            if stop:
                break
            if batch is END:
                run.end_epoch()
                # Only if the end came unforeseen is there a validation left to do.
                stop = validate_every is None and run.validate() and run.call_back()
                continue
            run.step(batch)
            if history.step % log_every == 0:
                run.log()
            if history.step == steps or run.is_due(validate_every):
                run.validate()
            stop = run.call_back()
            if history.step % checkpoint_every == 0:
                run.save()
        if file and history.step == first_step and not stop:
            file.refuse_untried_settings(first_step)
        run.log()
        if not run.any_process(bool(signals)) and run.validate():
            run.call_back()
        run.save()
        if best:
            best.put_back()
    return history


@dataclass
class _Run:
    """What `fit` does at each point. In a parallel job all processes make the same calls."""

    state: State
    inputs: Inputs
    cursor: Cursor
    world: World
    reporter: Reporter
    metrics: list[str]
    measure: Measure | None
    file: RunFile | None
    callback: Callable[[History], object] | None
    best: Best | None

    def __post_init__(self) -> None:
        self._means, self._fed = Means(self.metrics), frozenset[str]()
        self._only_read = set(self.state.access.reads).difference(self.state.access.writes)
        self._validated_at: int | None = None
        # The step whose validation the callback has seen, perhaps before the run was resumed.
        self._seen_at: int | None = None
        self._unsaved = False
        self._losses = losses_of(definition_of(self.state.model.net))
        self._last_parts: Mapping[str, Any] = {}

    @property
    def is_out_of_patience(self) -> bool:
        return bool(self.best and self.best.is_out_of_patience)

    def resume(self, file: RunFile) -> None:
        record = file.load()
        self._seen_at = record.get("seen_at")
        if "batches" in record:
            self.cursor.seek(record["batches"])
        else:
            self.cursor.skip_to(record["step"], record.get("epoch"))
        self.reporter.history.validation = {
            name: {int(step): value for step, value in values.items()}
            for name, values in record.get("validation", {}).items()
        }
        self.reporter.history.step, self.reporter.history.epoch = record["step"], self.cursor.epoch
        if self.best:
            self.best.resume(record.get("best"), self.reporter.history)

    def any_process(self, condition: bool) -> bool:
        if self.world.size == 1:
            return condition
        return bool(self.world.sum(torch.tensor(int(condition))))

    def next_batch(self, stop: bool) -> tuple[bool, Any]:
        """All processes stop, or end the epoch, as soon as one does: none is left waiting."""
        if self.any_process(stop):
            return True, None
        batch = self.cursor.next()
        ended = not self.cursor.is_endless and self.any_process(batch is END)
        return False, END if ended else batch

    def step(self, batch: Any) -> None:
        parts = self.inputs.of(batch)
        if parts.keys() != self._fed:
            self._fed = frozenset(parts)
            batch = current_workspace().sources.batch()
            earlier = filter(holds_examples, self._only_read.intersection(batch))
            refuse_leftovers("training", sorted(earlier), list(parts))
        for name, value in parts.items():
            workspace.FeedBlob(name, value)
        current_workspace().sources.note_batch(parts)
        try:
            workspace.RunNet(self.state.model.net)
        except NotFinite as error:
            reason = str(error)
            if error.source in self.state.access.writes and self._last_parts:
                # The step before had a finite loss, and spoilt the weights all the same.
                reason = cause_on(self.state.model, self._last_parts) or reason
            raise _diverged(f"at step {self.reporter.history.step + 1}", reason) from None
        self._last_parts = parts
        self._means.add(self.metrics)
        self._unsaved = True
        self.reporter.advance()

    def end_epoch(self) -> None:
        self.cursor.end_epoch()
        self.reporter.history.epoch, self._unsaved = self.cursor.epoch, True

    def log(self) -> None:
        if self._means.count:
            means = self._means.over(self.world)
            self.reporter.record("train", means)
            if not all(math.isfinite(means.get(name, 0)) for name in self._losses):
                reason = cause_on(self.state.model, {}) or "an earlier loss was not finite."
                raise _diverged(f"by step {self.reporter.history.step}", reason)
            self._means = Means(self.metrics)

    def is_due(self, every: int | None) -> bool:
        if every:
            return self.reporter.history.step % every == 0
        return self.measure is not None and self.any_process(self.cursor.has_taken_all)

    def validate(self) -> bool:
        """Whether there is now a result that the callback has not seen."""
        step = self.reporter.history.step
        if self.measure is None or self._validated_at == step:
            return False
        try:
            # So that training takes the same course however often it is validated.
            with self.cursor.generators.undisturbed(), process_stream.undisturbed():
                self.reporter.record("validation", self.measure())
        except Exception:
            # The steps so far are good. Several processes could save only all together.
            if self.world.size == 1:
                self.save()
            raise
        self._validated_at = step
        if self.best:
            self.best.see(self.reporter.history)
            self._unsaved = True
        return self._seen_at != step

    def call_back(self) -> bool:
        if self._validated_at == self.reporter.history.step:
            self._seen_at = self._validated_at
        if self.callback is None:
            return self.is_out_of_patience
        self._unsaved = True
        answer = self.callback(self.reporter.history)
        # Comparing arrays gives numpy's or torch's kind of True.
        is_truth = str(getattr(answer, "dtype", type(answer).__name__)).endswith("bool")
        return (is_truth and bool(answer)) or self.is_out_of_patience

    def save(self) -> None:
        if self.file and self._unsaved:
            self.reporter.flush()
            history = self.reporter.history
            record: dict[str, Any] = {
                "step": history.step,
                "batches": self.cursor.state(),
                "seen_at": self._seen_at,
            }
            validation = {str(name): values for name, values in history.validation.items()}
            record |= {"validation": validation, "best": self.best and self.best.state()}
            self.file.save(record, self.best.blobs if self.best else ())
            self._unsaved = False


def _diverged(when: str, reason: str) -> BrewError:
    return BrewError(f"Training has diverged: {when}, {reason}")


def _best(
    state: State,
    minimize: Blob | None,
    maximize: Blob | None,
    patience: int | None,
    validation: Any,
) -> Best | None:
    if (metric := minimize or maximize or (patience and "loss")) is None:
        return None
    if validation is None or (minimize and maximize):
        raise ValueError(
            "The best weights go by one metric of the validation, which must be given."
        )
    weights = sorted(state.parameters.intersection(state.access.writes))
    return Best(str(metric), 1 if maximize else -1, patience, weights)


def _create_again(model: ModelHelper, keep: list[str], world: World) -> None:
    """Operators that open a database themselves go on from where they were."""
    net, current = definition_of(model.net), current_workspace()
    # A GPU would have to wait for the check, and the other processes for one that has stopped.
    is_here = not (
        net.device_option.device_type or any(op.device_option.device_type for op in net.op)
    )
    finite = losses_of(net) if is_here and world.size == 1 else []
    readers = current.own_readers(net)
    hand_over(readers, current.create_net(model.net, overwrite=True, keep=keep, finite=finite))


def _measure(
    model: ModelHelper, inputs: BlobOrBlobs | None, metrics: list[str], validation: Any
) -> Measure | None:
    if validation is None or callable(validation):
        return validation
    evaluator = Evaluator(model, inputs, metrics, in_training=True)
    return lambda: evaluator(validation)
