"""Finds and reads the two sides of `dkops diff`, and hands their rows to the comparison.

A *side* is what one argument names: a table, one of its versions (`orders@3`), what a rebuild
would give (`orders@new`), the table that another environment reads (`orders@prod`), or files.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.bronze.staging.loose_files import read_loose_files
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.settings import Settings, is_url, resolve_path
from dkops_assets.contracts.types.spark_types import STRING, Type, quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, quote_literal
from dkops_assets.errors import ContractError, DataError, StateError, did_you_mean
from dkops_assets.exports.lines import FORMULA
from dkops_assets.formats.binary.parquet import ParquetFile
from dkops_assets.formats.content.archives import open_unpacked
from dkops_assets.formats.content.member_globs import is_archive_name
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.registry import FORMATS, find_format_to_diff
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.project import Project, inspect_project
from dkops_assets.graph.table_references import TableReference
from dkops_assets.graph.technical_columns import HISTORY, RESCUED, technical_columns
from dkops_assets.operations.diffs.scratch_build import (
    compute_rebuilt_rows,
    rebuild_upstream_in_scratch,
)
from dkops_assets.state.masks import list_hidden_columns
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.comparison import Difference, compare
from dkops_assets.tables.inputs import PinnedInput
from dkops_assets.tables.reader import open_existing_table, pin_existing_view, require_version
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import Staging, escape_spark_glob, scratch_staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?)$")


@dataclass(frozen=True)
class Side:
    """One of the two things that are compared.

    Attributes:
        entity: The entity, if one was named. With no `table` or `view`, the side is `entity@new`.
        table: The stored Delta table, if the side is one.
        view: The view over today's stored tables, if the side is one.
        version: The version of `table` to read. None means the latest.
        files: The files, if the side is neither an entity nor a table.
        format: The name of the files' format.
        env: The environment that was named after the entity, if it is not the command's own.
        hidden_names: The columns whose values that environment hides.
    """

    entity: Entity | None = None
    table: Snapshot | None = None
    version: int | None = None
    files: tuple[FileInfo, ...] = ()
    format: str = "delta"
    view: PinnedInput | None = None
    env: str | None = None
    hidden_names: frozenset[str] = frozenset()

    @property
    def has_json_types(self) -> bool:
        """Whether the side is files that, like JSON, tell only text, numbers and booleans apart."""
        return self.format in FORMATS and FORMATS[self.format].has_json_types

    @property
    def has_only_text(self) -> bool:
        """Whether the side is files in which every value is text, as in CSV."""
        return self.format in FORMATS and FORMATS[self.format].has_only_text

    @property
    def reading_order(self) -> int:
        """A rank that is lower the more the side knows of its own column types.

        The side with the lower rank is read first, and lends its types to the other. Tables and
        Parquet have 0, JSON has 1 and CSV has 2.
        """
        if self.format not in FORMATS or FORMATS[self.format].has_schema:
            return 0
        if self.has_json_types:
            return 1
        return 2


def diff(
    engine: Engine,
    first: str,
    second: str,
    keys: Sequence[str],
    tolerance: float,
    upstream: bool = False,
) -> Difference:
    """Compare the rows of two tables, versions or sets of files.

        difference = diff(engine, "gold_sales", "gold_sales@new", keys=["day"], tolerance=0)

    Args:
        first, second: Each is an entity's name or a path, perhaps with `@version`. An entity may
            also have `@new`, or `@` and an environment.
        keys: The columns by which the rows of the two sides are paired.
        tolerance: How far two numbers may differ and still count as equal.
        upstream: For a side with `@new`, first rebuild its outdated inputs in scratch space.

    Raises:
        ContractError, DataError: A side does not exist, or cannot be read.
    """
    graph = engine.project.graph
    with engine.errors():  # this needs no Spark, so a wrong name is reported at once
        sides = [_resolve_side(engine, first), _resolve_side(engine, second)]
    entities = [side.entity for side in sides if side.entity]
    masked_names = {*sides[0].hidden_names, *sides[1].hidden_names}
    for entity in entities:
        masked_names.update(list_hidden_columns(engine, entity))
    has_masks = bool(masked_names) or any(graph.touches_masks(entity) for entity in entities)

    with engine.errors(has_masks), scratch_staging(engine) as staging:
        if upstream:
            rebuilt_sides = [side for side in sides if not side.table and not side.view]
            new_entities = [side.entity for side in rebuilt_sides if side.entity]
            staging = rebuild_upstream_in_scratch(staging, new_entities)
        if sides[0].reading_order <= sides[1].reading_order:
            first_rows, second_rows = _read_sides(sides[0], sides[1], staging)
        else:
            second_rows, first_rows = _read_sides(sides[1], sides[0], staging)
        if entities and any(side.has_only_text for side in sides):
            first_rows = _drop_what_csv_loses(first_rows)
            second_rows = _drop_what_csv_loses(second_rows)
        return compare(first_rows, second_rows, keys, tolerance, masked_names, staging)


def _resolve_side(engine: Engine, argument: str) -> Side:
    """Return the entity, table or files that a command-line argument names."""
    name, version = _split_version(argument, engine.settings.project.environments)
    path = resolve_path(name, Path.cwd())
    is_environment = version not in ("", "new") and not version.isdigit()
    if is_environment:
        return _resolve_in_environment(engine, engine.project.entity(name), version)
    if _is_entity_name(engine, name, path):
        entity = engine.project.entity(name)
        if version == "new":
            return Side(entity)
        if entity.is_view and not version:
            return Side(entity, view=pin_existing_view(engine, entity))
        table = open_existing_table(engine, entity)
        if not version:
            return Side(entity, table)
        return Side(entity, table, require_version(table, entity.name, int(version)))

    is_file = engine.storage.stat(path)
    stored = None if is_file else open_table(engine, Place(path))
    if stored:
        if not version.isdigit():
            return Side(table=stored)
        return Side(table=stored, version=require_version(stored, path, int(version)))

    files = list_landing(engine.storage, path, Source()).files
    if not files:
        nearby = [str(Path(name).with_name(other.name)) for other in Path(path).parent.glob("*")]
        raise DataError(f"{name} does not exist, or holds no file.{did_you_mean(name, nearby)}")
    formats = {_detect_format(engine, file) for file in files}
    format_name = formats.pop()
    is_mixed = bool(formats)
    if version or is_mixed or not format_name:
        raise DataError(
            f"{argument} must be a Delta table, or files that are all .parquet, all .csv, "
            "all .json, all .xml or all workbooks."
        )
    return Side(files=tuple(files), format=format_name)


def _split_version(argument: str, environments: Collection[str]) -> tuple[str, str]:
    """Split `name@version` into the name, and a number, "new", an environment or empty text."""
    name, at_sign, version = argument.rpartition("@")
    if at_sign and (version == "new" or version.isdigit() or version in environments):
        return name, version
    if at_sign and version.isalpha():
        raise ContractError(
            f'"{argument}": after the @ comes a version number, "new" or an environment.'
            f"{did_you_mean(version, ['new', *environments])}"
        )
    return argument, ""  # any @ is part of a path, as in abfss://container@account/...


def _resolve_in_environment(engine: Engine, entity: Entity, env: str) -> Side:
    """Return the table that an environment reads for an entity, opened with our own credentials.

    Raises:
        ContractError, StateError: That environment has no such table, or its path is not known.
    """
    if env == engine.settings.env:
        return _resolve_side(engine, str(entity.key))
    their_engine = Engine(_load_environment(engine.settings, env))
    theirs = their_engine.project
    twin = theirs.graph.entities.get(entity.key)
    if not twin or twin.is_view:
        raise ContractError(
            f'"{env}" stores no table of {entity.name}. Compare the tables that it is made from.'
        )
    place = theirs.reference_to(twin).place
    if place.location and not engine.settings.platform.manages_tables:
        place = Place(place.location)  # Our catalog need not know the other environment's names.
    # Spark has yet to start, and gets the jars and settings for all places that the project reads.
    key = Key(entity.key.domain, f"{entity.name}@{env}")
    engine.project = engine.project.redirect(TableReference(key, place))
    table = open_table(engine, place)
    if not table:
        raise StateError(f'{entity.name} has no table in "{env}", at {place}. Run it there first.')
    hidden_names = frozenset(list_hidden_columns(their_engine, twin))
    return Side(entity, table, env=env, hidden_names=hidden_names)


def _load_environment(settings: Settings, env: str) -> Project:
    """Load the project as another environment sees it, but with our `storage_options`.

    Raises:
        ContractError: The path of that environment's lake needs a variable that is not set.
    """
    other = inspect_project(settings.root, env)
    settings.placeholders.secrets.add_all(other.settings.placeholders.secrets)
    if "${" in other.settings.path("lake"):
        raise ContractError(
            f"{other.label(settings.file)}: environments.{env}.paths.lake needs an environment "
            "variable that is not set. Export it."
        )
    our_access = {"storage_options": settings.environment.storage_options}
    environment = other.settings.environment.model_copy(update=our_access)
    return replace(other, settings=replace(other.settings, environment=environment))


def _is_entity_name(engine: Engine, name: str, path: str) -> bool:
    """Tell whether a name, which would resolve to `path`, is meant as an entity's.

    A name that looks like no path counts too, so that a misspelt entity gets a suggestion.
    """
    for key in engine.project.graph.entities:
        if name in (key.entity, str(key), "/".join(key)):
            return True
    looks_like_path = is_url(path) or Path(path).exists() or "/" in name or _guess_format(name)
    return not looks_like_path


def _guess_format(file_name: str) -> str | None:
    """Return the name of the format that a file's suffix stands for, "archive", or None."""
    if is_archive_name(file_name):
        return "archive"
    suffix = _COMPRESSION_SUFFIX.sub("", file_name.lower()).rpartition(".")[2]
    file_format = find_format_to_diff(suffix)
    return file_format.name if file_format else None


def _detect_format(engine: Engine, file: FileInfo) -> str | None:
    """Return the name of a file's format. An archive has the format of its first member."""
    format_name = _guess_format(file.name)
    if format_name != "archive":
        return format_name
    try:
        with engine.storage.open(file.path) as stream, open_unpacked(stream, None) as members:
            first_member_name = next(iter(members))[0]
            return _guess_format(first_member_name)
    except UnreadableFile as error:
        raise DataError(f"{file.path}: {error}.") from error


def _read_sides(leader: Side, follower: Side, staging: Staging) -> tuple[DataFrame, DataFrame]:
    """Return the rows of both sides. If the follower is files, it takes the leader's types."""
    leader_rows = _drop_load_columns(_read_side(leader, staging, {}), leader, follower)
    if leader.has_json_types and follower.has_json_types:
        column_types = {}  # neither knows better than the other
    else:
        column_types = read_column_types(leader_rows)
    follower_rows = _read_side(follower, staging, column_types)
    return leader_rows, _drop_load_columns(follower_rows, follower, leader)


def _read_side(side: Side, staging: Staging, column_types: dict[str, Type]) -> DataFrame:
    """Return a side's rows. Files that lack types of their own are read with `column_types`."""
    if side.table:
        return side.table.frame(side.version)
    if side.view:
        return side.view.frame()
    if side.entity:
        return compute_rebuilt_rows(side.entity, staging)
    engine = staging.engine
    if side.format == "parquet" and all(_can_spark_read(engine, file) for file in side.files):
        # Given the top folder, Spark makes columns of folders such as `day=2026-03-01` below it.
        root = side.files[0].path.removesuffix(side.files[0].name).rstrip("/")
        reader = engine.spark.read.options(mergeSchema=True, basePath=root)
        return reader.parquet(*(escape_spark_glob(file.path) for file in side.files))
    return read_loose_files(staging, list(side.files), side.format, column_types)


def _can_spark_read(engine: Engine, file: FileInfo) -> bool:
    """Tell whether Spark can read a Parquet file without our converting it first."""
    with suppress(UnreadableFile), engine.storage.open(file.path) as stream:
        return not ParquetFile(stream).needs_conversion
    return False  # the conversion meets the fault again, and reports it


def _drop_what_csv_loses(frame: DataFrame) -> DataFrame:
    """Remove the differences that a CSV export cannot keep, so that it equals its table.

    Empty text becomes null, a row of nulls is dropped, and so is the apostrophe that an export
    puts before text which a spreadsheet would take for a formula.
    """
    # This matches an apostrophe at the start, before a character such as "=": '=SUM(A1).
    formula_mark = quote_literal(f"^'{FORMULA}")
    values = {}
    for name, column_type in read_column_types(frame).items():
        column = quote_name(name)
        if column_type == STRING:
            values[column] = f"nullif(regexp_replace({column}, {formula_mark}, ''), '')"
        else:
            values[column] = column
    normalized = frame.selectExpr(*(f"{value} AS {column}" for column, value in values.items()))
    has_a_value = any_of(f"{column} IS NOT NULL" for column in values)
    return normalized.where(str(has_a_value))


def _drop_load_columns(frame: DataFrame, side: Side, other: Side) -> DataFrame:
    """Drop the technical columns that say when and from where the rows of `side` were loaded.

    They are compared only if both sides are stored tables of one environment. The columns of a
    row's history always stay, and rescued data stays if the other side is an entity too.
    """
    if not side.entity or (side.table and other.table and side.env == other.env):
        return frame
    # HISTORY is `_valid_from`, `_valid_to` and `_is_current`. RESCUED is `_rescued_data`.
    dropped = set(technical_columns(side.entity.table, side.entity.ingestion)) - set(HISTORY)
    if other.entity:
        dropped.discard(RESCUED)
    return frame.selectExpr(*(quote_name(name) for name in frame.columns if name not in dropped))
