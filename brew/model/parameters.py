"""A model's one table of parameters, and the lists that are views of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Self

from brew.errors import BlobError, Origin, did_you_mean, user_line
from brew.graph.blob import Blob, BlobReference, GradientSlice, blob_name, blob_names
from brew.graph.cutting import operators_between
from brew.graph.net import Net, definition_of, writer


class ParameterTags:
    """What a parameter is. One with neither of the last two tags is trained."""

    WEIGHT = "WEIGHT"
    BIAS = "BIAS"
    # The net keeps it up to date by itself, as it does batch-norm statistics.
    COMPUTED_PARAM = "COMPUTED_PARAM"
    # It was taken out of `model.params`.
    FROZEN = "FROZEN"


class ParameterType:
    """What `ParameterInfo.grad_type` returns."""

    DENSE = "dense"
    SPARSE = "sparse"


class ParameterInfo:
    """A row of the table. Setting `optimizer` gives this parameter an optimizer of its own."""

    def __init__(
        self,
        param_id: int | None,
        param: BlobReference,
        key: Any = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
        grad: BlobReference | GradientSlice | None = None,
        blob_copy: dict[int, BlobReference] | None = None,
    ) -> None:
        self.param_id, self.key, self.length = param_id, key, length
        self.blob, self.name = param, str(param)
        self.shape = shape
        self.size = None if shape is None else math.prod(shape)
        self.grad = grad
        # The same parameter in other element types, by `core.DataType`.
        self.blob_copy = blob_copy
        self.optimizer: Any = None
        # As in Caffe2, optimizers do not apply it: a regularizer has to be called.
        self.regularizer: Any = None
        self._tags: set[str] = set()

    @property
    def parameter(self) -> BlobReference:
        return self.blob

    @property
    def tags(self) -> frozenset[str]:
        return frozenset(self._tags)

    def grad_type(self) -> str:
        """Whether the gradient is dense or sparse, as a `ParameterType`."""
        return ParameterType.SPARSE if isinstance(self.grad, GradientSlice) else ParameterType.DENSE

    def cloned_init_net(self) -> tuple[Net, BlobReference]:
        """A new net with just the operators that fill the parameter, and its blob there."""
        source = self.blob.Net()
        if source is None or writer(source, self.blob) is None:
            raise BlobError(f"No net fills the parameter {self.name!r}.")
        init = definition_of(source)
        positions, _ = operators_between(init, [], [self.name])
        net = Net(f"{self.name}_init").extend_ops(init.op[at] for at in positions)
        return net, BlobReference(self.name, net)

    def __str__(self) -> str:
        return self.name


def matching(rows: Sequence[ParameterInfo], patterns: Iterable[Any]) -> list[ParameterInfo]:
    """By names or shell patterns, or lists of them. One that matches nothing is an error."""
    by_name, found = {info.name: info for info in rows}, dict[str, ParameterInfo]()
    if not (patterns := list(patterns)):
        raise BlobError("No parameter is named. The pattern '*' stands for all of them.")
    for pattern in (name for each in patterns for name in blob_names(each)):
        names = [pattern] if pattern in by_name else [n for n in by_name if fnmatchcase(n, pattern)]
        if not names:
            is_layer = any(name.startswith(pattern) for name in by_name)
            hint = f" Did you mean {pattern + '*'!r}?" * is_layer or did_you_mean(pattern, by_name)
            raise BlobError(f"No parameter matches {pattern!r}.{hint}")
        found |= {name: by_name[name] for name in names}
    return list(found.values())


_UNTRAINED = frozenset({ParameterTags.COMPUTED_PARAM, ParameterTags.FROZEN})


class ParameterTable:
    def __init__(self) -> None:
        self._rows: dict[str, ParameterInfo] = {}
        self._views: dict[str | None, ParameterList] = {}
        # The lines at which parameters stopped being trained.
        self.frozen_at: dict[str, Origin] = {}
        # Then a blob of a parameter's name that another model has left is no value for it.
        self.is_imported = False

    def __iter__(self) -> Iterator[ParameterInfo]:
        return iter(self._rows.values())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_views": {}}

    def get(self, blob: Blob) -> ParameterInfo | None:
        return self._rows.get(blob_name(blob))

    def insert(self, info: ParameterInfo, tags: Iterable[str]) -> None:
        self._rows[info.name] = info
        info._tags.update(tags)
        self.retag(info.blob)

    def pop(self, blob: Blob) -> ParameterInfo:
        """Take a parameter out of the table and all its views."""
        name = blob_name(blob)
        self.retag(name, remove=self._rows[name].tags)
        self.retag(name, add=[ParameterTags.FROZEN])
        self.frozen_at.pop(name, None)
        return self._rows.pop(name)

    def retag(self, blob: Blob, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        """Change a parameter's tags. A blob that is no parameter yet becomes one."""
        info = self.get(blob)
        if info is None:
            reference = blob if isinstance(blob, BlobReference) else BlobReference(blob)
            info = self._rows[str(reference)] = ParameterInfo(None, reference)
        was_trained = _UNTRAINED.isdisjoint(info._tags)
        info._tags = info._tags.union(add).difference(remove)
        if _UNTRAINED.isdisjoint(info._tags):
            self.frozen_at.pop(info.name, None)
        elif was_trained:
            self.frozen_at[info.name] = user_line()
        for view in self._views.values():
            view._follow(info)

    def view(self, tag: str | None) -> "ParameterList":
        """The parameters with a tag; for None, those that are trained."""
        if tag not in self._views:
            self._views[tag] = ParameterList(self, tag)
        return self._views[tag]


def _writing_through(edit: Callable[..., Any]) -> Any:
    def method(self: "ParameterList", *args: Any, **kwargs: Any) -> Any:
        edited = list(self)
        result = edit(edited, *args, **kwargs)
        self._assign(edited)
        return result

    return method


class ParameterList(list[BlobReference]):
    """A real list, because scripts add, slice and type-check it. Edits change the table."""

    def __init__(self, table: ParameterTable, tag: str | None) -> None:
        super().__init__()
        self._table, self._tag = table, tag
        self._names: set[str] = set()
        for info in table:
            self._follow(info)

    def _follow(self, info: ParameterInfo) -> None:
        belongs = self._tag in info.tags if self._tag else _UNTRAINED.isdisjoint(info.tags)
        if belongs and info.name not in self._names:
            self._names.add(info.name)
            super().append(info.blob)
        elif not belongs and info.name in self._names:
            self._names.remove(info.name)
            super().remove(info.blob)

    def _assign(self, blobs: Iterable[Blob]) -> None:
        wanted = list(blobs)
        rank = {blob_name(blob): at for at, blob in enumerate(wanted)}
        # One group gives way to another, for an optimizer of its own.
        in_turn = bool(rank) and self._names.isdisjoint(rank)
        for name in self._names - rank.keys():
            if self._tag:
                self._table.retag(name, remove=[self._tag])
            else:
                self._table.retag(name, add=[ParameterTags.FROZEN])
                if in_turn:
                    del self._table.frozen_at[name]
        self.extend(wanted)
        super().sort(key=lambda blob: rank[str(blob)])

    def append(self, blob: Blob) -> None:
        if self._tag:
            self._table.retag(blob, add=[self._tag])
        else:
            self._table.retag(blob, remove=[ParameterTags.FROZEN])

    def extend(self, blobs: Iterable[Blob]) -> None:
        for blob in list(blobs):
            self.append(blob)

    def __iadd__(self, blobs: Iterable[Blob]) -> Self:  # type: ignore[override,misc]
        self.extend(blobs)
        return self

    insert = _writing_through(list.insert)
    remove = _writing_through(list.remove)
    pop = _writing_through(list.pop)
    clear = _writing_through(list.clear)
    __setitem__ = _writing_through(list.__setitem__)
    __delitem__ = _writing_through(list.__delitem__)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list, with no tie to the table."""
        return list, (list(self),)
