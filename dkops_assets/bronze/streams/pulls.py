"""Stages a pull: the rows that Spark has read from Kafka, a Delta table or Auto Loader.

`planner` calls it.

Spark writes the pull as Parquet in staging, which every server can do. Those files are then staged
like Landing's, so a value is read by the same rules wherever it comes from.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from dkops_assets.bronze.staging.files import stage_in_folder
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.contracts.types.spark_types import VARIANT, VOID, Type, quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.sql import convert_struct_fields, json_of
from dkops_assets.errors import DataError, StateError
from dkops_assets.formats.columns.shapes import join_shapes
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.pulls.layout import (
    ERROR,
    TEXT,
    PullLayout,
    field_column,
    is_handed_as_json,
)
from dkops_assets.formats.staged import FieldSummary, StagedMember
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import spark_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

NO_TEXT = "CAST(NULL AS STRING)"


@dataclass(frozen=True)
class Pull:
    """Rows as Spark has read them, and SQL over them for each part of a record."""

    rows: DataFrame
    # The source's own columns; None for messages, whose JSON has the fields.
    fields: Mapping[str, Type] | None
    # `text`, `error` and the values of `carried` are SQL over `rows`.
    text: str = NO_TEXT  # a message's JSON, or the text of a record that Spark could not split
    error: str = NO_TEXT  # why a record cannot be read
    # By name: further columns, such as a message's offset, that are staged without being typed.
    carried: Mapping[str, str] = field(default_factory=dict)


def stage_pull(view: TableView[Ledger], contract: IngestionContract, pull: Pull) -> StagedDelivery:
    """Return a pull's records, typed and staged as a delivery of one member.

    Raises:
        DataError: If the records cannot be read, or have too many different keys.
        StateError: If a staged file changes while it is read.
    """
    folder = view.staging.new_folder()
    layout = _write_pull(pull, folder)
    listed = view.engine.storage.list(folder)
    files = sorted(
        (file for file in listed if file.name.endswith(".parquet")), key=lambda file: file.name
    )

    def stage(plan: ReadingPlan) -> StagedDelivery:
        """Type the pull's Parquet files by a plan. Restaging calls this again with another."""
        results, staged = stage_in_folder(view.staging, replace(plan, pull=layout), files)
        # Unlike a load, a pull cannot go on without one of its files.
        for file, result in zip(files, results, strict=True):
            if not result:
                raise StateError(
                    f"{file.path} changed while it was being read, so nothing was written. "
                    "Run it again."
                )
            if result.error:
                raise DataError(f"{result.error}.")
        whole = _join_members([member.staged for member in staged.members], layout)
        return replace(
            staged, members=[Member(0, whole)], restage=stage, carried=dict(layout.carried)
        )

    return stage(plan_reading(view, contract))


def _write_pull(pull: Pull, folder: str) -> PullLayout:
    """Have Spark write a pull as Parquet in a folder, and return what those columns hold."""
    carried = read_column_types(
        pull.rows.selectExpr(*(f"{sql} AS {name}" for name, sql in pull.carried.items()))
    )
    columns = {TEXT: pull.text, ERROR: pull.error}
    for name, sql in pull.carried.items():
        columns[name] = _cast_times_to_numbers(sql, carried[name])
    for position, (name, kind) in enumerate((pull.fields or {}).items()):
        columns[field_column(position)] = _build_handover_sql(quote_name(name), kind)
    plain = pull.rows.selectExpr(*(f"{sql} AS {name}" for name, sql in columns.items()))
    # Without dictionaries, the size that a file states is what its rows take in memory.
    plain.write.option("parquet.enable.dictionary", "false").parquet(spark_path(folder))
    fields = None if pull.fields is None else tuple(pull.fields.items())
    return PullLayout(fields, tuple(carried.items()))


def _build_handover_sql(value: str, kind: Type) -> str:
    """Return SQL for a source's column in the form that `formats` reads from a pull's files.

    That is JSON text for a type that Parquet cannot hand over, and else the value with its times as
    numbers.
    """
    if not is_handed_as_json(kind):
        return _cast_times_to_numbers(value, kind)
    if kind == VOID:
        return NO_TEXT
    if kind == VARIANT or kind.is_nested:
        return json_of(value)
    return json_of(f"CAST(CAST({value} AS STRING) AS VARIANT)")


def _cast_times_to_numbers(value: str, kind: Type, depth: int = 0) -> str:
    """Return SQL that gives days for each DATE in a value, and microseconds for each TIMESTAMP."""
    if not (kind.contains("DATE") or kind.contains("TIMESTAMP")):
        return value
    if kind.kind == "DATE":
        return f"unix_date({value})"
    if kind.kind == "TIMESTAMP":
        return f"unix_micros({value})"
    if kind.kind == "STRUCT":
        return convert_struct_fields(value, kind, partial(_cast_times_to_numbers, depth=depth))
    key = f"__key{depth}"
    item = f"__item{depth}"
    plain_item = _cast_times_to_numbers(item, kind.element, depth + 1)
    if kind.kind == "ARRAY":
        return f"transform({value}, {item} -> {plain_item})"
    plain_key = _cast_times_to_numbers(key, kind.fields[0][1], depth + 1)
    with_items = f"transform_values({value}, ({key}, {item}) -> {plain_item})"
    return f"transform_keys({with_items}, ({key}, {item}) -> {plain_key})"


def _join_members(parts: list[StagedMember], layout: PullLayout) -> StagedMember:
    """Return the counts and fields of the whole pull, however Spark has cut it into files."""
    fields = _join_fields(part.fields for part in parts)
    # Staging limits the keys of each file, but the files together may have more.
    if len(fields) > MAX_COLUMNS:
        raise DataError(
            f"the records have over {MAX_COLUMNS:,} different keys. "
            "Put keys that are data under one key."
        )
    if layout.fields is None:
        fields = dict(sorted(fields.items()))
    else:
        fields = {name: _summarise_column(kind, fields.get(name)) for name, kind in layout.fields}
    return StagedMember(
        records=sum(part.records for part in parts),
        readable=sum(part.readable for part in parts),
        faulty=sum(part.faulty for part in parts),
        rescued=sum(part.rescued for part in parts),
        fields=fields,
    )


def _join_fields(parts: Iterable[Mapping[str, FieldSummary]]) -> dict[str, FieldSummary]:
    """Merge the summaries of several files' fields: add their counts, and join their shapes."""
    joined: dict[str, FieldSummary] = {}
    for fields in parts:
        for name, summary in fields.items():
            whole = joined.setdefault(name, FieldSummary(summary.kind))
            whole.count += summary.count
            if summary.shape:
                whole.shape = join_shapes([whole.shape or VOID, summary.shape])
    return joined


def _summarise_column(kind: Type, seen: FieldSummary | None) -> FieldSummary:
    """Return the summary of one column of the source, as staging gives it for a file's field.

    `kind` is the column's type in the source. `seen` is what staging found in the pull's rows, or
    None if it found nothing. `seen` is used as it is unless the column is nested. Otherwise the
    summary is made from `kind`.
    """
    if seen and not kind.is_nested:
        return seen
    if is_handed_as_json(kind) and not kind.is_nested:
        return FieldSummary(VARIANT)
    return FieldSummary(kind, seen.count if seen else 0, shape=kind)
