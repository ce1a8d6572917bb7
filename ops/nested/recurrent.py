"""`RecurrentNetwork`, which runs a step net once per time step, and its gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward, Differentiator
from brew.ops.base.operator import Blobs, ConstantOperator, GradientOperator, instantiate, register
from brew.ops.base.spec import Spec
from brew.ops.nested.recurrent_arguments import Gradients, Recurrence, Tape
from brew.proto.arguments import set_arguments

_TAPE = Spec((), opaque="the record of a recurrent network's steps")


@register("sequence inputs:any* -> outputs*")
class RecurrentNetwork(Recurrence):
    """Runs `step_net` over the first axis of `sequence`, carrying states from step to step.

    The other inputs are the initial states, of shape `(D,)`, `(N, D)` or `(1, N, D)`, and the
    blobs that the step net reads: any that are not listed are added. The last output is a record
    for the gradient.
    """

    def setup(self) -> None:
        super().setup()
        names = self.definition.input
        if self.output_count != len(self.aliases) + 1:
            raise OperatorError(
                f"it needs {len(self.aliases) + 1} outputs: one per alias, and one."
            )
        for link in self.sequence_links:
            if link.external not in names or link.offset:
                raise OperatorError(f"it links {link.external!r}, which is not one of its inputs.")
        for name in ("initial_recurrent_state_ids", "param"):
            in_range = all(0 < at < len(names) for at in getattr(self, name))
            self.check_argument(name, in_range, "positions of its inputs")

    def infer(self, sequence: Spec, *others: Spec) -> list[Spec]:
        if sequence.ndim < 3:
            sequence.fail("3 axes (time, batch, features)")
        steps, batch = sequence.shape[:2]
        initial = [others[state.initial_input - 1] for state in self.states]
        for spec in initial:
            floating = not spec.opaque and spec.dtype.is_floating_point and spec.ndim
            if not floating or spec.shape[:-1] not in ((), (batch,), (1, batch)):
                spec.fail(f"float32 of shape (1, {batch}, units), for a batch of {batch} sequences")
            if (spec.dtype == torch.float64) != (sequence.dtype == torch.float64):
                spec.fail(f"the type of {sequence.label}, which is {sequence}", "Use .astype().")
        outputs = [
            sequence.like([len(range(steps + 1)[offset:]), batch, initial[state].shape[-1]])
            for state, offset in self.aliases
        ]
        return [*outputs, _TAPE]

    def run(self, *inputs: Any) -> list[Any]:
        run_step = self.host.runner(self.step_net, self.device)
        outer = dict(zip(self.definition.input, inputs, strict=True))
        steps, batch = inputs[0].shape[:2]
        initial = [inputs[state.initial_input] for state in self.states]
        # What the record holds is copied, since a later operator may overwrite an input.
        histories = [[first.expand(1, batch, first.shape[-1]).clone()] for first in initial]
        record = _StepRecord(list(self.definition.input), [])
        for t in range(steps):
            blobs = outer | {self.timestep: inputs[0].new_full((1,), t, dtype=torch.int32)}
            blobs |= {
                link.internal: outer[link.external][t : t + 1].clone()
                for link in self.sequence_links
            }
            blobs |= {s.previous: h[-1] for s, h in zip(self.states, histories, strict=True)}
            run_step(blobs)
            for state, history in zip(self.states, histories, strict=True):
                if state.next not in blobs:
                    raise OperatorError(f"its step net never writes the state {state.next!r}.")
                _expect_state(
                    Spec.of(blobs[state.next], f"the new state {state.next!r}"), history[0].shape
                )
                history.append(blobs[state.next].reshape(history[0].shape))
            record.steps.append({k: v for k, v in blobs.items() if v is not outer.get(k)})
        whole = [torch.cat(history) for history in histories]
        return [*(whole[state][offset:] for state, offset in self.aliases), record]

    def add_backward_net(self, differentiate: Differentiator) -> None:
        """Differentiate the step net, and store the result in the arguments as Caffe2 does."""
        seeds = {state.next: f"{state.next}_grad" for state in self.states}
        backward_net, grads = differentiate(self.step_net, seeds)
        backward_net.name, backward_net.type = "RecurrentBackwardStep", "simple"
        links = []
        for state in self.states:
            links.append((seeds[state.next], f"{state.name}_grad", 1))
            if state.previous in grads:
                links.append((grads[state.previous], f"{state.name}_grad", 0))
        for link in self.sequence_links:
            if link.internal in grads:
                if link.external != self.definition.input[0]:
                    raise OperatorError("only its first input may be a sequence with a gradient.")
                links.append((grads[link.internal], f"{link.external}_grad", 0))
        names = list(self.definition.input)
        params = [names.index(name) for name in dict.fromkeys(names[1:]) if name in grads]
        internal, external, offset = zip(*links, strict=True)
        set_arguments(
            self.definition,
            backward_step_net=backward_net,
            backward_link_internal=internal,
            backward_link_external=external,
            backward_link_offset=offset,
            param=params,
            param_grads=[grads[names[at]] for at in params],
        )

    def gradient(self, backward: Backward) -> None:
        if self.backward_step_net is None:
            self.add_backward_net(backward.differentiate)
        complete = RecurrentNetwork(self.definition)
        # Whatever `outputs_with_grads` declared, every output that the loss uses counts.
        targets = [i for i in range(len(self.aliases)) if backward.has_output_grad(i)]
        sources = [0, *complete.param, *self.initial_recurrent_state_ids]
        backward.emit_with_arguments(
            "RecurrentNetworkGradient",
            [*map(backward.output_grad, targets), *backward.inputs, *backward.outputs],
            [backward.input_grad(i) for i in sources],
            outputs_with_grads=targets,
        )

    def switch_to_test_mode(self) -> None:
        for step in self.step_net.op:
            instantiate(step).switch_to_test_mode()
        training = [
            a.name for a in self.definition.arg if a.name.startswith(("backward_", "param"))
        ]
        set_arguments(self.definition, **dict.fromkeys(training), outputs_with_grads=None)


def _expect_state(new: Spec, shape: Sequence[int]) -> None:
    """As in Caffe2, its axes may be split or joined, so long as it goes by sequences."""
    batch, first = shape[1], next((size for size in new.shape if size != 1), 1)
    if new.opaque or new.size != math.prod(shape) or (batch and first % batch):
        new.expect_shape(shape)


@dataclass
class _StepRecord:
    input_names: list[str]
    # Each step's own blobs.
    steps: list[Blobs]

    def backward(
        self, operator: Recurrence, inputs: Sequence[Tensor], state_grads: list[Tensor]
    ) -> Gradients:
        assert operator.backward_step_net is not None
        run_step = operator.host.runner(operator.backward_step_net, operator.device)
        outer = dict(zip(self.input_names, inputs, strict=True))
        grads = Gradients(
            torch.zeros_like(inputs[0]), {at: torch.zeros_like(inputs[at]) for at in operator.param}
        )
        histories = {
            f"{s.name}_grad": grad for s, grad in zip(operator.states, state_grads, strict=True)
        }
        names = operator.param_grads or [f"{self.input_names[at]}_grad" for at in operator.param]
        following = {f"{state.name}_grad": state.next for state in operator.states}
        for t in reversed(range(len(self.steps))):
            blobs = outer | self.steps[t]
            for link in operator.backward_links:
                if link.offset:
                    shape = blobs[following[link.external]].shape
                    blobs[link.internal] = histories[link.external][t + 1].reshape(shape)
            run_step(blobs)
            for link in operator.backward_links:
                if not link.offset and link.internal in blobs:
                    histories.get(link.external, grads.sequence)[t : t + 1] += blobs[link.internal]
            for total, name in zip(grads.parameters.values(), names, strict=True):
                total += blobs[name]
        return grads


@dataclass
class Replay:
    """The tape of a forward run that kept no record. A gradient in another net runs it again."""

    forward: RecurrentNetwork

    def backward(
        self, operator: Recurrence, inputs: Sequence[Tensor], state_grads: list[Tensor]
    ) -> Gradients:
        return self.forward.run(*inputs)[-1].backward(operator, inputs, state_grads)


@register("inputs:any* -> grads*")
class RecurrentNetworkGradient(Recurrence, GradientOperator):
    """Takes the gradients of `outputs_with_grads`, then the forward's inputs and outputs.

    Gives the gradients of the sequence, of the inputs `param` and of the initial states.
    """

    def parts(self, blobs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        first, last = len(self.outputs_with_grads), -len(self.aliases) - 1
        return blobs[:first], blobs[first:last], blobs[last:]

    def setup(self) -> None:
        super().setup()
        self.check_argument("backward_step_net", self.backward_step_net is not None, "a net")
        known = all(0 <= output < len(self.aliases) for output in self.outputs_with_grads)
        self.check_argument("outputs_with_grads", known, "positions of the forward's outputs")

    def infer(self, *specs: Spec) -> list[Spec]:
        output_grads, inputs, outputs = self.parts(specs)
        for grad, output in zip(output_grads, self.outputs_with_grads, strict=True):
            grad.expect_like(outputs[output])
            if grad.opaque or not grad.dtype.is_floating_point:
                grad.fail("float32")
        return [inputs[at].like() for at in (0, *self.param, *self.initial_recurrent_state_ids)]

    def run(self, *blobs: Any) -> list[Tensor]:
        output_grads, inputs, outputs = self.parts(blobs)
        steps, batch = inputs[0].shape[:2]
        initial = [inputs[state.initial_input] for state in self.states]
        state_grads = [inputs[0].new_zeros(steps + 1, batch, first.shape[-1]) for first in initial]
        for grad, output in zip(output_grads, self.outputs_with_grads, strict=True):
            state, offset = self.aliases[output]
            state_grads[state][offset:] += grad
        tape: Tape = outputs[-1]
        grads = tape.backward(self, inputs, state_grads)
        return [
            grads.sequence,
            *(grads.parameters[at] for at in self.param),
            *(g[:1].sum_to_size(x.shape) for g, x in zip(state_grads, initial, strict=True)),
        ]


@register("X:shape ->")
class ZeroGradient(ConstantOperator):
    """Does nothing. Caffe2 marks unused outputs with it, whose gradients here are zero anyway."""

    def infer(self, x: Spec) -> list[Spec]:
        return []

    def run(self, x: Any) -> list[Any]:
        return []
