"""A model's weights, from any of the kinds of file that people keep them in."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from brew.errors import FileFormatError
from brew.io.archive import is_archive, read_archive
from brew.io.pair import present, with_own_weights
from brew.io.predictor_file import check_parameters
from brew.ops.base.operator import CPU
from brew.ops.data.blob_records import read_blobs
from brew.proto.files import StrPath, read_net
from brew.proto.mistaken import MINIDB, PICKLE, SAFETENSORS, ZIP, kind_of_file, kind_of_zip
from brew.proto.pickles import read_pickled_arrays
from brew.proto.safetensors_file import read_safetensors
from brew.proto.stores import LMDB, MiniDB, Store
from brew.proto.tensors import Array
from brew.runtime.serving.trust import admit
from brew.runtime.store import Workspace

# The name scope of one device's copy of a model. Helpers' side outputs put a `_` before it.
DEVICE_SCOPE = re.compile(r"(?<![A-Za-z0-9])(?:gpu|cpu)_(\d+)/")


def store_at(path: Path) -> Store | None:
    """The database at `path`, if that is what it is."""
    if LMDB(path).exists():
        return LMDB(path)
    return MiniDB(path) if path.is_file() and kind_of_file(path) == MINIDB else None


def holds_weights(path: Path) -> bool:
    """Whether `path` is of a kind that `stored_weights` reads."""
    if store_at(path):
        return True
    return path.is_file() and (kind_of_file(path) in (PICKLE, SAFETENSORS) or is_archive(path))


def read_weights(path: StrPath, *, trusted: bool = False) -> dict[str, Array]:
    """The arrays in a file, by the names that they were stored under.

    Args:
        path: A safetensors file, a pickled dictionary, a minidb or LMDB from `Save`, a checkpoint
            from `brew.save_checkpoint`, or an init net.
        trusted: Let an init net run Python and open files.
    """
    if (weights := stored_weights(present(Path(path)))) is not None:
        return weights
    init, workspace = read_net(present(Path(path))), Workspace()
    workspace.blobs.update(with_own_weights(init, Path(path)))
    admit(init, {}, trusted=trusted, own_readers=list(workspace.blobs))
    workspace.run_once(init, CPU)
    return _arrays(workspace.blobs)


def stored_weights(path: Path) -> dict[str, Array] | None:
    """None if the file is of no kind that holds arrays by name, and so should be a net."""
    if store := store_at(path):
        blobs = {name: stored.blob for name, stored in read_blobs(store).items()}
        check_parameters(store, blobs)
        return _arrays(blobs)
    if path.is_dir():
        raise FileFormatError(f"{path} is a folder, but expected a file of weights or an LMDB.")
    if (kind := kind_of_file(path)) == PICKLE:
        return read_pickled_arrays(path)
    if kind == SAFETENSORS:
        return _arrays(read_safetensors(path))
    if kind == ZIP and not is_archive(path):
        raise FileFormatError(f"{path} holds no Caffe2 weights: it is {kind_of_zip(path)}.")
    return _arrays(read_archive(path).blobs) if kind == ZIP else None


def _arrays(blobs: dict[str, Any]) -> dict[str, Array]:
    return {
        name: _as_array(blob)
        for name, blob in blobs.items()
        if isinstance(blob, torch.Tensor | np.ndarray)
    }


def _as_array(blob: torch.Tensor | Array) -> Array:
    """Uncopied where that is possible, since nothing else holds these blobs."""
    if not isinstance(blob, torch.Tensor):
        return blob
    # numpy lacks bfloat16 and the 8-bit floats, and float32 holds every such value exactly.
    exotic = blob.is_floating_point() and blob.dtype not in (torch.float16, torch.float64)
    return (blob.float() if exotic else blob).contiguous().numpy(force=True)


def unscoped(name: str) -> str:
    return DEVICE_SCOPE.sub("", name)


def matched(weights: dict[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """The weights for `names`, whether or not either side is under `gpu_0/`."""

    def device_number(name: str) -> int:
        scope = DEVICE_SCOPE.search(name)
        return int(scope[1]) if scope else -1

    # Of several devices' copies, the first device's comes last and stays.
    plain = {unscoped(key): key for key in sorted(weights, key=device_number, reverse=True)}
    keys = {name: name if name in weights else plain.get(unscoped(name)) for name in names}
    return {name: weights[key] for name, key in keys.items() if key is not None}
