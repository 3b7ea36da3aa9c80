"""Writes a contract's table, from a notebook or an asset: validate, write, apply metadata."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, SchemaError, StateError, did_you_mean
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql import BadSql, parse_expression
from dkops_assets.graph.technical import BATCH
from dkops_assets.tables.inbox import POSITION, Inbox
from dkops_assets.tables.layout import Layout, layout_of
from dkops_assets.tables.lock import locked
from dkops_assets.tables.migrate import apply_contract_metadata, pending_steps, refuse_lossy, register
from dkops_assets.tables.outcome import Outcome
from dkops_assets.tables.quarantine import set_aside
from dkops_assets.tables.reader import existing_table, partition_condition
from dkops_assets.tables.screening import screen
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.sql import enclosed
from dkops_assets.tables.staging import private_folder, scratch
from dkops_assets.tables.write import Append, Merge, Mode, Replace, Transaction, commit, delete

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class TableWriter:
    """Each method changes data in one commit, or raises SchemaError or DataError and leaves the rows untouched.

    `entity` is an entity's name, `domain.entity`, or a table contract's file. With no session, one is started.
    With `dry_run`, everything is validated and counted, and nothing is written.
    """

    def __init__(self, spark: SparkSession | None, project: Project, entity: str, *, dry_run: bool = False) -> None:
        self._engine, self._entity, self._dry_run = Engine(project, spark), project.entity(entity), dry_run
        self._layout = layout_of(project.graph, self._entity)
        if project.graph.domains[self._entity.key.domain].external:
            raise ContractError(f"{self._entity.key} belongs to an external domain, whose own team writes it.")
        if mistakes := project.errors_of(self._entity):
            raise ContractError(mistakes)

    def overwrite(self, df: DataFrame) -> Outcome:
        return self._write(df, Replace())

    def append(self, df: DataFrame) -> Outcome:
        return self._write(df, Append())

    def upsert(self, df: DataFrame, keys: Sequence[str] | None = None) -> Outcome:
        """Keys match null-safely, and default to the contract's primary key."""
        table, name = self._entity.table, self._entity.name
        if not (keys := [keys] if isinstance(keys, str) else keys or table.primary_key):
            raise ContractError(f'{name}: an upsert needs keys. Pass them, or set "primary_key".')
        for key in keys:
            if not table.column(key):
                raise ContractError(
                    f'{name}: "{key}" is not a column.{did_you_mean(key, [c.name for c in table.columns])}'
                )
        return self._write(df, Merge(tuple(keys)))

    def overwrite_partition(self, df: DataFrame, partition: Mapping[str, object]) -> Outcome:
        """Replaces the rows that have these values in the partition columns. Every row given must have them."""
        return self._write(df, Replace(partition_condition(self._entity, partition)))

    def delete(self, condition: str) -> Outcome:
        """Deletes the rows for which a SQL condition is true. `rows_written` counts them."""
        try:
            parse_expression(condition)
        except BadSql as error:
            raise ContractError(f"{self._entity.name}: the condition {error}") from error
        with self._turn() as outcome:
            outcome.rows_written = existing_table(self._engine, self._entity).frame().where(enclosed(condition)).count()
            if outcome.rows_written and not self._dry_run:
                delete(self._engine, self._entity.place, enclosed(condition))
                outcome.status = "written"
        return outcome

    def stream(self, df: DataFrame) -> Outcome:
        """Appends what a streaming frame has available now, exactly once across calls and crashes."""
        if self._dry_run or not df.isStreaming:
            raise ContractError(f"{self._entity.name}: `stream` takes a streaming DataFrame, and has no dry run.")
        with self._turn() as outcome:
            if not (table := self._migrate(self._layout, outcome)):
                raise SchemaError(f"{self._entity.name}: a stream needs a column whose type is complete.")
            inbox = Inbox(self._engine, f"{private_folder(self._engine, self._entity.key)}/stream/{table.id}")
            pull = (table.transaction(table.id) or 0) + 1
            inbox.drain(df, pull)
            if (rows := inbox.waiting(pull)) is not None:
                self._screen_and_commit(rows.drop(POSITION), Append(), outcome, Transaction(table.id, pull))
                if existing_table(self._engine, self._entity).transaction(table.id) != pull:
                    raise StateError(
                        f"{self._entity.name}: the table's history no longer tells how far its stream came."
                    )
                inbox.discard_before(pull + 1)
        return outcome

    def apply_contract_metadata(self) -> Outcome:
        """Creates the table, or applies what differs from the contract. `details["steps"]` lists what that is."""
        with self._turn() as outcome:
            self._migrate(self._layout, outcome)
        return outcome

    def _write(self, df: DataFrame, mode: Mode) -> Outcome:
        if df.isStreaming:
            raise ContractError(f"{self._entity.name}: this DataFrame is a stream. Write it with `stream`.")
        with self._turn() as outcome:
            self._screen_and_commit(df, mode, outcome)
        return outcome

    def _screen_and_commit(self, df: DataFrame, mode: Mode, outcome: Outcome, pull: Transaction | None = None) -> None:
        engine, entity = self._engine, self._entity
        stored = open_table(engine, entity.place)
        with scratch(engine) as staging:
            write = screen(entity, df, mode, self._migrate(self._layout, outcome) if stored else None, staging, outcome)
            table = self._migrate(self._layout.holding(write.types), outcome)
            if self._dry_run or table is None or write.rows is None:
                outcome.rows_written = write.count or 0
                return
            rejected, stale = write.rejected, "true" if mode == Replace() else None
            if pull:
                from pyspark.sql.functions import lit

                rejected, stale = (
                    rejected and rejected.withColumn(BATCH, lit(pull.number).cast("long")),
                    f"{BATCH} = {pull.number}",
                )
            set_aside(engine, entity, rejected, stale)
            changed = commit(table, write.rows, mode, pull)
        outcome.rows_written = (write.count or 0) if changed is None else changed
        outcome.status = "written" if changed != 0 else outcome.status

    def _migrate(self, layout: Layout, outcome: Outcome) -> Snapshot | None:
        engine, name = self._engine, self._entity.name
        table = open_table(engine, layout.place)
        if self._dry_run:
            steps = pending_steps(engine, layout, table)
            refuse_lossy(name, steps, "`dkops plan` lists the steps.")
        else:
            if layout.place.name and layout.place.location:
                register(engine, layout, table)
            table, steps = apply_contract_metadata(engine, layout, table, name)
            outcome.status = "written" if steps else outcome.status
        if steps:
            outcome.details["steps"] = list(
                dict.fromkeys([*outcome.details.get("steps", ()), *(s.description for s in steps)])
            )
        return table

    @contextmanager
    def _turn(self) -> Iterator[Outcome]:
        engine, entity, outcome = self._engine, self._entity, Outcome()
        with engine.errors(masked=bool(entity.table.masked)), locked(engine.settings, str(entity.key)):
            yield outcome
            if table := open_table(engine, entity.place):
                outcome.version, outcome.row_count = table.version, table.row_count
