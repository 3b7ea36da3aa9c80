"""Reads files that have no contract, with the care that a Bronze load takes.

`dkops diff` calls this to compare such files with a table. The files are staged twice or more:
once to find their columns, and then to type them. A column whose values do not all fit its type is
read again as text, so no value is lost.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.staging.columns import list_delivered_columns
from dkops_assets.bronze.staging.files import stage_in_folder
from dkops_assets.bronze.staging.staged_delivery import StagedDelivery
from dkops_assets.bronze.verdicts.typing_rules import typing_rules
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column, TableKeys
from dkops_assets.contracts.types.spark_types import INTEGER_BITS, STRING, Type, quote_name
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import list_undeclared_names, match_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.registry import FORMATS
from dkops_assets.formats.staged import FAULTS, FILE_INDEX
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.rules import BROKEN, Breach, count_verdicts

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def read_loose_files(
    staging: Staging, files: list[FileInfo], format: str, like: dict[str, Type]
) -> DataFrame:
    """Return the records of some files as a frame.

    Args:
        staging: Holds the rows for as long as the frame is used.
        files: At least one file.
        format: The files' format, such as "csv".
        like: The columns of the other side of the comparison. Except in Parquet, a column takes
            its type from here if all its values fit that type, and is text if they do not.

    Raises:
        DataError: If a file, a record or a value cannot be read even as text.
    """
    engine = staging.engine
    settings = {"format": format, "options": {"inferSchema": "true"}}
    source = Source.model_validate({**settings, **FORMATS[format].diff_settings})
    base64_columns = []
    if not FORMATS[format].has_schema:
        # Only in Parquet do folders stand for columns, as Spark writes them.
        files = [file._replace(name=file.name.rpartition("/")[2]) for file in files]
        base64_columns = [name for name, data_type in like.items() if data_type.kind == "BINARY"]

    time_zone = engine.settings.project.timezone
    plan = ReadingPlan(
        source, (), (), time_zone, hides_records=True, finds_shapes=True, keeps_totals=True
    )
    staged = _stage_or_raise(staging, plan, files)
    if not staged.records and like:
        return empty_frame(engine.spark, like)
    if not staged.records:
        raise DataError(f"{files[0].path} has no rows to compare.")

    columns = _choose_columns(staged, like | dict.fromkeys(base64_columns, STRING))
    contract = IngestionContract(name="files", destination_contract="none", source=source)
    while True:
        names = frozenset(column.name for column in columns)
        typed_plan = replace(plan, columns=tuple(columns), hidden=names, finds_shapes=False)
        staged = staged.restage(typed_plan)
        frame = staged.read_frame(engine).withColumnRenamed(FAULTS, BROKEN)
        if not staged.faulty:
            return frame.selectExpr(*(_select(column.name, base64_columns) for column in columns))
        breaches = count_verdicts(frame, typing_rules(contract, columns), FILE_INDEX).breaches
        columns = _retype_misfits_as_text(columns, breaches, files)


def _stage_or_raise(staging: Staging, plan: ReadingPlan, files: list[FileInfo]) -> StagedDelivery:
    """Return the files' staged records. Raise DataError if a file is unreadable, or changes."""
    results, staged = stage_in_folder(staging, plan, files)
    for file, result in zip(files, results, strict=True):
        if not result:
            raise DataError(f"{file.path}: the file changed while it was read.")
        if result.error:
            raise DataError(f"{file.path}: {result.error}.")
    return staged


def _retype_misfits_as_text(
    columns: list[Column], breaches: list[Breach], files: list[FileInfo]
) -> list[Column]:
    """Return the columns, with STRING as the type of each that had a value which did not fit.

    Raises DataError where text would not help: for a record that cannot be parsed, and for a
    column that is text already.
    """
    text_columns = {column.name for column in columns if column.data_type == STRING}
    for breach in breaches:
        # Of the typing rules, only the one for a record that cannot be parsed has no complaint.
        is_unparsable_record = not breach.rule.complaint
        if is_unparsable_record or breach.rule.subject in text_columns:
            first_file = files[int(breach.files[0])]
            raise DataError(f"{first_file.path}: {breach}")

    misfits = {breach.rule.subject for breach in breaches}
    retyped = []
    for column in columns:
        if column.name in misfits:
            retyped.append(column.model_copy(update={"type": "STRING"}))
        else:
            retyped.append(column)
    return retyped


def _choose_columns(staged: StagedDelivery, like: dict[str, Type]) -> list[Column]:
    """Return a column for each field of the files, typed as in `like` or else by its values."""
    source = staged.plan.source
    file_format = FORMATS[source.format]
    takes_every_field = TableKeys(merge_schema=True)
    fields_by_member = [member.staged.fields for member in staged.members]
    field_names: dict[str, None] = {}  # a set that keeps its order
    for fields in fields_by_member:
        field_names.update(dict.fromkeys(fields))

    expected = [Column(name=name, type=data_type.sql) for name, data_type in like.items()]
    declared = []
    if not file_format.has_schema:
        matched = match_names(list(field_names), expected)
        declared = [column for column in expected if column.name in matched]
    if file_format.has_json_types and declared:
        inferred = list_delivered_columns([], fields_by_member, takes_every_field, source)
        json_types = {column.name_in_files: column.data_type for column in inferred}
        declared = [
            column
            for column in declared
            if _can_json_value_be(json_types.get(column.name), column.data_type)
        ]

    # `merge_schema` adds no name that starts with "_", as technical columns do.
    for name in list_undeclared_names(list(field_names), declared):
        if name.startswith("_"):
            declared.append(Column(name=name, type="STRING"))
    columns = list_delivered_columns(declared, fields_by_member, takes_every_field, source)
    always_null = list_undeclared_names(list(field_names), columns)
    return columns + [Column(name=name, type="STRING") for name in always_null]


def _can_json_value_be(json_type: Type | None, wanted_type: Type) -> bool:
    """Tell whether a JSON field of one type may be read as another without hiding a difference.

    JSON tells numbers and booleans from text, so neither may pass for the other. But it has only
    text for a time, and for a float such as NaN. `json_type` is None for a field of unknown type.
    """
    if json_type == STRING:
        return wanted_type.kind not in (*INTEGER_BITS, "DECIMAL", "BOOLEAN")
    return json_type is None or wanted_type != STRING


def _select(column_name: str, base64_columns: list[str]) -> str:
    """Return SQL that selects a column, and decodes it if it holds binary data as Base64 text.

    Text that is not valid Base64 is taken as its own bytes.
    """
    name = quote_name(column_name)
    if column_name not in base64_columns:
        return name
    return f"coalesce(try_to_binary({name}, 'base64'), CAST({name} AS BINARY)) AS {name}"
