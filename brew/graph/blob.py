"""References to blobs."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from brew.graph.scope import SEPARATOR, ScopedName
from brew.graph.shaped.arithmetic import NAMES_COMPARED, Operand, UnknownShape

if TYPE_CHECKING:
    from brew.graph.net import Net


class BlobReference(Operand):
    """A blob's full name. Unlike a string, it is not changed by name scopes.

    It equals its name and hashes like it, so either works as a dictionary key.
    `blob.Relu([], "y")` adds an operator that reads the blob to the blob's own net, and so do
    arithmetic and slicing. Adding a string makes another name.
    """

    def __init__(self, name: "Blob | bytes", net: "Net | None" = None) -> None:
        self._name = blob_name(name)
        # Under Caffe2's name, which scripts read.
        self._from_net = net

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bytes):
            return self._name.encode() == other
        return isinstance(other, str | BlobReference) and self._name == str(other)

    def __lt__(self, other: Any) -> Any:
        return self._name < str(other) if isinstance(other, Blob) else self._below(other)

    def __gt__(self, other: Any) -> Any:
        return self._name > str(other) if isinstance(other, Blob) else self._above(other)

    def __add__(self, other: Any) -> "BlobReference":
        if isinstance(other, str):
            return BlobReference(self._name + other, self._from_net)
        return self._plus(other)

    def __radd__(self, other: Any) -> "BlobReference":
        if isinstance(other, str):
            return BlobReference(other + self._name, self._from_net)
        return self._plus_reflected(other)

    def Net(self) -> "Net | None":
        """The net that made this reference."""
        return self._from_net

    def GetNameScope(self) -> str:
        """The name up to and including its last `/`."""
        return self._name[: self._name.rfind(SEPARATOR) + 1]

    def GetUnscopedName(self) -> str:
        """The name after its last `/`."""
        return self._name.removeprefix(self.GetNameScope())

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type in ("shape", "dtype"):
            raise UnknownShape.of(self)
        if op_type.startswith("_") or self._from_net is None:
            raise AttributeError(
                f"This blob reference has no net to add an operator {op_type!r} to."
            )
        add = getattr(self._from_net, op_type)
        return lambda inputs=(), *args, **kwargs: add([self, *blob_list(inputs)], *args, **kwargs)


Blob = str | BlobReference
BlobOrBlobs = Blob | Iterable[Blob]


class GradientSlice(NamedTuple):
    """A sparse gradient: the rows `values`, which belong at `indices`."""

    indices: BlobReference
    values: BlobReference


def gradient_values(grad: BlobReference | GradientSlice) -> BlobReference:
    """The blob that holds a gradient's numbers."""
    return grad.values if isinstance(grad, GradientSlice) else grad


def blob_name(blob: Blob | bytes) -> str:
    if isinstance(blob, str | BlobReference):
        return str(blob)
    if isinstance(blob, bytes):
        return blob.decode()
    if isinstance(blob, list) and len(blob) == 1 and isinstance(blob[0], BlobReference):
        # As `AddScopedExternalInputs` gives one blob.
        return str(blob[0])
    hint = ""
    if hasattr(blob, "spatial_shape"):
        hint = " Pass its features, and make a new SparseBlob of the result."
    elif isinstance(blob, tuple):
        hint = " An operator with several outputs returns a tuple: pick one of them."
    elif isinstance(blob, bool):
        hint = NAMES_COMPARED
    elif hasattr(blob, "shape"):
        hint = " Give the data a name, and pass the array to workspace.FeedBlob."
    raise TypeError(f"Expected a blob's name or a BlobReference, not {type(blob).__name__}.{hint}")


def ScopedBlobReference(name: Blob | bytes, net: "Net | None" = None) -> BlobReference:
    """A reference to `name` inside the current name scope. A reference stays as it is."""
    if isinstance(name, BlobReference):
        return name
    text = blob_name(name)
    return name[0] if isinstance(name, list) else BlobReference(ScopedName(text), net)


def one_or_more(blobs: Any) -> list[Any]:
    several = isinstance(blobs, Iterable) and not isinstance(blobs, str | bytes)
    several = several and not (hasattr(blobs, "shape") or hasattr(blobs, "spatial_shape"))
    return list(blobs) if several else [blobs]


def blob_list(blobs: BlobOrBlobs) -> list[BlobReference]:
    """One blob or several, as scoped references."""
    return [ScopedBlobReference(blob) for blob in one_or_more(blobs)]


def blob_names(blobs: BlobOrBlobs) -> list[str]:
    """One blob or several, as they are named and each once."""
    return list(dict.fromkeys(map(blob_name, one_or_more(blobs))))
