"""Decides which columns a delivery fills: the declared ones, and under `merge_schema` those it brings."""

import json
import re
from collections.abc import Sequence
from itertools import count

from dkops_assets.bronze.avro_values import is_union
from dkops_assets.bronze.raw import Field, Raw
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.names import loose, signs, snake_case
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import MAX_COLUMNS, Column, TableKeys
from dkops_assets.contracts.types import STRING, TIMESTAMP, VARIANT, VOID, Type, map_of, parse_type
from dkops_assets.engine.sql import literal
from dkops_assets.errors import DataError
from dkops_assets.formats.matching import match_names
from dkops_assets.graph.technical import technical_columns
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.conform import target_types

_WHOLE, _FRACTION = r"^-?(0|[1-9][0-9]{0,17})\z", r"^-?(0|[1-9][0-9]{0,14})([.][0-9]+)?\z"

_ADDED_FROM = re.compile(r'Added from ("(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])*")\.')


class AddedColumn(Column):
    """One that `merge_schema` added. Its comment, which is committed with it, remembers what the files call it."""

    @property
    def name_in_files(self) -> str:
        noted = _ADDED_FROM.fullmatch(self.comment)
        return str(json.loads(noted[1])) if noted else self.name

    @staticmethod
    def of(source_name: str, name: str, type: str) -> "AddedColumn":
        comment = "" if source_name == name else f"Added from {json.dumps(source_name, ensure_ascii=False)}."
        return AddedColumn(name=name, type=type, comment=comment)


def known_columns(table: TableKeys, contract: IngestionContract, stored: Snapshot | None) -> list[Column]:
    """The business columns before this delivery."""
    technical = technical_columns(table, contract)
    types = target_types(table, stored.types if stored else None)
    columns = [
        column.model_copy(update={"type": _written(types[column.name])})
        for column in table.columns
        if column.name.lower() not in technical
    ]
    if table.flag("merge_schema") and stored:
        gained = (c for c in stored.columns if not table.column(c.name) and not c.name.startswith("_"))
        columns += [AddedColumn(name=column.name, type=column.type.sql, comment=column.comment) for column in gained]
    return columns


def described_columns(known: Sequence[Column], source: Source) -> list[Column]:
    """Those that only `source.schema` names."""
    taken = {name for names in match_names([f.name for f in source.fields], known).values() for name in names}
    return [Column(name=field.name, type=field.type) for field in source.fields if field.name not in taken]


def delivered_columns(known: list[Column], raws: Sequence[Raw], table: TableKeys, source: Source) -> list[Column]:
    """The known columns with bare types shaped, then the new ones. One whose shape nothing shows yet is left out."""
    columns = list(known)
    described = described_columns(known, source)
    for raw in raws if table.flag("merge_schema") else ():
        taken = {name for names in match_names(raw.fields, columns).values() for name in names}
        new = {name: given for name, given in raw.fields.items() if name not in taken and not name.startswith("_")}
        typed = match_names(new, described)
        columns += [column for column in described if column.name in typed]
        new = {name: given for name, given in new.items() if not any(name in names for names in typed.values())}
        for name, kind in zip(new, _observe(raw, list(new.values()), source.enabled("inferSchema")), strict=True):
            if kind != VOID and (plain := _new_name(name, columns)):
                columns.append(AddedColumn.of(name, plain, _written(kind)))
    if len(columns) > MAX_COLUMNS:
        raise DataError(f'the files would give the table over {MAX_COLUMNS:,} columns. Turn off "merge_schema".')
    return [shaped for column in columns if (shaped := _shaped(column, raws))]


def _new_name(name: str, columns: Sequence[Column]) -> str | None:
    """None for another spelling of a column's name. One that differs only in its signs gets a number."""
    if any((loose(name), signs(name)) == (loose(c.name_in_files), signs(c.name_in_files)) for c in columns):
        return None
    stem, taken = name if re.fullmatch(r"\w+", name) else snake_case(name), {loose(c.name) for c in columns}
    numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(free for free in numbered if loose(free) not in taken) if stem else None


def _written(kind: Type) -> str:
    return str(kind) if kind.kind == "STRING" else kind.sql


def _shaped(column: Column, raws: Sequence[Raw]) -> Column | None:
    wanted = column.data_type
    if not wanted.is_bare:
        return column
    for raw in raws:
        for name in match_names(raw.fields, [column]).get(column.name, ()):
            given = raw.fields[name]
            given = Field(f"try_parse_json({given.sql})", VARIANT) if given.type == STRING else given
            (kind,) = _observe(raw, [given], infer=False)
            if wanted.kind == "MAP" and kind.kind == "STRUCT":
                inner = {inner for _, inner in kind.fields}
                kind = map_of(STRING, inner.pop() if len(inner) == 1 else STRING)
            if kind.kind == wanted.kind:
                return column.model_copy(update={"type": kind.sql})
    return None


def _observe(raw: Raw, fields: Sequence[Field], infer: bool) -> list[Type]:
    questions = {}
    for index, given in enumerate(fields):
        if given.type == VARIANT:
            questions[index] = f"schema_of_variant_agg({given.sql})"
        elif given.type == STRING and infer:
            whole, fraction = (f"bool_and({given.sql} RLIKE {literal(form)})" for form in (_WHOLE, _FRACTION))
            questions[index] = f"CASE WHEN {whole} THEN 'LONG' WHEN {fraction} THEN 'DOUBLE' ELSE 'STRING' END"
    answers = (
        dict(zip(questions, raw.frame.selectExpr(*questions.values()).collect()[0], strict=True)) if questions else {}
    )
    try:
        return [
            _storable(parse_type(answers[index], observed=True)) if index in answers else _plainest(given.type)
            for index, given in enumerate(fields)
        ]
    except ValueError as error:
        raise DataError(f"a new column cannot be added: {error} Declare it as STRING.") from error


def _plainest(kind: Type) -> Type:
    """A time without a zone would raise the table's protocol, which no contract has asked for."""
    if is_union(kind):
        return STRING
    fields = tuple((name, _plainest(inner)) for name, inner in kind.fields)
    return TIMESTAMP if kind.kind == "TIMESTAMP_NTZ" else Type(kind.kind, kind.size, fields)


def _storable(kind: Type) -> Type:
    """JSON's numbers get room to grow, and what has no one shape is kept as text."""
    if kind.kind == "DECIMAL":
        return Type("DOUBLE") if kind.size[1] else Type("DECIMAL", (38, 0))
    if kind == VARIANT:
        return STRING
    inner = {name.lower(): (name, _storable(inner)) for name, inner in kind.fields}
    if kind.kind == "ARRAY" and kind.element == VOID:
        return VOID
    return Type(kind.kind, kind.size, tuple((name, STRING if t == VOID else t) for name, t in inner.values()))
