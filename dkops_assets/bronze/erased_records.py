"""Finds erased subjects in records that are kept as JSON text: rescued, quarantined, or waiting in an inbox."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dkops_assets.bronze.landing import root_of
from dkops_assets.bronze.survey import stated
from dkops_assets.bronze.values import VARIANT_FIELDS, TextCaster, key_for
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column, TableKeys
from dkops_assets.contracts.types import STRING, VARIANT, Type, quote_name
from dkops_assets.engine.sql import any_of, let, literal
from dkops_assets.formats.path_values import captured_values, folder_values
from dkops_assets.graph.model import Entity, Ingest
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.graph.technical import RESCUED
from dkops_assets.validation.erased_rows import ErasedRows


@dataclass(frozen=True)
class ErasedRecords:
    """A record's identifier is found, and read, as loading would."""

    rows: ErasedRows
    table: TableKeys  # whose columns the records were to fill
    types: Mapping[str, Type]  # as they are stored
    source: Source

    @staticmethod
    def of(rows: ErasedRows, entity: Entity, types: Mapping[str, Type]) -> "ErasedRecords":
        return ErasedRecords(rows, entity.table, types, entity.ingestion.source if entity.ingestion else Source())

    def in_rows(self) -> str | None:
        """For the table's own rows. Bronze rescues a column that was not declared, or that had a bad field."""
        found, stored = [self.rows.condition(self.types)], {name.lower() for name in self.types}
        for own in self.rows.columns if RESCUED in stored else ():
            is_null = f"{quote_name(own.column)} IS NULL" if own.column.lower() in stored and not own.path else "true"
            if inside := self._inside(RESCUED, own, is_whole=False):
                found.append(f"CASE WHEN {RESCUED} IS NOT NULL AND {is_null} THEN {inside} ELSE false END")
        return any_of(found)

    def in_text(self, record: str) -> str | None:
        return any_of(self._inside(record, own, is_whole=True) for own in self.rows.columns)

    def in_row_text(self, record: str) -> str | None:
        """For a stored row as JSON, which may have rescued values of its own."""

        def field(name: str) -> str:
            fields = f"try_cast(try_parse_json({record}) AS {VARIANT_FIELDS.sql})"
            return f"try_cast(try_element_at({fields}, {literal(name)}) AS STRING)"

        found = [self.in_text(record)]
        for own in self.rows.columns:
            if inside := self._inside(field(RESCUED), own, is_whole=False):
                found.append(inside if own.path else f"{field(own.column)} IS NULL AND {inside}")
        return any_of(found)

    def _inside(self, record: str, own: SubjectColumn, is_whole: bool) -> str | None:
        column = self.table.column(own.column) or Column(name=own.column, type="STRING")
        kind = next((kind for name, kind in self.types.items() if name.lower() == own.column.lower()), column.data_type)
        spellings = [column.name, *column.other_names]
        declared = [*(name for other in self.table.columns for name in (other.name, *other.other_names)), *spellings]
        # Among a part of a record's keys, `_id` would pass for `id`. Naming each twice says that it has a rival.
        declared = list(dict.fromkeys(declared)) * (1 if is_whole else 2)
        key = f"coalesce({', '.join(key_for('__fields0', name, declared, 0) for name in spellings)})"
        found = self._holds(own, "__value0", kind, own.path, column, 1)
        fields = f"try_cast(try_parse_json({record}) AS {VARIANT_FIELDS.sql})"
        value = let("__fields0", fields, f"try_element_at(__fields0, {key})")
        return found and f"coalesce({let('__value0', value, found)}, false)"

    def _holds(
        self, own: SubjectColumn, value: str, kind: Type, path: Sequence[str], column: Column, depth: int
    ) -> str | None:
        """`value` is a VARIANT. A cell of a CSV file holds what is nested as text."""
        inner, opened = f"__value{depth}", f"try_parse_json(try_cast({value} AS STRING))"
        if kind.kind == "ARRAY":
            found = self._holds(own, inner, kind.element if kind.fields else STRING, path, column, depth + 1)
            return found and f"exists(try_cast({opened} AS ARRAY<VARIANT>), {inner} -> {found})"
        if path:
            types, fields = dict(kind.fields), f"__fields{depth}"
            name = next((name for name in types if name.lower() == path[0]), path[0])
            found = self._holds(own, inner, types.get(name, STRING), path[1:], column, depth + 1)
            chosen = f"try_element_at({fields}, {key_for(fields, name, list(types) or [name], depth)})"
            return found and let(inner, let(fields, f"try_cast({opened} AS {VARIANT_FIELDS.sql})", chosen), found)
        if kind.is_nested:
            return None
        caster = TextCaster(self.source, *stated(self.source, likely_dot=True).of(column), column.format)
        return self.rows.is_listed(own, caster.cast(value, VARIANT, kind, depth).value, kind)


def values_in_paths(ingest: Ingest, paths: Iterable[str]) -> dict[str, dict[str, str | None]]:
    """What each of these files' names gives its rows. A quarantined record does not show it."""
    root = f"/{root_of(ingest.path or '').rpartition('/')[2]}/"
    names = {path: path.removeprefix(f"{root_of(ingest.path or '')}/") for path in paths}
    names = {path: path.rpartition(root)[2] if name == path else name for path, name in names.items()}  # it has moved
    source = ingest.contract.source
    given = {path: folder_values(name) | (captured_values(name, source) or {}) for path, name in names.items()}
    return {path: values for path, values in given.items() if values}
