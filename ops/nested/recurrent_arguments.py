"""The arguments that `RecurrentNetwork` and its gradient share, and what they mean."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.nesting import check_depth, unlisted_reads
from brew.ops.base.operator import Operator
from brew.proto.arguments import listed_strings
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import decode_step_nets


class Link(NamedTuple):
    """At step `t` the step net's blob `internal` is entry `t + offset` of a longer tensor."""

    internal: str
    external: str
    offset: int


class State(NamedTuple):
    """A recurrent state: its history's name, its blobs in the step net, and its first value."""

    name: str
    previous: str
    next: str
    initial_input: int


class Gradients(NamedTuple):
    sequence: Tensor
    # By the input's position.
    parameters: dict[int, Tensor]


class Tape(Protocol):
    """What a forward run leaves for its gradient."""

    def backward(
        self, operator: "Recurrence", inputs: Sequence[Tensor], state_grads: list[Tensor]
    ) -> Gradients:
        """`state_grads` has one `[T + 1, N, D]` tensor per state, which is completed in place."""


class Recurrence(Operator):
    step_net: NetDef
    timestep: str = "timestep"
    recurrent_states: tuple[str, ...] = ()
    initial_recurrent_state_ids: tuple[int, ...] = ()
    link_internal: tuple[str, ...] = ()
    link_external: tuple[str, ...] = ()
    link_offset: tuple[int, ...] = ()
    link_window: tuple[int, ...] = ()
    alias_src: tuple[str, ...] = ()
    alias_dst: tuple[str, ...] = ()
    alias_offset: tuple[int, ...] = ()
    backward_step_net: NetDef | None = None
    backward_link_internal: tuple[str, ...] = ()
    backward_link_external: tuple[str, ...] = ()
    backward_link_offset: tuple[int, ...] = ()
    param: tuple[int, ...] = ()
    param_grads: tuple[str, ...] = ()
    outputs_with_grads: tuple[int, ...] = ()

    ignored_arguments = ("enable_rnn_executor", "recompute_blobs_on_backward", "rnn_executor_debug")

    def __init__(self, definition: OperatorDef) -> None:
        check_depth(definition)
        decode_step_nets(definition)
        if unlisted := unlisted_reads(definition):
            # After the forward's inputs, which in the gradient are followed by its outputs.
            outputs = len(listed_strings(definition, "alias_src")) + 1
            at = len(definition.input) - outputs * definition.type.endswith("Gradient")
            definition.input[at:at] = unlisted
        super().__init__(definition)

    def setup(self) -> None:
        self.check_argument("link_window", set(self.link_window) <= {1}, "windows of one step")
        try:
            self.links = _links(self.link_internal, self.link_external, self.link_offset)
            self.backward_links = _links(
                self.backward_link_internal, self.backward_link_external, self.backward_link_offset
            )
            self.states = list(self._read_states())
            # Each output is a state's history from an offset on.
            self.aliases = [
                (self.recurrent_states.index(name), offset)
                for name, offset in zip(self.alias_src, self.alias_offset, strict=True)
            ]
        except (ValueError, KeyError):
            raise OperatorError(
                "its states, links and aliases do not fit together. Build it with "
                "recurrent.recurrent_net or rnn_cell.LSTM."
            ) from None
        self.sequence_links = [
            link for link in self.links if link.external not in self.recurrent_states
        ]

    def _read_states(self) -> Iterator[State]:
        internal = {(link.external, link.offset): link.internal for link in self.links}
        for name, initial in zip(
            self.recurrent_states, self.initial_recurrent_state_ids, strict=True
        ):
            yield State(name, internal[name, 0], internal[name, 1], initial)


def _links(internal: Sequence[str], external: Sequence[str], offset: Sequence[int]) -> list[Link]:
    return [Link(*link) for link in zip(internal, external, offset, strict=True)]
