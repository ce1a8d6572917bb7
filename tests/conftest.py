import pytest

import brew
from brew import workspace


@pytest.fixture(autouse=True)
def fresh_workspace():
    workspace.ResetWorkspace(".")
    brew.seed(0)


@pytest.fixture(params=["interpreter", "plan"])
def interpret(request):
    """Runs a test once on each executor."""
    return request.param == "interpreter"
