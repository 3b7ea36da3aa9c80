"""Drafts contracts for `dkops new`: a Silver table's from Bronze, and a Gold flow's from its SQL.

Each public function returns a document: the content of a contract file, ready to write as YAML.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dkops_assets.authoring.result_columns import (
    Document,
    describe_result,
    find_column_types,
    find_inherited_keys,
    read_written_entry,
    refuse_unusable_columns,
    trace_result,
)
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.flows.kinds import SqlFlow
from dkops_assets.graph.model import Entity, Input, Key, Place
from dkops_assets.graph.sql.parser import Query, TableMention
from dkops_assets.graph.technical_columns import technical_columns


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
    draft = Entity(  # only as much of an entity as running and tracing its query need
        key=key,
        tier="gold",
        flow="",
        file=code,
        table_file=code,
        table=TableKeys(),
        place=Place(None),
        quarantine=Place(None),
        path="",
        producer=SqlFlow(code, query),
        inputs=tuple(Input(source) for source in inputs),
    )
    result = describe_result(engine, draft)
    refuse_unusable_columns(result.types)
    origins = trace_result(engine.project, draft, result)
    columns = []
    for name, data_type in result.types.items():
        column = {"name": name, "type": data_type.written}
        if name.lower() in origins:
            column |= find_inherited_keys(engine, origins[name.lower()])
        columns.append(column)
    input_entries = [_describe_input(source, key.domain) for source in inputs]
    output = {"entity": key.entity, "tier": "gold", "sql": code.name, "columns": columns}
    return {"data_contract": {"inputs": input_entries, "outputs": [output]}}


def _copy_data_columns(engine: Engine, bronze: Entity) -> list[Document]:
    """Return a Bronze table's columns as contract entries, without those that a load adds."""
    technical_names = technical_columns(bronze.table, bronze.ingestion)
    columns = []
    for name, data_type in find_column_types(engine, bronze).items():
        if name in technical_names:
            continue
        column = {"name": name, "type": data_type.written}
        declared = bronze.table.column(name)
        if declared:
            written = read_written_entry(bronze, declared)
            keys = declared.model_dump(
                include={"nullable", "comment", "mask"}, exclude_defaults=True
            )
            column |= {key: written[key] for key in keys}
        columns.append(column)
    return columns


def _describe_input(source: Key, flow_domain: str) -> Document:
    """Return an entry of a flow's `inputs`. It names a domain only if that is not the flow's."""
    if source.domain == flow_domain:
        return {"entity": source.entity}
    return {"entity": source.entity, "domain": source.domain}
