"""The base classes of a file format, which answers for itself in `check`, `run` and `infer`.

To add a format, subclass `TextFormat` or `BinaryFormat` in `formats/definitions/`, and list an
instance in `formats.registry`. Loading any contract loads these classes. So they import Arrow,
the readers and `Source` only inside methods, or for type checking.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar

from dkops_assets.contracts.models.reader_options import find_option_mistakes

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.content.encoding import Text
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample


class FileFormat(ABC):
    """One value of `source.format`: what a contract may say of such files, and how to read them.

    A format only splits a file into records. Unpacking archives, typing values, quarantine and
    rescued data are the same for all formats, and happen in `formats.staging`.

    Attributes:
        name: The value of `source.format`.
        title: The format's name in messages, such as "CSV".
        suffixes: The endings of such files' names, without the dot. A name never decides how a
            feed's file is read, but a skipped file with such a name is worth a warning.
        diff_suffixes: The endings by which `dkops diff` takes a file for this format.
        diff_settings: The keys of `source` with which `dkops diff` reads such a file.
        source_keys: The keys of `source` that only some formats take, and this one does. A
            `TextFormat` gets trailers by listing "trailer" here.
        options: The reader options that only some formats honour, and this one does.
        locating_key: The key of `source` that says where in a file the records are, if any.
        has_only_text: Every value is text, so a number cannot be told from a code.
        has_json_types: The file tells numbers and booleans from text, but has no type for times.
        has_elements: The records are XML's elements, as JSON objects of text. One value may then
            fill an ARRAY, and text with attributes a plain column: see `formats.xml.fitting`.
        has_schema: The file declares the type of each column.
        has_unions: One column may hold values of several types, as in Avro.
        has_fixed_fields: All records of one file have the same fields.
        may_be_empty: A file of no bytes has no records, and is not invalid.
        may_end_with_totals: People write such files as reports, so the last row may hold totals.
        is_held_whole: Reading takes many times the file's size in memory.
        auto_loader_options: The default options with which Databricks' Auto Loader reads the
            format. None if Auto Loader is not to read it.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    diff_suffixes: ClassVar[tuple[str, ...]] = ()
    diff_settings: ClassVar[Mapping[str, str]] = {}

    source_keys: ClassVar[tuple[str, ...]] = ()
    options: ClassVar[tuple[str, ...]] = ()
    locating_key: ClassVar[str | None] = None

    has_only_text: ClassVar[bool] = False
    has_json_types: ClassVar[bool] = False
    has_elements: ClassVar[bool] = False
    has_schema: ClassVar[bool] = False
    has_unions: ClassVar[bool] = False
    has_fixed_fields: ClassVar[bool] = True
    may_be_empty: ClassVar[bool] = True
    may_end_with_totals: ClassVar[bool] = False
    is_held_whole: ClassVar[bool] = False
    auto_loader_options: ClassVar[Mapping[str, str] | None] = None

    def find_mistakes(self, source: Source) -> Iterator[str]:
        """Yield a message for each setting of a source that this format cannot honour.

        Each message starts with its key, as in "source.options.sep: ...". `dkops check` reports
        the messages as errors.
        """
        return find_option_mistakes(source.options, extra_options=self.options)

    def takes_option(self, option: str) -> bool:
        """Tell whether this format honours a reader option that only some formats do."""
        return option.lower() in map(str.lower, self.options)

    def may_have_decimal_commas(self, source: Source) -> bool:
        """Tell whether the source's files may be of a kind that usually has decimal commas."""
        return False

    def recognises(self, head: bytes) -> bool:
        """Tell whether a file with no contract is of this format. `dkops infer` asks.

        Args:
            head: The file's first few thousand bytes. For a text format, they are UTF-8.
        """
        return False

    @abstractmethod
    def read(
        self, content: IO[bytes], plan: ReadingPlan, scratch: Path, notes: list[str]
    ) -> Iterator[Records]:
        """Yield a file's records in batches of a few megabytes.

        Args:
            content: A private copy of the file, already unpacked. It may be read a second time,
                and must then give the same records.
            plan: What the contracts say of the file.
            scratch: A folder for temporary files.
            notes: The list to which warnings about the file are added.

        Raises:
            UnreadableFile: No record of the file can be trusted. It may be raised after some
                batches, which are then discarded.
        """


class BinaryFormat(FileFormat):
    """A format whose reader takes the file's bytes, such as Parquet or a workbook."""

    @abstractmethod
    def sample(self, content: IO[bytes], location: Source | None) -> Sample | None:
        """Return what `dkops infer` needs of a file with no contract, or None if it is empty.

        Args:
            content: A private copy of the file, already unpacked.
            location: A source whose `locating_key` says where the records are. With None, the
                format looks for them.

        Raises:
            UnreadableFile: No record of the file can be trusted.
        """


class TextFormat(FileFormat):
    """A format whose reader takes text, such as CSV. This class deals with the encoding."""

    def read(
        self, content: IO[bytes], plan: ReadingPlan, scratch: Path, notes: list[str]
    ) -> Iterator[Records]:
        """Decode a file and yield its records. Raise UnreadableFile if it is of another kind."""
        with self.decode(content, plan, scratch) as text:
            yield from self.read_decoded(text, plan, notes)

    def decode(
        self, content: IO[bytes], plan: ReadingPlan, scratch: Path
    ) -> AbstractContextManager[Text]:
        """Open a file as text, for a `with` block. Raise UnreadableFile if it is no text."""
        from dkops_assets.formats.content.encoding import open_as_text
        from dkops_assets.formats.content.file_kinds import detect_binary_kind, wrong_kind_error
        from dkops_assets.formats.content.streams import read_head

        other_kind = detect_binary_kind(read_head(content))
        if other_kind:
            raise wrong_kind_error(other_kind, self.title)
        return open_as_text(content, plan.source.option("encoding", "charset"), scratch)

    def read_decoded(self, text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
        """Yield a decoded file's records. Raise UnreadableFile if the text is of another kind."""
        from dkops_assets.formats.content.file_kinds import wrong_kind_error

        other_kind = self.describe_other_kind(text.head(2**16))
        if other_kind:
            raise wrong_kind_error(other_kind, self.title)
        yield from self.read_text(text, plan, notes)

    def describe_other_kind(self, head: bytes) -> str | None:
        """Return what a text is, such as "an HTML page", if it is plainly not of this format.

        Args:
            head: The start of the text, as UTF-8.
        """
        from dkops_assets.formats.content.file_kinds import detect_text_kind

        return detect_text_kind(head)

    @abstractmethod
    def read_text(self, text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
        """Yield a decoded file's records in batches, as `FileFormat.read` describes."""

    @abstractmethod
    def sample(self, text: Text, location: Source | None) -> Sample | None:
        """Return what `dkops infer` needs of a file with no contract, or None if it is empty.

        Args:
            text: The decoded file. It stays open until the sample's records have been read.
            location: A source whose `locating_key` says where the records are. With None, the
                format looks for them.

        Raises:
            UnreadableFile: No record of the file can be trusted.
        """
