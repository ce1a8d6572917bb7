"""Passes over a program whose shapes are known. Each is a function that edits it in place."""

from brew.plan.passes.affine import fold_batch_norms
from brew.plan.passes.constants import fold_constants
from brew.plan.passes.dead_code import remove_dead_code
from brew.plan.passes.losses import fuse_softmax_losses
from brew.plan.passes.pool_masks import keep_pool_masks
from brew.plan.passes.recurrences import fuse_recurrences
from brew.plan.passes.tails import fuse_activations, fuse_batch_norm_gradients, fuse_residuals
from brew.plan.passes.updates import fuse_updates

__all__: list[str] = []

# A value that only dead code reads would stand in the way of a fusion.
PASSES = (
    remove_dead_code,
    fold_constants,
    fuse_recurrences,
    keep_pool_masks,
    remove_dead_code,
    fold_batch_norms,
    fuse_softmax_losses,
    fuse_updates,
    remove_dead_code,
    fuse_residuals,
    fuse_activations,
    fuse_batch_norm_gradients,
    remove_dead_code,
)
