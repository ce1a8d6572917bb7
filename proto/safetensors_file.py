"""Tensors by name in a safetensors file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brew.errors import BlobError, FileFormatError, optional_module
from brew.proto.files import StrPath, replacing


def read_safetensors(path: Path) -> dict[str, Tensor]:
    library = optional_module("safetensors", extra="safetensors")
    try:
        with library.safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except library.SafetensorError as error:
        raise FileFormatError(
            f"{path} is a damaged or cut-short safetensors file: {error}"
        ) from None


def write_safetensors(path: StrPath, blobs: Mapping[str, Any]) -> None:
    library = optional_module("safetensors.torch", extra="safetensors")
    if others := [name for name, blob in blobs.items() if not isinstance(blob, Tensor)]:
        raise BlobError(f"safetensors holds only tensors of numbers, which {others} are not.")
    if "__metadata__" in blobs:
        raise BlobError("safetensors keeps the name '__metadata__' for itself: rename that blob.")
    tensors = {
        name: blob.to("cpu", memory_format=torch.contiguous_format).contiguous()
        for name, blob in blobs.items()
    }
    with replacing(path) as file:
        file.write(library.save(tensors, metadata={"format": "pt"}))
