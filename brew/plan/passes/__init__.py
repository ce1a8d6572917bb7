"""Passes over a program whose shapes are known, the same for every device.

Each edits the program in place. Those that fuse ask only whether the device has a kernel for the
operator that they would make.
"""

from brew.plan.passes.affine import fold_batch_norms
from brew.plan.passes.attention import fuse_attention
from brew.plan.passes.constants import fold_constants
from brew.plan.passes.copies import skip_copies
from brew.plan.passes.dead_code import remove_dead_code
from brew.plan.passes.editing import HasKernel
from brew.plan.passes.losses import fuse_softmax_losses
from brew.plan.passes.pool_masks import keep_pool_masks
from brew.plan.passes.recurrences import fuse_recurrences
from brew.plan.passes.regions import fuse_regions
from brew.plan.passes.relu_gradients import fuse_batch_norm_gradients, fuse_relu_gradients
from brew.plan.passes.tails import fuse_activations, fuse_residuals, split_activations
from brew.plan.passes.unrolling import unroll_recurrences
from brew.plan.passes.updates import fuse_updates
from brew.plan.passes.widening import widen_halves, widen_recurrences
from brew.plan.program import Program

__all__ = ["apply_passes"]

_ROUNDS = (
    (fuse_recurrences, widen_recurrences, unroll_recurrences, keep_pool_masks, split_activations),
    (fuse_attention, fold_batch_norms, fuse_softmax_losses, fuse_updates),
    (fuse_residuals, fuse_activations, fuse_batch_norm_gradients, fuse_relu_gradients),
    (widen_halves,),
    (fuse_regions,),
)
_WIDENING = (widen_recurrences, widen_halves)


def apply_passes(program: Program, has_kernel: HasKernel, *, widens: bool = False) -> None:
    """`widens` is for a device on which only regions load and store half types."""
    remove_dead_code(program)
    fold_constants(program)
    skip_copies(program)
    # What only a folded operator read.
    remove_dead_code(program)
    for passes in _ROUNDS:
        before = program.nodes.copy()
        for apply_pass in passes:
            if widens or apply_pass not in _WIDENING:
                apply_pass(program, has_kernel)
        # A value that only dead code reads would stand in the way of a fusion.
        if program.nodes != before:
            remove_dead_code(program)
