"""Stored Bronze rows as raw records again, whose fields are what `_rescued_data` kept, for `backfill` to convert."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.bronze.contract_edits import earlier_type
from dkops_assets.bronze.file_readings import holds_own_value
from dkops_assets.bronze.raw import Field, Raw, StoredValue
from dkops_assets.bronze.rescued_values import as_in_file
from dkops_assets.bronze.sql_conversion import RECORD, Conversion
from dkops_assets.bronze.stored_files import StoredFile
from dkops_assets.bronze.survey import source_for
from dkops_assets.bronze.unfilled_columns import takes_default
from dkops_assets.bronze.values import VARIANT_FIELDS, joined_objects
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import STRING, VARIANT, Type, quote_name
from dkops_assets.engine.sql import any_of, comparable, json_object, json_of, literal, null_of
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.parts import FILE_INDEX
from dkops_assets.graph.technical import RESCUED, ROW
from dkops_assets.state.readings import Readings
from dkops_assets.validation.casts import json_value
from dkops_assets.validation.rules import BROKEN

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

CHANGED = "__changed"  # the row has gained a value
_FIELDS = f"try_cast(try_parse_json({RESCUED}) AS {VARIANT_FIELDS.sql}) AS __fields"
_OTHERS = "__others"  # the rescued values that no column takes, as JSON


class _Supply(NamedTuple):
    """What a file has for one column."""

    keys: tuple[str, ...]  # in `_rescued_data`, best first
    type: Type  # that the best had in the file
    takes_default: bool  # in a row that has none of the keys
    has_own_values: bool  # under a name that was already declared


class _Recipe(NamedTuple):
    """How a file's rows are filled. Files that agree on it are converted together."""

    supplies: tuple[_Supply, ...]  # by column
    likely_dot: bool
    decimal: str | None
    date_order: str | None
    is_remembered: bool


def undeclared_fields(
    rows: DataFrame, files: Sequence[StoredFile], known: Sequence[Column], source: Source
) -> list[Raw]:
    """Return the rescued values as their files named and typed them, for new columns to take their shape from."""
    groups: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for index, file in enumerate(files):
        if file.keys:
            groups.setdefault(file.reading.types, []).append(index)
    raws = []
    for indexes in groups.values():
        fields = {}
        for file in (files[index] for index in indexes):
            declared = [name for names in match_names(file.reading.names, known).values() for name in names]
            for key in (*declared, *file.keys):
                fields[key] = Field(*as_in_file(f"try_element_at(__fields, {literal(key)})", file.type_of(key, source)))
        raws.append(Raw(_of_files(rows, indexes).selectExpr(_FIELDS), tuple(indexes), fields, "NULL"))
    return raws


@dataclass
class RescuedRecords:
    """Fills the conversion's columns in stored rows. Each row has FILE_INDEX beside the table's columns."""

    rows: DataFrame
    types: Mapping[str, Type]  # of the table
    conversion: Conversion
    readings: Readings
    signs: dict[int, tuple[int, int]] = field(default_factory=dict)  # by file, with those of the values that were read

    def convert(
        self, files: Sequence[StoredFile], keys: Sequence[Mapping[str, tuple[str, ...]]], by_file: bool
    ) -> list[DataFrame]:
        """Return frames with the table's columns and CHANGED, BROKEN and RECORD. `keys` are each file's, by column."""
        groups: dict[_Recipe, list[int]] = {}
        for index, file in enumerate(files):
            groups.setdefault(self._recipe(file, keys[index]), []).append(index)
            self.signs[index] = (file.reading.marks or 0, file.reading.orders)
        return [self._converted(recipe, indexes, by_file) for recipe, indexes in groups.items()]

    def _recipe(self, file: StoredFile, keys: Mapping[str, tuple[str, ...]]) -> _Recipe:
        source = source_for(file.reading, self.conversion.contract.source)
        in_every_record = match_names(file.reading.names, self.conversion.columns)
        supplies = []
        for column in self.conversion.columns:
            own = keys.get(column.name, ())
            is_in_table = bool(own) and source.format not in ("json", "kafka")
            may_lack_it = column.name not in in_every_record and not is_in_table
            has_own_values = column.name in file.filled and not (own and own[0] in file.reading.names)
            supplies.append(
                _Supply(
                    own,
                    file.type_of(own[0], source) if own else STRING,
                    takes_default(self.readings, column) and may_lack_it and not has_own_values,
                    has_own_values or not own,
                )
            )
        return _Recipe(tuple(supplies), file.reading.likely_dot, source.decimal, source.date_order, file.is_remembered)

    def _converted(self, recipe: _Recipe, indexes: list[int], by_file: bool) -> DataFrame:
        columns = self.conversion.columns
        filled = {column.name.lower() for column in columns}
        others = [quote_name(name) for name in self.types if name.lower() not in filled and name != RESCUED]

        frame = _of_files(self.rows, indexes).selectExpr("*", _FIELDS, f"{ROW} AS __row")
        fields, helpers = {}, {}
        for number, (column, supply) in enumerate(zip(columns, recipe.supplies, strict=True)):
            before, held, key = f"__before{number}", f"__held_value{number}", f"__taken{number}"
            helpers[before] = self._stored(column)
            helpers[held] = self._held(column, supply)
            helpers[key] = _key(column, supply, helpers[held])
            present = f"({key} IS NOT NULL OR {held} IS NOT NULL)" if supply.takes_default else "true"
            stored = StoredValue(held, supply.type, earlier_type(self.readings, column), recipe.is_remembered)
            fields[column.name_in_files] = Field(
                f"try_element_at(__fields, {key})", VARIANT, present=present, stored=stored
            )
        frame = frame.selectExpr("*", *(f"{sql} AS {name}" for name, sql in helpers.items()))
        taken = ", ".join(f"__taken{number}" for number in range(len(columns)))
        frame = frame.selectExpr("*", f"{_rescued_without(f'array_compact(array({taken}))')} AS {_OTHERS}")

        signs = {index: self.signs[index] for index in indexes}
        carried = [*others, *helpers, _OTHERS]
        raw = Raw(
            frame, tuple(indexes), fields, self._record(), likely_dot=recipe.likely_dot, carried=carried, signs=signs
        )
        settings = {"decimal": recipe.decimal, "date_order": recipe.date_order}
        converted = self.conversion.convert(raw, by_file, self.conversion.contract.source.model_copy(update=settings))
        self.signs |= raw.signs

        differences = []
        for number, column in enumerate(columns):
            now, before = (comparable(sql, column.data_type) for sql in (quote_name(column.name), f"__before{number}"))
            differences.append(f"NOT {now} <=> {before}")
        return converted.selectExpr(
            *(quote_name(column.name) for column in columns),
            *others,
            f"{joined_objects(_OTHERS, RESCUED)} AS {RESCUED}",
            f"{any_of(differences)} AS {CHANGED}",
            *(FILE_INDEX, BROKEN, RECORD),
        )

    def _stored(self, column: Column) -> str:
        is_stored = column.name.lower() in map(str.lower, self.types)
        return quote_name(column.name) if is_stored else null_of(column.data_type)

    def _held(self, column: Column, supply: _Supply) -> str:
        """Return SQL for the stored value, or for null where it is only a default that stood in for a new alias."""
        stored = self._stored(column)
        aliases = [key for key in supply.keys if key != column.name]
        if column.default is None or not aliases or stored != quote_name(column.name):
            return stored
        has_alias = any_of(f"map_contains_key(__fields, {literal(key)})" for key in aliases)
        stood_in = f"{has_alias} AND NOT {holds_own_value(column)}" if supply.has_own_values else has_alias
        return f"CASE WHEN NOT coalesce({stood_in}, false) THEN {stored} END"

    def _record(self) -> str:
        """Return SQL for a row's record as JSON, for quarantine: its own values, and then the rescued ones."""
        business = {name: kind for name, kind in self.types.items() if not name.startswith("_")}
        own = json_object([(name, json_value(quote_name(name), kind)) for name, kind in business.items()])
        with_values = ", ".join(
            f"CASE WHEN {quote_name(name)} IS NOT NULL THEN {literal(name)} END" for name in business
        )
        # A STRUCT has its undeclared fields under its own name, and no key may stand twice.
        key = f"if(array_contains(array_compact(array({with_values or 'NULL'})), __key), __key || ' (rescued)', __key)"
        return str(joined_objects(own, _rescued_without("array('')", key)))


def _of_files(rows: DataFrame, indexes: Sequence[int]) -> DataFrame:
    return rows.where(f"{FILE_INDEX} IN ({', '.join(map(str, indexes))})")


def _key(column: Column, supply: _Supply, held: str) -> str:
    """Return SQL for the key from which a row's column is filled. A value that is there can only gain fields."""
    cases = []
    for key in supply.keys:
        may_add_fields = key in (column.name, column.renamed_from) and column.data_type.contains("STRUCT")
        is_open = "true" if may_add_fields else f"{held} IS NULL"
        cases.append(f"WHEN {is_open} AND map_contains_key(__fields, {literal(key)}) THEN {literal(key)}")
    return f"CASE {' '.join(cases)} END" if cases else null_of(STRING)


def _rescued_without(keys: str, name: str = "__key") -> str:
    """Return SQL for `_rescued_data` without an array of keys, in its own order. `name` is SQL that renames `__key`."""
    left = f"filter(json_object_keys({RESCUED}), __key -> NOT array_contains({keys}, __key))"
    member = f"concat({json_value(name, STRING)}, ':', {json_of('__fields[__key]')})"
    rebuilt = f"nullif(concat('{{', array_join(transform({left}, __key -> {member}), ','), '}}'), '{{}}')"
    return f"CASE WHEN __fields IS NULL THEN {RESCUED} ELSE {rebuilt} END"
