"""A net's own list of the blobs that will not be fetched, which does what `keep=` does."""

from collections.abc import Collection, Iterable

from brew.proto.arguments import listed_strings, set_arguments
from brew.proto.caffe2_pb2 import NetDef

_ARGUMENT = "unfetched_blobs"


def give_up(net: NetDef, names: Iterable[str]) -> None:
    """Add to the list. Caffe2 passes over the argument that holds it."""
    listed = dict.fromkeys([*listed_strings(net, _ARGUMENT), *names])
    set_arguments(net, **{_ARGUMENT: list(listed) or None})


def kept_of(net: NetDef, results: Collection[str]) -> set[str] | None:
    """Those of `results` that may be fetched, or None if the net has no such list."""
    listed = listed_strings(net, _ARGUMENT)
    return set(results).difference(listed) if listed else None
