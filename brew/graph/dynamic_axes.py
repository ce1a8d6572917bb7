"""The `dynamic_axes` argument, as the importers and the exporter take it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from brew.errors import BlobError, did_you_mean

# The axes of one input, with or without their names.
ListedAxes = Mapping[int, str] | Sequence[int]
GivenAxes = Mapping[str, ListedAxes]


def check_listed_inputs(names: Iterable[str], inputs: Collection[str]) -> None:
    for name in names:
        if name not in inputs:
            hint = did_you_mean(name, inputs)
            raise BlobError(f"dynamic_axes lists {name!r}, but the inputs are {[*inputs]}.{hint}")


def named_axes(name: str, ndim: int, listed: ListedAxes, unnamed: bool = False) -> dict[int, str]:
    """Their names by position. An axis without one is named after the input, unless `unnamed`."""
    if not all(-ndim <= axis < ndim for axis in listed):
        raise BlobError(f"dynamic_axes lists axes {[*listed]} of {name!r}, which has {ndim}.")
    if isinstance(listed, Mapping):
        return {axis % ndim: own for axis, own in listed.items()}
    return {axis % ndim: "" if unnamed else f"{name}_{axis % ndim}" for axis in listed}
