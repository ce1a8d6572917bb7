"""The -1 of a dropped point never stands for the last voxel, however it is passed on."""

import numpy as np
import pytest

import brew
from brew import core
from tests.support.common import run


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda net, sites: net.Copy(sites),
        lambda net, sites: net.Cast(sites, to=core.DataType.INT64),
        lambda net, sites: net.Slice(net.FlattenToVec(sites), starts=[1], ends=[2]),
    ],
)
def test_gather_refuses_it(passed_on, interpret):
    model = brew.ModelHelper()
    voxels = brew.voxelize(model, "points", "points", "v", (4, 4), 1.0, drop_outside=True)
    model.net.Gather([voxels.features, passed_on(model.net, "v_site_of_point")], "y")
    with pytest.raises(brew.OperatorError, match="devoxelize"):
        run(model.net, {"points": np.float32([[1, 1], [99, 1]])}, interpret=interpret)
