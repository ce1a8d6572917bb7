"""minidb: a file of records, one after another."""

import os
import shutil
from collections.abc import Callable, Generator, Iterable
from typing import BinaryIO

from brew.errors import BrewError, FileFormatError, warn
from brew.proto.appending import appending, drop_note, is_unfinished, size_of, sole_writer
from brew.proto.files import replacing
from brew.proto.framing import LENGTHS, end_of_whole_records, looks_torn, next_sizes
from brew.proto.mistaken import MINIDB, ZIP, kind_of_file, kind_of_zip
from brew.proto.stores.base import Pair, Position, Record, Store


class MiniDB(Store):
    """One file of records: the lengths of key and value, then the two."""

    db_type = "minidb"
    # The file's number and its size after our last commit. Up to there, its records are whole.
    _checked = (0, 0)

    def exists(self) -> bool:
        return self.path.is_file()

    def records(self, start: Position = None) -> Generator[Record, None, None]:
        self.require()
        with self.path.open("rb") as file:
            size, offset = size_of(file), file.seek(start or 0)
            while offset < size:
                if (sizes := next_sizes(file, size - offset)) is None:
                    # If the size has changed, a commit has ended since it was taken.
                    if is_unfinished(self.path, file, offset) or size_of(file) != size:
                        return
                    raise self._unreadable(offset)
                offset += LENGTHS.size + sum(sizes)
                yield Record(file.read(sizes[0]), file.read(sizes[1]), offset)

    def _unreadable(self, offset: int) -> FileFormatError:
        if (kind := kind_of_file(self.path)) not in (None, MINIDB):
            kind = kind_of_zip(self.path) if kind == ZIP else kind
            return FileFormatError(f"{self.name} is not a minidb: it is {kind}.")
        return FileFormatError(
            f"{self.name} is cut short, damaged or not a minidb: "
            f"the record at byte {offset} does not fit in the file."
        )

    def write(self, pairs: Callable[[], Iterable[Pair]], *, keep_old: bool) -> None:
        if not (keep_old and self.exists()):
            with replacing(self.path) as file:
                write_pairs(file, pairs())
            drop_note(self.path)
            return
        with sole_writer(self.path) as held:
            self._cut_torn_record(held)
            count = sum(LENGTHS.size + len(key) + len(value) for key, value in pairs())
            with appending(self.path, held, count) as file:
                write_pairs(file, pairs())
            self._checked = os.fstat(held.fileno()).st_ino, size_of(held)

    def _cut_torn_record(self, file: BinaryIO) -> None:
        """Records that followed it would be read as the rest of it."""
        status, (number, checked) = os.fstat(file.fileno()), self._checked
        if number == status.st_ino and end_of_whole_records(file, checked) == status.st_size:
            return
        if (end := end_of_whole_records(file, 0)) == status.st_size:
            return
        if not is_unfinished(self.path, file, end):
            kinds = (MINIDB, None) if end else (MINIDB,)
            if kind_of_file(self.path) not in kinds or not looks_torn(file, end):
                raise self._unreadable(end)
            # It only looks so, which is why the bytes are kept.
            aside = self.path.with_name(f"{self.path.name}.torn-{end}")
            with replacing(aside) as copy:
                file.seek(end)
                shutil.copyfileobj(file, copy)
            warn(f"{self.name} ended in part of a record, which has been moved to {aside.name}.")
        file.truncate(end)


def write_pairs(file: BinaryIO, pairs: Iterable[Pair]) -> None:
    for key, value in pairs:
        if len(value) >= 2**31:
            raise BrewError(f"Record {key!r} is past the 2 GiB that a minidb allows.")
        file.writelines((LENGTHS.pack(len(key), len(value)), key, value))
