"""Divides a staged delivery into rows for the table and rows for quarantine, with no JVM.

That is possible where the contracts have no SQL for Bronze: staging has then found all that is
wrong with a record. Where they have SQL, `in_spark` gives the same rows and messages.

Each staged row has FILE_INDEX (its file's position in the batch), POSITION (its own position in
that file), LINE (its line, if any) and FAULTS (the rules that it breaks). The bits of POSITION from
MEMBER_SHIFT up say which file of an archive it is in. An *erased subject* is a person whose data
was erased, and whose records are stored nowhere.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dkops_assets.bronze.erasure.staged_rows import ErasedStagedRows
from dkops_assets.bronze.staging.provenance import Provenance
from dkops_assets.bronze.staging.staged_delivery import StagedDelivery, member_key
from dkops_assets.bronze.verdicts.model import QUARANTINED, Verdicts
from dkops_assets.bronze.verdicts.primary_keys import check_key, write_rows_as_json
from dkops_assets.bronze.verdicts.renamed_columns import Renames
from dkops_assets.bronze.verdicts.typing_rules import typing_rules
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import LONG, Type
from dkops_assets.errors import LONGEST_SAMPLE
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.staged import FAULTS, FILE_INDEX, LINE, MEMBER_SHIFT, POSITION, RECORD
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import find_zone
from dkops_assets.graph.technical_columns import QUARANTINE_COLUMNS, ROW, technical_columns
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.write import Mode
from dkops_assets.validation.rules import MOST_SAMPLES, Breach, Rule, Tally
from dkops_assets.validation.verdict import build_check_results

_VERDICT_COLUMNS = [FILE_INDEX, POSITION, LINE, FAULTS]


class _FaultyRecord(NamedTuple):
    """A record that breaks a rule."""

    row: int  # in its batch
    file: int
    position: int  # in its file, as POSITION has it
    line: int | None
    faults: list[tuple[int, str | None]]  # the number of each rule, and the value that breaks it

    @property
    def member(self) -> int:
        """A number that identifies the record's file, or its file inside an archive."""
        return member_key(self.file, self.position >> MEMBER_SHIFT)

    @property
    def place(self) -> str:
        """Where a person finds the record in its file."""
        if self.line is not None:
            return f"line {self.line}"
        return f"record {self.position % 2**MEMBER_SHIFT + 1}"


@dataclass
class _FileBreach:
    """The records of one file that break one rule."""

    first: _FaultyRecord
    first_value: str | None
    count: int = 0
    extremes: tuple[str, ...] = ()  # the least and the greatest of the values that break it

    @property
    def samples(self) -> list[str]:
        """The least, the first and the greatest offending value, for a message to choose from."""
        if not self.extremes or self.first_value is None:
            return list(self.extremes)
        return [self.extremes[0], self.first_value, self.extremes[1]]


def judge_in_arrow(
    view: TableView[Ledger],
    contract: IngestionContract,
    staged: StagedDelivery,
    origin: Provenance,
    renames: Renames,
    mode: Mode,
) -> Verdicts:
    """Return the verdicts on a delivery that is on this disk, and whose contracts have no SQL.

    Args:
        view: The Bronze table.
        contract: Its ingestion contract.
        staged: The typed records.
        origin: Gives the technical columns.
        renames: Finds the files in which a column was renamed.
        mode: How the rows are to be written, which decides the stored keys that they may repeat.
    """
    judge = _Judge(view, contract, staged, origin)
    if renames.are_suspected:
        for rule, members in renames.find(judge.members_with_rows()):
            judge.refuse_members(rule, members)
    counted = judge.count()
    rows = ArrowRows(judge.stored_types, judge.valid_batches, view.staging)
    rejected = None
    if counted.rejected:
        types = _choose_quarantine_columns(view)
        rejected = ArrowRows(types, partial(judge.rejected_batches, list(types)), view.staging)
    results = build_check_results(view.entity.table, counted)
    key_results = check_key(view, contract, judge.valid_batches, mode)
    return Verdicts(rows, rejected, counted, results + key_results)


def _choose_quarantine_columns(view: TableView[Ledger]) -> dict[str, Type]:
    """Return the columns of rejected records, with ROW unless a stored quarantine lacks that.

    Adding a column to a stored table takes Spark, which this load must do without.
    """
    quarantine = open_table(view.engine, view.entity.quarantine)
    if quarantine and not quarantine.column(ROW):
        return dict(QUARANTINE_COLUMNS)
    return QUARANTINE_COLUMNS | {ROW: LONG}


class _Judge:
    """Counts a staged delivery's faults, and streams its valid and its rejected rows.

    A member is a file, or one file in an archive. Stamps are the values of technical columns.
    """

    def __init__(
        self,
        view: TableView[Ledger],
        contract: IngestionContract,
        staged: StagedDelivery,
        origin: Provenance,
    ) -> None:
        self._staged = staged
        self._origin = origin
        self._contract = contract
        self._rules = typing_rules(contract, staged.plan.columns)
        self._refused: dict[int, int] = {}  # by member: a rule that all its records break
        self._erased = ErasedStagedRows(view, staged)
        self._judged_at = datetime.now(UTC)
        table = view.entity.table
        self.stored_types = {column.name: column.data_type for column in staged.plan.columns}
        for name, kind in technical_columns(table, contract).items():
            declared = table.column(name)
            self.stored_types[name] = declared.data_type if declared else kind
        self._spellings = {name.lower(): name for name in self.stored_types}
        hidden = view.engine.privacy.hidden(view.entity)
        # The columns of the primary key that messages may quote, as they are not sensitive.
        self._shown_key = [
            self._spellings[name.lower()]
            for name in table.primary_key
            if name.lower() not in hidden
        ]
        self._stamps = self._build_stamps_by_file(self.stored_types)

    def refuse_members(self, rule: Rule, members: Sequence[int]) -> None:
        """Add a rule that every record of these members breaks."""
        self._refused |= dict.fromkeys(members, len(self._rules))
        self._rules.append(rule)

    def members_with_rows(self) -> set[int]:
        """Return the keys of the members that have a record for the table.

        A new file's columns are compared only with those of files that gave rows, to find renames.
        """
        left = {member.key: member.staged.records for member in self._staged.members}
        for record in self._yield_all_faulty():
            if self._is_rejected(record):
                left[record.member] -= 1
        return {key for key, count in left.items() if count}

    def count(self) -> Tally:
        """Count the rejected, rescued and erased records, and describe each rule's breaches."""
        members = [member for member in self._staged.members if member.key not in self._refused]
        rescued = sum(
            member.staged.rescued - self._erased.rescued[member.key] for member in members
        )
        counted = Tally(self._staged.records, flagged=rescued, erased=len(self._erased))
        by_rule: dict[int, dict[int, _FileBreach]] = {}
        for record in self._yield_all_faulty():
            if self._erased.has(record.file, record.position):
                continue
            if record.file not in counted.by_file:
                counted.by_file[record.file] = Tally(0)
            is_rejected = self._is_rejected(record)
            for tally in (counted, counted.by_file[record.file]):
                tally.rejected += is_rejected
                tally.invalid += 1
            for rule, value in record.faults:
                _add_to_breach(by_rule.setdefault(rule, {}), record, value)
        first_records = []
        for by_file in by_rule.values():
            first_records += [breach.first for breach in by_file.values()]
        keys = self._find_keys(first_records)
        counted.breaches = [
            self._describe_breach(self._rules[rule], by_rule[rule], keys)
            for rule in sorted(by_rule)
        ]
        return counted

    def valid_batches(self, columns: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the rows for the table: with these columns, named in any case, or else with all."""
        names = [self._spellings[name.lower()] for name in columns or self.stored_types]
        for batch in self._read_staged(names):
            is_valid = np.ones(len(batch), bool)
            faulty = self._yield_faulty_in(batch)
            rejected_rows = [record.row for record in faulty if self._is_rejected(record)]
            is_valid[rejected_rows] = False
            is_valid[self._erased.rows_in(batch)] = False
            valid = batch if is_valid.all() else batch.filter(is_valid)
            yield pa.record_batch(
                [self._build_stored_column(valid, name) for name in names], names=names
            )

    def rejected_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield these columns of the rows for quarantine, without erased subjects' records."""
        stamps = self._build_stamps_by_file(
            {name: kind for name, kind in QUARANTINE_COLUMNS.items() if name in QUARANTINED}
        )
        for batch in self._staged.read_batches([RECORD, *_VERDICT_COLUMNS]):
            records = []
            for record in self._yield_faulty_in(batch):
                if self._is_rejected(record) and not self._erased.has(record.file, record.position):
                    records.append(record)
            if not records:
                continue
            rejected = batch.take([record.row for record in records])
            columns = {name: by_file.take(rejected[FILE_INDEX]) for name, by_file in stamps.items()}
            columns["_record"] = rejected[RECORD]
            reasons = [self._explain_rejection(record) for record in records]
            columns["_reason"] = pa.array(reasons, pa.string())
            judged_at = pa.scalar(self._judged_at, pa.timestamp("us", "UTC"))
            columns["_quarantined_at"] = pa.repeat(judged_at, len(records))
            columns[ROW] = self._build_stored_column(rejected, ROW)
            yield pa.record_batch({name: columns[name] for name in names})

    def _read_staged(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield staged rows with `_VERDICT_COLUMNS`, and those of `names` that staging stores."""
        staged_names = [
            name for name in dict.fromkeys(names) if name != ROW and name not in self._stamps
        ]
        return self._staged.read_batches([*staged_names, *_VERDICT_COLUMNS])

    def _build_stored_column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        """Return one of the table's columns, staged or technical, for a batch of staged rows."""
        if name == ROW:
            return batch[POSITION].cast(convert_to_arrow_type(self.stored_types[ROW]))
        if name in self._stamps:
            return self._stamps[name].take(batch[FILE_INDEX])
        return batch[name]

    def _find_keys(self, records: Sequence[_FaultyRecord]) -> dict[tuple[int, int], str]:
        """Return each record's primary key as JSON, by file and position, for messages.

        Hidden columns are left out, and the result is empty if that leaves none.
        """
        if not records or not self._shown_key:
            return {}
        wanted = {(record.file, record.position) for record in records}
        keys = {}
        for batch in self._read_staged(self._shown_key):
            in_batch = [
                record
                for record in self._yield_faulty_in(batch)
                if (record.file, record.position) in wanted
            ]
            if not in_batch:
                continue
            rows = batch.take([record.row for record in in_batch])
            columns = {name: self._build_stored_column(rows, name) for name in self._shown_key}
            texts = write_rows_as_json(columns, find_zone(self._staged.plan.time_zone)).to_pylist()
            for record, text in zip(in_batch, texts, strict=True):
                keys[record.file, record.position] = text[:LONGEST_SAMPLE]
        return keys

    def _yield_all_faulty(self) -> Iterator[_FaultyRecord]:
        """Yield the whole delivery's faulty records. Nothing is read if there can be none."""
        if self._staged.faulty or self._refused:
            for batch in self._staged.read_batches(_VERDICT_COLUMNS):
                yield from self._yield_faulty_in(batch)

    def _yield_faulty_in(self, batch: pa.RecordBatch) -> Iterator[_FaultyRecord]:
        """Yield a batch's records that staging found faulty, or whose member is refused."""
        if self._refused:
            rows = np.arange(len(batch))
        else:
            rows = np.flatnonzero(as_mask(batch[FAULTS].is_valid()))
        columns = (batch[name].take(rows).to_pylist() for name in _VERDICT_COLUMNS)
        for row, file, position, line, faults in zip(rows.tolist(), *columns, strict=True):
            broken_rules = [(fault["rule"], fault["value"]) for fault in faults or ()]
            record = _FaultyRecord(row, file, position, line, broken_rules)
            if record.member in self._refused:
                record.faults.append((self._refused[record.member], None))
            if record.faults:
                yield record

    def _is_rejected(self, record: _FaultyRecord) -> bool:
        """Tell whether a record stays out of the table, as opposed to having values rescued."""
        return any(self._rules[rule].rejects for rule, _ in record.faults)

    def _explain_rejection(self, record: _FaultyRecord) -> str:
        """Return a record's `_reason` for the quarantine, which names each rule that it breaks."""
        return "; ".join(self._rules[rule].explain(value) for rule, value in record.faults)

    def _describe_breach(
        self, rule: Rule, by_file: Mapping[int, _FileBreach], keys: Mapping[tuple[int, int], str]
    ) -> Breach:
        """Sum up one rule's breaches in all files: their count, samples, files and an example.

        `by_file` is keyed by FILE_INDEX, and `keys` is the result of `_find_keys`. The example
        reads like `orders/a.csv, line 7, {"id":3}, value "n/a"`.
        """
        labelled = [(self._origin.files[file].label, breach) for file, breach in by_file.items()]
        labelled.sort(key=itemgetter(0))
        samples = []
        for _, breach in labelled:
            samples += breach.samples
        distinct_samples = tuple(dict.fromkeys(samples))
        shown = labelled[: MOST_SAMPLES + 1]
        label, first = labelled[0]
        example = f"{label}, {first.first.place}"
        if keys:
            example += f", {keys[first.first.file, first.first.position]}"
        if first.first_value is not None and not first.first_value.startswith("{"):
            example += f', value "{first.first_value}"'
        places = [f"{label} (first at {breach.first.place})" for label, breach in shown]
        return Breach(
            rule,
            count=sum(breach.count for _, breach in labelled),
            samples=distinct_samples[:MOST_SAMPLES],
            files=tuple(label for label, _ in shown),
            example=example,
            places=tuple(places) if self._staged.plan.hides_records else (),
            counts_by_file={label: breach.count for label, breach in labelled},
        )

    def _build_stamps_by_file(self, types: Mapping[str, Type]) -> dict[str, pa.Array]:
        """Return an array with one value for each file, for each technical column in `types`.

        A column such as `_source_file` is the same in all rows of a file. So taking from its array
        by FILE_INDEX gives the column for any batch of rows.
        """
        reader = ValueReader(self._contract.source, self._staged.plan.time_zone)
        stamps = [self._origin.stamps_of(file) for file in self._origin.files]
        arrays = {}
        for name in types.keys() & stamps[0].keys():
            values = [
                reader.read(of_file[name], types[name], is_json=False).value for of_file in stamps
            ]
            arrays[name] = pa.array(values, convert_to_arrow_type(types[name]))
        return arrays


def _add_to_breach(
    by_file: dict[int, _FileBreach], record: _FaultyRecord, value: str | None
) -> None:
    """Count a record in its file's breach, which keeps the first record and the extreme values."""
    if record.file not in by_file:
        by_file[record.file] = _FileBreach(record, value)
    breach = by_file[record.file]
    breach.count += 1
    if record.position < breach.first.position:
        breach.first = record
        breach.first_value = value
    if value is not None:
        values = (*breach.extremes, value)
        breach.extremes = (min(values), max(values))
