"""Writes a contract's table, from a notebook or an asset: validate, write, apply metadata."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import enclosed
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.parser import BadSql, parse_expression
from dkops_assets.runner.gate import execute, findings_of
from dkops_assets.runner.handwritten_writes import (
    plan_deletion,
    plan_frame,
    plan_metadata,
    plan_stream,
)
from dkops_assets.runner.table_run import PlanFunction, TableRun
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.reader import partition_condition
from dkops_assets.tables.write import Append, Merge, Mode, Replace
from dkops_assets.validation.outcome import Outcome

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class TableWriter:
    """Each method changes data in one commit, or raises SchemaError or DataError and leaves the rows untouched.

    `entity` is an entity's name, `domain.entity`, or a table contract's file. With no session, one is started.
    With `dry_run`, everything is validated and counted, and nothing is written.
    A governance error raises ContractError, and a table of another environment raises StateError.
    """

    def __init__(
        self, spark: SparkSession | None, project: Project, entity: str, *, dry_run: bool = False
    ) -> None:
        self._entity = project.entity(entity)
        require_writable(project, self._entity)
        self._engine, self._dry_run = Engine(project, spark), dry_run

    def overwrite(self, df: DataFrame) -> Outcome:
        return self._write(df, Replace())

    def append(self, df: DataFrame) -> Outcome:
        return self._write(df, Append())

    def upsert(self, df: DataFrame, keys: Sequence[str] | None = None) -> Outcome:
        """Keys match null-safely, and default to the contract's primary key."""
        return self._write(df, upsert_by(self._entity, keys))

    def overwrite_partition(self, df: DataFrame, partition: Mapping[str, object]) -> Outcome:
        """Replaces the rows that have these values in the partition columns. Every row given must have them."""
        return self._write(df, Replace(partition_condition(self._entity, partition)))

    def delete(self, condition: str) -> Outcome:
        """Deletes the rows for which a SQL condition is true. `rows_written` counts them."""
        try:
            parse_expression(condition)
        except BadSql as error:
            raise ContractError(f"{self._entity.name}: the condition {error}") from error
        return self._follow(
            partial(plan_deletion, condition=enclosed(condition)), follows_contract=False
        )

    def stream(self, df: DataFrame) -> Outcome:
        """Appends what a streaming frame has available now, exactly once across calls and crashes."""
        if self._dry_run or not df.isStreaming:
            raise ContractError(
                f"{self._entity.name}: `stream` takes a streaming DataFrame, and has no dry run."
            )
        return self._follow(partial(plan_stream, stream=df))

    def apply_contract_metadata(self) -> Outcome:
        """Creates the table, or applies what differs from the contract. `details["steps"]` lists what that is."""
        return self._follow(plan_metadata)

    def _write(self, df: DataFrame, mode: Mode) -> Outcome:
        if df.isStreaming:
            raise ContractError(
                f"{self._entity.name}: this DataFrame is a stream. Write it with `stream`."
            )
        return self._follow(partial(plan_frame, frame=df, mode=mode))

    def _follow(self, planner: PlanFunction, follows_contract: bool = True) -> Outcome:
        run = TableRun(
            self._engine, self._entity, RunOptions.of_today(), self._dry_run, follows_contract
        )
        for finding in findings_of(self._engine, self._entity):
            if finding.severity != "error":
                run.outcome.warn(f"{finding} [{finding.rule}]")
        outcome = execute(run, lambda: run.follow(planner), needs_record=False)
        if run.failure:
            raise run.failure
        return outcome


def require_writable(project: Project, entity: Entity) -> None:
    if project.graph.domains[entity.key.domain].external:
        raise ContractError(
            f"{entity.key} belongs to an external domain, whose own team writes it."
        )
    if mistakes := project.errors_of(entity):
        raise ContractError(mistakes)


def upsert_by(entity: Entity, keys: Sequence[str] | None) -> Merge:
    table, name = entity.table, entity.name
    if not (keys := [keys] if isinstance(keys, str) else keys or table.primary_key):
        raise ContractError(f'{name}: an upsert needs keys. Pass them, or set "primary_key".')
    for key in keys:
        if not table.column(key):
            raise ContractError(
                f'{name}: "{key}" is not a column.{did_you_mean(key, [c.name for c in table.columns])}'
            )
    return Merge(tuple(keys))
