"""The two sides of a comparison: a table, one of its versions, what a rebuild would give, or files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkops_assets.bronze.batches import load_files
from dkops_assets.bronze.landing import list_landing
from dkops_assets.bronze.loose_files import read_loose_files
from dkops_assets.contracts.settings import is_url, resolve_path
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.types import Type, quote_name
from dkops_assets.engine.frames import empty_frame, types_of
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DataError, StateError, did_you_mean
from dkops_assets.files.archives import unpacked
from dkops_assets.files.limits import UnreadableFile
from dkops_assets.files.parquet import ParquetFile
from dkops_assets.gold.frames import flow_frame
from dkops_assets.graph.model import Entity, Ingest, Place, Promote
from dkops_assets.graph.technical import IS_CURRENT, RESCUED, VALID_FROM, VALID_TO, technical_columns
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.source import Changes, open_inputs
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.options import RunOptions
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.comparison import Difference, compare
from dkops_assets.tables.reader import checked_version, existing_table
from dkops_assets.tables.screening import screen
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import Staging, literal_path, scratch
from dkops_assets.tables.write import Replace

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


@dataclass(frozen=True)
class Side:
    """An entity with no table is `entity@new`."""

    entity: Entity | None = None
    table: Snapshot | None = None
    version: int | None = None
    files: tuple[FileInfo, ...] = ()
    format: str = "delta"


def diff(engine: Engine, first: str, second: str, keys: Sequence[str], tolerance: float) -> Difference:
    with engine.errors():
        sides = [_resolve(engine, text) for text in (first, second)]  # wrong names are found before Spark starts
    entities = [side.entity for side in sides if side.entity]
    hidden = {name for entity in entities for name in entity.table.masked}
    hidden |= {RESCUED, "_raw_value"} if hidden else set()
    with engine.errors(any(engine.project.graph.touches_masks(e) for e in entities)), ExitStack() as stack:
        staging = stack.enter_context(scratch(engine))
        frames: dict[int, DataFrame] = {}
        for index in sorted((0, 1), key=lambda index: sides[index].format in ("csv", "xlsx")):
            other = sides[1 - index]
            like = types_of(frames[1 - index]) if frames else {}
            frames[index] = _without_stamps(_frame(sides[index], staging, like), sides[index], other)
        return compare(frames[0], frames[1], keys, tolerance, hidden, staging)


def _resolve(engine: Engine, text: str) -> Side:
    name, at, version = text.rpartition("@")
    if not at or not (version.isdigit() or version.isalpha()):
        name, version = text, ""
    if version and version != "new" and not version.isdigit():
        raise ContractError(f'"{text}": after the @ comes a version number, or "new".')
    path = resolve_path(name, Path.cwd())
    is_entity = any(name in (key.entity, str(key), "/".join(key)) for key in engine.project.graph.entities)
    if is_entity or not (is_url(path) or Path(path).exists() or "/" in name or _format_of(name)):
        entity = engine.project.entity(name)
        if version == "new":
            return Side(entity)
        table = existing_table(engine, entity)
        return Side(entity, table, checked_version(table, entity.name, int(version)) if version else None)
    if not engine.storage.stat(path) and (stored := open_table(engine, Place(path))):
        return Side(None, stored, checked_version(stored, path, int(version)) if version.isdigit() else None)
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
    with suppress(UnreadableFile), engine.storage.open(file.path) as stream:  # any fault is reported when it is read
        return not ParquetFile(stream).needs_conversion
    return False


def _frame(side: Side, staging: Staging, like: dict[str, Type]) -> DataFrame:
    if side.table:
        return side.table.frame(side.version)
    if side.entity:
        return _rebuilt(side.entity, staging)
    if side.format != "parquet" or not all(_is_read_as_it_is(staging.engine, file) for file in side.files):
        return read_loose_files(staging, list(side.files), side.format, like)
    root = side.files[0].path.removesuffix(side.files[0].name).rstrip("/")
    reader = staging.engine.spark.read.options(mergeSchema=True, basePath=root)
    return reader.parquet(*(literal_path(file.path) for file in side.files))


def _without_stamps(frame: DataFrame, side: Side, other: Side) -> DataFrame:
    """When and from where a row was loaded counts only between stored tables."""
    if not side.entity or (side.table and other.table):
        return frame
    stamps = set(technical_columns(side.entity.table, side.entity.ingestion)) - {VALID_FROM, VALID_TO, IS_CURRENT}
    stamps -= {RESCUED} if other.entity else set()
    return frame.selectExpr(*(quote_name(name) for name in frame.columns if name not in stamps))


def _rebuilt(entity: Entity, staging: Staging) -> DataFrame:
    """What the current contract and code give from the inputs as they are stored. Touches no table and no state."""
    engine, producer = staging.engine, entity.producer
    if mistakes := engine.project.errors_of(entity):
        raise ContractError(mistakes)
    if (
        producer is None
        or entity.paused
        or (isinstance(producer, Ingest) and producer.is_read_by_spark(engine.settings))
    ):
        raise ContractError(f"{entity.name}@new cannot be computed: it is produced elsewhere, or from a stream.")
    view: TableView[Any] = TableView(engine, entity, RunOptions.of_today(), staging.new_folder())
    if isinstance(producer, Ingest):
        return _rehearsed(view, producer, staging)
    if isinstance(producer, Promote):
        if read := open_inputs(view):
            promotion = Promotion(view, producer.contract, [Changes(source) for source in read.sources], read.parents)
            with promotion.naming_failures():
                return staging.keep(promotion.preview())
    elif (inputs := view.pinned(entity.dependencies)) is not None:
        with flow_frame(
            engine.spark, entity, {source.key: inputs[source.key].frame() for source in entity.inputs}
        ) as frame:
            rows = screen(entity, frame, Replace(), None, staging, view.outcome, pinned=inputs).rows
        assert rows is not None
        return rows
    raise StateError(f"{entity.name}@new needs its inputs' tables. Write them with `dkops run`.")


def _rehearsed(view: TableView[Ledger], ingest: Ingest, staging: Staging) -> DataFrame:
    """The rows of every batch that a first load would write."""
    batches = [empty_frame(view.engine.spark, {column.name: column.type for column in view.layout.shaped})]
    plan = load_files(view, ingest)
    with suppress(StopIteration):
        planned = next(plan)
        while True:
            if planned.write and planned.write.rows is not None:
                batches.append(staging.keep(planned.write.rows))
            assert isinstance(planned.cursor, Ledger)
            planned = plan.send(replace(view, _cursor=planned.cursor))
    return reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), batches)
