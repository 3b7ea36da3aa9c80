"""Validates a whole DataFrame against its table's contract, and describes the write of its rows.

Gold's planner and `TableWriter` call `screen_frame`. Bronze and Silver judge their records in their
own ways, and share only the check of the primary key.

A frame is *judged* by adding columns that say which rules each row breaks. The judged rows are
*staged*, which means saved in scratch space: the user's query then runs once, and the rows that are
written are the very ones that were checked.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on, read_column_types
from dkops_assets.engine.sql import hash_of, row_json
from dkops_assets.graph.commands import sync_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import KEY_HASH
from dkops_assets.tables.inputs import PinnedInput, read_parent_tables
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.write import Append, Merge, Mode, Replace, Write
from dkops_assets.validation.aggregates import find_aggregate_breaches
from dkops_assets.validation.erased_rows import load_erased_rows
from dkops_assets.validation.frame_fit import MEND_ADVICE, fit_frame, select_accepted_rows
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Remarks
from dkops_assets.validation.references import (
    build_orphan_rule,
    derive_without_orphans,
    find_reference_breaches,
    mark_missing_parent,
)
from dkops_assets.validation.rules import (
    ERASED,
    Breach,
    Rule,
    Tally,
    build_check_rules,
    count_verdicts,
    judge_by_more_rules,
    judge_by_rules,
    row_context_sql,
    select_quarantine_rows,
)
from dkops_assets.validation.verdict import (
    build_check_results,
    check_unique_keys,
    enforce_checks,
    merge_check_results,
    remark_on_rows,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class ScreenedFrame:
    """A frame that has passed its checks.

    Attributes:
        write: The write of the valid rows, and of the rejected ones to the quarantine.
        remarks: The counts of rows, the results of the checks, and warnings about the columns.
    """

    write: Write
    remarks: Remarks


def screen_frame(
    entity: Entity,
    frame: DataFrame,
    mode: Mode,
    stored: Snapshot | None,
    staging: Staging,
    pinned: Mapping[Key, PinnedInput] | None = None,
) -> ScreenedFrame:
    """Validate a frame against an entity's contract, and describe its write. Change no table.

        screened = screen_frame(view.entity, frame, Append(), view.table, view.staging)
        yield PlannedWrite(screened.write, remarks=screened.remarks)

    Args:
        mode: How the rows are to be written. Checks across rows, such as the primary key, are
            made on the table as that write would leave it.
        stored: The table now. None if neither its rows nor its types bind the frame.
        staging: Scratch space, in which the judged rows are kept until they are written.
        pinned: The versions at which to read the tables that `references` checks refer to.
            Tables that it lacks are read as they are now.

    Raises:
        SchemaError: The frame's columns do not fit the contract.
        DataError: Its rows fail a check that stops the write.
    """
    return _Screening(entity, frame, mode, stored, staging).screen(pinned)


class _Screening:
    """The steps of one call of `screen_frame`, which explains the arguments."""

    def __init__(
        self,
        entity: Entity,
        frame: DataFrame,
        mode: Mode,
        stored: Snapshot | None,
        staging: Staging,
    ) -> None:
        self._entity = entity
        self._frame = frame
        self._mode = mode
        self._stored = stored
        self._staging = staging
        # The columns whose values must not appear in a message.
        self._hidden = staging.engine.privacy.hidden(entity)
        stored_types = stored.types if stored else None
        command = sync_command(staging.engine.project, entity) if entity.kind.code_file else None
        # How the frame's columns are cast to the contract's.
        self._fit = fit_frame(frame, entity.table, entity.name, stored_types, self._hidden, command)
        self._merge_keys = mode.keys if isinstance(mode, Merge) else ()
        # The columns by which a message names a row.
        self._row_keys = entity.table.primary_key or self._merge_keys

    def screen(self, pinned: Mapping[Key, PinnedInput] | None) -> ScreenedFrame:
        """Judge every row, raise if a check stops the write, and otherwise describe the write."""
        entity = self._entity
        rules = self._build_row_rules()
        judged, erased_count = self._stage_without_erased(
            judge_by_rules(self._fit.apply(self._frame), rules)
        )
        parents = read_parent_tables(self._staging.engine, entity, pinned)
        judged, rules = self._judge_orphans(judged, rules, parents)

        context = row_context_sql(entity.table, self._row_keys, judged, self._hidden)
        counts = count_verdicts(judged, rules, context=context)
        valid_rows = select_accepted_rows(judged, rules, self._fit.types)
        counts.breaches += self._find_breaches_across_rows(valid_rows, parents)
        results = self._collect_results(counts, valid_rows)
        enforce_checks(entity.name, counts, results, MEND_ADVICE)

        rejected = self._format_rejected_rows(judged, rules) if counts.rejected else None
        valid_count = counts.total - counts.rejected
        write = Write(valid_rows, self._mode, valid_count, rejected, size=counts.total)
        all_counts = replace(counts, total=counts.total + erased_count, erased=erased_count)
        remarks = replace(remark_on_rows(all_counts, results), warnings=self._fit.warnings)
        return ScreenedFrame(write, remarks)

    def _build_row_rules(self) -> list[Rule]:
        """Return the rules that each row can be judged by alone: types, nulls and row checks."""
        rules = self._fit.all_rules + build_check_rules(
            self._entity.table, self._row_keys, self._hidden
        )
        if isinstance(self._mode, Replace) and self._mode.where:
            rules.append(self._build_bounds_rule(self._mode.where))
        return rules

    def _build_bounds_rule(self, replaced_rows: str) -> Rule:
        """Return the rule that every row lies within the slices or the partition being replaced.

        A slice is the rows that share their values in the flow's `slice_by` columns, such as one
        day. A row outside the replaced part would be added beside the stored rows, so it fails the
        write.

        Args:
            replaced_rows: The SQL condition of the stored rows that the write replaces.
        """
        is_outside = f"NOT coalesce({replaced_rows}, false)"
        slice_by = self._entity.slice_by
        if not slice_by:
            problem = "lies outside the one that is replaced"
            return Rule(SCHEMA, "partition", problem, "fail", is_outside, None)
        shown_columns = [name for name in slice_by if name.lower() not in self._hidden]
        sample = row_json(shown_columns) if shown_columns else None
        problem = "lies outside the slices that the flow was given"
        return Rule(SCHEMA, "slice", problem, "fail", is_outside, sample)

    def _stage_without_erased(self, judged: DataFrame) -> tuple[DataFrame, int]:
        """Stage the judged rows, and leave out those of people whom `dkops erase` has erased.

        Returns the remaining rows, and the number that were left out.
        """
        subjects = load_erased_rows(self._staging.engine, self._entity)
        is_erased = subjects.condition(read_column_types(judged)) if subjects else None
        if not is_erased:
            return self._staging.keep(judged), 0
        marked = self._staging.keep(judged.selectExpr("*", f"{is_erased} AS {ERASED}"))
        return marked.where(f"NOT {ERASED}").drop(ERASED), marked.where(ERASED).count()

    def _judge_orphans(
        self, judged: DataFrame, rules: list[Rule], parents: Mapping[str, DataFrame]
    ) -> tuple[DataFrame, list[Rule]]:
        """Judge the rows further, by the `references` checks that quarantine rows with no parent.

        Such a check is a foreign key, and an orphan is a row whose key the other table lacks.

        Args:
            judged: The rows, judged by `rules`.
            parents: The rows that each check refers to, by the check's name.

        Returns:
            The rows, and all the rules by which they have now been judged.
        """
        references = self._entity.table.references
        checks = [check for check in references if check.on_failure == "quarantine"]
        if not checks:
            return judged, rules
        # For each check, a column that is true where the row's parent is missing.
        flags = [(check, f"__missing{number}") for number, check in enumerate(checks)]
        orphan_rules = [
            build_orphan_rule(check, flag, self._hidden, self._row_keys) for check, flag in flags
        ]
        all_rules = [*rules, *orphan_rules]

        def judge_against(parent_keys: Mapping[str, DataFrame]) -> tuple[DataFrame, DataFrame]:
            """Return the table as it would be given these parents, and the judged rows."""
            marked = judged
            for check, flag in flags:
                marked = mark_missing_parent(marked, check, parent_keys.get(check.name), flag)
            marked = self._staging.keep(judge_by_more_rules(marked, orphan_rules, len(rules)))
            valid_rows = select_accepted_rows(marked, all_rules, self._fit.types)
            return self._add_staying_rows(valid_rows), marked

        # In a table that refers to itself, removing an orphan can make another. So this repeats.
        _, final = derive_without_orphans(
            self._entity.name, checks, parents, judge_against, self._staging.keep
        )
        return final, all_rules

    def _find_breaches_across_rows(
        self, valid_rows: DataFrame, parents: Mapping[str, DataFrame]
    ) -> list[Breach]:
        """Make the aggregate checks, and the `references` checks that only warn or fail.

        They are made on the whole table as the write would leave it, except for a reference that
        only warns. That judges the written rows, and the runner adds the others afterwards.

        Args:
            parents: The rows that each `references` check refers to, by the check's name.
        """
        table = self._entity.table
        references = [check for check in table.references if check.on_failure != "quarantine"]
        if not references and not table.aggregates:
            return []
        table_afterwards = self._add_staying_rows(valid_rows)
        breaches = []
        for check in references:
            rows = valid_rows if check.on_failure == "warn" else table_afterwards
            # A check that has no entry in `parents` refers to the table itself.
            parent = {check.name: parents.get(check.name, table_afterwards)}
            breaches += find_reference_breaches([check], rows, parent, self._hidden, self._row_keys)
        return breaches + find_aggregate_breaches(table, table_afterwards)

    def _collect_results(self, counts: Tally, valid_rows: DataFrame) -> list[CheckResult]:
        """Return the result of every check. The first is the schema's, and the last the key's."""
        results = build_check_results(self._entity.table, counts)
        if self._merge_keys:
            # A merge cannot take two rows for one key. That counts against the schema check.
            repeats = check_unique_keys(valid_rows, self._merge_keys, self._hidden, SCHEMA)
            results[0] = merge_check_results(results[0], repeats)
        results += check_key_after_write(
            self._entity, valid_rows, self._mode, self._stored, self._hidden
        )
        return results

    def _add_staying_rows(self, rows: DataFrame) -> DataFrame:
        """Return the whole table as it would be after these rows were written."""
        staying = _find_staying_rows(rows, self._mode, self._stored)
        if staying is None:
            return rows
        return rows.unionByName(staying, allowMissingColumns=True)

    def _format_rejected_rows(self, judged: DataFrame, rules: list[Rule]) -> DataFrame:
        """Return the rows that broke a rule, in the columns of the quarantine."""
        columns = {"_record": row_json(self._fit.types)}
        if self._entity.slice_by:
            # By this hash, a later write of the same slice finds the rejects that it replaces.
            columns[KEY_HASH] = hash_of(self._entity.slice_by)
        return select_quarantine_rows(judged, rules, columns)


def check_key_after_write(
    entity: Entity, rows: DataFrame, mode: Mode, stored: Snapshot | None, hidden: Container[str]
) -> list[CheckResult]:
    """Check that a write would leave no key of its rows in the table twice.

    Args:
        rows: The rows to be written.
        mode: How they are to be written, which decides the stored rows that stay.
        stored: The table now, if it exists.
        hidden: The columns, in lower case, whose values must not appear in the result.

    Returns:
        The one result of the primary key's check, or no result if the table has no primary key.
    """
    keys = entity.table.primary_key
    if not keys:
        return []
    key_columns = [quote_name(key) for key in keys]
    all_keys = rows.selectExpr(*key_columns)
    staying = _find_staying_rows(rows, mode, stored)
    if staying is not None:
        clashing = join_on(staying, all_keys, keys, "left_semi")
        all_keys = all_keys.union(clashing.selectExpr(*key_columns))
    return [check_unique_keys(all_keys, keys, hidden)]


def _find_staying_rows(rows: DataFrame, mode: Mode, stored: Snapshot | None) -> DataFrame | None:
    """Return the stored rows that a write of `rows` leaves as they are, or None if none can.

    Checks across rows, such as the primary key, need these together with the new rows. None stay if
    the table is missing or empty, if all of it is replaced, or if a merge deletes the rows that it
    does not match.
    """
    if not stored or not stored.row_count or mode == Replace():
        return None
    if isinstance(mode, Append):
        return stored.frame()
    if isinstance(mode, Replace):
        return stored.frame().where(f"NOT coalesce({mode.where}, false)")
    if mode.deletes_missing:
        return None
    return join_on(stored.frame(), rows, mode.keys, "left_anti")
