"""Operators that save blobs to a database and load them back."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from brew.errors import BlobError, OperatorError, did_you_mean
from brew.ops.base.operator import CPU, Blobs, ConstantOperator, WorkspaceOperator, register
from brew.ops.base.spec import Spec
from brew.ops.data.blob_records import DEFAULT_CHUNK_SIZE, Stored, blob_records, read_blobs
from brew.ops.data.root_folder import ROOT_FOLDER
from brew.proto.caffe2_pb2 import PROTO_CUDA, PROTO_HIP, SerializationOptions
from brew.proto.checksums import check_stored
from brew.proto.reader import DBReader, in_shard_of
from brew.proto.stores import Pair, Store, open_store


class _UsesFiles(ConstantOperator):
    db_type: str = ""
    # With it a relative path starts from the current folder, and not the workspace's root.
    absolute_path: bool = False

    stands_alone = True
    needs_trust = True

    def store_at(self, path: str) -> Store:
        root = "" if self.absolute_path else ROOT_FOLDER.get()
        return open_store(self.db_type, path if root == os.curdir else os.path.join(root, path))


def _after(prefix: str, name: str) -> str:
    """What follows `prefix`, wherever in the name that is first found."""
    return name.partition(prefix)[2] if prefix and prefix in name else name


# The kind `shape` leaves each blob on its own device and in its own type.
@register("blobs:shape* -> ")
class Save(_UsesFiles):
    """Writes its inputs to the database `db`, whose old contents stay until all is written.

    They keep their names, less everything up to and including `strip_prefix`, or take those in
    `blob_name_overrides`. A tensor is cut into records of `chunk_size` elements. A reader of an
    LMDB or a LevelDB keeps its place.

    `options` is a `SerializationOptions`. Its first entry whose pattern matches a name gives that
    blob's `chunk_size`, with -1 for one record, and may ask for floats to be rounded to bfloat16.
    """

    db: str
    strip_prefix: str = ""
    blob_name_overrides: tuple[str, ...] = ()
    chunk_size: int = -1
    options: Any = b""

    def setup(self) -> None:
        try:
            self._options = [
                (re.compile(entry.blob_name_regex or ".*"), entry)
                for entry in SerializationOptions.FromString(self.options).options
            ]
        except (DecodeError, TypeError, re.error) as error:
            raise OperatorError(
                f"argument options is no usable SerializationOptions: {error}"
            ) from None
        inputs, overrides = self.definition.input, self.blob_name_overrides
        self.check_argument("db", bool(self.db), "a path")
        self.check_argument("chunk_size", self.chunk_size >= -1, "a number of elements")
        if overrides:
            fits = len(overrides) == len(inputs)
            self.check_argument("blob_name_overrides", fits, f"{len(inputs)} names, one per input")
            self.check_argument("strip_prefix", not self.strip_prefix, "none with overrides")
        self._names = overrides or [_after(self.strip_prefix, name) for name in inputs]
        sources: dict[str, str] = {}
        for name, source in zip(self._names, inputs, strict=True):
            if sources.setdefault(name, source) != source:
                raise OperatorError(
                    f"{sources[name]!r} and {source!r} would both be saved as {name!r}."
                )

    def run(self, *blobs: Any) -> list[Any]:
        self.write(self.store_at(self.db), blobs)
        return []

    def write(self, store: Store, blobs: Sequence[Any]) -> None:
        def pairs() -> Iterator[Pair]:
            for name, blob in dict(zip(self._names, blobs, strict=True)).items():
                yield from blob_records(name, blob, *self._format_of(name))

        store.write(pairs, keep_old=False)

    def _format_of(self, name: str) -> tuple[int, bool]:
        """The elements in a record, or 0 for all, and whether they are rounded."""
        for pattern, entry in self._options:
            if pattern.fullmatch(name):
                chunk_size = max(entry.chunk_size or DEFAULT_CHUNK_SIZE, 0)
                return chunk_size, entry.float_format == entry.FLOAT_BFLOAT16
        return DEFAULT_CHUNK_SIZE if self.chunk_size < 0 else self.chunk_size, False


@register("iteration:sizes blobs:shape* -> ", "Checkpoint", "Snapshot")
class Checkpoint(Save):
    """`Save` of all its inputs, whenever the first is a multiple of `every`.

    That number takes the place of a pattern such as `%05d` in `db`.
    """

    every: int = 1

    def setup(self) -> None:
        super().setup()
        self.check_argument("every", self.every > 0, "at least 1")
        self._path(0)

    def _path(self, iteration: int) -> str:
        # C has `%lld`, and lets a pattern leave its number out.
        pattern = re.sub(r"(%\d*)ll", r"\1", self.db)
        for numbers in ((iteration,), ()):
            try:
                return pattern % numbers
            except (TypeError, ValueError):
                continue
        raise OperatorError(f"argument db is {self.db!r}, but expected one pattern such as %05d.")

    def infer(self, *blobs: Spec) -> list[Spec]:
        blobs[0].expect_size(1)
        return []

    def run(self, *blobs: Any) -> list[Any]:
        iteration = int(blobs[0])
        store = self.store_at(self._path(iteration))
        if iteration % self.every == 0:
            self.write(store, blobs)
        return []


@register(" -> exists")
class DBExists(_UsesFiles):
    """Whether there is a database of `db_type` at `db_name`, as a bool scalar."""

    db_name: str

    fixed_device = CPU

    def infer(self) -> Spec:
        return Spec((), torch.bool)

    def run(self) -> Tensor:
        return torch.tensor(self.store_at(self.db_name).exists())


@register("readers:any?* -> blobs?*")
class Load(WorkspaceOperator, _UsesFiles):
    """Reads its outputs, or with `load_all` every blob, from `db`, `dbs` or the given readers.

    A stored name loses everything up to and including `strip_prefix`, and gains `add_prefix`.
    `source_blob_names` gives each output's name in the file. With `allow_incomplete`, outputs
    that the file lacks are left alone. With `keep_device`, tensors go where they were saved
    from, if this machine has that device. If anything fails, no blob changes.

    An export lists `checksums`, and a weight that does not match its own is refused. A reader
    that is loaded over one of a shard of the same database keeps to that shard.
    """

    db: str = ""
    dbs: tuple[str, ...] = ()
    add_prefix: str = ""
    strip_prefix: str = ""
    source_blob_names: tuple[str, ...] = ()
    load_all: bool = False
    allow_incomplete: bool = False
    keep_device: bool = False
    checksums: tuple[str, ...] = ()

    ignored_arguments = ("shape",)

    def setup(self) -> None:
        outputs, sources = self.definition.output, self.source_blob_names
        if not self.definition.input:
            self.check_argument("db", bool(self.db or self.dbs), "a path, or dbs, or a reader")
        if sources:
            fits = len(sources) == len(outputs)
            self.check_argument("source_blob_names", fits, f"{len(outputs)} names, one per output")
            for other in ("strip_prefix", "load_all"):
                self.check_argument(other, not getattr(self, other), "none with source_blob_names")
        self._sources = dict(zip(outputs, sources or outputs, strict=True))

    def run_in(self, blobs: Blobs) -> None:
        readers = self._readers(blobs)
        found, seen = self._read(readers)
        loaded = dict(found) if self.load_all else {}
        loaded |= {name: found[key] for name, key in self._sources.items() if key in found}
        missing = [key for key in self._sources.values() if key not in found]
        if (missing or not seen) and not self.allow_incomplete:
            files = " and ".join(reader.store.name for reader in readers)
            if not seen:
                raise BlobError(f"{files} is empty: it holds no blobs.")
            raise BlobError(
                f"{missing} cannot be found in {files}.{did_you_mean(missing[0], seen)} "
                f"Its {len(seen)} blobs start with {list(itertools.islice(seen, 5))}."
            )
        placed = {name: self._placed(stored) for name, stored in loaded.items()}
        blobs.update({name: in_shard_of(blobs.get(name), blob) for name, blob in placed.items()})

    def _readers(self, blobs: Blobs) -> list[DBReader]:
        for name in self.definition.input:
            if not isinstance(blobs.get(name), DBReader):
                raise BlobError(f"input {name!r} is not a reader. Run its CreateDB first.")
        return [blobs[name] for name in self.definition.input] or [
            DBReader(self.store_at(path)) for path in self.dbs or [self.db]
        ]

    def _read(self, readers: Sequence[DBReader]) -> tuple[dict[str, Stored], dict[str, str]]:
        """The wanted blobs, and the names of all, with the prefixes changed."""
        found: dict[str, Stored] = {}
        seen: dict[str, str] = {}
        needed = set(self._sources.values())

        def is_wanted(key: str) -> bool:
            seen[self._renamed(key)] = key
            return self.load_all or self._renamed(key) in needed

        for reader in readers:
            read = read_blobs(reader.store, is_wanted)
            stored_blobs = {key: each.blob for key, each in read.items()}
            check_stored(stored_blobs, self.checksums, reader.store.name)
            for key, stored in read.items():
                if (name := self._renamed(key)) in found:
                    raise BlobError(
                        f"two stored blobs would become {name!r}. "
                        f"The second is {key!r} in {reader.store.name}."
                    )
                if isinstance(stored.blob, DBReader) and not reader.trusted:
                    raise BlobError(f"{key!r} would open another file, which needs trusted=True.")
                found[name] = stored
        return found, seen

    def _renamed(self, key: str) -> str:
        return self.add_prefix + _after(self.strip_prefix, key)

    def _placed(self, stored: Stored) -> Any:
        if not isinstance(stored.blob, Tensor):
            return stored.blob
        device, saved = self.device, stored.device
        if self.keep_device:
            on_gpu = saved.device_type in (PROTO_CUDA, PROTO_HIP)
            is_here = on_gpu and saved.device_id < torch.cuda.device_count()
            device = torch.device("cuda", saved.device_id) if is_here else CPU
        # Two outputs may have one source, and must not share its memory.
        return stored.blob.to(device, copy=bool(self.source_blob_names))
