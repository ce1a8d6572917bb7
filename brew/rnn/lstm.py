"""The LSTM."""

from collections.abc import Iterable, Sequence
from typing import Any

from brew.graph.blob import Blob, BlobReference
from brew.helpers import arrays
from brew.helpers.common import size
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper
from brew.rnn.cell import LearnedStates, MultiRNNCell, RNNCell, States


class LSTMCell(RNNCell):
    """An LSTM layer with the parameters `i2h_w`, `i2h_b`, `gates_t_w` and `gates_t_b`.

    Their rows are the gates in the order input, forget, output, candidate.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        self.input_size, self.hidden_size = size("dim_in", input_size), size("dim_out", hidden_size)
        super().__init__(
            initializer=initializer or LearnedStates(self.hidden_size, ["hidden", "cell"]), **kwargs
        )
        self.gates_size = 4 * self.hidden_size
        self.forget_bias, self.drop_states = float(forget_bias), drop_states
        self.memory_optimization = memory_optimization

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> BlobReference:
        return fc(model, input_blob, self.scope("i2h"), self.input_size, self.gates_size, axis=2)

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: Any = None,
    ) -> States:
        hidden, cell = states
        source, width = hidden, self.hidden_size
        if extra_inputs:
            blobs, widths = zip(*extra_inputs, strict=True)
            source = arrays.concat(model, [hidden, *blobs], "gates_concatenated_input_t", axis=2)
            width += sum(widths)
        gates = fc(model, source, "gates_t", width, self.gates_size, axis=2)
        arrays.sum(model, [gates, input_t], gates)
        return model.net.LSTMUnit(
            [hidden, cell, gates, *([] if seq_lengths is None else [seq_lengths]), timestep],
            ["hidden_state", "cell_state"],
            forget_bias=self.forget_bias,
            drop_states=self.drop_states,
            sequence_lengths=seq_lengths is not None,
        )

    def get_state_names_override(self) -> list[str]:
        return ["hidden_t", "cell_t"]

    def get_output_dim(self) -> int:
        return self.hidden_size

    def get_input_params(self) -> dict[str, str]:
        """The names of the parameters that act on the input."""
        return {"weights": self.scope("i2h_w"), "biases": self.scope("i2h_b")}

    def get_recurrent_params(self) -> dict[str, str]:
        """The names of the parameters that act on the hidden state."""
        return {"weights": self.scope("gates_t_w"), "biases": self.scope("gates_t_b")}


def LSTM(
    model: ModelHelper,
    input_blob: Blob,
    seq_lengths: Blob | None,
    initial_states: Sequence[Blob] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None = None,
    outputs_with_grads: Iterable[int] = (0,),
    return_params: bool = False,
    memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    drop_states: bool = False,
    return_last_layer_only: bool = True,
    static_rnn_unroll_size: int | None = None,
) -> tuple[Any, ...]:
    """Add an LSTM over a sequence.

    Args:
        model: The model to add to.
        input_blob: The inputs, of shape `(time, batch, dim_in)`.
        seq_lengths: Each sequence's length, as int32; or None if all are full length.
        initial_states: Each layer's hidden and cell state, of shape `(1, batch, units)`; or
            None to learn them.
        dim_in: The number of input features.
        dim_out: The number of units, or a list with that of each layer.
        scope: A prefix for the parameters and outputs.
        outputs_with_grads: Recorded for Caffe2's sake. Every output that a loss uses counts.
        return_params: Also return the names of a single layer's parameters.
        memory_optimization: Accepted for Caffe2's sake.
        forget_bias: Added to the forget gate.
        forward_only: Leave the backward step net out until gradients are asked for.
        drop_states: Zero the states past a sequence's end, instead of carrying them on.
        return_last_layer_only: False returns the four outputs of every layer.
        static_rnn_unroll_size: Accepted for Caffe2's sake. Unrolling changes no result.

    Returns:
        The hidden states of all steps, the last hidden state, all cell states and the last.
    """
    widths = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    stacked = len(widths) != 1
    if return_params and stacked:
        raise ValueError(
            "return_params describes one layer. Use model.GetParams(scope) for several."
        )
    cells = [
        LSTMCell(
            below,
            units,
            forget_bias,
            drop_states=drop_states,
            name=None if stacked else scope,
            forward_only=forward_only,
        )
        for below, units in zip([dim_in, *widths], widths, strict=False)
    ]
    cell = MultiRNNCell(cells, name=scope, forward_only=forward_only) if stacked else cells[0]
    first = 4 * (len(cells) - 1) if return_last_layer_only else 0
    _, outputs = cell.apply_over_sequence(
        model, input_blob, seq_lengths, initial_states, [first + i for i in outputs_with_grads]
    )
    if not return_params:
        return tuple(outputs[first:])
    return *outputs, {
        "input": cells[0].get_input_params(),
        "recurrent": cells[0].get_recurrent_params(),
    }
