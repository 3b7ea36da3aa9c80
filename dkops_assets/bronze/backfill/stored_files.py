"""Describes the files that Bronze's rows came from, as far as the rows and the ledger tell.

A backfill reads each rescued value as its own file would have been read, and so needs these.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.landing.listing import Listing, find_source_root
from dkops_assets.bronze.ledger.file_readings import (
    MARK_BITS,
    has_value_from_file_sql,
    rescued_keys_sql,
)
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import STRING, VARIANT, Type, parse_type, quote_name
from dkops_assets.engine.sql import any_of, build_constant_array
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.content.member_globs import is_archive_name
from dkops_assets.formats.staged import FILE_INDEX, MEMBER_SHIFT
from dkops_assets.formats.values.model import DOT
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import FILE_ID, LOAD, ROW
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.readings import FileReading
from dkops_assets.state.view import TableView

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE_KEY = "__file_key"


@dataclass(frozen=True)
class StoredFile:
    """One file, one member of an archive, or one batch of a source that has no files."""

    # Of its delivery, or of its load if the source has no files; 0 for another tool's rows.
    number: int
    # Its position in its archive, or 0 if it is in none.
    member: int
    load: int
    label: str  # for messages
    reading: FileReading  # if the ledger has forgotten it, the little that the contract tells
    is_remembered: bool  # False if the ledger has forgotten how the file was read
    keys: tuple[str, ...]  # that its rows have in `_rescued_data`
    filled: tuple[str, ...]  # the columns in which some row has a value that is not the default

    def type_of(self, key: str, source: Source) -> Type:
        """Return the type that a rescued key had in the file.

        If the ledger has noted none, that is STRING for a format of text cells such as CSV, and
        VARIANT (any JSON value) for the others.
        """
        written = dict(self.reading.types).get(key)
        if written:
            return parse_type(written, observed=True)
        if source.file_format and source.file_format.has_only_text and not source.has_elements:
            return STRING
        return VARIANT

    def keys_by_column(
        self, columns: Sequence[Column], source: Source
    ) -> dict[str, tuple[str, ...]]:
        """Return, by column, the rescued keys that a load would take for it today, best first.

        If `amount` has gained the alias `amt`, which this file rescued, the result is `{"amount":
        ("amt",)}`. A column that no rescued key can fill is left out.
        """
        matched = match_names(self.reading.names, columns)
        # The ledger remembers only the names that every record has. If another column has values,
        # some records had that column too, so its name is added.
        unnamed = [
            column.name_in_files
            for column in columns
            if column.name in set(self.filled) - set(matched)
        ]
        all_names = dict.fromkeys([*self.reading.names, *unnamed, *self.keys])
        chosen = {}
        for column, names in match_names(all_names, columns).items():
            # Keys under a column's own name also hold what did not fit it, and the undeclared
            # fields of a STRUCT.
            keys = []
            for name in names:
                if name in self.keys:
                    keys.append(name)
                if source.has_fixed_fields or name in self.reading.names:
                    break  # every record has this name, so no lesser one was ever taken
            if keys:
                chosen[column] = tuple(keys)
        return chosen


class StoredFiles:
    """Lists the files behind a Bronze table's rows, and gives each row its file's index."""

    def __init__(self, view: TableView[Ledger], ingest: Ingest, columns: Sequence[Column]) -> None:
        assert view.table
        self._view = view
        self._ingest = ingest
        self._rows = view.table.frame()
        self._columns = [column for column in columns if view.table.column(column.name)]
        self._ledger = view.archive.whole(copy_ledger(view))
        self._names = {entry.id: name for name, entry in self._ledger.loaded() if entry.id}
        self.has_files = not ingest.is_read_by_spark(view.engine.settings)
        # `_number` and `_member` are SQL for a row's `StoredFile.number` and `StoredFile.member`.
        # The high bits of `_row` hold the position of the row's file in its archive.
        self._number = f"coalesce({FILE_ID if self.has_files else LOAD}, 0)"
        archives = build_constant_array(
            [number for number in self._names if self._may_have_members(number)], "long"
        )
        self._member = (
            f"if(array_contains({archives}, {self._number}), shiftright({ROW}, {MEMBER_SHIFT}), 0)"
        )

    def all(self) -> list[StoredFile]:
        """Return every file that has rows in the table, in the order of delivery, in one scan."""
        from pyspark.sql.functions import expr

        fractions = [
            f"{quote_name(number_column.name)} % 1 != 0"
            for number_column in self._columns
            if number_column.data_type.is_number
        ]
        questions = [
            f"coalesce(min({LOAD}), 0)",
            rescued_keys_sql(),
            f"coalesce(bool_or({any_of(fractions) or 'false'}), false)",
            *(f"bool_or({has_value_from_file_sql(column)})" for column in self._columns),
        ]
        by_file = self._rows.groupBy(expr(self._number), expr(self._member))
        answers = by_file.agg(*map(expr, questions)).collect()
        answers.sort(key=lambda row: row[:2])
        files = []
        for number, member, load, keys, has_fraction, *have_values in answers:
            filled = tuple(
                column.name
                for column, has_value in zip(self._columns, have_values, strict=True)
                if has_value
            )
            reading = self._recall_reading(number, member)
            if reading and reading.marks is None:  # the file writes fractions with a point
                reading = reading._replace(marks=MARK_BITS[DOT] if has_fraction else 0)
            is_remembered = reading is not None or not self.has_files
            label = self._build_label(number)
            files.append(
                StoredFile(
                    number,
                    member,
                    load,
                    label,
                    reading or self._assume_reading(),
                    is_remembered,
                    tuple(keys),
                    filled,
                )
            )
        return files

    def rows_of(self, files: Sequence[StoredFile], condition: str) -> DataFrame:
        """Return the rows of some files, with FILE_INDEX for their file's position in the list.

        `condition` is SQL that narrows the scan, and must be true for all of those rows.
        """
        keys = build_constant_array([f"{file.number}/{file.member}" for file in files], "string")
        positions = self._view.engine.spark.range(1).selectExpr(
            f"posexplode({keys}) AS ({FILE_INDEX}, {_FILE_KEY})"
        )
        keyed = self._rows.where(condition).selectExpr(
            "*", f"{self._number} || '/' || {self._member} AS {_FILE_KEY}"
        )
        return keyed.join(positions.hint("broadcast"), _FILE_KEY).drop(_FILE_KEY)

    def _may_have_members(self, number: int) -> bool:
        """Tell whether a delivery may be an archive of several files."""
        members = self._ledger.readings.of_delivery(number)
        if members:
            return len(members) > 1
        return is_archive_name(self._names[number])

    def _recall_reading(self, number: int, member: int) -> FileReading | None:
        """Return how the ledger says that a file was read, or None if it does not remember."""
        if not self.has_files:
            return None
        members = self._ledger.readings.of_delivery(number)
        return members[member] if member < len(members) else None

    def _assume_reading(self) -> FileReading:
        """Return what the contract alone tells of a file that the ledger does not remember.

        A CSV file may have been separated by semicolons. Such files often have decimal commas, so
        `1.234` could mean 1234, and a decimal point is not assumed.
        """
        source = self._ingest.contract.source
        may_have_commas = source.file_format and source.file_format.may_have_decimal_commas(source)
        return FileReading((), likely_dot=not (self.has_files and may_have_commas))

    def _build_label(self, number: int) -> str:
        """Return what messages call the file or batch that has this `StoredFile.number`."""
        if number in self._names:
            return Listing(find_source_root(str(self._ingest.path))).label(self._names[number])
        if number:
            return f"batch {number}"
        return "the rows of another tool"
