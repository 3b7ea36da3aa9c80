"""Builds the metadata that shows a stored table in Dagster.

A flow's step attaches it to the table's materialization, and so does the sensor that finds a table
changed outside Dagster. Where `deltalake` reaches the table, none of this starts Spark.
"""

from typing import Any

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.commands import quarantine_command
from dkops_assets.graph.model import Entity
from dkops_assets.operations.table_sample import sample_table
from dkops_assets.tables.snapshot import open_table


def describe_stored_table(engine: Engine, entity: Entity) -> dict[str, Any]:
    """Return a table's row count and version, and all that `describe_contents` gives.

    The result is empty for a view, and for a table that is not in the Delta format.

    Raises:
        DkopsError: The table cannot be read.
    """
    if entity.is_view or entity.format != "delta":
        return {}
    metadata: dict[str, Any] = {}
    with engine.errors(masked=True):
        table = open_table(engine, engine.project.locate(entity).place)
        if table:
            metadata = {"dagster/row_count": table.row_count, "delta_version": table.version}
    return metadata | describe_contents(engine, entity)


def describe_contents(engine: Engine, entity: Entity) -> dict[str, Any]:
    """Return the metadata that shows a table's first rows, and the size of its quarantine.

    Raises:
        DkopsError: The table cannot be read.
    """
    if entity.is_view:
        return {}
    sample = sample_table(engine, entity)
    metadata: dict[str, Any] = {"rows_in_quarantine": sample.quarantined}
    if sample.quarantined:
        metadata["show_quarantine"] = quarantine_command(engine.project, entity).strip("`")
    if sample.rows:
        schema = dg.TableSchema([dg.TableColumn(name) for name in sample.rows[0]])
        records = [dg.TableRecord(dict(row)) for row in sample.rows]
        metadata["preview"] = dg.MetadataValue.table(records, schema)
    return metadata
