"""What each file format has to provide. `registry` lists the formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, ClassVar

from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records

_NAMES_SHOWN = 8


class FileFormat(ABC):
    """Splits files of one format into records. It does not type them.

    Args:
        plan: What the contracts say of the files.
        scratch: A folder for temporary files.
    """

    may_be_empty: ClassVar[bool] = True  # a file of no bytes is one with no records

    def __init__(self, plan: ReadingPlan, scratch: Path) -> None:
        self.plan = plan
        self.scratch = scratch

    @abstractmethod
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        """Yield a file's records in batches of a few megabytes, and add warnings about it to `notes`.

        `content` is a private copy, already unpacked. It may be read a second time, and must then give the same.
        Raises UnreadableFile, also after some batches, if no record of the file can be trusted.
        """

    @cached_property
    def layout_finder(self) -> LayoutFinder:
        """Finds the header, for a format that has rows and columns."""
        return LayoutFinder(self.plan.source, self.plan.expected, self.plan.in_folders)

    def describe_unrecognised(self, layout: CsvLayout) -> str:
        """Return the error for a file whose header names no declared column."""
        found = f"found {list_names(layout.names)}; "
        if self.plan.hides_records:
            found = ""  # the first row may be data
        expected = list_names([column.name for column in self.plan.expected])
        return (
            f"the file has none of the declared columns ({found}expected {expected})."
            ' Give the columns "aliases", or, for a file without a header, name its columns in source.schema'
        )


def list_names(names: Sequence[str]) -> str:
    """Return the first few names for a message, each cut short, and with what cannot be printed escaped."""
    shown = [name[:40] if name.isprintable() else ascii(name[:40]) for name in names[:_NAMES_SHOWN]]
    if len(names) > _NAMES_SHOWN:
        shown.append("...")
    return ", ".join(shown)
