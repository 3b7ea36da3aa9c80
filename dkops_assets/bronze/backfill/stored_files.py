"""The files that Bronze's rows came from, as far as the rows and the ledger still describe them, for `backfill`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.bronze.landing.listing import Listing, root_of
from dkops_assets.bronze.ledger.file_readings import MARK_BITS, holds_own_value, rescued_keys
from dkops_assets.bronze.replacement import ledger_of
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import STRING, VARIANT, Type, parse_type, quote_name
from dkops_assets.engine.sql import any_of, constants
from dkops_assets.formats.columns.name_matches import match_names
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

    number: (
        int  # of its delivery, or of its load if the source has no files; 0 for another tool's rows
    )
    member: int
    load: int
    label: str  # for messages
    reading: FileReading  # if the ledger has forgotten it, the little that the contract tells
    is_remembered: bool
    keys: tuple[str, ...]  # that its rows have in `_rescued_data`
    filled: tuple[str, ...]  # the columns in which it has a value of its own

    def type_of(self, key: str, source: Source) -> Type:
        """Return the type that a rescued key had in the file."""
        if written := dict(self.reading.types).get(key):
            return parse_type(written, observed=True)
        return STRING if source.format == "csv" else VARIANT

    def keys_by_column(
        self, columns: Sequence[Column], source: Source
    ) -> dict[str, tuple[str, ...]]:
        """Return the rescued keys that loading the file today would take for each column, best first."""
        matched = match_names(self.reading.names, columns)
        # The ledger remembers only the keys that every record has. A value shows that its column had one more.
        unnamed = [
            column.name_in_files
            for column in columns
            if column.name in set(self.filled) - set(matched)
        ]
        is_table = source.format not in ("json", "kafka")
        chosen = {}
        for column, names in match_names(
            dict.fromkeys([*self.reading.names, *unnamed, *self.keys]), columns
        ).items():
            # Keys under a column's own name also hold what did not fit it, and the undeclared fields of a STRUCT.
            keys = []
            for name in names:
                if name in self.keys:
                    keys.append(name)
                if is_table or name in self.reading.names:
                    break  # every record has this name, so no lesser one was ever taken
            if keys:
                chosen[column] = tuple(keys)
        return chosen


class StoredFiles:
    """Lists the files behind a Bronze table's rows in one pass, and gives each row its file's index."""

    def __init__(self, view: TableView[Ledger], ingest: Ingest, columns: Sequence[Column]) -> None:
        assert view.table
        self._view, self._ingest, self._rows = view, ingest, view.table.frame()
        self._columns = [column for column in columns if view.table.column(column.name)]
        self._ledger = view.archive.whole(ledger_of(view))
        self._names = {entry.id: name for name, entry in self._ledger.loaded() if entry.id}
        self.has_files = not ingest.is_read_by_spark(view.engine.settings)
        self._number = f"coalesce({FILE_ID if self.has_files else LOAD}, 0)"
        archives = constants(
            [number for number in self._names if self._may_have_members(number)], "long"
        )
        self._member = (
            f"if(array_contains({archives}, {self._number}), shiftright({ROW}, {MEMBER_SHIFT}), 0)"
        )

    def all(self) -> list[StoredFile]:
        from pyspark.sql.functions import expr

        fractions = [
            f"{quote_name(c.name)} % 1 != 0" for c in self._columns if c.data_type.is_number
        ]
        questions = [
            f"coalesce(min({LOAD}), 0)",
            rescued_keys(),
            f"coalesce(bool_or({any_of(fractions) or 'false'}), false)",
            *(f"bool_or({holds_own_value(column)})" for column in self._columns),
        ]
        found = (
            self._rows.groupBy(expr(self._number), expr(self._member))
            .agg(*map(expr, questions))
            .collect()
        )
        files = []
        for number, member, load, keys, has_fraction, *have_values in sorted(
            found, key=lambda row: row[:2]
        ):
            filled = tuple(
                column.name for column, has in zip(self._columns, have_values, strict=True) if has
            )
            reading = self._remembered(number, member)
            if reading and reading.marks is None:  # a plain file writes every fraction with a point
                reading = reading._replace(marks=MARK_BITS[DOT] if has_fraction else 0)
            is_remembered = reading is not None or not self.has_files
            label = self._label(number)
            files.append(
                StoredFile(
                    number,
                    member,
                    load,
                    label,
                    reading or self._assumed(),
                    is_remembered,
                    tuple(keys),
                    filled,
                )
            )
        return files

    def rows_of(self, files: Sequence[StoredFile], condition: str) -> DataFrame:
        """Return these files' rows, each with its file's position in the list. `condition` is true for all of them."""
        keys = constants([f"{file.number}/{file.member}" for file in files], "string")
        positions = self._view.engine.spark.range(1).selectExpr(
            f"posexplode({keys}) AS ({FILE_INDEX}, {_FILE_KEY})"
        )
        keyed = self._rows.where(condition).selectExpr(
            "*", f"{self._number} || '/' || {self._member} AS {_FILE_KEY}"
        )
        return keyed.join(positions.hint("broadcast"), _FILE_KEY).drop(_FILE_KEY)

    def _may_have_members(self, number: int) -> bool:
        if members := self._ledger.readings.of_delivery(number):
            return len(members) > 1
        return self._names[number].lower().endswith(".zip")

    def _remembered(self, number: int, member: int) -> FileReading | None:
        members = self._ledger.readings.of_delivery(number) if self.has_files else ()
        return members[member] if member < len(members) else None

    def _assumed(self) -> FileReading:
        """A CSV file may have had semicolons, beside which `1.234` is no fraction unless something shows it."""
        source = self._ingest.contract.source
        may_have_semicolons = source.format == "csv" and source.option("sep", "delimiter") in (
            None,
            ";",
        )
        return FileReading((), likely_dot=not (self.has_files and may_have_semicolons))

    def _label(self, number: int) -> str:
        if number in self._names:
            return Listing(root_of(str(self._ingest.path))).label(self._names[number])
        return f"batch {number}" if number else "the rows of another tool"
