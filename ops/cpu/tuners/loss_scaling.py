"""The operators that half storage adds to a training step."""

import torch

from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import loss_scaling
from brew.ops.cpu.elementwise.copy import RUN, copy_bytes
from brew.ops.cpu.site import Site
from brew.ops.training.loss_scale import CheckOverflow, RestoreStateIf, SaveState, UpdateLossScale


@tunes("cpu", CheckOverflow)
def _check_overflow(op: CheckOverflow, site: Site) -> None:
    copy_bytes(site, 0, flag := site.write(0), 1)
    for at, grad in enumerate(site.inputs):
        job = loss_scaling.Check(site.read(at, site.layout(at)), grad.size, flag)
        site.run(loss_scaling.check, job, -(-grad.size // RUN), cycles=RUN / 4)


def _counts_in_32_bits(op: UpdateLossScale, scale: Spec, good_steps: Spec, _: Spec) -> bool:
    return good_steps.dtype == torch.int32


@tunes("cpu", UpdateLossScale, when=_counts_in_32_bits)
def _update_scale(op: UpdateLossScale, site: Site) -> None:
    addresses = site.update(0, 0), site.update(1, 1), site.read(2)
    job = loss_scaling.Scale(*addresses, op.interval, op.min_scale, op.max_scale)
    site.run(loss_scaling.update_scale, job)


@tunes("cpu", SaveState)
def _save(op: SaveState, site: Site) -> None:
    saved = site.write(0)
    for at, x in enumerate(site.inputs):
        copy_bytes(site, site.read(at), saved, x.nbytes)
        saved += x.nbytes


@tunes("cpu", RestoreStateIf)
def _restore(op: RestoreStateIf, site: Site) -> None:
    saved, states = site.read(1), [site.update(2 + at, at) for at in range(op.output_count)]
    site.run(loss_scaling.branch_by_flag, loss_scaling.Flag(site.read(0), site.branch_word()))
    with site.branch(1):
        for state, x in zip(states, site.outputs, strict=True):
            copy_bytes(site, saved, state, x.nbytes)
            saved += x.nbytes
