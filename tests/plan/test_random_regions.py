"""Seeded random nets of the operators that regions are made of, in place and with any `keep`."""

import numpy as np
import pytest

from tests.support.common import assert_plan_matches_interpreter
from tests.support.regions import random_net


@pytest.mark.parametrize("seed", range(60))
def test_plan_matches_interpreter(seed):
    net, blobs, keep = random_net(np.random.default_rng(seed))
    assert_plan_matches_interpreter(net, blobs, runs=2, keep=keep)
