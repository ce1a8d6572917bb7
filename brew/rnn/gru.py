"""The gated recurrent unit."""

from typing import Any

from brew.errors import BrewError
from brew.graph.blob import BlobReference
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper
from brew.rnn.builder import builder
from brew.rnn.cell import LayerCell, States


class GRUCell(LayerCell):
    """A GRU layer. The rows of `i2h_w` and `i2h_b` are the gates reset, update and candidate.

    The state goes through the layers `reset_gate_t`, `update_gate_t` and `output_gate_t`. The
    reset gate acts before the last of these, or after it with `linear_before_reset`, as in torch.
    """

    gate_count = 3
    has_forget_gate = False

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        linear_before_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            input_size, hidden_size, forget_bias, memory_optimization, drop_states, **kwargs
        )
        self.linear_before_reset = linear_before_reset

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: Any = None,
    ) -> States:
        def product(source: BlobReference, name: str) -> BlobReference:
            return fc(model, source, name, self.hidden_size, self.hidden_size, axis=2)

        net, (hidden,) = model.net, states
        input_reset, input_update, input_candidate = net.Split(
            input_t, ["input_t_reset", "input_t_update", "input_t_output"], axis=2
        )
        reset, update = product(hidden, "reset_gate_t"), product(hidden, "update_gate_t")
        opening = net.Sigmoid(net.Sum([reset, input_reset], reset), "reset_gate_t_sigmoid")
        if self.linear_before_reset:
            candidate = net.Mul([opening, product(hidden, "output_gate_t")], "output_gate_t_mul")
        else:
            passed = net.Mul([opening, hidden], "modified_hidden_t_prev")
            candidate = product(passed, "output_gate_t")
        net.Sum([update, input_update], update)
        candidate = net.Sum([candidate, input_candidate], "output_gate_t_summed")
        gates, _ = net.Concat(
            [reset, update, candidate], ["gates_t", "_gates_t_concat_dims"], axis=2
        )
        return (self._unit(model, "GRUUnit", [hidden, gates], seq_lengths, timestep, ["hidden_t"]),)

    def get_recurrent_params(self) -> dict[str, str]:
        raise BrewError("A GRU has three recurrent weights. Use model.GetParams(scope).")


GRU = builder("GRU", GRUCell, "Add a GRU over a sequence. It also takes `linear_before_reset`.")
