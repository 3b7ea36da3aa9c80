"""Builds the metadata that shows a stored table in Dagster.

A flow's step attaches it to the table's materialization, and so does the sensor that finds a table
changed outside Dagster. Where `deltalake` reaches the table, none of this starts Spark.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import dagster as dg

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.engine.session import Engine
from dkops_assets.graph.commands import quarantine_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.operations.recent_deliveries import list_recent_deliveries
from dkops_assets.operations.table_sample import format_value, sample_quarantine, sample_table
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table

DELIVERIES = "deliveries"
QUARANTINE_SIZE = "rows_in_quarantine"
QUARANTINED_ROWS = "quarantined_rows"

_LONGEST_TEXT = 500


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
    """Return the metadata that shows a table's deliveries, first rows and quarantine.

    Raises:
        DkopsError: The table cannot be read.
    """
    if entity.is_view:
        return {}
    sample = sample_table(engine, entity)
    metadata = describe_deliveries(engine, entity)
    metadata[QUARANTINE_SIZE] = dg.MetadataValue.int(sample.quarantined)
    if sample.quarantined > len(sample.quarantined_rows):  # Only a terminal shows the others.
        metadata["show_quarantine"] = quarantine_command(engine.project, entity).strip("`")
    if sample.quarantined_rows:
        metadata[QUARANTINED_ROWS] = _build_table(sample.quarantined_rows)
    if sample.rows:
        metadata["preview"] = _build_table(sample.rows)
    return metadata


def describe_quarantine(engine: Engine, entity: Entity) -> dict[str, Any]:
    """Return the metadata that shows the size of a table's quarantine, and its newest rows.

    Raises:
        DkopsError: The quarantine cannot be read.
    """
    if entity.is_view or entity.external:
        return {}
    size, rows = sample_quarantine(engine, entity)
    metadata: dict[str, Any] = {QUARANTINE_SIZE: dg.MetadataValue.int(size)}
    if rows:
        metadata[QUARANTINED_ROWS] = _build_table(rows)
    return metadata


def describe_deliveries(engine: Engine, entity: Entity) -> dict[str, Any]:
    """Return what `describe_ledger` gives for a Bronze table of ours, and nothing for any other.

    Raises:
        DkopsError: The ledger or the table cannot be read.
    """
    if entity.external or not entity.kind.ingest:
        return {}
    with engine.errors(masked=True):
        view, _ = load_read_only_view(engine, entity)
        return describe_ledger(view)


def describe_ledger(
    view: TableView[Ledger], edited_project: Project | None = None
) -> dict[str, Any]:
    """Return the metadata that lists a feed's recent deliveries, or says how far a stream is.

    Args:
        view: The Bronze table and its ledger.
        edited_project: The contracts as they are on disk now, if the view's may be older.
    """
    engine = view.engine
    ingest = view.entity.kind.ingest
    # A run reads no rows of a table that it only defers, not even to count them.
    if not ingest or engine.project.is_deferred(view.entity):
        return {}
    if ingest.is_read_by_spark(engine.settings):
        return _describe_position(engine, copy_ledger(view).stream.at)
    if not ingest.path:  # The contract's `source.path` is not valid, which its check reports.
        return {}
    rows = []
    for delivery in list_recent_deliveries(view, ingest, edited_project):
        file = format_value(engine, delivery.file, _LONGEST_TEXT)
        reason = format_value(engine, delivery.reason, _LONGEST_TEXT)
        rows.append(asdict(delivery) | {"file": file, "reason": reason})
    return {DELIVERIES: _build_table(rows)} if rows else {}


def _describe_position(engine: Engine, position: Any) -> dict[str, Any]:
    """Return the metadata that says how far a Delta source or a Kafka topic has been loaded."""
    if isinstance(position, list):  # a Delta table's id and version
        text = f"version {position[1]}"
    elif position:  # the end offset of each "topic/partition"
        text = ", ".join(f"{name}: offset {end}" for name, end in sorted(position.items()))
    else:
        return {}
    return {"loaded_up_to": dg.MetadataValue.text(str(format_value(engine, text, _LONGEST_TEXT)))}


def _build_table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """Return rows as a table, whose cells Dagster shows as plain text and never as markdown."""
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(dict(row)) for row in rows], schema)
