"""A reshaped value stays where it lies, in exactly the cases in which torch can view it."""

import itertools

import pytest
import torch

from brew.ops.base.layout import reshaped_layout, strides_of

SHAPES = [s for rank in (1, 2, 3, 4) for s in itertools.product((1, 2, 3, 4, 6), repeat=rank)]


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 4, 6), (2, 1, 6, 2), (2, 2, 2, 3), (6, 6)])
def test_reshaped_layouts_are_torchs_views(shape):
    memory = torch.arange(torch.Size(shape).numel())
    new_shapes = [each for each in SHAPES if torch.Size(each).numel() == len(memory)]
    for layout, new in itertools.product(itertools.permutations(range(len(shape))), new_shapes):
        old = memory.as_strided(shape, strides_of(shape, layout))
        want, found = old.reshape(new), reshaped_layout(shape, layout, new)
        assert bool(found) == (want.data_ptr() == old.data_ptr() and not old.is_contiguous())
        if found:
            assert torch.equal(memory.as_strided(new, strides_of(new, found)), want)
