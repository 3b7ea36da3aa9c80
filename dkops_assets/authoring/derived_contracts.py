"""Works out the contracts of a Silver table from its Bronze, and of a Gold flow from its query."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import VOID, Type, parse_type
from dkops_assets.engine.frames import empty_frame, types_of
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.gold.frames import query_frame
from dkops_assets.graph.model import Entity, Input, Key, Place, SqlFlow
from dkops_assets.graph.sql.lineage import trace
from dkops_assets.graph.sql.parser import Query, Read
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.tables.schema.layout import layout_of
from dkops_assets.tables.snapshot import open_table

Document = dict[str, Any]


def silver_table(
    engine: Engine, bronze: Entity, name: str, keys: Sequence[str], keeps_versions: bool
) -> Document:
    """Bronze's own columns, with their comments and masks."""
    technical, columns = technical_columns(bronze.table, bronze.ingestion), []
    for column, kind in _types(engine, bronze).items():
        if column not in technical:
            declared = bronze.table.column(column)
            kept = (
                declared.model_dump(include={"nullable", "comment", "mask"}, exclude_defaults=True)
                if declared
                else {}
            )
            columns.append({"name": column, "type": kind.written} | kept)
    names = {column["name"].lower(): column["name"] for column in columns}
    if unknown := next((key for key in keys if key.lower() not in names), None):
        raise ContractError(
            f'--key: "{unknown}" is not a column of {bronze.name}.{did_you_mean(unknown, names.values())}'
        )
    primary_key = {} if keeps_versions else {"primary_key": [names[key.lower()] for key in keys]}
    return {"name": name, **primary_key, "columns": columns}


def promotion(bronze: Entity, name: str, file: Path, table_file: Path, **keys: Any) -> Document:
    return {
        "name": name,
        "source_contract": os.path.relpath(bronze.table_file, file.parent),
        "destination_contract": os.path.relpath(table_file, file.parent),
    } | {key: value for key, value in keys.items() if value}


def gold_flow(
    engine: Engine, key: Key, query: Query, tables: dict[Read, Key], code: Path
) -> Document:
    """Spark gives the types, from the inputs' columns alone: it reads no row."""
    entities, inputs = engine.project.graph.known, list(dict.fromkeys(tables.values()))
    with engine.errors():
        frames = {
            source: empty_frame(engine.spark, _shaped(_types(engine, entities[source])))
            for source in inputs
        }
        with query_frame(engine.spark, query, tables, frames) as frame:
            types = types_of(frame)
    for name, kind in types.items():
        if re.search(r"[()]", name):
            raise ContractError(f'The result column "{name}" needs a name. Give it one with AS.')
        if kind.contains(VOID.kind) or not _is_storable(kind):
            raise ContractError(
                f'The result column "{name}" is {kind}, which a table cannot hold. CAST it.'
            )
    columns = [{"name": name, "type": kind.written} for name, kind in types.items()]
    table, nowhere = TableKeys.model_validate({"columns": columns}), Place(None)
    draft = Entity(
        key,
        "gold",
        "",
        code,
        code,
        table,
        nowhere,
        nowhere,
        "",
        SqlFlow(code, query),
        tuple(map(Input, inputs)),
    )
    lineage = trace(entities, draft)
    for column in columns:
        origin = lineage.columns.get(column["name"]) if lineage else None
        for source, name in sorted(origin.shown) if origin else ():
            if origin and (shown := entities[source].table.column(name)):
                column |= shown.model_dump(
                    include={"mask", "comment"} if origin.plain else {"mask"}, exclude_defaults=True
                )
    listed = [
        {"entity": s.entity} | ({} if s.domain == key.domain else {"domain": s.domain})
        for s in inputs
    ]
    output = {"entity": key.entity, "tier": "gold", "sql": code.name, "columns": columns}
    return {"data_contract": {"inputs": listed, "outputs": [output]}}


def _types(engine: Engine, entity: Entity) -> dict[str, Type]:
    """As declared, and as stored where the contract leaves a shape or a column open."""
    types = {column.name: column.type for column in layout_of(engine.project.graph, entity).columns}
    is_open = (
        entity.table.flag("merge_schema")
        or not types
        or any(k.is_bare or k == VOID for k in types.values())
    )
    if is_open and (stored := open_table(engine, entity.place)):
        types |= {
            name: kind
            for name, kind in stored.types.items()
            if types.get(name, VOID) == VOID or types[name].is_bare
        }
    return types


def _shaped(types: dict[str, Type]) -> dict[str, Type]:
    return {name: VOID if kind.is_bare else kind for name, kind in types.items()}


def _is_storable(kind: Type) -> bool:
    try:
        return bool(parse_type(kind.sql))
    except ValueError:
        return False
