"""Finds the stored rows that break some rules, and reads only the files that it has not seen.

A Delta table never changes a data file. A write adds files, removes files, or hides rows of a file
with a *deletion vector*. So it is enough to judge each file once, and to remember the positions of
its failing rows. The table's log then tells which of them are still there.

What is remembered is a cache that is tied to no version. It is therefore right after a crash, a
change by hand or a restore, and it may be deleted at any time.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter, ValidationError

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError
from dkops_assets.tables.files.data_files import PARTITION_KINDS, DataFile
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.rules import (
    BROKEN,
    MOST_SAMPLES,
    Breach,
    Rule,
    count_verdicts,
    judge_by_rules,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# With more failures than this, remembering them takes longer than counting them anew.
_MOST_FAILURES = 100_000


@dataclass(frozen=True)
class Search:
    """Rules to judge a table's rows by.

    Attributes:
        prepare: Adds to the rows the helper columns that the rules read.
        depends_on: Stands for all else that decides the verdicts, such as a parent table's rows.
        is_repeatable: A row's verdict stays the same, which is not so if a rule reads the clock.
    """

    rules: Sequence[Rule]
    prepare: Callable[[DataFrame], DataFrame] = lambda rows: rows
    depends_on: str = ""
    is_repeatable: bool = True


class _Failure(NamedTuple):
    """One row of a file that breaks one rule. A row that has been deleted has no sample."""

    position: int
    rule: int
    is_deleted: bool
    sample: str | None


@dataclass
class _Findings:
    """What one search has found.

    Attributes:
        by_file: The failures of each file that has been judged, by the file's name.
        are_too_many: The failures were too many to remember, so `by_file` is empty.
    """

    by_file: dict[str, list[_Failure]] = field(default_factory=dict)
    are_too_many: bool = False


class BreachFinder:
    """Searches tables for breaches.

        finder = BreachFinder(engine, path)
        breaches = finder.find(table, Search(rules))
        finder.save()

    Args:
        path: The file of the cache. With None, all rows are read and nothing is remembered.
    """

    def __init__(self, engine: Engine, path: str | None = None) -> None:
        self._engine = engine
        self._path = path
        self._stored = engine.storage.read(path) if path else None
        # Both have the findings of each search, by its fingerprint.
        self._earlier = _parse_cache(self._stored)
        self._current: dict[str, _Findings] = {}

    def find(self, table: Snapshot, search: Search) -> list[Breach]:
        """Return a breach for each of the search's rules that a row of the table breaks."""
        if not search.rules or not table.row_count:
            return []
        if not (self._path and search.is_repeatable and _can_read_by_file(table)):
            return _count_all(table, search)

        name = self._fingerprint(table, search)
        earlier = self._earlier.get(name, _Findings())
        by_file = None
        if not earlier.are_too_many:
            by_file = _update_failures(table, search, earlier.by_file)
        if by_file is not None:
            self._current[name] = _Findings(by_file)
            return _build_breaches(search.rules, by_file)

        breaches = _count_all(table, search)
        failure_count = sum(breach.count for breach in breaches)
        self._current[name] = _Findings(are_too_many=failure_count > _MOST_FAILURES)
        return breaches

    def save(self) -> None:
        """Replace the cache with the findings of this finder's searches."""
        assert self._path
        if self._current:
            self._engine.storage.write(self._path, json.dumps(self._current, default=vars).encode())
        elif self._stored is not None:
            self._engine.storage.remove(self._path)

    def _fingerprint(self, table: Snapshot, search: Search) -> str:
        """Return a fingerprint of all that decides the failures of a file, besides its content."""
        rules = [(rule.broken, rule.sample) for rule in search.rules]
        columns = [(name, kind.sql) for name, kind in table.types.items()]
        timezone = self._engine.settings.project.timezone
        return fingerprint(table.id, columns, timezone, rules, search.depends_on)


def _parse_cache(content: bytes | None) -> dict[str, _Findings]:
    """Return the findings in a cache file. A missing or damaged one has none."""
    if content is None:
        return {}
    try:
        return TypeAdapter(dict[str, _Findings]).validate_json(content)
    except ValidationError:
        return {}  # All files are judged again, and the cache is written anew.


def _count_all(table: Snapshot, search: Search) -> list[Breach]:
    # Spark would merge the rules with Delta's filter for hidden rows, and so judge those too.
    # It moves nothing past a condition that is not deterministic. This one is always true.
    rows = table.frame().where("monotonically_increasing_id() >= 0")
    judged = judge_by_rules(search.prepare(rows), search.rules)
    return count_verdicts(judged, search.rules).breaches


def _can_read_by_file(table: Snapshot) -> bool:
    """Tell whether Spark's Parquet reader gives the table's rows, apart from deletion vectors."""
    if not (table.is_queried_natively and table.has_plain_columns):
        return False
    if any(table.types[name].kind not in PARTITION_KINDS for name in table.partitions):
        return False
    if len({file.name for file in table.files}) < len(table.files):
        return False
    return all(replace(file, has_deleted_rows=False).is_plain_parquet for file in table.files)


def _update_failures(
    table: Snapshot, search: Search, earlier: dict[str, list[_Failure]]
) -> dict[str, list[_Failure]] | None:
    """Return the failures of each of the table's files, or None if they must be counted anew.

    Args:
        earlier: The failures of the files that have been judged before, by the file's name.
    """
    by_file = {file.name: earlier[file.name] for file in table.files if file.name in earlier}
    new_files = [file for file in table.files if file.name not in earlier]
    if new_files:
        try:
            with table.engine.errors(masked=True):
                by_file |= _judge_files(table, search, new_files)
        except EngineError:
            # A hidden row may make a rule divide by zero. If a live one does, counting raises.
            return None
    if sum(len(failures) for failures in by_file.values()) > _MOST_FAILURES:
        return None

    deleted = _find_deleted_positions(table, by_file)
    updated: dict[str, list[_Failure]] = {}
    for name, failures in by_file.items():
        deleted_positions = deleted.get(name, set())
        updated[name] = []
        for failure in failures:
            if failure.position in deleted_positions:
                updated[name].append(failure._replace(is_deleted=True, sample=None))
            elif failure.is_deleted:
                return None  # A restore has brought the row back, and its sample is gone.
            else:
                updated[name].append(failure)
    return updated


def _judge_files(
    table: Snapshot, search: Search, files: Sequence[DataFile]
) -> dict[str, list[_Failure]]:
    """Return the failures of some files, hidden rows included. Stop once they are too many."""
    rows = table.frame_of(files).selectExpr(
        "*", "_metadata.file_name AS __file", "_metadata.row_index AS __position"
    )
    judged = judge_by_rules(search.prepare(rows), search.rules)
    # `inline` gives a row for each broken rule, with the rule's number and the sample.
    failures = judged.selectExpr("__file", "__position", f"inline({BROKEN})")
    by_file: dict[str, list[_Failure]] = {file.name: [] for file in files}
    for name, position, rule, sample in failures.limit(_MOST_FAILURES + 1).collect():
        by_file[name].append(_Failure(position, rule, False, sample))
    return by_file


def _find_deleted_positions(
    table: Snapshot, by_file: dict[str, list[_Failure]]
) -> dict[str, set[int]]:
    """Return the positions of the failing rows that a deletion vector hides, by the file's name."""
    if not any(file.has_deleted_rows and by_file[file.name] for file in table.files):
        return {}
    import pyarrow as pa

    assert table.native
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.native.deletion_vectors()):
        for path, vector in zip(batch["filepath"], batch["selection_vector"], strict=True):
            name = path.as_py().rpartition("/")[2]
            is_kept = vector.values.to_numpy(zero_copy_only=False)
            # A vector may end at its file's last hidden row.
            covered = [found.position for found in by_file[name] if found.position < len(is_kept)]
            deleted[name] = {position for position in covered if not is_kept[position]}
    return deleted


def _build_breaches(rules: Sequence[Rule], by_file: dict[str, list[_Failure]]) -> list[Breach]:
    """Return a breach for each rule that a row breaks which has not been deleted."""
    samples_by_rule: dict[int, list[str | None]] = {}
    for failures in by_file.values():
        for failure in failures:
            if not failure.is_deleted:
                samples_by_rule.setdefault(failure.rule, []).append(failure.sample)
    breaches = []
    for number, samples in sorted(samples_by_rule.items()):
        shown = sorted({sample for sample in samples if sample})[:MOST_SAMPLES]
        breaches.append(Breach(rules[number], len(samples), tuple(shown), ()))
    return breaches
