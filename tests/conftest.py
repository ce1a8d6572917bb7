import gc
import os
import signal

import pytest

import brew
from brew import workspace

# Triton reads this as it is imported, which nothing above does.
os.environ["TRITON_INTERPRET"] = "1"
# A job that was started in the background ignores Ctrl-C, and so would every child of the tests.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def fresh_workspace():
    workspace.ResetWorkspace(".")
    brew.seed(0)


@pytest.fixture(params=["interpreter", "plan"])
def interpret(request):
    """Runs a test once on each executor."""
    return request.param == "interpreter"


def pytest_collection_finish():
    # Every full collection would otherwise go through all the cases and all of torch.
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()
