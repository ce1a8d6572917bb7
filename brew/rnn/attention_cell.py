"""Decoders that attend to an encoder's outputs."""

from collections.abc import Iterable
from typing import Any, ClassVar

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.helpers.arrays import concat, transpose
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper
from brew.rnn import attention
from brew.rnn.attention import AttentionType
from brew.rnn.cell import RNNCell, States
from brew.rnn.lstm import LSTMCell, MILSTMCell


class AttentionCell(RNNCell):
    """`decoder_cell`, which also reads the last context; and then attention from its output.

    The states are the decoder's, the context, and with `SoftCoverage` the coverage. The output is
    the decoder's and the context, side by side.

    Args:
        encoder_output_dim: The width of the encoder's outputs.
        encoder_outputs: They, as `(time, batch, features)`.
        encoder_lengths: Each sequence's length, past which nothing is attended to; or None.
        decoder_cell: An LSTM cell, or a stack whose lowest layer is one.
        decoder_state_dim: The width of its output.
        attention_type: An `AttentionType`.
        weighted_encoder_outputs: The projected outputs for a sum; or None to add that layer.
        attention_memory_optimization: Accepted for Caffe2's sake.
    """

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        encoder_lengths: Blob | None,
        decoder_cell: RNNCell,
        decoder_state_dim: int,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        attention_memory_optimization: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if attention_type not in list(AttentionType):
            kinds = ", ".join(f"AttentionType.{kind.name}" for kind in AttentionType)
            raise BrewError(f"attention_type is {attention_type!r}, but expected one of {kinds}.")
        self.encoder_output_dim, self.encoder_outputs = encoder_output_dim, encoder_outputs
        self.encoder_lengths, self.attention_type = encoder_lengths, attention_type
        self.decoder_cell, self.decoder_state_dim = decoder_cell, decoder_state_dim
        self.weighted_encoder_outputs: Any = weighted_encoder_outputs
        self.attention_memory_optimization = attention_memory_optimization
        self.encoder_outputs_transposed: Any = None
        self.coverage_weights: Any = None
        self.attention_weights_3d: Any = None
        self._covers = attention_type == AttentionType.SoftCoverage
        # Where the context is among the states.
        self._context = -1 - self._covers

    def _of_encoder(self, model: ModelHelper, name: str) -> BlobReference:
        width = self.encoder_output_dim
        return fc(model, self.encoder_outputs, self.scope(name), width, width, axis=2)

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        if self.encoder_outputs_transposed is None:
            name = self.scope("encoder_outputs_transposed")
            self.encoder_outputs_transposed = transpose(
                model, self.encoder_outputs, name, axes=[1, 2, 0]
            )
        if self.weighted_encoder_outputs is None and self.attention_type != AttentionType.Dot:
            self.weighted_encoder_outputs = self._of_encoder(model, "weighted_encoder_outputs")
        if self._covers and self.coverage_weights is None:
            self.coverage_weights = self._of_encoder(model, "coverage_weights")
        return self.decoder_cell.prepare_input(model, input_blob)

    def build_initial_coverage(self, model: ModelHelper) -> BlobReference:
        """Zeros for the first coverage, one for each of the encoder's steps."""
        if not self._covers:
            raise BrewError("Only AttentionType.SoftCoverage has a coverage.")
        if self.coverage_weights is None:
            self.coverage_weights = self._of_encoder(model, "coverage_weights")
        steps = model.net.Slice(model.net.Shape(self.encoder_outputs), starts=[0], ends=[1])
        name = self.scope("initial_coverage")
        return model.net.ConstantFill(steps, name, value=0.0, input_as_shape=True)

    def _apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Any,
        timestep: Blob,
        extra_inputs: Any = None,
    ) -> States:
        if extra_inputs:
            raise BrewError("An AttentionCell takes no extra inputs: put it lowest in a stack.")
        states = list(map(ScopedBlobReference, states))
        decoder, width, context = self.decoder_cell, self.encoder_output_dim, states[self._context]
        own = states[: self._context]
        own = list(decoder._apply(model, input_t, seq_lengths, own, timestep, [(context, width)]))
        self.hidden_t_intermediate = hidden = decoder._prepare_output(model, own)
        encoder, query = (
            (model, width, self.encoder_outputs_transposed),
            (hidden, self.decoder_state_dim),
        )
        sums, rest = (
            (*encoder, self.weighted_encoder_outputs, *query),
            (self.name, self.encoder_lengths),
        )
        attended: tuple[Any, ...]
        match self.attention_type:
            case AttentionType.Regular:
                attended = attention.apply_regular_attention(*sums, *rest)
            case AttentionType.Recurrent:
                attended = attention.apply_recurrent_attention(*sums, context, *rest)
            case AttentionType.Dot:
                attended = attention.apply_dot_attention(*encoder, *query, *rest)
            case _:
                covered = states[-1], self.coverage_weights
                attended = attention.apply_soft_coverage_attention(*sums, *rest, *covered)
        context, self.attention_weights_3d, _, *coverage = attended
        at = self.get_output_state_index()
        own[at] = model.net.Copy(own[at], self.scope("hidden_t_external"))
        return [*own, context, *coverage]

    def get_attention_weights(self) -> BlobReference:
        """The weights `(batch, time, 1)` of the step that was added last."""
        return self.attention_weights_3d

    def get_state_names(self) -> list[str]:
        names = self.decoder_cell.get_state_names().copy()
        names[self.get_output_state_index()] = self.scope("hidden_t_external")
        own = ["attention_weighted_encoder_context_t", "coverage_t"][: -self._context]
        return [*names, *map(self.scope, own)]

    def get_output_dim(self) -> int:
        return self.decoder_state_dim + self.encoder_output_dim

    def get_output_state_index(self) -> int:
        return self.decoder_cell.get_output_state_index()

    def _beside(self, model: ModelHelper, output: Blob, context: Blob) -> BlobReference:
        return concat(
            model, [output, context], self.scope("states_and_context_combination"), axis=2
        )

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        return self._beside(model, self.hidden_t_intermediate, states[self._context])

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        own, context = state_outputs[: 2 * self._context], state_outputs[2 * self._context]
        return self._beside(model, self.decoder_cell._prepare_output_sequence(model, own), context)


class LSTMWithAttentionCell(AttentionCell):
    """An `AttentionCell` over one LSTM layer, called `<name>/decoder`."""

    _decoder_class: ClassVar[type[LSTMCell]] = LSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        encoder_lengths: Blob | None,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
    ) -> None:
        decoder = self._decoder_class(
            decoder_input_dim, decoder_state_dim, forget_bias, name=f"{name}/decoder"
        )
        super().__init__(
            encoder_output_dim,
            encoder_outputs,
            encoder_lengths,
            decoder,
            decoder_state_dim,
            attention_type,
            weighted_encoder_outputs,
            attention_memory_optimization,
            name=name,
            forward_only=forward_only,
        )


class MILSTMWithAttentionCell(LSTMWithAttentionCell):
    """`LSTMWithAttentionCell` with multiplicative integration."""

    _decoder_class = MILSTMCell


def LSTMWithAttention(
    model: ModelHelper,
    decoder_inputs: Blob,
    decoder_input_lengths: Blob | None,
    initial_decoder_hidden_state: Blob,
    initial_decoder_cell_state: Blob,
    initial_attention_weighted_encoder_context: Blob,
    encoder_output_dim: int,
    encoder_outputs: Blob,
    encoder_lengths: Blob | None,
    decoder_input_dim: int,
    decoder_state_dim: int,
    scope: str,
    attention_type: int = AttentionType.Regular,
    outputs_with_grads: Iterable[int] = (0, 4),
    weighted_encoder_outputs: Blob | None = None,
    lstm_memory_optimization: bool = False,
    attention_memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
) -> States:
    """Add an `LSTMWithAttentionCell` over a sequence.

    Returns the values after every step and after the last of the hidden state, the cell, the
    context, and with `SoftCoverage` the coverage.
    """
    cell = LSTMWithAttentionCell(
        encoder_output_dim,
        encoder_outputs,
        encoder_lengths,
        decoder_input_dim,
        decoder_state_dim,
        scope,
        attention_type,
        weighted_encoder_outputs,
        forget_bias,
        lstm_memory_optimization,
        attention_memory_optimization,
        forward_only,
    )
    first = [initial_decoder_hidden_state, initial_decoder_cell_state]
    first.append(initial_attention_weighted_encoder_context)
    if attention_type == AttentionType.SoftCoverage:
        first.append(cell.build_initial_coverage(model))
    return cell.apply_over_sequence(
        model, decoder_inputs, decoder_input_lengths, first, outputs_with_grads
    )[1]
