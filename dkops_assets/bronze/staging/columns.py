"""Decides which columns a delivery fills: the declared ones, and under `merge_schema` those it brings."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import count

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS, Column, TableKeys
from dkops_assets.contracts.names import loose, signs, snake_case
from dkops_assets.contracts.types.spark_types import STRING, VOID, Type, map_of
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import match_names, undeclared_names
from dkops_assets.formats.staged import FieldSummary
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.frame_fit import target_types

_ADDED_FROM = re.compile(r'Added from ("(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])*")\.')


class AddedColumn(Column):
    """One that `merge_schema` added. Its comment, which is committed with it, remembers what the files call it."""

    @property
    def name_in_files(self) -> str:
        noted = _ADDED_FROM.fullmatch(self.comment)
        return str(json.loads(noted[1])) if noted else self.name

    @staticmethod
    def of(source_name: str, name: str, type: str) -> "AddedColumn":
        comment = (
            ""
            if source_name == name
            else f"Added from {json.dumps(source_name, ensure_ascii=False)}."
        )
        return AddedColumn(name=name, type=type, comment=comment)


def known_columns(
    table: TableKeys, contract: IngestionContract, stored: Snapshot | None
) -> list[Column]:
    """The business columns before this delivery."""
    technical = technical_columns(table, contract)
    types = target_types(table, stored.types if stored else None)
    columns = [
        column.model_copy(update={"type": _written(types[column.name])})
        for column in table.columns
        if column.name.lower() not in technical
    ]
    if table.flag("merge_schema") and stored:
        gained = (
            c for c in stored.columns if not table.column(c.name) and not c.name.startswith("_")
        )
        columns += [
            AddedColumn(name=column.name, type=column.type.sql, comment=column.comment)
            for column in gained
        ]
    return columns


def described_columns(known: Sequence[Column], source: Source) -> list[Column]:
    """Those that only `source.schema` names."""
    taken = {
        name
        for names in match_names([f.name for f in source.fields], known).values()
        for name in names
    }
    return [
        Column(name=field.name, type=field.type)
        for field in source.fields
        if field.name not in taken
    ]


def delivered_columns(
    known: Sequence[Column],
    files: Sequence[Mapping[str, FieldSummary]],
    table: TableKeys,
    source: Source,
) -> list[Column]:
    """Return the known columns with bare types shaped, then the new ones. One with no shape yet is left out.

    `files` are the fields that each file has, with the shapes that staging found for the undeclared ones.
    """
    columns = list(known)
    described = described_columns(known, source)
    seen = set()
    for fields in files if table.flag("merge_schema") else ():
        if tuple(fields) in seen:
            continue
        seen.add(tuple(fields))
        new = [name for name in undeclared_names(fields, columns) if not name.startswith("_")]
        typed = match_names(new, described)
        columns += [column for column in described if column.name in typed]
        for name in undeclared_names(new, described):
            kind = _new_type(name, fields[name], files)
            column_name = _new_name(name, columns)
            if kind != VOID and column_name:
                columns.append(AddedColumn.of(name, column_name, _written(kind)))
    if len(columns) > MAX_COLUMNS:
        raise DataError(
            f'the files would give the table over {MAX_COLUMNS:,} columns. Turn off "merge_schema".'
        )
    shaped = (_shaped(column, files) for column in columns)
    return [column for column in shaped if column]


def _new_type(name: str, first: FieldSummary, files: Sequence[Mapping[str, FieldSummary]]) -> Type:
    """Return the type of a new column, by its values in all the files that hold it in the same way."""
    from dkops_assets.formats.columns.shapes import (
        join_shapes,
        storable_type,
    )  # an idle run needs no Arrow

    if first.kind.is_nested and first.kind.contains("VARIANT"):
        return (
            first.kind
        )  # a Delta source has declared it so. In a shape, VARIANT only stands for mixed values.
    alike = [fields[name] for fields in files if name in fields and fields[name].kind == first.kind]
    kind = storable_type(join_shapes(summary.shape or VOID for summary in alike))
    return STRING if kind == VOID and first.kind == STRING else kind


def _new_name(name: str, columns: Sequence[Column]) -> str | None:
    """None for another spelling of a column's name. One that differs only in its signs gets a number."""
    if any(
        (loose(name), signs(name)) == (loose(c.name_in_files), signs(c.name_in_files))
        for c in columns
    ):
        return None
    stem, taken = (
        name if re.fullmatch(r"\w+", name) else snake_case(name),
        {loose(c.name) for c in columns},
    )
    numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(free for free in numbered if loose(free) not in taken) if stem else None


def _written(kind: Type) -> str:
    return str(kind) if kind.kind == "STRING" else kind.sql


def _shaped(column: Column, files: Sequence[Mapping[str, FieldSummary]]) -> Column | None:
    """Return the column with the shape that the files show, if it is bare. None if they show none."""
    wanted = column.data_type
    if not wanted.is_bare:
        return column
    from dkops_assets.formats.columns.shapes import join_shapes, storable_type

    summaries = [
        fields[name]
        for fields in files
        for name in match_names(fields, [column]).get(column.name, ())
    ]
    shapes = [summary.shape for summary in summaries if summary.shape]
    for shape in (
        join_shapes(shapes),
        *shapes,
    ):  # if the files disagree, the first that has the right kind decides
        kind = storable_type(shape)
        if wanted.kind == "MAP" and kind.kind == "STRUCT":
            inner = {inner for _, inner in kind.fields}
            kind = map_of(STRING, inner.pop() if len(inner) == 1 else STRING)
        if kind.kind == wanted.kind:
            return column.model_copy(update={"type": kind.sql})
    return None
