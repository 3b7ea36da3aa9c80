"""Notices that a sender has renamed a column, which would otherwise be loaded as null.

Each file is compared with the last delivery that gave rows. If that had `amount`, and the file has
an undeclared `amt` in its place, the file's records are invalid. Both must happen: a declared
column goes, and an undeclared one comes.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.ledger.file_readings import (
    has_value_from_file_sql,
    rescued_keys_sql,
    summarize_file_reading,
)
from dkops_assets.bronze.staging.provenance import Provenance
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.names import extract_signs, simplify_name
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.graph.technical_columns import FILE_ID, LOAD
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import Rule
from dkops_assets.validation.verdict import format_list

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_Header = tuple[str, ...]  # the names of the fields that all records of a file have
_Arrival = tuple[int, int]  # a delivery's load and number


@dataclass(frozen=True)
class _Difference:
    """How a file differs from the contract, or from an earlier file."""

    lacking: tuple[str, ...]  # declared columns that none of its records has
    brought: tuple[str, ...]  # undeclared ones that all of them have

    @property
    def is_rename(self) -> bool:
        return bool(self.lacking and self.brought)


def note_last_with_rows(table: Snapshot | None, ledger: Ledger) -> None:
    """Note the table's newest deliveries in the ledger, before a write that may replace them.

    If an empty file replaces them, the table no longer shows which deliveries last gave rows.
    `Renames` then takes them from this note, and compares the next file's columns with theirs.
    """
    if not table or not table.column(LOAD):
        return
    rows = table.query(
        f"SELECT DISTINCT {LOAD}, {FILE_ID} FROM t WHERE {LOAD} = (SELECT max({LOAD}) FROM t)"
    )
    newest = tuple(sorted((row[LOAD], row[FILE_ID]) for row in rows))
    ledger.readings = replace(
        ledger.readings, last_with_rows=max(newest, ledger.readings.last_with_rows)
    )


class Renames:
    """Compares each file of a batch with the delivery before it, in the table or in the batch.

    Here each member of an archive counts as a file, and is known by its key. A stream has no files.
    """

    def __init__(
        self,
        view: TableView[Ledger],
        contract: IngestionContract,
        staged: StagedDelivery,
        origin: Provenance,
    ) -> None:
        self._view = view
        self._contract = contract
        self._columns = staged.plan.columns
        takes_any_column = (
            view.entity.table.is_flag_set("merge_schema") or contract.invalid_action == "rescue"
        )
        members: Sequence[Member] = ()
        if origin.files and not takes_any_column:
            members = staged.members
        self._entries = {member.key: origin.files[member.file].entry for member in members}
        self._readings = {
            member.key: summarize_file_reading(member.staged, staged.plan)
            for member in members
            if member.staged.records
        }
        # The files that both lack and bring a column, by the contract.
        self._differences: dict[int, _Difference] = {}
        for member in members:
            self._compare_with_contract(member)

    @cached_property
    def are_suspected(self) -> bool:
        """Whether any file may have a renamed column. If so, the caller asks `find`.

        Which delivery a file is compared with depends on which files give rows, and that is known
        only once they are judged. So this compares each file with every header that could come
        before it.
        """
        if not self._differences:
            return False
        headers = {reading.names for reading in self._readings.values()}
        for stored_headers in self._stored.values():
            headers.update(stored_headers)
        for from_contract in set(self._differences.values()):
            if any(self._narrow_to_new(header, from_contract).is_rename for header in headers):
                return True
        return False

    def find(self, giving_rows: Collection[int]) -> list[tuple[Rule, list[int]]]:
        """Return a rule for each kind of rename, with the files at fault.

        Every record of those files breaks the rule.

        Args:
            giving_rows: The files that would give the table a row if no column had been renamed.
        """
        at_fault: dict[_Difference, list[int]] = {}
        last_arrival: _Arrival = (0, 0)
        last_headers: list[_Header] = []
        for file in sorted(self._readings, key=lambda file: (self._get_arrival(file), file)):
            rename = None
            if file in self._differences:
                earlier = [
                    arrival for arrival in self._stored if arrival <= self._get_arrival(file)
                ]
                in_table = max(earlier, default=(0, 0))
                headers = last_headers
                if in_table > last_arrival:
                    headers = self._list_stored_headers(in_table)
                rename = self._find_rename(self._differences[file], headers)
            if rename:
                at_fault.setdefault(rename, []).append(file)
            elif file in giving_rows:
                last_arrival = self._get_arrival(file)
                last_headers = [self._readings[file].names]
        return [(self._build_rule(rename), files) for rename, files in at_fault.items()]

    def _compare_with_contract(self, member: Member) -> None:
        """Note a file that both lacks a declared column and brings an undeclared one."""
        if member.key not in self._readings:
            return
        matched = match_names(member.staged.fields, self._columns)
        declared = set(chain.from_iterable(matched.values()))
        brought = tuple(name for name in self._readings[member.key].names if name not in declared)
        lacking = tuple(column.name for column in self._columns if column.name not in matched)
        if brought and lacking:
            self._differences[member.key] = _Difference(lacking, brought)

    def _get_arrival(self, file: int) -> _Arrival:
        """Return the place in the order of arrival of the file with this member key."""
        return self._entries[file].load, self._entries[file].id

    def _narrow_to_new(self, header: _Header, from_contract: _Difference) -> _Difference:
        """Return the part of a file's difference from the contract that is new since `header`.

        A lacking column stays in the result only if `header` had it, and a brought one only if
        `header` did not have it in any spelling.
        """
        had = match_names(header, self._columns)
        spellings = {(simplify_name(name), extract_signs(name)) for name in header}
        newly_lacking = [name for name in from_contract.lacking if name in had]
        newly_brought = [
            name
            for name in from_contract.brought
            if (simplify_name(name), extract_signs(name)) not in spellings
        ]
        return _Difference(tuple(newly_lacking), tuple(newly_brought))

    def _find_rename(
        self, from_contract: _Difference, headers: Sequence[_Header]
    ) -> _Difference | None:
        """Return what a file has renamed since the delivery with these headers, or None.

        An archive or a snapshot has several headers. A file has renamed a column only if that is
        so in comparison with every one of them.
        """
        differences = [self._narrow_to_new(header, from_contract) for header in headers]
        if differences and all(difference.is_rename for difference in differences):
            return differences[-1]
        return None

    def _list_stored_headers(self, arrival: _Arrival) -> list[_Header]:
        """Return the headers of a delivery in the table, or of all the files of its snapshot."""
        if not self._contract.is_snapshot:
            return self._stored[arrival]
        snapshot_load, _ = arrival
        of_snapshot = []
        for (load, _), headers in self._stored.items():
            if load == snapshot_load:
                of_snapshot += headers
        return of_snapshot

    @cached_property
    def _stored(self) -> dict[_Arrival, list[_Header]]:
        """The headers of the stored deliveries that may come just before a file of the batch."""
        table = self._view.table
        if not table or not table.column(LOAD):
            return {}
        loads = [entry.load for entry in self._entries.values()]
        earlier = table.query(f"SELECT max({LOAD}) AS n FROM t WHERE {LOAD} < {min(loads)}")
        previous_load = earlier[0]["n"] or 0
        rows = table.query(
            f"SELECT DISTINCT {LOAD}, {FILE_ID} FROM t "
            f"WHERE {LOAD} BETWEEN {previous_load} AND {max(loads)}"
        )
        ledger = copy_ledger(self._view)
        remembered = ledger.readings
        replaced = {record.id for _, record in ledger.with_fate("replaced")}
        arrivals = [(row[LOAD], row[FILE_ID]) for row in rows]
        arrivals += [
            (load, number) for load, number in remembered.last_with_rows if number in replaced
        ]

        headers = {}
        for _, number in arrivals:
            headers[number] = [member.names for member in remembered.of_delivery(number)]
        unknown = [number for number, of_delivery in headers.items() if not of_delivery]
        if unknown:
            headers |= self._infer_headers_from_rows(table.frame(), unknown)
        by_arrival = {}
        for load, number in arrivals:
            by_arrival[load, number] = [header for header in headers[number] if header]
        return by_arrival

    def _infer_headers_from_rows(
        self, rows: DataFrame, numbers: Collection[int]
    ) -> dict[int, list[_Header]]:
        """Return the headers of deliveries that the ledger does not remember, by their numbers.

        A file is taken to have had the columns in which its rows have a value, and its rescued
        keys.
        """
        from pyspark.sql.functions import expr

        columns = [column for column in self._columns if column.name in rows.columns]
        questions = [
            rescued_keys_sql(),
            *(f"bool_or({has_value_from_file_sql(column)})" for column in columns),
        ]
        deliveries = rows.where(f"{FILE_ID} IN ({', '.join(map(str, numbers))})").groupBy(FILE_ID)
        headers = {}
        for number, keys, *have_values in deliveries.agg(*map(expr, questions)).collect():
            filled = [
                column.name
                for column, has_values in zip(columns, have_values, strict=True)
                if has_values
            ]
            headers[number] = [(*filled, *keys)]
        return headers

    def _build_rule(self, rename: _Difference) -> Rule:
        """Return the rule that the records of a file with this rename break, with its advice."""
        contract_file = self._view.engine.project.label(self._view.entity.table_file)
        new = format_list([f'"{name}"' for name in rename.brought])
        complaint = (
            f"was in the last delivery and is absent now, while {new} came in. "
            "If the sender renamed it, add the new "
            f'name to its "aliases" in {contract_file}. If not, declare what came in'
        )
        return Rule(SCHEMA, format_list(rename.lacking), complaint, self._contract.invalid_action)
