"""Refusing to read, in place of a part that a batch lacks, what an earlier batch left behind."""

from collections.abc import Collection, Iterable

import torch

from brew.errors import BlobError
from brew.runtime.current import current_workspace


def refuse_leftovers(kind: str, reads: Iterable[str], fed: Collection[str]) -> None:
    """`reads` are the blobs that are about to be read from the workspace, beside those `fed`."""
    for name in reads:
        if name not in fed and _is_leftover(name, fed):
            raise BlobError(
                f"A {kind} batch has only {list(fed)}, but the net also reads {name!r}, which "
                "still holds that part of an earlier training batch. Add it to the batch, or feed "
                "a value that holds for all batches with workspace.FeedBlob."
            )


def _is_leftover(name: str, fed: Collection[str]) -> bool:
    sources = current_workspace().sources
    if name not in sources or sources[name].batch:
        return name in sources
    # A loop of the script's own fed it together with another part, and as long, and then ran.
    return sources.is_fed(name) and any(
        sources.is_fed(other)
        and sources[name].runs == sources[other].runs < sources.runs
        and _length(name) == _length(other) > 1
        for other in fed
    )


def holds_examples(name: str) -> bool:
    """One number may be a setting, which a batch changes now and then."""
    blob = current_workspace().blobs.get(name)
    return not isinstance(blob, torch.Tensor) or blob.numel() > 1


def _length(name: str) -> int:
    return next(iter(getattr(current_workspace().blobs.get(name), "shape", ())), 0)
