"""Finds the files that lose rows to a condition on Bronze's bookkeeping numbers, without a JVM.

Bronze deletes rows by `_batch`, `_load` or `_file_id` when it replaces, withdraws or redoes a load.
Such a condition only compares integers, so Arrow gives exactly Spark's answer, and the `deltalake`
store can perform the write alone. Any other condition is left to Spark.

Those columns number the commit, the load and the source file of each row. A typical condition is
`_file_id IN (3, 4) AND _batch < 9`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from dkops_assets.contracts.types.spark_types import LONG
from dkops_assets.graph.sql.parser import BadSql, parse_expression
from dkops_assets.tables.files.arrow_reader import arrow_reads_like_spark, read_batches
from dkops_assets.tables.files.arrow_writer import conform_to_types
from dkops_assets.tables.files.data_files import NUMBER_COLUMNS, DataFile
from dkops_assets.tables.snapshot import Snapshot

# The conditions that are understood: such comparisons, joined by AND and OR.
_NUMBER = r"\d{1,18}"
_COLUMN = "|".join(NUMBER_COLUMNS)
_COMPARISON = rf"(?:{_COLUMN}) (?:[=<>] {_NUMBER}|IN \({_NUMBER}(?:, {_NUMBER})*+\))"
_TERM = rf"\(*(?:{_COMPARISON}|true|false)\)*"
_CONDITION = re.compile(rf"{_TERM}(?: (?:AND|OR) {_TERM})*+", re.ASCII)
_COMPARE: dict[type, Any] = {exp.EQ: pc.equal, exp.LT: pc.less, exp.GT: pc.greater}


@dataclass(frozen=True)
class Removal:
    """The files of a table that hold rows which match a condition.

    Attributes:
        condition: The condition's syntax tree.
        whole_files: The files in which all rows match.
        mixed_files: The files in which only some rows match.
    """

    condition: exp.Expr
    whole_files: list[DataFile]
    mixed_files: list[DataFile]

    def read_staying_rows(self, table: Snapshot, file: DataFile) -> Iterator[pa.RecordBatch]:
        """Yield the rows of a mixed file that do not match."""
        for stored in read_batches(table, file):
            # A file that `deltalake` has rewritten is read as string views, which have no filter.
            batch = conform_to_types(stored, table.types)
            yield batch.filter(pc.invert(_match_rows(self.condition, batch)))


def find_removal(table: Snapshot, where: str) -> Removal | None:
    """Return the files that lose rows to a SQL condition, or None if only Spark can remove them.

    Both the choice of a store and its write ask this, so the answer is kept with the snapshot.
    """
    if where not in table.known_removals:
        table.known_removals[where] = _scan_files(table, where)
    removal: Removal | None = table.known_removals[where]
    return removal


def _scan_files(table: Snapshot, where: str) -> Removal | None:
    """Count the matching rows in each file that may have some. Return None if Spark is needed.

    Spark is needed for a condition that is not understood here, for a file with a deletion vector
    or an escaped path, and for a partly matching file that Arrow may not copy.
    """
    condition = _parse_condition(table, where)
    if condition is None:
        return None
    columns = sorted({column.name for column in condition.find_all(exp.Column)})
    removal = Removal(condition, [], [])
    for file in table.files:
        if not _may_match(condition, file):
            continue
        if file.has_deleted_rows or not file.has_plain_path:
            return None
        matching = 0
        total = 0
        for batch in read_batches(table, file, columns):
            matching += _match_rows(condition, batch).true_count
            total += batch.num_rows
        if matching == total:
            removal.whole_files.append(file)
        elif matching:
            # With a change feed, changing part of a file needs change data files, which
            # `deltalake` cannot add to our commit.
            if table.has_change_feed or not arrow_reads_like_spark(table, file):
                return None
            removal.mixed_files.append(file)
    return removal


def _parse_condition(table: Snapshot, where: str) -> exp.Expr | None:
    """Return a condition's syntax tree, or None unless it only compares numbers in the files."""
    if not _CONDITION.fullmatch(where):
        return None
    try:
        condition = parse_expression(where)
    except BadSql:
        return None  # Spark will say what is wrong with it.
    types = table.types
    for column in condition.find_all(exp.Column):
        if types.get(column.name) != LONG or column.name in table.partitions:
            return None
    return condition


def _may_match(node: exp.Expr, file: DataFile) -> bool:
    """Tell whether a row of a file may match a condition, judging by the file's statistics."""
    node = node.unnest()
    if isinstance(node, exp.Boolean):
        return bool(node.this)
    if isinstance(node, exp.And):
        return _may_match(node.left, file) and _may_match(node.right, file)
    if isinstance(node, exp.Or):
        return _may_match(node.left, file) or _may_match(node.right, file)
    # What is left is a comparison, and `node.this` is its column. `file.ranges` has the lowest and
    # highest value of each column for which the log has statistics.
    if node.this.name not in file.ranges:
        return True
    lowest, highest = file.ranges[node.this.name]
    numbers = _list_numbers(node)
    if isinstance(node, exp.LT):
        return lowest < numbers[0]
    if isinstance(node, exp.GT):
        return highest > numbers[0]
    return any(lowest <= number <= highest for number in numbers)


def _match_rows(node: exp.Expr, batch: pa.RecordBatch) -> pa.BooleanArray:
    """Tell for each row of a batch whether it matches a condition.

    A condition has no NOT, so a comparison with null can count as false at once.
    """
    node = node.unnest()
    if isinstance(node, exp.Boolean):
        return pa.repeat(bool(node.this), batch.num_rows)
    if isinstance(node, exp.And):
        return pc.and_(_match_rows(node.left, batch), _match_rows(node.right, batch))
    if isinstance(node, exp.Or):
        return pc.or_(_match_rows(node.left, batch), _match_rows(node.right, batch))
    if node.this.name not in batch.schema.names:  # The file is older than the column.
        return pa.repeat(False, batch.num_rows)
    values = batch[node.this.name]
    numbers = _list_numbers(node)
    if isinstance(node, exp.In):
        return pc.is_in(values, pa.array(numbers, pa.int64()))
    return _COMPARE[type(node)](values, numbers[0]).fill_null(False)


def _list_numbers(comparison: exp.Expr) -> list[int]:
    """Return the numbers in a comparison. They are kept on the node, as a list may be long.

    For example, `_batch IN (3, 4)` gives [3, 4], and `_batch > 7` gives [7].
    """
    if "numbers" not in comparison.meta:
        literals = comparison.expressions or [comparison.expression]
        comparison.meta["numbers"] = [int(literal.name) for literal in literals]
    numbers: list[int] = comparison.meta["numbers"]
    return numbers
