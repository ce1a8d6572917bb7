import os

import pytest

import brew
from brew import workspace

# Triton reads this as it is imported, which nothing above does.
os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def fresh_workspace():
    workspace.ResetWorkspace(".")
    brew.seed(0)


@pytest.fixture(params=["interpreter", "plan"])
def interpret(request):
    """Runs a test once on each executor."""
    return request.param == "interpreter"
