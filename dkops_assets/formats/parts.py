"""What a spool hands to Spark. `folder` is relative to the spool, and `files` are the indexes of the files in it.

Here each member of a zip archive counts as a file, with an index of its own.
"""

from dataclasses import dataclass, field

from dkops_assets.contracts.types import Type

FILE_INDEX = "__file"


@dataclass(frozen=True)
class PlainPart:
    """Text that is proven to hold only valid values, which a typed Spark read takes exactly.

    A Landing file's records lie in order in one staged file. CSV has no header. Either each record starts with
    FILE_INDEX, or each file has a folder of its own whose name gives it, as a partition's does.
    """

    folder: str
    files: tuple[int, ...]
    format: str  # csv or json
    options: dict[str, str]  # for Spark's reader
    fields: tuple[tuple[str, Type], ...]  # as the files name them
    optional: dict[int, frozenset[str]] = field(default_factory=dict)  # by file, the keys that some records lack


@dataclass(frozen=True)
class CellsPart:
    """CSV records as Parquet: FILE_INDEX int, `__row` long, `__line`, `__cells`, `__record`, `__error`.

    `__cells` is as long as the header, with null for an empty cell. A record that cannot be split has instead its
    text in `__record` and the cause in `__error`.
    """

    folder: str
    files: tuple[int, ...]
    header: tuple[str, ...]  # unique, and none empty
    separator: str


@dataclass(frozen=True)
class RecordsPart:
    """Records as Parquet: FILE_INDEX int, `__row` long, `__record`, `__error`.

    `__record` is the text of one JSON value. With `__error`, it is whatever could not be read, in any format; a file
    that cannot be read at all is one such row.
    """

    folder: str
    files: tuple[int, ...]


@dataclass(frozen=True)
class NativePart:
    """Copies of Parquet or Avro files that share one schema, each named `<index>.<format>`."""

    folder: str
    files: tuple[int, ...]
    format: str


Part = PlainPart | CellsPart | RecordsPart | NativePart


@dataclass(frozen=True)
class Member:
    """Where the file of one index came from."""

    file: int  # the Landing file
    position: int = 0  # in that file, if it is an archive


@dataclass(frozen=True)
class Spooled:
    """What was learnt of one file."""

    digest: str  # of its bytes as stored
    records: int
    notes: tuple[str, ...] = ()  # warnings, such as skipped title rows
    error: str | None = None  # why the file, or a member of it, cannot be read; it is in a RecordsPart too
