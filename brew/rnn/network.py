"""Wrapping a step net into a `RecurrentNetwork` operator."""

from collections.abc import Iterable, Mapping, Sequence

from brew.autodiff.walk import differentiate_nested
from brew.errors import BrewError, did_you_mean
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference, blob_name
from brew.graph.net import Net, definition_of, origins_of
from brew.ops.base.nesting import net_access
from brew.ops.nested.recurrent import RecurrentNetwork
from brew.proto.caffe2_pb2 import NetDef, OperatorDef


def recurrent_net(
    net: Net,
    cell_net: Net,
    inputs: Sequence[tuple[Blob, Blob]],
    initial_cell_inputs: Sequence[tuple[Blob, Blob]],
    links: Mapping[Blob, Blob],
    timestep: Blob | None = None,
    scope: str | None = None,
    outputs_with_grads: Iterable[int] = (0,),
    recompute_blobs_on_backward: Iterable[Blob] | None = None,
    forward_only: bool = False,
) -> tuple[BlobReference, ...]:
    """Append to `net` an operator that runs `cell_net` once per time step.

    Args:
        net: The net to add to.
        cell_net: One step. Blobs that it reads and that are not listed below come from `net`.
        inputs: One pair: the step's input, and the `(time, batch, features)` blob it is cut from.
        initial_cell_inputs: For each state, its blob in the step and its first value in `net`.
        links: From each state's blob to the blob in which the step leaves its next value.
        timestep: The step's blob that holds the number of the step.
        scope: A prefix for the operator's own blobs.
        outputs_with_grads: Recorded for Caffe2's sake. Every output that a loss uses counts.
        recompute_blobs_on_backward: Accepted for Caffe2's sake.
        forward_only: Leave the backward step net out until gradients are asked for.

    Returns:
        For each state, its values after every step and after the last.
    """
    if len(inputs) != 1:
        raise BrewError(f"recurrent_net takes one input sequence, not {len(inputs)}. Concat them.")
    scope = scope or net.NextName("recurrent")
    step = NetDef()
    step.CopyFrom(definition_of(cell_net))
    step_input, sequence = blob_name(inputs[0][0]), ScopedBlobReference(inputs[0][1])
    clock = "timestep" if timestep is None else blob_name(timestep)
    previous = [blob_name(blob) for blob, _ in initial_cell_inputs]
    following = _next_values(step, previous, {blob_name(k): blob_name(v) for k, v in links.items()})
    own = {step_input, clock, *previous}
    references = [BlobReference(name) for name in net_access(step).reads if name not in own]
    histories = [f"{scope}/{name}_states" for name in previous]
    outputs = [BlobReference(f"{name}_{part}") for name in following for part in ("all", "last")]
    twice = [history for history in histories for _ in range(2)]
    results = net.RecurrentNetwork(
        [sequence, *(first for _, first in initial_cell_inputs), *references],
        [*outputs, f"{scope}/step_workspaces"],
        step_net=step,
        timestep=clock,
        recurrent_states=histories,
        initial_recurrent_state_ids=range(1, len(histories) + 1),
        link_internal=[
            *(name for pair in zip(previous, following, strict=True) for name in pair),
            step_input,
        ],
        link_external=[*twice, str(sequence)],
        link_offset=[0, 1] * len(histories) + [0],
        alias_src=twice,
        alias_dst=map(str, outputs),
        alias_offset=[1, -1] * len(histories),
        outputs_with_grads=None if forward_only else outputs_with_grads,
    )
    origins = origins_of(net)
    origins.absorb(origins_of(cell_net))
    if not forward_only:
        operator = RecurrentNetwork(definition_of(net).op[-1])
        operator.add_backward_net(lambda inner, seeds: differentiate_nested(inner, seeds, origins))
    return results[:-1]


def _next_values(step: NetDef, previous: Sequence[str], links: Mapping[str, str]) -> list[str]:
    written = net_access(step).writes
    if not previous:
        raise BrewError("recurrent_net needs at least one state in initial_cell_inputs.")
    for name in previous:
        if name not in links:
            raise BrewError(
                f"links has no next value for the state {name!r}.{did_you_mean(name, links)}"
            )
        if links[name] not in written:
            raise BrewError(
                f"The step net never writes {links[name]!r}.{did_you_mean(links[name], written)}"
            )
    return [links[name] for name in previous]


def set_rnn_executor_config(
    rnn_op: OperatorDef, num_threads: int | None = None, max_cuda_streams: int | None = None
) -> None:
    """Accepted for Caffe2's sake. A step's operators run in turn, each on torch's threads."""
