"""The first few calls of the differential run, with the results that Caffe2 gave."""

import pytest

from tests.differential.compare import compare
from tests.support.common import cases


@pytest.mark.parametrize("case", cases("drawn/*"), ids=repr)
def test_agrees_with_caffe2(case):
    compare(case)
