"""Reading a blob by name, from among those that may have no value."""

from typing import Any, NamedTuple

from brew.errors import BlobError, did_you_mean
from brew.ops.base.operator import Blobs


class Unavailable(NamedTuple):
    """Stands in a blob's place when there is no current value, so a stale one is never used."""

    reason: str
    # Whether `workspace.Blobs` has its name, as of one that is yet to get a value.
    is_listed: bool = True


def read_blob(blobs: Blobs, name: str) -> Any:
    blob = blobs.get(name)
    if blob is None:
        hint = did_you_mean(name, blobs) or next(
            (
                f" Did you mean {n!r}?"
                for n in list(blobs)
                if n.endswith(f"/{name}") or name.endswith(f"/{n}")
            ),
            "",
        )
        raise BlobError(
            f"blob {name!r} is not in the workspace: nothing has fed or computed it.{hint} "
            "Data goes in with workspace.FeedBlob, and parameters are made by "
            "workspace.RunNetOnce(model.param_init_net)."
        )
    if isinstance(blob, Unavailable):
        raise BlobError(f"blob {name!r} {blob.reason}")
    return blob
