"""The two sides of a comparison: a table, one of its versions, what a rebuild would give, or files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.bronze.staging.loose_files import read_loose_files
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.settings import is_url, resolve_path
from dkops_assets.contracts.types.spark_types import STRING, Type, quote_name
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, literal
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.exports.lines import FORMULA
from dkops_assets.formats.binary.parquet import ParquetFile
from dkops_assets.formats.content.archives import unpacked
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.graph.model import Entity, Place
from dkops_assets.graph.technical_columns import HISTORY, RESCUED, hidden_columns, technical_columns
from dkops_assets.operations.scratch_build import rebuilt, with_rebuilt
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.comparison import Difference, compare
from dkops_assets.tables.reader import checked_version, existing_table
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import Staging, literal_path, scratch

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FORMATS = {
    "csv": "csv",
    "tsv": "csv",
    "txt": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "parquet": "parquet",
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), "xlsx"),
    "zip": "zip",
}
_READING_ORDER = {"json": 1, "csv": 2, "xlsx": 2}  # a side with fewer types takes the other's


@dataclass(frozen=True)
class Side:
    """An entity with no table is `entity@new`."""

    entity: Entity | None = None
    table: Snapshot | None = None
    version: int | None = None
    files: tuple[FileInfo, ...] = ()
    format: str = "delta"


def diff(
    engine: Engine,
    first: str,
    second: str,
    keys: Sequence[str],
    tolerance: float,
    upstream: bool = False,
) -> Difference:
    with engine.errors():
        sides = [
            _resolve(engine, text) for text in (first, second)
        ]  # wrong names are found before Spark starts
    entities = [side.entity for side in sides if side.entity]
    hidden = {name for entity in entities for name in hidden_columns(engine.project.graph, entity)}
    with (
        engine.errors(any(engine.project.graph.touches_masks(e) for e in entities)),
        ExitStack() as stack,
    ):
        staging = stack.enter_context(scratch(engine))
        if upstream:
            new = [side.entity for side in sides if side.entity and not side.table]
            staging = with_rebuilt(staging, new)
        frames: dict[int, DataFrame] = {}
        for index in sorted((0, 1), key=lambda index: _READING_ORDER.get(sides[index].format, 0)):
            other = sides[1 - index]
            like = (
                types_of(frames[1 - index])
                if frames and not sides[index].format == other.format == "json"
                else {}
            )
            frames[index] = _without_stamps(
                _frame(sides[index], staging, like), sides[index], other
            )
        if entities and any(side.format == "csv" for side in sides):
            frames = {index: _as_csv_can_tell(frame) for index, frame in frames.items()}
        return compare(frames[0], frames[1], keys, tolerance, hidden, staging)


def _resolve(engine: Engine, text: str) -> Side:
    name, at, version = text.rpartition("@")
    if not at or not (version.isdigit() or version.isalpha()):
        name, version = text, ""
    if version and version != "new" and not version.isdigit():
        raise ContractError(f'"{text}": after the @ comes a version number, or "new".')
    path = resolve_path(name, Path.cwd())
    is_entity = any(
        name in (key.entity, str(key), "/".join(key)) for key in engine.project.graph.entities
    )
    if is_entity or not (is_url(path) or Path(path).exists() or "/" in name or _format_of(name)):
        entity = engine.project.entity(name)
        if version == "new":
            return Side(entity)
        table = existing_table(engine, entity)
        return Side(
            entity, table, checked_version(table, entity.name, int(version)) if version else None
        )
    if not engine.storage.stat(path) and (stored := open_table(engine, Place(path))):
        return Side(
            None, stored, checked_version(stored, path, int(version)) if version.isdigit() else None
        )
    if not (files := list_landing(engine.storage, path, Source()).files):
        nearby = [str(Path(name).with_name(other.name)) for other in Path(path).parent.glob("*")]
        raise DataError(f"{name} does not exist, or holds no file.{did_you_mean(name, nearby)}")
    formats = {_format_inside(engine, file) for file in files}
    if version or len(formats) > 1 or not (format := formats.pop()):
        raise DataError(
            f"{text} must be a Delta table, or files that are all .parquet, all .csv, all .json or all workbooks."
        )
    return Side(files=tuple(files), format=format)


def _format_of(name: str) -> str | None:
    return _FORMATS.get(re.sub(r"\.(gz|bz2|xz|zstd?)$", "", name.lower()).rpartition(".")[2])


def _format_inside(engine: Engine, file: FileInfo) -> str | None:
    """That of a zip archive is its first member's."""
    if (format := _format_of(file.name)) != "zip":
        return format
    try:
        with engine.storage.open(file.path) as stream, unpacked(stream, None) as contents:
            return _format_of(next(iter(contents))[0])
    except UnreadableFile as error:
        raise DataError(f"{file.path}: {error}.") from error


def _is_read_as_it_is(engine: Engine, file: FileInfo) -> bool:
    with (
        suppress(UnreadableFile),
        engine.storage.open(file.path) as stream,
    ):  # any fault is reported when it is read
        return not ParquetFile(stream).needs_conversion
    return False


def _frame(side: Side, staging: Staging, like: dict[str, Type]) -> DataFrame:
    if side.table:
        return side.table.frame(side.version)
    if side.entity:
        return rebuilt(side.entity, staging)
    if side.format != "parquet" or not all(
        _is_read_as_it_is(staging.engine, file) for file in side.files
    ):
        return read_loose_files(staging, list(side.files), side.format, like)
    root = side.files[0].path.removesuffix(side.files[0].name).rstrip("/")
    reader = staging.engine.spark.read.options(mergeSchema=True, basePath=root)
    return reader.parquet(*(literal_path(file.path) for file in side.files))


def _as_csv_can_tell(frame: DataFrame) -> DataFrame:
    """Empty text counts as null, a row of nulls as no row, and the mark before a formula as nothing."""
    mark = literal(f"^'{FORMULA}")
    values = {
        quote_name(name): f"nullif(regexp_replace({quote_name(name)}, {mark}, ''), '')"
        if kind == STRING
        else None
        for name, kind in types_of(frame).items()
    }
    plain = frame.selectExpr(*(f"{sql or name} AS {name}" for name, sql in values.items()))
    return plain.where(str(any_of(f"{name} IS NOT NULL" for name in values)))


def _without_stamps(frame: DataFrame, side: Side, other: Side) -> DataFrame:
    """When and from where a row was loaded counts only between stored tables."""
    if not side.entity or (side.table and other.table):
        return frame
    stamps = set(technical_columns(side.entity.table, side.entity.ingestion)) - set(HISTORY)
    stamps -= {RESCUED} if other.entity else set()
    return frame.selectExpr(*(quote_name(name) for name in frame.columns if name not in stamps))
