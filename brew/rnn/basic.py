"""The plain recurrent layer."""

from typing import Any

from brew.errors import BrewError
from brew.graph.blob import BlobReference
from brew.helpers import arrays
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper
from brew.proto.caffe2_pb2 import TensorProto
from brew.rnn.builder import builder
from brew.rnn.cell import LayerCell, States


class BasicRNNCell(LayerCell):
    """A layer whose new state is `activation`, "tanh" or "relu", of `i2h` plus `gates_t`."""

    has_forget_gate = False

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        initializer: Any = None,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise BrewError(f"activation is {activation!r}, but expected 'tanh' or 'relu'.")
        super().__init__(
            input_size,
            hidden_size,
            forget_bias,
            memory_optimization,
            drop_states,
            initializer,
            **kwargs,
        )
        self.activation = activation

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: Any = None,
    ) -> States:
        net, (previous,) = model.net, states

        def masked(state: BlobReference, comparison: str, name: str) -> BlobReference:
            chosen = getattr(net, comparison)([seq_lengths, timestep], f"{name}_b", broadcast=1)
            mask = net.Cast(chosen, name, to=TensorProto.FLOAT)
            net.StopGradient(mask, mask)
            return net.Mul([state, mask], f"hidden_{name}", broadcast=1, axis=1)

        gates = fc(model, previous, "gates_t", self.hidden_size, self.hidden_size, axis=2)
        arrays.sum(model, [gates, input_t], gates)
        hidden = (net.Tanh if self.activation == "tanh" else net.Relu)(gates, "hidden_t")
        if seq_lengths is None:
            return (hidden,)
        running = masked(hidden, "GT", "valid")
        if self.drop_states:
            return (running,)
        return (net.Add([running, masked(previous, "LE", "invalid")], hidden),)


BasicRNN = builder(
    "BasicRNN", BasicRNNCell, 'Add a plain recurrent layer. It needs `activation="tanh"` or "relu".'
)
