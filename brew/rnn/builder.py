"""What `LSTM`, `GRU` and their like share: one call that stacks layers and runs them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from brew.graph.blob import Blob
from brew.helpers.common import size
from brew.helpers.sizes import channels_of
from brew.model.helper import ModelHelper
from brew.rnn.cell import LayerCell, RNNCell
from brew.rnn.wrappers import MultiRNNCell, UnrolledCell

Builder = Callable[..., tuple[Any, ...]]

_ARGUMENTS = """
    Args:
        model: The model to add to.
        input_blob: The inputs, of shape `(time, batch, dim_in)`.
        seq_lengths: Each sequence's length, as int32; or None if all are full length.
        initial_states: Each layer's states (an LSTM has hidden and cell), of shape
            `(1, batch, units)`; or None to learn them.
        dim_in: The number of input features. By default it follows from `model.input`.
        dim_out: The number of units, or a list with that of each layer.
        scope: A prefix for the parameters and outputs.
        outputs_with_grads: Recorded for Caffe2's sake. Every output that a loss uses counts.
        return_params: Also return the names of a single layer's parameters.
        memory_optimization: Accepted for Caffe2's sake.
        forget_bias: Added to an LSTM's forget gate.
        forward_only: Leave the backward step net out until gradients are asked for.
        drop_states: Zero the states past a sequence's end, instead of carrying them on.
        return_last_layer_only: False returns the outputs of every layer.
        static_rnn_unroll_size: The number of steps, to add each one's operators to the net itself.
        **cell_kwargs: For each layer's cell.

    Returns:
        For each state of the top layer, its values after every step and after the last.
    """


def builder(name: str, cell_class: type[LayerCell], summary: str) -> Builder:
    """The function `name`, which adds layers of `cell_class` over a sequence."""

    def build(
        model: ModelHelper,
        input_blob: Blob,
        seq_lengths: Blob | None,
        initial_states: Sequence[Blob] | None,
        dim_in: int | None = None,
        dim_out: int | Sequence[int] | None = None,
        scope: str | None = None,
        outputs_with_grads: Iterable[int] = (0,),
        return_params: bool = False,
        memory_optimization: bool = False,
        forget_bias: float = 0.0,
        forward_only: bool = False,
        drop_states: bool = False,
        return_last_layer_only: bool = True,
        static_rnn_unroll_size: int | None = None,
        **cell_kwargs: Any,
    ) -> tuple[Any, ...]:
        widths = list(dim_out) if isinstance(dim_out, Sequence) else [size("dim_out", dim_out)]
        dim_in = channels_of(model, input_blob, dim_in, "NHWC")
        stacked = len(widths) != 1
        if return_params and stacked:
            raise ValueError(
                "return_params describes one layer. Use model.GetParams(scope) for several."
            )
        cells = [
            cell_class(
                below,
                units,
                forget_bias,
                memory_optimization,
                drop_states,
                name=None if stacked else scope,
                forward_only=forward_only,
                **cell_kwargs,
            )
            for below, units in zip([dim_in, *widths], widths, strict=False)
        ]
        cell: RNNCell = (
            MultiRNNCell(cells, name=scope, forward_only=forward_only) if stacked else cells[0]
        )
        if static_rnn_unroll_size is not None:
            cell = UnrolledCell(cell, static_rnn_unroll_size)
        hidden_layers = cells[:-1] if return_last_layer_only else []
        first = 2 * sum(len(layer.get_state_names()) for layer in hidden_layers)
        _, outputs = cell.apply_over_sequence(
            model, input_blob, seq_lengths, initial_states, [first + i for i in outputs_with_grads]
        )
        if not return_params:
            return tuple(outputs[first:])
        return *outputs, {
            "input": cells[0].get_input_params(),
            "recurrent": cells[0].get_recurrent_params(),
        }

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"{summary}\n{_ARGUMENTS}"
    return build
