"""What a recurrent cell is."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.scope import NameScope
from brew.helpers.common import constant_parameter, size
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper, table_of
from brew.model.parameters import ParameterTags
from brew.rnn.network import recurrent_net

States = Sequence[BlobReference]


class RNNCell:
    """One time step of a recurrent layer.

    A subclass implements `apply_override` and `get_state_names_override`, and may move the work
    that needs no state into `prepare_input`, which sees the whole sequence at once.
    """

    def __init__(
        self, name: str | None = None, forward_only: bool = False, initializer: Any = None
    ) -> None:
        self.name, self.forward_only, self.initializer = name, forward_only, initializer
        self.recompute_blobs: list[Blob] = []

    def scope(self, name: str) -> str:
        """`name` under the cell's own name."""
        return f"{self.name}/{name}" if self.name else name

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Blob,
        seq_lengths: Blob | None = None,
        initial_states: Sequence[Blob] | None = None,
        outputs_with_grads: Iterable[int] | None = None,
    ) -> tuple[BlobReference, States]:
        """Run the cell over `(time, batch, features)` inputs.

        Returns the output sequence and, for each state, its values after every step and after
        the last. Without `initial_states`, they are parameters that start at zero.
        """
        initial_states = self._first_states(model, initial_states)
        names = self.get_state_names()
        sequence = self.prepare_input(model, inputs)
        step = ModelHelper(self.name, model.init_params, param_model=model)
        input_t, timestep = step.net.AddScopedExternalInputs("input_t", "timestep")
        previous = step.net.AddScopedExternalInputs(*(f"{name}_prev" for name in names))
        lengths = None if seq_lengths is None else ScopedBlobReference(seq_lengths)
        table = table_of(model)
        known = {info.name for info in table}
        states = self._apply(step, input_t, lengths, previous, timestep)
        # As in Caffe2, weight decay leaves the parameters inside the step alone.
        for info in table:
            if info.name not in known:
                table.retag(info.blob, remove=[ParameterTags.WEIGHT, ParameterTags.BIAS])
        step.net.AddExternalOutputs(*states)
        outputs = recurrent_net(
            model.net,
            step.net,
            [(input_t, sequence)],
            list(zip(previous, initial_states, strict=True)),
            dict(zip(previous, states, strict=True)),
            timestep,
            self.name,
            [2 * self.get_output_state_index()]
            if outputs_with_grads is None
            else outputs_with_grads,
            forward_only=self.forward_only,
        )
        return self._prepare_output_sequence(model, outputs), outputs

    def _first_states(
        self, model: ModelHelper, initial_states: Sequence[Blob] | None
    ) -> Sequence[Blob]:
        if initial_states is None:
            if self.initializer is None:
                raise BrewError("The cell has no initializer, so it needs initial_states.")
            with NameScope(self.name or ""):
                initial_states = self.initializer.create_states(model)
        names = self.get_state_names()
        if isinstance(initial_states, Blob) or len(initial_states) != len(names):
            raise BrewError(
                f"initial_states is {initial_states!r}, but expected one blob for each of {names}."
            )
        return initial_states

    def apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob,
    ) -> tuple[BlobReference, States]:
        """Add one step to `model` itself. Returns its output and the new states."""
        prepared = self.prepare_input(model, input_t)
        new_states = self._apply(model, prepared, seq_lengths, states, timestep)
        return self._prepare_output(model, new_states), new_states

    def _apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob,
        extra_inputs: Any = None,
    ) -> States:
        """`apply_override` inside the cell's name scope, on blobs from outside it."""
        lengths = None if seq_lengths is None else ScopedBlobReference(seq_lengths)
        input_t, timestep, *previous = map(ScopedBlobReference, [input_t, timestep, *states])
        with NameScope(self.name or ""):
            return self.apply_override(model, input_t, lengths, previous, timestep, extra_inputs)

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: Any = None,
    ) -> States:
        """Add one step's operators, and return the new states. Each is `(1, batch, units)`."""
        raise NotImplementedError

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        """Add the operators that turn the cell's input into the step's."""
        return input_blob

    def get_state_names(self) -> list[str]:
        """The names of the states, under the cell's own name."""
        return [self.scope(name) for name in self.get_state_names_override()]

    def get_state_names_override(self) -> Sequence[str]:
        """The names of the states."""
        raise NotImplementedError

    def get_output_state_index(self) -> int:
        """Which state is the cell's output."""
        return 0

    def get_output_dim(self) -> int:
        """The width of the cell's output."""
        raise NotImplementedError

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        return states[self.get_output_state_index()]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        return state_outputs[2 * self.get_output_state_index()]


class LearnedStates:
    """Makes a cell's first states parameters, called `initial_<name>_state`."""

    def __init__(self, hidden_size: int, names: Sequence[str]) -> None:
        self.hidden_size, self._names = hidden_size, names

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        return [
            constant_parameter(model, f"initial_{name}_state", self.hidden_size, 0, None)
            for name in self._names
        ]


class LayerCell(RNNCell):
    """A layer whose input enters through `i2h_w` and `i2h_b`, for all steps at once."""

    gate_count: ClassVar[int] = 1
    has_forget_gate: ClassVar[bool] = True
    state_names: ClassVar[Sequence[str]] = ("hidden",)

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
            initializer=initializer or LearnedStates(self.hidden_size, self.state_names), **kwargs
        )
        if forget_bias and not self.has_forget_gate:
            raise BrewError(
                f"forget_bias is {forget_bias}, but {type(self).__name__} has no forget gate."
            )
        self.gates_size = self.gate_count * self.hidden_size
        self.forget_bias, self.drop_states = float(forget_bias), drop_states
        self.memory_optimization = memory_optimization

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> BlobReference:
        return fc(model, input_blob, self.scope("i2h"), self.input_size, self.gates_size, axis=2)

    def get_state_names_override(self) -> list[str]:
        return [f"{name}_t" for name in self.state_names]

    def get_output_dim(self) -> int:
        return self.hidden_size

    def get_input_params(self) -> dict[str, str]:
        """The names of the parameters that act on the input."""
        return {"weights": self.scope("i2h_w"), "biases": self.scope("i2h_b")}

    def get_recurrent_params(self) -> dict[str, str]:
        """The names of the parameters that act on the hidden state."""
        return {"weights": self.scope("gates_t_w"), "biases": self.scope("gates_t_b")}

    def _unit(
        self,
        model: ModelHelper,
        op_type: str,
        inputs: States,
        seq_lengths: BlobReference | None,
        timestep: BlobReference,
        outputs: Sequence[str],
    ) -> Any:
        """Add the `LSTMUnit` or `GRUUnit` that ends a step."""
        return getattr(model.net, op_type)(
            [*inputs, *([] if seq_lengths is None else [seq_lengths]), timestep],
            outputs,
            forget_bias=self.forget_bias,
            drop_states=self.drop_states,
            sequence_lengths=seq_lengths is not None,
        )
