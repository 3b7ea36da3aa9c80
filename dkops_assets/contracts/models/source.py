"""The `source` of an ingestion contract: what a Bronze flow reads.

A source is a folder of files, a Delta table or a Kafka topic. Whatever depends on the format of
the files is answered by that format's class, which `Source.file_format` gives. The docstring
under each field is its description in the JSON Schema and in the manual.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from dkops_assets.contracts.models.base import Lower, Model, Name, Names, Text, Texts
from dkops_assets.contracts.models.reader_options import get_option_value, is_overruled
from dkops_assets.contracts.models.table import TypeText
from dkops_assets.formats.registry import FORMATS

if TYPE_CHECKING:
    from dkops_assets.formats.file_format import FileFormat

    Format = str  # A type checker cannot follow a Literal that is computed.
else:
    Format = Literal[(*FORMATS, "delta", "kafka")]

# The keys of `source` that every file format takes, and a Delta table or a topic does not.
_FILE_KEYS = {"columns_from_path", "members"}
# The keys of `source` that have an effect on some formats only.
_FORMAT_KEYS = _FILE_KEYS.union(*(format.source_keys for format in FORMATS.values()))


def _convert_pattern(pattern: str) -> str:
    """Return a regular expression in Python's syntax. Raise ValueError if it is not one."""
    # Java and Spark spell a named group (?<name>...), where Python has (?P<name>...).
    pattern = re.sub(r"(?<!\\)\(\?<(?=[^=!])", "(?P<", pattern)
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}.") from error
    return pattern


def _check_path_pattern(pattern: str) -> str:
    """Return `columns_from_path` in Python's syntax. Raise ValueError if it can fill no column."""
    pattern = _convert_pattern(pattern)
    if not re.compile(pattern).groupindex:
        raise ValueError(
            "needs a named group for each column that it fills, as in (?P<day>[0-9-]+)."
        )
    return pattern


def _check_asset_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return the keys unchanged. Raise ValueError for one that is not a Dagster asset key."""
    for key in keys:
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", key, re.ASCII):
            raise ValueError(
                f'"{key}" is not an asset key. '
                'Write it as Dagster shows it, with "/" between its parts.'
            )
    return keys


class SourceField(Model):
    name: Name
    """The field's name in the source."""
    type: TypeText = "STRING"
    """The field's type. A type that the table contract declares for the column comes first."""
    nullable: bool = True
    """This key is accepted but has no effect. The table contract decides whether a column may be
    null.
    """
    comment: str = ""
    """A description for people who read the contract."""


class Kafka(Model):
    topic: Name
    """The name of the topic to read. Separate several names with commas."""
    bootstrap_servers: str = ""
    """The brokers' addresses, as `host:port`. By default they come from the environment variable
    KAFKA_BOOTSTRAP_SERVERS.
    """
    starting_offsets: Name = "earliest"
    """Where the first run starts to read. Give `earliest`, `latest` or offsets in Spark's JSON
    form.
    """
    tombstones: Annotated[Literal["invalid", "skip", "delete"], Lower] = "invalid"
    """What to do with a message that has no value. With `delete`, the message gives a row from its
    JSON key.
    """


class Source(Model):
    format: Annotated[Format, Lower] = "json"
    """The format of the source's files, or `delta` for a Delta table and `kafka` for a topic."""
    path: str | None = None
    """The folder, file or glob to read. A relative path starts at this contract's folder."""
    options: dict[str, Text] = Field(default_factory=dict)
    """Options for reading, under Spark's names. An option overrides what would be detected from a
    file.
    """
    fields: tuple[SourceField, ...] = Field(default=(), alias="schema")
    """The source's fields. They give types to columns that the table does not declare, and names to
    the columns of a file with no header.
    """
    kafka: Kafka | None = None
    """The topic to read, when the format is `kafka`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers. By default it is detected in each file."""
    date_order: Annotated[Literal["dmy", "mdy"] | None, Lower] = None
    """Whether the day or the month comes first in a date such as `01/02/2026`. By default the order
    is detected in each file.
    """
    sheet: Text | None = None
    """The sheet to read from a workbook. By default it is the only sheet that has the declared
    columns.
    """
    records: Name | None = None
    """Where the records are in each document. In JSON it is the path to their array, such as
    `result.data`. In XML it is the path of their element below the root, such as `day.order`,
    or `.` for the root itself. By default XML's records are the root's children.
    """
    members: Name | None = None
    """A glob, such as `orders*.csv`, that chooses which members of a zip or tar archive are
    read. By default all are, and they must have the same columns.
    """
    trailer: Annotated[str, AfterValidator(_convert_pattern)] | None = None
    """A regular expression that the last line of each file must match. The group `rows` states the
    number of records, and any other named group states the sum of that column.
    """
    clock_changes: Annotated[Literal["earlier", "later"] | None, Lower] = None
    """Which instant a local time means if the clocks repeat it or skip it. By default such a time
    is invalid in a TIMESTAMP column.
    """
    null_values: Texts = ()
    """Texts that are read as null, such as `"NULL"`. A quoted CSV cell never counts
    as one of them.
    """
    columns_from_path: Annotated[str, AfterValidator(_check_path_pattern)] | None = None
    """A regular expression that is matched against a file's path in the feed. Each named group
    fills the declared column of that name.
    """
    upstream: Annotated[Names, AfterValidator(_check_asset_keys)] = ()
    """The keys of the Dagster assets that write the source."""
    snapshot: Annotated[Literal["folder", "latest_file"], Lower] = "folder"
    """Whether a `full` load reads the whole folder or only its latest file."""
    on_change: Annotated[Literal["append", "replace"] | None, Lower] = None
    """Whether a changed file adds to its earlier deliveries or replaces them all. For the default,
    see [changed files](../guides/handle-changed-files.md).
    """
    auto_loader: bool = True
    """On Databricks, a stream reads its files with Auto Loader (`cloudFiles`) where it can. Set it
    to false to turn that off.
    """

    def option(self, *names: str) -> str | None:
        """Return the value of the first of these reader options that is set, in any case."""
        return get_option_value(self.options, *names)

    def is_option_on(self, name: str) -> bool:
        """Tell whether a reader option is set to true."""
        return (self.option(name) or "").lower() == "true"

    @property
    def file_format(self) -> "FileFormat | None":
        """The format of the source's files, or None for a Delta table or a Kafka topic."""
        return FORMATS.get(self.format)

    @property
    def has_fixed_fields(self) -> bool:
        """Whether all records of a file or table have the same fields. In JSON they need not."""
        if self.file_format:
            return self.file_format.has_fixed_fields
        return self.format == "delta"

    @property
    def has_elements(self) -> bool:
        """Whether the records are XML's elements, which can fill types of another shape."""
        return self.format in FORMATS and FORMATS[self.format].has_elements

    @property
    def path_columns(self) -> tuple[str, ...]:
        """The names of the columns that `columns_from_path` fills."""
        if not self.columns_from_path or not self.file_format:
            return ()
        return tuple(re.compile(self.columns_from_path).groupindex)

    @property
    def tombstones(self) -> str | None:
        """What a Kafka message with no value means, or None if the source is not a topic."""
        if self.kafka and self.format == "kafka":
            return self.kafka.tombstones
        return None

    @property
    def suits_auto_loader(self) -> bool:
        """Whether Databricks' Auto Loader may stream the files, in place of our own reader."""
        if not self.auto_loader or not self.file_format:
            return False
        # Auto Loader keeps no ledger, by which a changed file's earlier rows could be found.
        if self.on_change == "replace":
            return False
        # Nor does it know the keys that need our own reading of a file, such as `records`.
        if any(getattr(self, key) for key in _FORMAT_KEYS):
            return False
        return self.file_format.auto_loader_options is not None

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each key and reader option that has no effect on the format."""
        no_effect = f'has no effect on the format "{self.format}".'
        for key in Source.model_fields:
            if key == "trailer":
                continue  # One that has no effect is an error, as a cut file would pass.
            if key in _FORMAT_KEYS and getattr(self, key) and not self._takes_key(key):
                yield f"source.{key}: {no_effect} Remove it."
        for option in self.options:
            advice = self._advise_on_idle_option(option)
            if advice:
                yield f"source.options.{option}: {no_effect} {advice}"

    def _takes_key(self, key: str) -> bool:
        """Tell whether a key of `source` that only some formats take has an effect here."""
        if self.file_format:
            return key in _FILE_KEYS or key in self.file_format.source_keys
        return self.format == "kafka" and key == "null_values"

    def _takes_option(self, option: str) -> bool:
        """Tell whether a reader option that only some formats honour has an effect here."""
        if self.file_format:
            return self.file_format.takes_option(option)
        # A topic's messages are JSON, whose syntax the `allow...` options relax.
        return self.format == "kafka" and option.lower().startswith("allow")

    def _advise_on_idle_option(self, option: str) -> str | None:
        """Return what to do about a reader option that has no effect here, or None if it has."""
        if is_overruled(option) and self.file_format and not self.file_format.has_schema:
            return 'The contract\'s types and "on_invalid" decide. Remove it.'
        is_for_some_formats = any(format.takes_option(option) for format in FORMATS.values())
        if not is_for_some_formats or self._takes_option(option):
            return None
        if option.lower() == "nullvalue":
            return 'Use "source.null_values".'
        return "Remove it."
