"""The one gradient of `If`, `While` and `Do`.

A differentiated operator gains a last output: a tape of the nets that it ran, each with copies
of the blobs that its backward net reads. `ControlGradient` plays the tape backwards. So a net
may overwrite any blob, and a branch that did not run passes gradients through.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from brew.ops.base.backward import Backward, Differentiator
from brew.ops.base.nesting import Access, NestingOperator, net_access, unique
from brew.ops.base.operator import Blobs, GradientOperator, instantiate, register
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.proto.arguments import listed_strings, set_arguments
from brew.proto.caffe2_pb2 import NetDef

# Runs one of an operator's nets, by its position, on some blobs.
RunNet = Callable[[int, Blobs], None]
# For each tensor, a function that makes zeros like it.
Zeros = dict[str, Callable[[], Tensor]]


def private_copy(blob: Any) -> Any:
    """A blob as it is now. Only tensors are ever overwritten in place."""
    return blob.clone() if isinstance(blob, Tensor) else blob


def _zeros_like(blobs: Blobs, names: Iterable[str]) -> Zeros:
    return {
        name: functools.partial(torch.zeros, blob.shape, dtype=blob.dtype, device=blob.device)
        for name in names
        if isinstance(blob := blobs.get(name), Tensor)
    }


class _Run(NamedTuple):
    net: int
    saved: Blobs
    zeros: Zeros


@dataclass
class ControlTape:
    runs: list[_Run] = field(default_factory=list)
    # Like the blobs as they were before the first run that touched them.
    zeros: Zeros = field(default_factory=dict)


class TapedOperator(NestingOperator):
    """Base of the control operators.

    Differentiation notes two lists on each net: `saved_blobs`, which go on the tape, and
    `private_blobs`, which the net now writes only for its gradient and which nothing else sees.
    """

    has_tape: bool = False

    # Whether a net may run after itself or after another.
    repeats: ClassVar[bool] = False
    # Its nets see the blobs that it sees, under the same names.
    runs_in_workspace: ClassVar[bool] = True

    def nets(self) -> list[NetDef]:
        raise NotImplementedError

    def combine(self, parts: Sequence[Access]) -> Access:
        """What the operator touches, given what each of its nets does."""
        raise NotImplementedError

    def control(self, blobs: Blobs, run: RunNet) -> None:
        """Decide which nets run, and on which blobs."""
        raise NotImplementedError

    def inner_name(self, outer: str) -> str | None:
        """What the nets call a blob, if they can see it."""
        return outer

    def listed_outputs(self) -> list[str]:
        return list(self.definition.output[: -1 if self.has_tape else None])

    def setup(self) -> None:
        super().setup()
        self.check_argument("has_tape", self.output_count >= self.has_tape, "an output for it")
        self._private = [set(listed_strings(net, "private_blobs")) for net in self.nets()]
        self._saved = [listed_strings(net, "saved_blobs") for net in self.nets()]
        self.parts = [
            Access(*([name for name in names if name not in private] for names in net_access(net)))
            for net, private in zip(self.nets(), self._private, strict=True)
        ]
        self._written = {name for part in self.parts for name in part.writes}
        inner = self.combine(self.parts)
        tape = self.definition.output[-1:] if self.has_tape else []
        writes, certain = unique(self.listed_outputs(), inner.writes, tape), inner.certain
        self.access = Access(
            unique(self.definition.input, inner.reads),
            writes,
            [name for name in writes if name not in certain and name not in tape],
        )

    def run_in(self, blobs: Blobs) -> None:
        runners = [
            self.host.runner(net, self.device, in_workspace=self.runs_in_workspace)
            for net in self.nets()
        ]
        if not self.has_tape:
            self.control(blobs, lambda index, own: runners[index](own))
            return
        tape = ControlTape()
        # Blobs that no net writes, such as weights, are copied once and not once per run.
        constants: Blobs = {}

        def record(index: int, own: Blobs) -> None:
            private = self._private[index]
            hidden = {name: own.pop(name) for name in private if name in own}
            try:
                runners[index](own)
                saved = {}
                for name in filter(own.__contains__, self._saved[index]):
                    if name in self._written or name in private:
                        saved[name] = private_copy(own[name])
                    else:
                        if name not in constants:
                            constants[name] = private_copy(own[name])
                        saved[name] = constants[name]
                tape.runs.append(_Run(index, saved, _zeros_like(own, self.parts[index].writes)))
            finally:
                for name in private:
                    own.pop(name, None)
                own.update(hidden)

        for name, zeros in _zeros_like(blobs, [*self.reads(), *self.access.optional]).items():
            if inner := self.inner_name(name):
                tape.zeros[inner] = zeros
        self.control(blobs, record)
        blobs[self.definition.output[-1]] = tape

    def gradient(self, backward: Backward) -> None:
        targets = {
            inner: at
            for at, output in enumerate(backward.outputs)
            if backward.has_output_grad(at) and (inner := self.inner_name(output.name))
        }
        derivatives = self._differentiated(list(targets), backward.differentiate)
        reached = {
            name for each in derivatives for name in listed_strings(each.backward, "sources")
        }
        # An output that a run leaves as it was hands its gradient to the earlier value.
        reached.update(targets.keys() & set(map(self.inner_name, self.access.optional)))
        sources = {
            inner: at
            for at, value in enumerate(backward.inputs)
            if (inner := self.inner_name(value.name)) and inner in reached
        }
        if not sources:
            return
        for net, derivative in zip(self.nets(), derivatives, strict=True):
            net.CopyFrom(derivative.forward)
        tape = backward.outputs[-1] if self.has_tape else backward.added_output("tape")
        set_arguments(self.definition, has_tape=True)
        backward.emit(
            "ControlGradient",
            [tape, *map(backward.output_grad, targets.values())],
            [backward.input_grad(at) for at in sources.values()],
            backward_nets=[each.backward for each in derivatives],
            targets=list(targets),
            sources=list(sources),
        )

    def _differentiated(
        self, targets: list[str], differentiate: Differentiator
    ) -> list["_Derivative"]:
        """In a loop, whatever one run reads and another writes carries a gradient too."""
        derivatives: dict[int, _Derivative] = {}
        varying = set(targets)
        while True:
            before = len(varying)
            for index, (net, part) in enumerate(zip(self.nets(), self.parts, strict=True)):
                seeded = [name for name in part.writes if name in varying]
                known = derivatives.get(index)
                if known is None or listed_strings(known.backward, "targets") != seeded:
                    derivatives[index] = known = _derivative(net, seeded, differentiate)
                if self.repeats:
                    varying.update(listed_strings(known.backward, "sources"))
            if len(varying) == before:
                return list(derivatives.values())

    def switch_to_test_mode(self) -> None:
        for net, private in zip(self.nets(), self._private, strict=True):
            for at in reversed(range(len(net.op))):
                step = net.op[at]
                if step.type == "Copy" and private.issuperset(step.output):
                    del net.op[at]
                else:
                    instantiate(step).switch_to_test_mode()
            set_arguments(net, saved_blobs=None, private_blobs=None)
        if self.has_tape:
            del self.definition.output[-1]
            set_arguments(self.definition, has_tape=None)


class _Derivative(NamedTuple):
    # A copy of the net, edited to keep what the backward net reads.
    forward: NetDef
    # It takes the gradients of its `targets` in `target_grads`, and leaves those of its `sources`
    # in `source_grads`.
    backward: NetDef


def _derivative(net: NetDef, targets: list[str], differentiate: Differentiator) -> _Derivative:
    forward, before = NetDef(), net_access(net)
    forward.CopyFrom(net)
    seeds = {name: f"_{name}_grad_incoming" for name in targets}
    backward, grads = differentiate(forward, seeds)
    sources = [name for name in unique(before.reads, before.optional) if name in grads]
    backward.name = f"{net.name}_grad"
    set_arguments(
        backward,
        targets=targets,
        target_grads=seeds.values(),
        sources=sources,
        source_grads=[grads[name] for name in sources],
    )
    needed = [name for name in net_access(backward).reads if name not in seeds.values()]
    written = set(before.writes)
    added = [name for name in net_access(forward).writes if name not in written]
    set_arguments(
        forward,
        saved_blobs=unique(listed_strings(net, "saved_blobs"), needed),
        private_blobs=unique(listed_strings(net, "private_blobs"), added),
    )
    return _Derivative(forward, backward)


@register("tape:any dY:any* -> dX*")
class ControlGradient(GradientOperator):
    """Takes the gradients of the blobs `targets`, and gives those of the blobs `sources`."""

    backward_nets: tuple[NetDef, ...]
    targets: tuple[str, ...]
    sources: tuple[str, ...]

    stands_alone = True
    keeps_storage = True

    def infer(self, tape: Spec, *grads: Spec) -> Spec:
        if tape != Spec.of(ControlTape()):
            tape.fail("the tape of an If, a While or a Do")
        raise ShapeUnknown

    def run(self, tape: ControlTape, *output_grads: Tensor) -> list[Tensor]:
        grads = dict(zip(self.targets, output_grads, strict=True))
        wiring = [(_wired(net, "target"), _wired(net, "source")) for net in self.backward_nets]
        for index, saved, zeros in reversed(tape.runs):
            seeds, results = wiring[index]
            if grads.keys().isdisjoint(seeds):
                continue
            blobs = dict(saved)
            for name, seed in seeds.items():
                blobs[seed] = grads.pop(name) if name in grads else zeros.get(name, _nothing)()
            self.host.runner(self.backward_nets[index], self.device)(blobs)
            for name, result in results.items():
                # A gradient that passes through a net untouched may still be on the host.
                grad = blobs[result].to(self.device)
                grads[name] = grads[name].to(self.device) + grad if name in grads else grad
        return [
            grads[name] if name in grads else tape.zeros.get(name, _nothing)()
            for name in self.sources
        ]


def _wired(net: NetDef, role: str) -> dict[str, str]:
    return dict(
        zip(listed_strings(net, f"{role}s"), listed_strings(net, f"{role}_grads"), strict=True)
    )


def _nothing() -> Tensor:
    """The gradient of a blob that did not exist, because only a branch not taken writes it."""
    return torch.zeros(())
