"""What a Bronze flow reads: the `source` of an ingestion contract."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dkops_assets.contracts.models.base import Lower, Model, Name, Names, Text, Texts
from dkops_assets.contracts.models.reader_options import idle_options, option_value
from dkops_assets.contracts.models.table import TypeText

Format = Literal["json", "csv", "xlsx", "xls", "ods", "parquet", "avro", "delta", "kafka"]
WORKBOOKS = ("xlsx", "xls", "ods")
_FILES = ("json", "csv", *WORKBOOKS, "parquet", "avro")
_FORMATS_OF_KEYS = {
    "sheet": WORKBOOKS,
    "records": ("json",),
    "null_values": ("json", "csv", "kafka", *WORKBOOKS),
    "columns_from_path": _FILES,
}


def _path_pattern(text: str) -> str:
    text = re.sub(
        r"(?<!\\)\(\?<(?=[^=!])", "(?P<", text
    )  # a named group as Java and Spark spell it
    try:
        groups = re.compile(text).groupindex
    except (re.error, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}.") from error
    if not groups:
        raise ValueError(
            "needs a named group for each column that it fills, as in (?P<day>[0-9-]+)."
        )
    return text


def _asset_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    for key in keys:
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", key, re.ASCII):
            raise ValueError(
                f'"{key}" is not an asset key. Write it as Dagster shows it, with "/" between its parts.'
            )
    return keys


class SourceField(Model):
    name: Name
    """The field's name."""
    type: TypeText = "STRING"
    """Its type, unless the table declares one."""
    nullable: bool = True
    """Accepted and unused: the table contract decides."""
    comment: str = ""
    """For the contract's readers."""


class Kafka(Model):
    topic: Name
    """The topic, or several with commas between."""
    bootstrap_servers: str = ""
    """`host:port`. Default: the variable KAFKA_BOOTSTRAP_SERVERS."""
    starting_offsets: Name = "earliest"
    """Where the first run starts: `earliest`, `latest` or Spark's JSON of offsets."""
    tombstones: Annotated[Literal["invalid", "skip", "delete"], Lower] = "invalid"
    """What a message with no value is. With `delete`, it gives a row from its JSON key."""


class Source(Model):
    format: Annotated[Format, Lower] = "json"
    """What the source holds."""
    path: str | None = None
    """A folder, a file or a glob. A relative path starts at this contract."""
    options: dict[str, Text] = Field(default_factory=dict)
    """Spark reader options. They win over what a file shows."""
    fields: tuple[SourceField, ...] = Field(default=(), alias="schema")
    """Types undeclared columns, and names those of a file with no header."""
    kafka: Kafka | None = None
    """The topic to read."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: what each file shows."""
    date_order: Annotated[Literal["dmy", "mdy"] | None, Lower] = None
    """How to read `01/02/2026`. Default: what each file shows."""
    sheet: Text | None = None
    """A workbook's sheet. Default: the only one with the declared columns."""
    records: Name | None = None
    """The array that holds the records inside each JSON document, such as `result.data`."""
    null_values: Texts = ()
    """Texts that stand for null, such as `"NULL"`. A quoted CSV cell is never one."""
    columns_from_path: Annotated[str, AfterValidator(_path_pattern)] | None = None
    """A regular expression over a file's path in the feed. Its named groups fill declared columns."""
    upstream: Annotated[Names, AfterValidator(_asset_keys)] = ()
    """The keys of the Dagster assets that write the source."""
    snapshot: Annotated[Literal["folder", "latest_file"], Lower] = "folder"
    """What a `full` load reads."""
    on_change: Annotated[Literal["append", "replace"] | None, Lower] = None
    """Whether a changed file adds to its earlier deliveries, or replaces them all. Default: see [Bronze](bronze.md)."""
    auto_loader: bool = True
    """On Databricks, stream files with `cloudFiles`."""

    def option(self, *names: str) -> str | None:
        return option_value(self.options, *names)

    def enabled(self, name: str) -> bool:
        return (self.option(name) or "").lower() == "true"

    @property
    def is_workbook(self) -> bool:
        return self.format in WORKBOOKS

    @property
    def path_columns(self) -> tuple[str, ...]:
        """Those that `columns_from_path` fills."""
        is_used = self.columns_from_path and self.format in _FILES
        return tuple(re.compile(str(self.columns_from_path)).groupindex) if is_used else ()

    @property
    def tombstones(self) -> str | None:
        return self.kafka.tombstones if self.kafka and self.format == "kafka" else None

    @property
    def suits_auto_loader(self) -> bool:
        """Auto Loader knows none of the keys that need our own reading of a file."""
        is_plain = not any(getattr(self, key) for key in _FORMATS_OF_KEYS)
        can_append = (
            self.on_change != "replace"
        )  # it keeps no ledger, by which to find a file's earlier rows
        return (
            self.auto_loader
            and is_plain
            and can_append
            and self.format in _FILES
            and not self.is_workbook
        )

    def warnings(self) -> Iterator[str]:
        keys = [
            key
            for key, formats in _FORMATS_OF_KEYS.items()
            if getattr(self, key) and self.format not in formats
        ]
        options = idle_options(self.options, "xlsx" if self.is_workbook else self.format)
        for key, advice in (
            *((key, "Remove it.") for key in keys),
            *((f"options.{k}", a) for k, a in options),
        ):
            yield f'source.{key}: has no effect on the format "{self.format}". {advice}'
