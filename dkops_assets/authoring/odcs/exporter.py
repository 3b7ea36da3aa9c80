"""Describes an entity's table in the standard. What the standard cannot say goes into custom properties."""

import uuid
from collections.abc import Collection
from typing import Any

from dkops_assets.authoring.odcs.importer import OURS, Importer
from dkops_assets.authoring.odcs.quality import Element
from dkops_assets.authoring.odcs.types import as_property
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.base import DURATION_UNITS
from dkops_assets.contracts.models.table import Column, TableContract, TableKeys
from dkops_assets.errors import ContractError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project


def as_document(project: Project, entity: Entity, classification: str | None) -> Element:
    table = _as_written(project, entity)
    found: Element = {
        "name": table.name,
        "physicalName": table.name,
        "logicalType": "object",
        "physicalType": "table",
    } | _given(
        description=table.comment,
        tags=[f"{key}={value}" if value else key for key, value in table.tags.items()],
        properties=[_property(table, column, classification) for column in table.columns],
        quality=[
            _quality(check.name, check.expr, check.aggregate)
            for check in table.checks
            if not check.references
        ],
    )
    latency = table.freshness and table.freshness.strip().lower()
    document = {
        "apiVersion": "v3.1.0",
        "kind": "DataContract",
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"dkops:{entity.key}")),
        "name": entity.name,
        "version": "1.0.0",
        "status": "active",
        "domain": entity.key.domain,
        "schema": [found],
    } | _given(
        team=table.owner and {"name": table.owner},
        slaProperties=latency
        and [
            {"property": "latency", "value": int(latency[:-1]), "unit": DURATION_UNITS[latency[-1]]}
        ],
    )
    # Whatever an import would not give back is added, so a key that contracts gain later needs nothing here.
    [back], wanted = Importer(document, entity.tier, project.policy).tables(), _dump(table)
    _add_own_keys(found, wanted, back, but=("columns", "classification"))
    for described, column, returned in zip(
        found["properties"], wanted["columns"], back["columns"], strict=True
    ):
        _add_own_keys(described, column, returned)
    return document


def _as_written(project: Project, entity: Entity) -> TableContract:
    """With its placeholders, so that it holds no secret and fits any environment."""
    loader, is_inline = (
        Loader(project.settings.root),
        entity.output and entity.table_file == entity.file,
    )
    written = {} if is_inline else loader.read(entity.table_file) or {}
    if entity.output:
        flow = (loader.read(entity.file) or {})["data_contract"]
        output = next(entry for entry in flow["outputs"] if entry["entity"] == entity.name)
        keys = {field.alias or name for name, field in TableKeys.model_fields.items()}
        written = _given(owner=flow.get("owner"), comment=entity.description) | written
        written["name"] = entity.name.removeprefix(f"{entity.tier}_")
        written |= {key: value for key, value in output.items() if key in keys} | _given(
            partitions=output.get("partition_by")
        )
    if not (table := loader.validate(TableContract, written, entity.table_file, fill=False)):
        raise ContractError(
            "\n".join([f"{entity.name} cannot be exported.", *map(str, loader.findings)])
        )
    return table


def _property(table: TableContract, column: Column, classification: str | None) -> Element:
    described = {"name": column.name, "physicalName": column.name} | as_property(column.data_type)
    described |= _given(
        required=not column.nullable, description=column.comment, classification=classification
    )
    lists = (
        ("primaryKey", "primaryKeyPosition", table.primary_key),
        ("partitioned", "partitionKeyPosition", table.partitions),
    )
    for flag, position, names in lists:
        if column.name.lower() in (lowered := [name.lower() for name in names]):
            described |= {flag: True, position: lowered.index(column.name.lower()) + 1}
    return described


def _quality(name: str, expr: str | None, aggregate: str | None) -> Element:
    measure = (
        f"count_if(NOT ({expr}))" if expr else f"CASE WHEN NOT ({aggregate}) THEN 1 ELSE 0 END"
    )
    return {"name": name, "type": "sql", "query": f"SELECT {measure} FROM {{object}}", "mustBe": 0}


def _dump(table: TableContract) -> Element:
    """An empty `partitions` says something in Bronze, so it is kept."""
    empty: Element = {"partitions": []} if "partitions" in table.model_fields_set else {}
    return empty | table.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def _add_own_keys(
    element: Element, wanted: Element, back: Element, but: Collection[str] = ()
) -> None:
    differing = [
        key for key in {**wanted, **back} if wanted.get(key) != back.get(key) and key not in but
    ]
    element |= _given(
        customProperties=[
            {"property": f"{OURS}{key}", "value": wanted.get(key)} for key in differing
        ]
    )


def _given(**values: Any) -> Element:
    return {key: value for key, value in values.items() if value}
