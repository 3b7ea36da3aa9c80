"""Reads files that have no contract, with the care that a Bronze load takes."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from dkops_assets.bronze.columns import delivered_columns
from dkops_assets.bronze.conversion import Conversion
from dkops_assets.bronze.path_fields import add_path_fields
from dkops_assets.bronze.raw import Raw, read_parts
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column, TableKeys
from dkops_assets.contracts.types import INTEGER_BITS, STRING, Type, quote_name
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import DataError
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.spool import Spool
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.rules import tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def read_loose_files(staging: Staging, files: list[FileInfo], format: str, like: dict[str, Type]) -> DataFrame:
    """Except in Parquet, a column takes its type in `like` if all its values fit it, and is text if they do not."""
    engine = staging.engine
    source = Source.model_validate({"format": format, "options": {"inferSchema": "true"}})
    folder = staging.new_folder()
    with staging.local(folder) as local:
        spool = Spool(local, source, [])
        for index, file in enumerate(files):
            with engine.storage.open(file.path) as stream:
                if error := spool.add(index, file.name, stream).error:
                    raise DataError(f"{file.path}: {error}.")
        parts = spool.close()

    def opened() -> list[Raw]:
        raws = [raw for part in parts for raw in read_parts(engine.spark, folder, part, source, {})]
        for raw in raws if format == "parquet" else ():
            add_path_fields(raw, [files[member.file].name for member in spool.members], source)
        return raws

    if not (raws := opened()) and like:
        return empty_frame(engine.spark, like)
    if not raws:
        raise DataError(f"{files[0].path} has no rows to compare.")
    found = list(dict.fromkeys(name for raw in raws for name in raw.fields))

    def is_taken(name: str, columns: list[Column]) -> bool:
        return any(name in names for names in match_names(found, columns).values())

    encoded = [name for name, kind in like.items() if kind.kind == "BINARY" and format != "parquet"]
    expected = [Column(name=name, type="STRING" if name in encoded else kind.sql) for name, kind in like.items()]
    typed = [column for column in expected if format != "parquet" and column.name in match_names(found, expected)]
    if format == "json" and typed:
        own = {c.name_in_files: c.data_type for c in delivered_columns([], raws, TableKeys(merge_schema=True), source)}
        typed = [column for column in typed if _json_can_be(own.get(column.name), column.data_type)]
    typed += [Column(name=name, type="STRING") for name in found if name.startswith("_") and not is_taken(name, typed)]
    columns = delivered_columns(typed, raws, TableKeys(merge_schema=True), source)
    columns += [Column(name=name, type="STRING") for name in found if not is_taken(name, columns)]  # all null
    contract = IngestionContract(name="files", destination_contract="none", source=source)
    while True:
        conversion = Conversion(contract, columns, frozenset(name.lower() for name in found))
        frame = reduce(lambda one, other: one.union(other), (conversion.convert(raw, by_file=True) for raw in opened()))
        if not (breaches := tally(frame, conversion.rules).breaches):
            return frame.selectExpr(*(_decoded(c.name) if c.name in encoded else quote_name(c.name) for c in columns))
        if unreadable := [breach for breach in breaches if not breach.rule.complaint]:
            raise DataError(f"{files[0].path}: {unreadable[0]}")
        misfits = {breach.rule.subject for breach in breaches}
        columns = [c.model_copy(update={"type": "STRING"}) if c.name in misfits else c for c in columns]


def _json_can_be(own: Type | None, wanted: Type) -> bool:
    """JSON tells numbers and booleans from text. It has only text for a time, and for a float that is no number."""
    if own == STRING:
        return wanted.kind not in (*INTEGER_BITS, "DECIMAL", "BOOLEAN")
    return own is None or wanted != STRING


def _decoded(column: str) -> str:
    """Text holds binary data as Base64."""
    name = quote_name(column)
    return f"coalesce(try_to_binary({name}, 'base64'), CAST({name} AS BINARY)) AS {name}"
