"""Writes the DataFrames of hand-written code, as in a notebook or an asset, to a contract's table.

`TableWriter` is the public class. Each of its methods runs one of the planners at the end of this
file, which are generators that yield descriptions of writes. Dagster's IO manager runs the same.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import parenthesize
from dkops_assets.errors import ContractError, DkopsError, SchemaError, StateError, did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.parser import BadSql, parse_expression
from dkops_assets.graph.technical_columns import BATCH
from dkops_assets.runner.breaches.results import assume_enforced, describe_refusal, describe_table
from dkops_assets.runner.gate import execute_run, findings_of
from dkops_assets.runner.table_run import PlanFunction, TableRun
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from dkops_assets.tables.inbox import POSITION, Inbox
from dkops_assets.tables.reader import build_partition_condition, open_existing_table
from dkops_assets.tables.screening import screen_frame
from dkops_assets.tables.write import Append, Delete, Merge, Mode, Replace, Transaction, Write
from dkops_assets.validation.outcome import Outcome

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class TableWriter:
    """Validates DataFrames against a table's contract, and writes them.

        writer = TableWriter(spark, project, "silver_customers")
        outcome = writer.upsert(customers, keys=["customer_id"])

    Each method changes data in one commit and returns an `Outcome`, or raises and leaves the rows
    untouched. It raises SchemaError if the columns do not fit the contract, DataError if the rows
    fail a check, ContractError for a governance error, and StateError for a table that belongs to
    another environment.

    Args:
        spark: The session to use. With None, one is started.
        entity: An entity's name, `domain.entity`, or a table contract's file.
        dry_run: Validate and count everything, and write nothing.
    """

    def __init__(
        self, spark: SparkSession | None, project: Project, entity: str, *, dry_run: bool = False
    ) -> None:
        self._entity = project.entity(entity)
        require_writable(project, self._entity)
        self._engine = Engine(project, spark)
        self._dry_run = dry_run

    def overwrite(self, df: DataFrame) -> Outcome:
        """Replace all the rows of the table, and those of its quarantine."""
        return self._write(df, Replace())

    def append(self, df: DataFrame) -> Outcome:
        """Add rows to the table."""
        return self._write(df, Append())

    def upsert(self, df: DataFrame, keys: Sequence[str] | None = None) -> Outcome:
        """Update the rows whose keys exist, and insert the others.

        Args:
            keys: The columns by which rows match, where null matches null. The default is the
                contract's primary key.
        """
        return self._write(df, build_upsert_mode(self._entity, keys))

    def overwrite_partition(self, df: DataFrame, partition: Mapping[str, object]) -> Outcome:
        """Replace the rows of one partition.

        Args:
            partition: Values of partition columns, by name. Every row of `df` must have them.
        """
        return self._write(df, Replace(build_partition_condition(self._entity, partition)))

    def delete(self, condition: str) -> Outcome:
        """Delete rows. The outcome's `rows_written` counts them.

        Args:
            condition: A SQL expression that is true for the rows to delete.
        """
        try:
            parse_expression(condition)
        except BadSql as error:
            raise ContractError(f"{self._entity.name}: the condition {error}") from error
        planner = partial(_plan_deletion, condition=parenthesize(condition))
        # These rows may be the very ones that keep the table from following its contract.
        return self._run_planner(planner, follows_contract=False)

    def stream(self, df: DataFrame) -> Outcome:
        """Append what a streaming DataFrame has now, exactly once across calls and crashes."""
        if self._dry_run or not df.isStreaming:
            raise ContractError(
                f"{self._entity.name}: `stream` takes a streaming DataFrame, and has no dry run."
            )
        return self._run_planner(partial(plan_stream, stream=df))

    def apply_contract_metadata(self) -> Outcome:
        """Create the table, or alter it to fit its contract. `details["steps"]` lists the steps."""
        return self._run_planner(_plan_metadata)

    def _write(self, df: DataFrame, mode: Mode) -> Outcome:
        """Validate a DataFrame that is no stream, and write it in this mode."""
        if df.isStreaming:
            raise ContractError(
                f"{self._entity.name}: this DataFrame is a stream. Write it with `stream`."
            )
        return self._run_planner(partial(plan_frame, frame=df, mode=mode))

    def _run_planner(self, planner: PlanFunction, follows_contract: bool = True) -> Outcome:
        """Perform a planner's writes in a run of their own, and raise the error if that fails.

        Args:
            follows_contract: Whether the table is first altered to fit its contract.
        """
        run = TableRun(
            self._engine, self._entity, RunOptions.of_today(), self._dry_run, follows_contract
        )
        for finding in findings_of(self._engine, self._entity):
            if finding.severity != "error":  # The gate raises the errors.
                run.outcome.warn(f"{finding} [{finding.rule}]")
        outcome = execute_run(run, lambda: write_and_check(run, planner), needs_record=False)
        if run.failure:
            raise run.failure
        return outcome


def write_and_check(run: TableRun, planner: PlanFunction) -> None:
    """Perform a planner's writes. In Silver and Gold, make their checks describe the whole table.

    Args:
        run: An open run of hand-written code. In a dry run, the checks tell of the offered rows.
    """
    entity = run.entity
    if entity.tier == "bronze" or run.dry_run:
        run.follow(planner)
        return
    try:
        run.follow(planner)
    except DkopsError as error:
        error.checks = describe_refusal(entity, error.checks)
        raise
    written = run.outcome.checks
    if not written or not run.table:
        return
    try:
        with run.engine.errors_of(entity):
            enforced = assume_enforced(entity, written)
            run.outcome.checks = describe_table(
                entity, run.table, enforced, written, is_by_hand=True
            )
    except (DkopsError, OSError) as error:
        # An error would make the caller repeat the write, and an append would then double its rows.
        run.outcome.checks = describe_refusal(entity, written)
        run.outcome.warn(f"The write has landed, but the table could not be checked: {error}")


def require_writable(project: Project, entity: Entity) -> None:
    """Check that hand-written code may write an entity's table.

    Raises:
        ContractError: The table is another team's or a view, or its contracts have errors.
    """
    if entity.is_view:
        raise ContractError(f"{entity.name} is a view, so it has no table to write.")
    if project.graph.domains[entity.key.domain].external:
        raise ContractError(
            f"{entity.key} belongs to an external domain, whose own team writes it."
        )
    mistakes = project.format_errors(entity)
    if mistakes:
        raise ContractError(mistakes)


def build_upsert_mode(entity: Entity, keys: Sequence[str] | None) -> Merge:
    """Return the mode of an upsert into an entity's table.

    Args:
        keys: The columns by which rows match, or the name of one. The default is the primary key.

    Raises:
        ContractError: There are no keys, or one of them is not a column.
    """
    table = entity.table
    if isinstance(keys, str):
        keys = [keys]
    keys = keys or table.primary_key
    if not keys:
        raise ContractError(
            f'{entity.name}: an upsert needs keys. Pass them, or set "primary_key".'
        )
    for key in keys:
        if not table.column(key):
            hint = did_you_mean(key, [column.name for column in table.columns])
            raise ContractError(f'{entity.name}: "{key}" is not a column.{hint}')
    return Merge(tuple(keys))


def plan_frame(view: TableView[Any], frame: DataFrame, mode: Mode) -> Plan[Any]:
    """Validate a DataFrame against the table's contract, and yield its write.

    Args:
        mode: How it is written. A write that replaces all rows also replaces the quarantine's.
    """
    screened = screen_frame(view.entity, frame, mode, view.table, view.staging)
    write = screened.write
    if mode == Replace():
        # `stale_rejects` is a SQL condition for the quarantine rows to delete: here, all of them.
        write = replace(write, stale_rejects="true")
    return (yield PlannedWrite(write, remarks=screened.remarks))


def plan_stream(view: TableView[Any], stream: DataFrame) -> Plan[Any]:
    """Yield the writes that append what a streaming DataFrame has available now, exactly once.

    Spark first drains the stream into an *inbox*, a private table, as one numbered *pull*. Those
    rows are then validated and appended. The table's own transaction holds the number of the last
    pull that landed, so no state is needed.

    Raises:
        SchemaError: The table cannot be created from its contract alone.
        StateError: The table's log does not show that the pull has landed.
    """
    view = yield PlannedWrite(Write())  # This creates the table if there is none.
    table = view.table
    if not table:
        raise SchemaError(f"{view.entity.name}: a stream needs a column whose type is complete.")
    inbox = Inbox(view.engine, f"{view.folder}/stream/{table.id}")
    # The stream's commits are numbered under the table's own id. A new table has none, so its first
    # pull is number 1.
    pull = (table.transaction(table.id) or 0) + 1
    inbox.drain(stream, pull)
    rows = inbox.read_pull(pull)
    if rows is None:
        return view

    # POSITION is the inbox's column that orders its rows, which the table does not have.
    screened = screen_frame(view.entity, rows.drop(POSITION), Append(), table, view.staging)
    yield screened.remarks
    write = _number_rejects(screened.write, pull)
    view = yield PlannedWrite(write, transaction=Transaction(table.id, pull))
    if not view.table or view.table.transaction(table.id) != pull:
        raise StateError(
            f"{view.entity.name}: the table's history no longer tells how far its stream came."
        )
    inbox.discard_before(pull + 1)
    return view


def _number_rejects(write: Write, pull: int) -> Write:
    """Return the write with the number of the stream's pull in its rejected rows' `_batch`.

    If the pull is repeated after a crash, its rejects then replace those of the first attempt.
    """
    from pyspark.sql.functions import lit

    rejected = write.rejected
    if rejected:
        rejected = to_spark_frame(rejected).withColumn(BATCH, lit(pull).cast("long"))
    return replace(write, rejected=rejected, stale_rejects=f"{BATCH} = {pull}")


def _plan_deletion(view: TableView[Any], condition: str) -> Plan[Any]:
    """Yield the deletion of the rows that meet a SQL condition, if there are any."""
    count = open_existing_table(view.engine, view.entity).frame().where(condition).count()
    if count:
        view = yield PlannedWrite(Write(mode=Delete(condition), count=count))
    return view


def _plan_metadata(view: TableView[Any]) -> Plan[Any]:
    """Yield a write of no rows, for which the run creates the table or fits it to its contract."""
    return (yield PlannedWrite(Write()))
