"""Decides which columns a delivery fills: the declared ones, and those that `merge_schema` adds.

Loads and backfills both ask. A column is bare if its contract says ARRAY, MAP or STRUCT and not
what is inside. Its shape, which is the whole type, is then taken from the files.
"""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import chain, count

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS, Column, TableKeys
from dkops_assets.contracts.names import extract_signs, simplify_name, snake_case
from dkops_assets.contracts.types.spark_types import STRING, VOID, Type, array_of, map_of
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import list_undeclared_names, match_names
from dkops_assets.formats.staged import FieldSummary
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.frame_fit import resolve_declared_types

# Matches a comment such as `Added from "Order Date".`. Group 1 is the name, as a JSON string.
_ADDED_FROM = re.compile(r'Added from ("(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])*")\.')


class AddedColumn(Column):
    """A column that `merge_schema` added.

    Its comment, which is committed with it, remembers what the files call it.
    """

    @property
    def name_in_files(self) -> str:
        """The field's name in the files, such as "Order Date" for the column `order_date`."""
        noted = _ADDED_FROM.fullmatch(self.comment)
        if not noted:
            return self.name
        return str(json.loads(noted[1]))

    @staticmethod
    def of(source_name: str, name: str, type: str) -> "AddedColumn":
        """Return a new column called `name`, for the field that the files call `source_name`."""
        comment = ""
        if source_name != name:
            comment = f"Added from {json.dumps(source_name, ensure_ascii=False)}."
        return AddedColumn(name=name, type=type, comment=comment)


def list_known_columns(
    table: TableKeys, contract: IngestionContract, stored: Snapshot | None
) -> list[Column]:
    """Return the table's columns before a delivery, without the technical ones.

    Args:
        table: The table contract.
        contract: The ingestion contract, which decides the technical columns.
        stored: The table, if it exists. It has the shapes of bare columns, and the columns that
            `merge_schema` has added.
    """
    technical = technical_columns(table, contract)
    types = resolve_declared_types(table, stored.types if stored else None)
    columns = [
        column.model_copy(update={"type": _spell_type(types[column.name])})
        for column in table.columns
        if column.name.lower() not in technical
    ]
    if table.is_flag_set("merge_schema") and stored:
        for gained in stored.columns:
            if table.column(gained.name) or gained.name.startswith("_"):
                continue
            columns.append(
                AddedColumn(name=gained.name, type=gained.type.sql, comment=gained.comment)
            )
    return columns


def list_source_schema_columns(known: Sequence[Column], source: Source) -> list[Column]:
    """Return a column for each field of `source.schema` that fills none of the known columns."""
    matched = match_names([field.name for field in source.fields], known)
    taken = set(chain.from_iterable(matched.values()))
    return [
        Column(name=field.name, type=field.type)
        for field in source.fields
        if field.name not in taken
    ]


def list_delivered_columns(
    known: Sequence[Column],
    files: Sequence[Mapping[str, FieldSummary]],
    table: TableKeys,
    source: Source,
) -> list[Column]:
    """Return the columns that a delivery fills: the known ones, and then any new ones.

    A bare column gets its shape from the files, and is left out if they show none.

    Args:
        known: The table's columns before the delivery.
        files: The fields of each file, with the shapes that staging found for undeclared ones.
        table: New columns are added only if this contract sets `merge_schema`.
        source: Its `schema` may give a new column's type.

    Raises:
        DataError: If the table would have too many columns.
    """
    columns = list(known)
    described = list_source_schema_columns(known, source)
    if table.is_flag_set("merge_schema"):
        _append_new_columns(columns, described, files)
    if len(columns) > MAX_COLUMNS:
        raise DataError(
            f'the files would give the table over {MAX_COLUMNS:,} columns. Turn off "merge_schema".'
        )
    shaped = (_shape_column(column, files, source) for column in columns)
    return [column for column in shaped if column]


def _append_new_columns(
    columns: list[Column], described: Sequence[Column], files: Sequence[Mapping[str, FieldSummary]]
) -> None:
    """Append to `columns` one for each of the files' fields that fills none of them.

    A field takes its column from `described`, the columns of `source.schema`, if it is there.
    """
    seen_headers = set()
    for fields in files:
        header = tuple(fields)
        if header in seen_headers:
            continue
        seen_headers.add(header)
        new = [name for name in list_undeclared_names(fields, columns) if not name.startswith("_")]
        typed = match_names(new, described)
        columns.extend(column for column in described if column.name in typed)
        for name in list_undeclared_names(new, described):
            kind = _infer_new_type(name, fields[name], files)
            column_name = _choose_new_name(name, columns)
            if kind != VOID and column_name:
                columns.append(AddedColumn.of(name, column_name, _spell_type(kind)))


def _infer_new_type(
    name: str, first: FieldSummary, files: Sequence[Mapping[str, FieldSummary]]
) -> Type:
    """Return a new column's type, or VOID if the files' values show none.

    `first` describes the field `name` in the first file that has it. Other files count only if they
    store the field as the same type.
    """
    # Imported here, since an idle run must not load Arrow.
    from dkops_assets.formats.columns.shapes import join_shapes, to_storable_type

    if first.kind.is_nested and first.kind.contains("VARIANT"):
        # A Delta source has declared it so. In a shape, VARIANT only stands for mixed values.
        return first.kind
    alike = [fields[name] for fields in files if name in fields and fields[name].kind == first.kind]
    kind = to_storable_type(join_shapes(summary.shape or VOID for summary in alike))
    if kind == VOID and first.kind == STRING:  # a field of text that has no values yet
        return STRING
    return kind


def _choose_new_name(name: str, columns: Sequence[Column]) -> str | None:
    """Return the column name for a new field, or None if the field is to get no column.

    Another spelling of an existing column's name gets none. A name that differs from one only in
    the punctuation around it gets a number: beside `margin`, the field `Margin %` gets `margin_2`.
    """
    spelling = (simplify_name(name), extract_signs(name))
    for column in columns:
        if spelling == (simplify_name(column.name_in_files), extract_signs(column.name_in_files)):
            return None
    stem = name if re.fullmatch(r"\w+", name) else snake_case(name)
    if not stem:
        return None
    taken = {simplify_name(column.name) for column in columns}
    numbered = (f"{stem}_{number}" for number in count(2))
    return next(free for free in chain([stem], numbered) if simplify_name(free) not in taken)


def _spell_type(kind: Type) -> str:
    """Return a type as a contract would write it. Unlike its SQL, that keeps a text's length."""
    return str(kind) if kind.kind == "STRING" else kind.sql


def _shape_column(
    column: Column, files: Sequence[Mapping[str, FieldSummary]], source: Source
) -> Column | None:
    """Return a bare column with the shape that the files show, or None if they show none.

    Any other column is returned as it is.
    """
    wanted = column.data_type
    if not wanted.is_bare:
        return column
    from dkops_assets.formats.columns.shapes import join_shapes, to_storable_type

    shapes = []
    for fields in files:
        names = match_names(fields, [column]).get(column.name, ())
        summaries = [fields[name] for name in names]
        shapes += [summary.shape for summary in summaries if summary.shape]
    # If the files disagree, the first that has the right kind decides.
    for shape in (join_shapes(shapes), *shapes):
        kind = to_storable_type(shape)
        if wanted.kind == "MAP" and kind.kind == "STRUCT":
            field_types = {field_type for _, field_type in kind.fields}
            value_type = field_types.pop() if len(field_types) == 1 else STRING
            kind = map_of(STRING, value_type)
        # An XML element that has not repeated yet is a list of one.
        if source.has_elements and wanted.kind == "ARRAY" and kind.kind not in ("ARRAY", VOID.kind):
            kind = array_of(kind)
        if kind.kind == wanted.kind:
            return column.model_copy(update={"type": kind.sql})
    return None
