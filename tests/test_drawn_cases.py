"""The first few calls of the differential run, with the results that Caffe2 gave."""

import pytest
from differential.compare import compare
from support import cases


@pytest.mark.parametrize("case", cases("drawn/*"), ids=repr)
def test_agrees_with_caffe2(case):
    compare(case)
