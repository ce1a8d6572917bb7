"""Cells that are made of other cells."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.scope import NameScope
from brew.helpers.activation import dropout
from brew.helpers.common import size
from brew.model.helper import ModelHelper
from brew.model.sharing import ParameterSharing
from brew.proto.caffe2_pb2 import TensorProto
from brew.rnn.cell import RNNCell, States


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
        # The top layer, and those below whose outputs residual connections carry up to it.
        lowest = len(self.cells) - 1
        while lowest and lowest in self.residual_output_layers:
            lowest -= 1
        self.output_connected_layers = list(range(lowest, len(self.cells)))
        if self.initializer is None and all(cell.initializer for cell in self.cells):
            self.initializer = MultiRNNCellInitializer(self.cells)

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
                        model.net.Sum([output, below], self.scope(f"residual_output_{depth}"))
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

    @property
    def output_indices(self) -> list[int]:
        """The positions of the states whose sum is the output."""
        firsts = [0, *itertools.accumulate(len(cell.get_state_names()) for cell in self.cells)]
        return [
            firsts[k] + self.cells[k].get_output_state_index() for k in self.output_connected_layers
        ]

    def get_output_state_index(self) -> int:
        return self.output_indices[-1]

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def _joined(self, model: ModelHelper, outputs: States, name: str) -> BlobReference:
        return outputs[0] if len(outputs) == 1 else model.net.Sum(outputs, self.scope(name))

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        layers = self._by_layer(states, 1)
        outputs = [
            self.cells[k]._prepare_output(model, layers[k]) for k in self.output_connected_layers
        ]
        return self._joined(model, outputs, "residual_output")

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        layers = self._by_layer(state_outputs, 2)
        outputs = [
            self.cells[k]._prepare_output_sequence(model, layers[k])
            for k in self.output_connected_layers
        ]
        return self._joined(model, outputs, "residual_output_sequence")


class MultiRNNCellInitializer:
    """Makes the first states of each of a stack's cells."""

    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self.cells = cells

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        states = []
        for depth, cell in enumerate(self.cells):
            with NameScope(f"layer_{depth}"), NameScope(cell.name or ""):
                states += cell.initializer.create_states(model)
        return states


class DropoutCell(RNNCell):
    """A cell whose output, but not its states, goes through dropout. `is_test` must be given."""

    def __init__(
        self,
        internal_cell: RNNCell,
        dropout_ratio: float | None = None,
        use_cudnn: bool = False,
        *,
        is_test: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if is_test is None:
            raise BrewError("DropoutCell needs is_test: False to train, or True to pass values on.")
        super().__init__(**kwargs)
        self.internal_cell, self.dropout_ratio = internal_cell, dropout_ratio
        self.use_cudnn, self.is_test = use_cudnn, is_test
        self._masks = 0

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        return self.internal_cell.prepare_input(model, input_blob)

    def _apply(self, *args: Any, **kwargs: Any) -> States:
        return self.internal_cell._apply(*args, **kwargs)

    def get_state_names(self) -> list[str]:
        return self.internal_cell.get_state_names()

    def get_output_state_index(self) -> int:
        return self.internal_cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.internal_cell.get_output_dim()

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        return self._dropped(model, self.internal_cell._prepare_output(model, states))

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        output = self.internal_cell._prepare_output_sequence(model, state_outputs)
        return self._dropped(model, output)

    def _dropped(self, model: ModelHelper, output: BlobReference) -> BlobReference:
        if not self.dropout_ratio or self.forward_only:
            return output
        name = f"{output}_with_dropout_mask{self._masks}"
        self._masks += 1
        with NameScope(self.name or ""):
            return dropout(
                model, output, name, self.use_cudnn, ratio=self.dropout_ratio, is_test=self.is_test
            )


class UnrolledCell(RNNCell):
    """Adds the operators of `cell` to the net once for each of exactly `T` steps.

    Step `t` lies in the name scope `timestep_<t>`, and all steps share their parameters.
    """

    def __init__(self, cell: RNNCell, T: int) -> None:
        super().__init__()
        self.cell, self.T = cell, size("T", T)

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Blob,
        seq_lengths: Blob | None = None,
        initial_states: Sequence[Blob] | None = None,
        outputs_with_grads: Iterable[int] | None = None,
    ) -> tuple[BlobReference, States]:
        first = self.cell._first_states(model, initial_states)
        states: States = [ScopedBlobReference(blob) for blob in first]
        lengths = None if seq_lengths is None else ScopedBlobReference(seq_lengths)
        sequence = self.cell.prepare_input(model, inputs)
        steps = [ScopedBlobReference(f"{sequence}_timestep_{t}") for t in range(self.T)]
        model.net.Split(sequence, steps, axis=0, split=[1] * self.T)
        history = []
        for t, input_t in enumerate(steps):
            with ParameterSharing({f"timestep_{t}": ""}), NameScope(f"timestep_{t}"):
                timestep = model.net.ConstantFill(
                    [], "timestep", value=t, shape=[1], dtype=TensorProto.INT32
                )
                states = self.cell._apply(model, input_t, lengths, states, timestep)
            history.append(states)
        outputs = []
        for values in zip(*history, strict=True):
            name = BlobReference(f"{values[0]}_concat".replace("timestep_0/", "", 1))
            outputs += [model.net.Concat(values, [name, name + "_info"], axis=0)[0], values[-1]]
        return self.cell._prepare_output_sequence(model, outputs), outputs
