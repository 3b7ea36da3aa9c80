"""Reads files that have no contract, with the care that a Bronze load takes. `dkops diff` calls it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.staging.columns import delivered_columns
from dkops_assets.bronze.staging.files import stage_in_folder
from dkops_assets.bronze.staging.staged_delivery import StagedDelivery
from dkops_assets.bronze.verdicts.typing_rules import typing_rules
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column, TableKeys
from dkops_assets.contracts.types.spark_types import INTEGER_BITS, STRING, Type, quote_name
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import match_names, undeclared_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import FAULTS, FILE_INDEX
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.rules import BROKEN, tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def read_loose_files(
    staging: Staging, files: list[FileInfo], format: str, like: dict[str, Type]
) -> DataFrame:
    """Return the records of some files. Raises DataError for a record or a value that cannot be read even as text.

    Args:
        staging: Holds the rows for as long as the frame is used.
        files: The files.
        format: Their format.
        like: The other side's columns. Except in Parquet, a column takes its type from here if all its values fit
            it, and is text if they do not.
    """
    engine = staging.engine
    source = Source.model_validate({"format": format, "options": {"inferSchema": "true"}})
    if format != "parquet":  # only there do folders stand for columns, as Spark writes them
        files = [file._replace(name=file.name.rpartition("/")[2]) for file in files]
    plan = ReadingPlan(
        source, (), (), engine.settings.project.timezone, hides_records=True, finds_shapes=True
    )
    results, staged = stage_in_folder(staging, plan, files)
    for file, result in zip(files, results, strict=True):
        if not result or result.error:
            raise DataError(
                f"{file.path}: {result.error if result else 'the file changed while it was read'}."
            )
    if not staged.records and like:
        return empty_frame(engine.spark, like)
    if not staged.records:
        raise DataError(f"{files[0].path} has no rows to compare.")

    encoded = [name for name, kind in like.items() if kind.kind == "BINARY" and format != "parquet"]
    columns = _choose_columns(staged, like | dict.fromkeys(encoded, STRING))
    contract = IngestionContract(name="files", destination_contract="none", source=source)
    while True:
        names = frozenset(column.name for column in columns)
        staged = staged.restage(
            replace(plan, columns=tuple(columns), hidden=names, finds_shapes=False)
        )
        frame = staged.read_frame(engine).withColumnRenamed(FAULTS, BROKEN)
        if not staged.faulty:
            return frame.selectExpr(
                *(_decoded(c.name) if c.name in encoded else quote_name(c.name) for c in columns)
            )
        breaches = tally(frame, typing_rules(contract, columns), FILE_INDEX).breaches
        text_columns = {column.name for column in columns if column.data_type == STRING}
        for breach in breaches:
            is_unreadable = not breach.rule.complaint
            if (
                is_unreadable or breach.rule.subject in text_columns
            ):  # reading it as text would not help
                raise DataError(f"{files[int(breach.files[0])].path}: {breach}")
        misfits = {breach.rule.subject for breach in breaches}
        columns = [
            c.model_copy(update={"type": "STRING"}) if c.name in misfits else c for c in columns
        ]


def _choose_columns(staged: StagedDelivery, like: dict[str, Type]) -> list[Column]:
    """Return a column for each field of the files: with its type in `like` if it may have that, else with its own."""
    source, merging = staged.plan.source, TableKeys(merge_schema=True)
    fields = [member.staged.fields for member in staged.members]
    found = list(dict.fromkeys(name for of_file in fields for name in of_file))
    expected = [Column(name=name, type=kind.sql) for name, kind in like.items()]
    typed = [
        c for c in expected if source.format != "parquet" and c.name in match_names(found, expected)
    ]
    if source.format == "json" and typed:
        own = {
            column.name_in_files: column.data_type
            for column in delivered_columns([], fields, merging, source)
        }
        typed = [column for column in typed if _json_can_be(own.get(column.name), column.data_type)]
    typed += [
        Column(name=name, type="STRING")
        for name in undeclared_names(found, typed)
        if name.startswith("_")
    ]
    columns = delivered_columns(typed, fields, merging, source)
    return columns + [
        Column(name=name, type="STRING") for name in undeclared_names(found, columns)
    ]  # all null


def _json_can_be(own: Type | None, wanted: Type) -> bool:
    """JSON tells numbers and booleans from text. It has only text for a time, and for a float that is no number."""
    if own == STRING:
        return wanted.kind not in (*INTEGER_BITS, "DECIMAL", "BOOLEAN")
    return own is None or wanted != STRING


def _decoded(column: str) -> str:
    """Text holds binary data as Base64."""
    name = quote_name(column)
    return f"coalesce(try_to_binary({name}, 'base64'), CAST({name} AS BINARY)) AS {name}"
