"""What Parquet and Avro files share: each is checked, so that one bad file does not fail Spark's scan of them all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, ClassVar

import pyarrow as pa

from dkops_assets.contracts.table import MAX_COLUMNS, Column
from dkops_assets.contracts.types import MAX_NESTING
from dkops_assets.formats.content.streams import binary_kind, head_of, text_kind, wrong_kind
from dkops_assets.formats.limits import UnreadableFile


class NativeFile(ABC):
    format: ClassVar[str]
    magic: ClassVar[bytes]

    def __init__(self, content: IO[bytes], columns: Sequence[Column] = ()) -> None:
        self._content, self._columns = content, columns
        self.notes: list[str] = []
        if not (head := head_of(content)).startswith(self.magic):
            raise wrong_kind(binary_kind(head) or text_kind(head) or "text or unknown data", self.format)
        with reading(self.format):
            self._open()

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def count(self) -> int:
        """Goes through the whole file, and so finds any damage."""

    def note_cut_digits(self, column: str) -> None:
        if (
            note := f'the nanoseconds of "{column}" were cut to microseconds, which is all that Delta holds.'
        ) not in self.notes:
            self.notes.append(note)


@contextmanager
def reading(format: str, column: str | None = None) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, EOFError, LookupError, TypeError, RecursionError) as error:
        if column is not None:
            raise unreadable_column(column, "has a type that cannot be read") from error
        raise UnreadableFile(f"the {format.title()} file is cut short or damaged. Deliver it again") from error


def unreadable_column(column: str, cause: str) -> UnreadableFile:
    return UnreadableFile(f'the column "{column}" {cause}. Write it as text, or leave it out of the file')


def check_shape(names: list[str], depth: int) -> None:
    if len(names) > MAX_COLUMNS:
        raise UnreadableFile(f"the file has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
    if depth > MAX_NESTING:
        raise UnreadableFile(f"the file's columns are nested more than {MAX_NESTING} levels deep")
    lowered = [name.lower() for name in names]
    if len(set(lowered)) < len(names):
        twice = next(name for name in lowered if lowered.count(name) > 1)
        raise UnreadableFile(f'two of the file\'s columns have the same name, "{twice}". Rename one')
