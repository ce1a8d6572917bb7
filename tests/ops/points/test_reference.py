"""Sparse operators against results recorded from Paddle, spconv and Open3D."""

import pytest

from tests.support.common import cases
from tests.support.sparse import check_recorded_case

CASES = cases("sparse/*")


def test_all_cases_are_here():
    assert len(CASES) == 87


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_recorded_case(case, interpret):
    check_recorded_case(case, interpret=interpret)
