"""The LSTM and its variants."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, blob_name
from brew.helpers import arrays
from brew.helpers.common import constant_parameter
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper
from brew.model.parameters import ParameterTags
from brew.ops.base.spec import Spec
from brew.rnn.builder import builder
from brew.rnn.cell import LayerCell, LearnedStates, States
from brew.runtime.current import current_workspace


class LSTMCell(LayerCell):
    """An LSTM layer with the parameters `i2h_w`, `i2h_b`, `gates_t_w` and `gates_t_b`.

    Their rows are the gates in the order input, forget, output, candidate.
    """

    gate_count = 4
    state_names = ("hidden", "cell")
    _output_names: ClassVar[Sequence[str]] = ("hidden_state", "cell_state")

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
        inputs = [hidden, cell, self._gates(model, input_t, source, width)]
        return self._unit(model, "LSTMUnit", inputs, seq_lengths, timestep, self._output_names)

    def _gates(
        self, model: ModelHelper, input_t: BlobReference, source: BlobReference, width: int
    ) -> BlobReference:
        gates = fc(model, source, "gates_t", width, self.gates_size, axis=2)
        return arrays.sum(model, [gates, input_t], gates)


class MILSTMCell(LSTMCell):
    """An LSTM layer with multiplicative integration of its input `x` and its state's product `p`.

    Its gates are `(alpha * x + beta1) * p + beta2 * x + b`.
    """

    _output_names = ("hidden_t_intermediate", "cell_t")

    def _gates(
        self, model: ModelHelper, input_t: BlobReference, source: BlobReference, width: int
    ) -> BlobReference:
        net, product = model.net, fc(model, source, "prev_t", width, self.gates_size, axis=2)
        alpha, beta1, beta2, b = (
            constant_parameter(model, name, self.gates_size, value, None)
            for name, value in {"alpha": 1, "beta1": 1, "beta2": 1, "b": 0}.items()
        )
        factor = net.ElementwiseLinear(
            [input_t, alpha, beta1], "alpha_by_input_t_plus_beta_h", axis=2
        )
        terms = [
            net.Mul([factor, product], factor + "_by_prev_t"),
            net.ElementwiseLinear([input_t, beta2, b], "beta_i_by_input_t_plus_b", axis=2),
        ]
        return arrays.sum(model, terms, "gates_t")

    def get_recurrent_params(self) -> dict[str, str]:
        return {"weights": self.scope("prev_t_w"), "biases": self.scope("prev_t_b")}


class LayerNormLSTMCell(LSTMCell):
    """An LSTM layer whose four gates are normalised together, then scaled and shifted."""

    _output_names = ("hidden_t", "cell_t")

    def _gates(
        self, model: ModelHelper, input_t: BlobReference, source: BlobReference, width: int
    ) -> BlobReference:
        gates, name = super()._gates(model, input_t, source, width), "gates_t_norm"
        scale = constant_parameter(model, f"{name}_scale", self.gates_size, 1, ParameterTags.WEIGHT)
        bias = constant_parameter(model, f"{name}_bias", self.gates_size, 0, ParameterTags.BIAS)
        outputs = [name, f"{name}_mean", f"{name}_std"]
        return model.net.LayerNorm(
            [gates, scale, bias], outputs, axis=-1, epsilon=1e-4, elementwise_affine=True
        )[0]


class LayerNormMILSTMCell(LayerNormLSTMCell, MILSTMCell):
    """`MILSTMCell` with its gates normalised as in `LayerNormLSTMCell`."""

    _output_names = ("hidden_t_intermediate", "cell_t")


class LSTMInitializer(LearnedStates):
    """Makes an LSTM's first hidden and cell states parameters, which start at zero."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size, LSTMCell.state_names)


LSTM = builder("LSTM", LSTMCell, "Add an LSTM over a sequence.")
MILSTM = builder("MILSTM", MILSTMCell, "Add an LSTM with multiplicative integration.")
LayerNormLSTM = builder("LayerNormLSTM", LayerNormLSTMCell, "Add an LSTM with normalised gates.")
LayerNormMILSTM = builder(
    "LayerNormMILSTM", LayerNormMILSTMCell, "Add a `MILSTM` with normalised gates."
)


def GetLSTMParamNames() -> dict[str, list[str]]:
    """The names under which `InitFromLSTMParams` takes each gate's weights and biases."""
    gates = ["input_gate", "forget_gate", "output_gate", "cell"]
    return {"weights": [f"{gate}_w" for gate in gates], "biases": [f"{gate}_b" for gate in gates]}


def InitFromLSTMParams(
    lstm_pblobs: Mapping[str, Mapping[str, Blob]], param_values: Mapping[str, Mapping[str, Any]]
) -> None:
    """Overwrite an LSTM's parameters in the workspace, from one array per gate.

    Args:
        lstm_pblobs: The names that `LSTM(..., return_params=True)` returns last.
        param_values: For "input" and "recurrent", the arrays that `GetLSTMParamNames` names.
    """
    workspace, updates = current_workspace(), []
    for side, arrays_by_name in param_values.items():
        for kind, names in GetLSTMParamNames().items():
            if missing := [name for name in names if name not in arrays_by_name]:
                raise BrewError(f"param_values[{side!r}] lacks {missing}.")
            target = blob_name(lstm_pblobs[side][kind])
            old = workspace.read(target)
            joined = np.concatenate([np.ravel(arrays_by_name[name]) for name in names])
            if joined.size != old.numel():
                raise BrewError(
                    f"The {side} {kind} have {joined.size} elements in all, "
                    f"but {target!r} is {Spec.of(old)}."
                )
            updates.append((target, old.new_tensor(joined).reshape(old.shape)))
    for target, value in updates:
        workspace.feed(target, value, value.device)
