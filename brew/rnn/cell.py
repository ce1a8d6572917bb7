"""What a recurrent cell is, and stacks of cells."""

from collections.abc import Iterable, Sequence
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.scope import NameScope
from brew.helpers.common import constant_parameter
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


class MultiRNNCell(RNNCell):
    """A stack of cells, each under the name `layer_<k>` and fed by the one below.

    The layers numbered in `residual_output_layers` add their input to their output.
    """

    def __init__(
        self,
        cells: Sequence[RNNCell],
        residual_output_layers: Iterable[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not cells:
            raise BrewError("MultiRNNCell needs at least one cell.")
        self.cells = list(cells)
        self.residual_output_layers = list(residual_output_layers or ())
        if self.initializer is None and all(cell.initializer for cell in self.cells):
            self.initializer = _StackedStates(self.cells)

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        input_blob = ScopedBlobReference(input_blob)
        with NameScope(self.name or ""):
            return self.cells[0].prepare_input(model, input_blob)

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: Any = None,
    ) -> States:
        new_states: list[BlobReference] = []
        below = input_t
        for depth, (cell, own) in enumerate(
            zip(self.cells, self._by_layer(states, 1), strict=True)
        ):
            with NameScope(f"layer_{depth}"):
                prepared = cell.prepare_input(model, below) if depth else below
                updated = cell._apply(
                    model, prepared, seq_lengths, own, timestep, None if depth else extra_inputs
                )
                new_states += updated
                if depth < len(self.cells) - 1:
                    output = cell._prepare_output(model, updated)
                    residual = depth and depth in self.residual_output_layers
                    below = (
                        model.net.Sum([output, below], f"residual_output_{depth}")
                        if residual
                        else output
                    )
        return new_states

    def _by_layer(self, blobs: States, per_state: int) -> list[States]:
        layers, start = [], 0
        for cell in self.cells:
            count = per_state * len(cell.get_state_names())
            layers.append(blobs[start : start + count])
            start += count
        return layers

    def get_state_names_override(self) -> list[str]:
        return [
            f"layer_{depth}/{name}"
            for depth, cell in enumerate(self.cells)
            for name in cell.get_state_names()
        ]

    def get_output_state_index(self) -> int:
        below = sum(len(cell.get_state_names()) for cell in self.cells[:-1])
        return below + self.cells[-1].get_output_state_index()

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def _contributing(self) -> range:
        """The top layer, and those below whose outputs residual connections carry up to it."""
        lowest = len(self.cells) - 1
        while lowest and lowest in self.residual_output_layers:
            lowest -= 1
        return range(lowest, len(self.cells))

    def _joined(self, model: ModelHelper, outputs: States, name: str) -> BlobReference:
        return outputs[0] if len(outputs) == 1 else model.net.Sum(outputs, self.scope(name))

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        layers = self._by_layer(states, 1)
        outputs = [self.cells[k]._prepare_output(model, layers[k]) for k in self._contributing()]
        return self._joined(model, outputs, "residual_output")

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        layers = self._by_layer(state_outputs, 2)
        outputs = [
            self.cells[k]._prepare_output_sequence(model, layers[k]) for k in self._contributing()
        ]
        return self._joined(model, outputs, "residual_output_sequence")


class _StackedStates:
    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self._cells = cells

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        states = []
        for depth, cell in enumerate(self._cells):
            with NameScope(f"layer_{depth}"), NameScope(cell.name or ""):
                states += cell.initializer.create_states(model)
        return states
