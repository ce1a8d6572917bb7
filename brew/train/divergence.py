"""Saying why a model's training has ceased to be finite, even once its weights have."""

from collections.abc import Mapping
from typing import Any

import torch

from brew.graph.net import definition_of, origins_of
from brew.helpers.common import expect_model
from brew.model.helper import ModelHelper, all_parameters
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import CPU
from brew.ops.base.reading import read_blob
from brew.plan.blobs import to_blob
from brew.runtime.current import current_workspace
from brew.runtime.not_finite import find_cause, flaw_of, holding, losses_of
from brew.runtime.randomness import process_stream
from brew.runtime.store import Workspace


def find_not_finite(model: ModelHelper) -> str | None:
    """Which operator or input gives a NaN or an infinity on the batch that is fed, and its line.

    It runs the net once more, one operator at a time, and changes nothing. Weights that an update
    has spoilt already are replaced by first values for that. None means that all is finite.
    """
    expect_model(model, "find_not_finite")
    return cause_on(model, {})


def cause_on(model: ModelHelper, batch: Mapping[str, Any]) -> str | None:
    """`batch` takes the place of what is fed."""
    net, origins = definition_of(model.net), origins_of(model.net)
    blobs = dict(current_workspace().blobs) | {n: to_blob(n, x, CPU) for n, x in batch.items()}
    access, parameters = net_access(net), {info.name for info in all_parameters(model)}
    for name in access.reads:
        read_blob(blobs, name)
    state = sorted(set(access.reads) & set(access.writes), key=lambda n: (n not in parameters, n))
    spoilt = [name for name in state if flaw_of(blobs[name])]
    if spoilt:
        first = Workspace()
        with process_stream.undisturbed():
            fills = [
                at
                for at, op in enumerate(definition_of(model.param_init_net).op)
                if "Fill" in op.type
            ]
            first.blobs.update({name: blobs[name] for name in access.reads})
            first.run_once(model.param_init_net.Clone("first", op_id_mask=fills))
        before = holding(spoilt[0], flaw_of(blobs[spoilt[0]]))
        for name in spoilt:
            fresh = first.blobs[name].to(blobs[name].device)
            blobs[name] = torch.where(blobs[name].isfinite(), blobs[name], fresh)
    cause = find_cause(net, origins, blobs, losses_of(net))
    if not spoilt:
        return cause.message if cause else None
    if cause is None or cause.source in spoilt:
        return (
            f"{before} since an earlier run. With finite weights this batch gives no such value, "
            "so another batch did, or the learning rate is too high."
        )
    return f"{before} since an earlier run. With finite weights, this happens. {cause.message}"
