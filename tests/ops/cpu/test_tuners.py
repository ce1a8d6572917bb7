"""Kernels attach by exact class, so a class that is forgotten would quietly run slowly."""

import numpy as np
import torch

from brew import core, ops, workspace
from brew.ops.base import operator
from brew.ops.base.tuning import _TUNERS
from brew.ops.nn.pool import MaxPool
from tests.support.common import randn, run


def family_of(kind):
    return {kind}.union(*map(family_of, kind.__subclasses__()))


def test_the_subclasses_of_a_tuned_operator_have_tuners_too():
    tuned = {kind for device, kind in _TUNERS if device == "cpu"}
    heirs = set().union(*map(family_of, tuned))
    own = {kind for kind in heirs if kind.__module__.startswith("brew.")}
    assert len(own) > 100 and own <= tuned


def test_a_users_subclass_runs_its_own_code_and_not_its_parents_kernel(monkeypatch):
    monkeypatch.setattr(operator, "_REGISTRY", dict(operator._REGISTRY))

    @ops.register("X -> Y")
    class MinPool(MaxPool):
        def run(self, x):
            return -super().run(-x)

    net, x = core.Net("subclass"), randn(2, 3, 4, 4)
    net.MinPool("x", "y", kernel=2, stride=2)
    run(net, {"x": x})
    want = -torch.max_pool2d(torch.from_numpy(-x), 2).numpy()
    np.testing.assert_array_equal(workspace.FetchBlob("y"), want)
