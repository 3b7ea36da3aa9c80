"""Drafts contracts for `dkops new`: a Silver table's from Bronze, and a Gold flow's from its SQL.

Each public function returns a document: the content of a contract file, ready to write as YAML.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import VOID, Type, parse_type
from dkops_assets.engine.frames import empty_frame, read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.gold.frames import evaluate_query
from dkops_assets.graph.flows.kinds import SqlFlow
from dkops_assets.graph.model import Entity, Input, Key, Place
from dkops_assets.graph.sql.lineage import trace_lineage
from dkops_assets.graph.sql.parser import Query, TableMention
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.tables.schema.layout import build_layout
from dkops_assets.tables.snapshot import open_table

Document = dict[str, Any]


def draft_silver_table(
    engine: Engine, bronze: Entity, name: str, keys: Sequence[str], keeps_versions: bool
) -> Document:
    """Return the contract of a Silver table with a Bronze table's columns, comments and masks.

    Args:
        name: The Silver table's name.
        keys: The columns that identify a row, in any case.
        keeps_versions: Whether the table keeps several rows of one key. It then has no primary key.

    Raises:
        ContractError: One of the keys is not a column of the Bronze table.
    """
    columns = _copy_data_columns(engine, bronze)
    names_by_lower_case = {column["name"].lower(): column["name"] for column in columns}
    for key in keys:
        if key.lower() not in names_by_lower_case:
            suggestion = did_you_mean(key, names_by_lower_case.values())
            raise ContractError(f'--key: "{key}" is not a column of {bronze.name}.{suggestion}')

    document: Document = {"name": name}
    if not keeps_versions:
        document["primary_key"] = [names_by_lower_case[key.lower()] for key in keys]
    document["columns"] = columns
    return document


def draft_promotion(
    bronze: Entity, name: str, file: Path, table_file: Path, **settings: Any
) -> Document:
    """Return the ingestion contract that fills a Silver table from a Bronze table.

    Args:
        file: Where this contract will be written. The paths in it are relative to that folder.
        table_file: Where the Silver table's contract will be written.
        settings: Further keys of the contract, such as `strategy`. Empty ones are left out.
    """
    document = {
        "name": name,
        "source_contract": os.path.relpath(bronze.table_file, file.parent),
        "destination_contract": os.path.relpath(table_file, file.parent),
    }
    return document | {key: value for key, value in settings.items() if value}


def draft_gold_flow(
    engine: Engine, key: Key, query: Query, tables: dict[TableMention, Key], code: Path
) -> Document:
    """Return the flow contract of a Gold query, with its inputs and its result's columns.

    Args:
        key: The domain and name of the Gold entity.
        tables: The entity behind each table that the query reads.
        code: Where the query's SQL file will be written.

    Raises:
        ContractError: A result column has no name, or has a type that a table cannot hold.
    """
    inputs = list(dict.fromkeys(tables.values()))
    result_types = _find_result_types(engine, query, tables)
    _refuse_unusable_columns(result_types)
    columns = [
        {"name": name, "type": data_type.written} for name, data_type in result_types.items()
    ]
    draft = Entity(  # only as much of an entity as tracing its lineage needs
        key=key,
        tier="gold",
        flow="",
        file=code,
        table_file=code,
        table=TableKeys.model_validate({"columns": columns}),
        place=Place(None),
        quarantine=Place(None),
        path="",
        producer=SqlFlow(code, query),
        inputs=tuple(Input(source) for source in inputs),
    )
    _inherit_masks_and_comments(columns, draft, engine.project.graph.known)
    input_entries = [_describe_input(source, key.domain) for source in inputs]
    output = {"entity": key.entity, "tier": "gold", "sql": code.name, "columns": columns}
    return {"data_contract": {"inputs": input_entries, "outputs": [output]}}


def _copy_data_columns(engine: Engine, bronze: Entity) -> list[Document]:
    """Return a Bronze table's columns as contract entries, without those that a load adds."""
    technical_names = technical_columns(bronze.table, bronze.ingestion)
    columns = []
    for name, data_type in _find_column_types(engine, bronze).items():
        if name in technical_names:
            continue
        column = {"name": name, "type": data_type.written}
        declared = bronze.table.column(name)
        if declared:
            column |= declared.model_dump(
                include={"nullable", "comment", "mask"}, exclude_defaults=True
            )
        columns.append(column)
    return columns


def _find_result_types(
    engine: Engine, query: Query, tables: dict[TableMention, Key]
) -> dict[str, Type]:
    """Return the types of a query's result. Spark plans it over empty inputs, so no row is read."""
    entities = engine.project.graph.known
    with engine.errors():
        frames = {}
        for source in dict.fromkeys(tables.values()):
            input_types = _replace_bare_types(_find_column_types(engine, entities[source]))
            frames[source] = empty_frame(engine.spark, input_types)
        with evaluate_query(engine.spark, query, tables, frames) as frame:
            return read_column_types(frame)


def _refuse_unusable_columns(result_types: dict[str, Type]) -> None:
    """Raise ContractError for a result column that a table could not have."""
    for name, data_type in result_types.items():
        if re.search(r"[()]", name):  # Spark names such a column after its expression: sum(amount)
            raise ContractError(f'The result column "{name}" needs a name. Give it one with AS.')
        if data_type.contains(VOID.kind) or not _can_be_declared(data_type):
            raise ContractError(
                f'The result column "{name}" is {data_type}, which a table cannot hold. CAST it.'
            )


def _inherit_masks_and_comments(
    columns: list[Document], draft: Entity, entities: Mapping[Key, Entity]
) -> None:
    """Give each result column, in place, the mask of any input column whose values it shows.

    A column that is a plain copy of an input column also gets that column's comment.
    """
    lineage = trace_lineage(entities, draft)
    if not lineage:
        return
    for column in columns:
        origin = lineage.columns.get(column["name"])
        if not origin:
            continue
        # `plain` means a copy of one input column, at most renamed. `shown` has the input columns
        # whose values can be read from the result, in whole or in part.
        inherited_keys = {"mask", "comment"} if origin.plain else {"mask"}
        for source, name in sorted(origin.shown):
            source_column = entities[source].table.column(name)
            if source_column:
                column |= source_column.model_dump(include=inherited_keys, exclude_defaults=True)


def _describe_input(source: Key, flow_domain: str) -> Document:
    """Return an entry of a flow's `inputs`. It names a domain only if that is not the flow's."""
    if source.domain == flow_domain:
        return {"entity": source.entity}
    return {"entity": source.entity, "domain": source.domain}


def _find_column_types(engine: Engine, entity: Entity) -> dict[str, Type]:
    """Return a table's column types: as declared, and as stored where the contract is silent."""
    layout = build_layout(engine.project.graph, entity)
    types = {column.name: column.type for column in layout.columns}
    may_have_more_columns = entity.table.is_flag_set("merge_schema") or not types
    if not may_have_more_columns and not any(map(_is_incomplete, types.values())):
        return types
    stored_table = open_table(engine, entity.place)
    if stored_table:
        for name, stored_type in stored_table.types.items():
            if name not in types or _is_incomplete(types[name]):
                types[name] = stored_type
    return types


def _is_incomplete(data_type: Type) -> bool:
    """Tell whether a type is still unknown, or is an ARRAY, MAP or STRUCT without inner types."""
    return data_type == VOID or data_type.is_bare


def _replace_bare_types(types: dict[str, Type]) -> dict[str, Type]:
    """Return the types with VOID for each nested one without inner types, which Spark refuses."""
    bare_names = [name for name, data_type in types.items() if data_type.is_bare]
    return types | dict.fromkeys(bare_names, VOID)


def _can_be_declared(data_type: Type) -> bool:
    """Tell whether a contract can name a type. It cannot name an interval, for example."""
    try:
        parse_type(data_type.sql)
    except ValueError:
        return False
    return True
