"""Running a causal model a few positions at a time, on the keys and values of earlier calls."""

from collections.abc import Collection
from typing import Any

import torch

from brew.errors import BlobError, BrewError
from brew.graph.blob import Blob, BlobReference, blob_name
from brew.graph.cutting import in_test_mode, pruned
from brew.graph.net import Net, definition_of, origins_of
from brew.graph.scope import EmptyDeviceScope, EmptyNameScope
from brew.helpers.attention import HEADS, KEY_POSITIONS, PADDING, POSITIONS
from brew.helpers.common import expect_model, size
from brew.importing.ownership import claim_weights
from brew.model.helper import ModelHelper
from brew.ops.base.operator import CPU, Blobs
from brew.ops.standard.checks import declared_inputs
from brew.plan.blobs import from_blob, to_blob
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.tensors import Array
from brew.runtime.current import current_workspace
from brew.runtime.declared import DeclaredInputs
from brew.runtime.executor import Executor

_START = BlobReference("decoder/start")
_TIME_AXES = {HEADS: 2, PADDING: 3}
# How many positions the first call tries both ways.
_TRIED = 4


class Decoder:
    """Samples from a model with causal `brew.attention`, so that a token costs one position.

    `decoder(tokens)` takes the next positions of `(batch, time)` and returns `output` for them,
    as the model in test mode would at the end of the whole sequence. Further inputs go by name.

    Args:
        model: A model with declared inputs, whose weights are in the workspace.
        output: The blob to return.
        capacity: The most positions between one `reset` and the next.
        input: The sequence that grows: by default the first of `model.inputs`.

    Attributes:
        position: How many positions it has seen.
    """

    def __init__(
        self, model: ModelHelper, output: Blob, capacity: int, input: Blob | None = None
    ) -> None:
        expect_model(model, "Decoder")
        self._model, self._output = model, blob_name(output)
        self.capacity, whole = size("capacity", capacity), in_test_mode(definition_of(model.net))
        declared, self._reads = (
            declared_inputs(whole),
            pruned(whole, [], [self._output]).external_input,
        )
        self._inputs = [name for name in declared if name in self._reads]
        self._first = next(iter(self._inputs), "") if input is None else blob_name(input)
        time = declared[self._first].varying_axes().get(1) if self._first in self._inputs else None
        if time is None:
            raise BrewError(
                "A Decoder needs an input whose second size has a name, as in "
                "model.input('tokens', ['batch', 'time'], 'int64')."
            )
        self._growing = [n for n in self._inputs if declared[n].varying_axes().get(1) == time]
        self._declared = DeclaredInputs(whole, origins_of(model.net), self._inputs)
        self._whole = pruned(whole, self._inputs, [self._output])
        self._whole.device_option.CopyFrom(whole.device_option)
        self._stepwise, self._caches = _remembering(self._whole, self._growing, self.capacity)
        self._executor, self._is_tried = self._executor_of(self._stepwise, planned=True), False
        self.reset()

    def reset(self) -> None:
        """Begin new sequences. Call it after the weights have changed, too."""
        self.position, self._blobs = 0, self._empty_caches()

    def __call__(self, sequence: Any, /, **others: Any) -> Array:
        if (given := others | {self._first: sequence}).keys() != set(self._inputs):
            raise BlobError(f"The decoder takes {self._inputs}, but was given {list(given)}.")
        fed = {name: to_blob(name, x, CPU) for name, x in given.items()}
        self._declared.check(fed)
        if not 0 < (count := fed[self._first].shape[1]) <= self.capacity - self.position:
            raise BrewError(
                f"The decoder has seen {self.position} of at most {self.capacity} positions, and "
                f"cannot take {count} more. Call reset(), and pass it the last ones again."
            )
        claim_weights(self._model)
        fed |= {name: current_workspace().read(name) for name in self._reads if name not in fed}
        if not self._is_tried:
            self._try_both_ways(fed)
            self._is_tried = True
        self._blobs |= fed | {str(_START): torch.tensor([self.position])}
        self._executor.run(self._blobs)
        self.position += count
        return from_blob(self._output, self._blobs[self._output])

    def _empty_caches(self) -> Blobs:
        return {name: torch.empty(0) for name in self._caches}

    def _executor_of(self, net: NetDef, planned: bool) -> Executor:
        return Executor(net, origins_of(self._model.net), {}, keep=[self._output], planned=planned)

    def _try_both_ways(self, fed: Blobs) -> None:
        """Any other operator that mixes or counts positions would give a wrong result."""
        count = min(_TRIED, self.capacity)
        trial = {n: fed[n][:, -1:].repeat_interleave(count, 1) for n in self._growing}
        x = trial[self._first]
        pattern = torch.arange(x.numel()).reshape(x.shape)
        trial[self._first] = pattern.sin().to(x) if x.is_floating_point() else (pattern % 2).to(x)
        self._executor_of(self._whole, planned=False).run(whole := fed | trial)
        executor, blobs = (
            self._executor_of(self._stepwise, planned=False),
            fed | self._empty_caches(),
        )
        for at in range(count):
            blobs |= {name: each[:, at : at + 1] for name, each in trial.items()}
            blobs[str(_START)] = torch.tensor([at])
            executor.run(blobs)
        got, want = blobs[self._output].double(), whole[self._output].double()
        want = want if want.shape == got.shape else want[:, -1:]
        if want.shape != got.shape or (got - want).abs().max() > 1e-3 * want.abs().max():
            raise BrewError(
                f"{self._output!r} differs when the model is run one position at a time. Only "
                "brew.attention with causal=True may mix positions, and only brew.positions may "
                "count them."
            )


def _remembering(
    whole: NetDef, growing: Collection[str], capacity: int
) -> tuple[NetDef, list[str]]:
    """The net with positions that go on from `_START`, and the names of its caches."""
    net, follows, caches = Net(f"{whole.name}_decoder"), set(growing), []
    net.Proto().device_option.CopyFrom(whole.device_option)
    with EmptyNameScope(), EmptyDeviceScope():
        for at, op in enumerate(whole.op):
            net.extend_ops([op])
            if follows.isdisjoint(op.input):
                follows.difference_update(op.output)
                continue
            follows.update(op.output)
            y, place = op.output[0], {"device_option": op.device_option}
            if op.name == POSITIONS:
                net.Add([y, _START], y, **place)
            elif op.name == KEY_POSITIONS:
                # The places that are not filled yet lie in the future, which is masked.
                net.Range(net.ConstantFill([], shape=[1], value=capacity), y, **place)
            elif op.name in _TIME_AXES:
                caches.append(cache := f"decoder/cache_{at}")
                axis = _TIME_AXES[op.name]
                net.Remember([cache, y, _START], cache, axis=axis, capacity=capacity, **place)
                net.Copy(cache, y, **place)
    return definition_of(net), caches
