"""Describes an entity's table as an ODCS document, for `dkops odcs export`.

What the standard cannot say goes into custom properties, so that an import gives the same contract.
"""

import uuid
from collections.abc import Collection
from typing import Any

from dkops_assets.authoring.odcs.importer import CUSTOM_PREFIX, Importer
from dkops_assets.authoring.odcs.quality import Element
from dkops_assets.authoring.odcs.types import describe_type
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.base import DURATION_UNITS
from dkops_assets.contracts.models.table import Column, TableContract, TableKeys
from dkops_assets.errors import ContractError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project


def build_odcs_document(project: Project, entity: Entity, classification: str | None) -> Element:
    """Return the ODCS document that describes an entity's table.

    Args:
        classification: The table's class, such as "confidential". ODCS states it on each column.

    Raises:
        ContractError: The table's contract is not valid with its placeholders left unfilled.
    """
    table = _read_unfilled_contract(project, entity)
    schema_object = _describe_table(table, classification)
    if entity.is_view:
        schema_object["physicalType"] = "view"
    document: Element = {
        "apiVersion": "v3.1.0",
        "kind": "DataContract",
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"dkops:{entity.key}")),
        "name": entity.name,
        "version": "1.0.0",
        "status": "active",
        "domain": entity.key.domain,
        "schema": [schema_object],
    }
    if table.owner:
        document["team"] = {"name": table.owner}
    if table.freshness:
        document["slaProperties"] = [_describe_freshness(table.freshness)]

    # Whatever an import would not give back is added as a custom property. So a key that contracts
    # gain later needs no change here.
    [imported] = Importer(document, entity.tier, project.policy).tables()
    original = _dump_contract(table)
    _add_custom_properties(schema_object, original, imported, ignore=("columns", "classification"))
    for odcs_property, original_column, imported_column in zip(
        schema_object["properties"], original["columns"], imported["columns"], strict=True
    ):
        _add_custom_properties(odcs_property, original_column, imported_column)
    return document


def _read_unfilled_contract(project: Project, entity: Entity) -> TableContract:
    """Read an entity's table contract again, leaving placeholders such as `${SECRET}` unfilled.

    The export then holds no secret, and fits any environment.
    """
    loader = Loader(project.settings.root)
    is_declared_in_flow = entity.output and entity.table_file == entity.file
    contract: Element = {}
    if not is_declared_in_flow:
        contract = loader.read(entity.table_file) or {}
    if entity.output:
        flow = (loader.read(entity.file) or {})["data_contract"]
        contract = _merge_flow_output(contract, flow, entity)
    table = loader.validate(TableContract, contract, entity.table_file, fill=False)
    if not table:
        reasons = [str(finding) for finding in loader.findings]
        raise ContractError("\n".join([f"{entity.name} cannot be exported.", *reasons]))
    return table


def _merge_flow_output(contract: Element, flow: Element, entity: Entity) -> Element:
    """Return a table contract completed by what a flow contract says of the same table.

    The flow's owner and description are defaults. The keys of its entry in `outputs` win.
    """
    output = next(entry for entry in flow["outputs"] if entry["entity"] == entity.name)
    table_keys = {field.alias or name for name, field in TableKeys.model_fields.items()}
    merged = _drop_empty(owner=flow.get("owner"), comment=entity.description) | contract
    merged["name"] = entity.name.removeprefix(f"{entity.tier}_")
    merged |= {key: value for key, value in output.items() if key in table_keys}
    return merged | _drop_empty(partitions=output.get("partition_by"))


def _describe_table(table: TableContract, classification: str | None) -> Element:
    """Return a table as an object of an ODCS `schema`."""
    schema_object: Element = {
        "name": table.name,
        "physicalName": table.name,
        "logicalType": "object",
        "physicalType": "table",
    }
    sql_checks = [check for check in table.checks if not check.references]
    return schema_object | _drop_empty(
        description=table.comment,
        tags=[f"{key}={value}" if value else key for key, value in table.tags.items()],
        properties=[_describe_column(table, column, classification) for column in table.columns],
        quality=[_describe_check(check.name, check.expr, check.aggregate) for check in sql_checks],
    )


def _describe_column(table: TableContract, column: Column, classification: str | None) -> Element:
    """Return a column as an ODCS property, with its place in the primary key and partitions."""
    odcs_property: Element = {"name": column.name, "physicalName": column.name}
    odcs_property |= describe_type(column.data_type)
    odcs_property |= _drop_empty(
        required=not column.nullable, description=column.comment, classification=classification
    )
    name = column.name.lower()
    key_names = [key.lower() for key in table.primary_key]
    if name in key_names:
        odcs_property["primaryKey"] = True
        odcs_property["primaryKeyPosition"] = key_names.index(name) + 1
    partition_names = [partition.lower() for partition in table.partitions]
    if name in partition_names:
        odcs_property["partitioned"] = True
        odcs_property["partitionKeyPosition"] = partition_names.index(name) + 1
    return odcs_property


def _describe_check(name: str, expr: str | None, aggregate: str | None) -> Element:
    """Return a check as an ODCS quality rule: a query that counts failures, which must give 0.

    A check has either `expr`, a condition on each row, or `aggregate`, one on the whole table.
    """
    if expr:
        failures = f"count_if(NOT ({expr}))"
    else:
        failures = f"CASE WHEN NOT ({aggregate}) THEN 1 ELSE 0 END"
    return {"name": name, "type": "sql", "query": f"SELECT {failures} FROM {{object}}", "mustBe": 0}


def _describe_freshness(freshness: str) -> Element:
    """Return a freshness such as "6h" as the standard's service level for latency."""
    duration = freshness.strip().lower()
    unit = DURATION_UNITS[duration[-1]]
    return {"property": "latency", "value": int(duration[:-1]), "unit": unit}


def _dump_contract(table: TableContract) -> Element:
    """Return a contract's keys that differ from their defaults, as plain JSON values.

    An empty `partitions` that was written is kept. In Bronze it is not the same as none written.
    """
    dumped = table.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    if "partitions" in table.model_fields_set:
        return {"partitions": []} | dumped
    return dumped


def _add_custom_properties(
    element: Element, original: Element, imported: Element, ignore: Collection[str] = ()
) -> None:
    """Add to an ODCS element a custom property for each contract key that an import gets wrong.

    Args:
        original: The table or column as its contract has it.
        imported: The same, as an import of the element gives it.
        ignore: Keys that are not compared.
    """
    custom_properties = [
        {"property": f"{CUSTOM_PREFIX}{key}", "value": original.get(key)}
        for key in original | imported
        if key not in ignore and original.get(key) != imported.get(key)
    ]
    if custom_properties:
        element["customProperties"] = custom_properties


def _drop_empty(**values: Any) -> Element:
    """Return the arguments as a dict, without those that are None, False or empty."""
    return {key: value for key, value in values.items() if value}
