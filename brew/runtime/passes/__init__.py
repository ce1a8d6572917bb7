"""Passes over a program whose shapes are known. Each is a function that edits it in place."""

from brew.runtime.passes.dead_code import remove_dead_code
from brew.runtime.passes.pool_masks import keep_pool_masks

__all__: list[str] = []

PASSES = (remove_dead_code, keep_pool_masks, remove_dead_code)
