"""A base class for tests of operators and nets."""

import tempfile
import unittest
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from brew import workspace
from brew.graph.blob import Blob
from brew.graph.net import Net, definition_of
from brew.proto.tensors import Array

__all__ = ["TestCase", "numOps", "randBlob", "randBlobFloat32", "randBlobsFloat32", "rand_array"]


def rand_array(*dims: int) -> Array:
    """float32 values between -0.5 and 0.5, from numpy's global generator."""
    return np.asarray(np.random.rand(*dims) - 0.5, np.float32)


def randBlob(name: Blob, type: Any, *dims: int, offset: float = 0.0) -> None:
    """Feed values between `offset` and `offset + 1`."""
    workspace.FeedBlob(name, np.asarray(np.random.rand(*dims) + offset, type))


def randBlobFloat32(name: Blob, *dims: int, offset: float = 0.0) -> None:
    """`randBlob` in float32."""
    randBlob(name, np.float32, *dims, offset=offset)


def randBlobsFloat32(names: Iterable[Blob], *dims: int, offset: float = 0.0) -> None:
    """`randBlobFloat32` for several blobs."""
    for name in names:
        randBlobFloat32(name, *dims, offset=offset)


def numOps(net: Net) -> int:
    """How many operators a net has."""
    return len(definition_of(net).op)


class TestCase(unittest.TestCase):
    """Each test starts with an empty current workspace, and another in `self.ws`."""

    def setUp(self) -> None:
        self.ws = workspace.C.Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()

    def make_tempdir(self) -> Path:
        """A folder that is removed when the test ends."""
        return Path(self.enterContext(tempfile.TemporaryDirectory()))
