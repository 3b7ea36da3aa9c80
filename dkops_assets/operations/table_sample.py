"""Takes the sample of a table that Dagster shows with each materialization."""

from dataclasses import dataclass, replace

from dkops_assets.bronze.staging.placement import may_use_executors
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import HISTORY, technical_columns
from dkops_assets.tables.snapshot import Snapshot, open_table

_MAX_ROWS = 5
_MAX_COLUMNS = 30
_MAX_VALUE_LENGTH = 100
_LARGE_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class TableSample:
    """A sample of a table.

    Attributes:
        rows: A few rows, with their values as short text. Empty for a private or deferred one.
        quarantined: The number of records in the table's quarantine.
    """

    rows: list[dict[str, str | None]]
    quarantined: int


def sample_table(engine: Engine, entity: Entity) -> TableSample:
    """Return a few rows of an entity's table that are safe to show, and its quarantine's size."""
    if entity.is_view:  # Evaluating it would start Spark in a run that has nothing to do.
        return TableSample([], 0)
    with engine.errors(masked=True):
        entity = engine.project.locate(entity)
        quarantine = open_table(engine, entity.quarantine)
        rows = _read_first_rows(engine, entity)
        return TableSample(rows, quarantine.row_count if quarantine else 0)


def _read_first_rows(engine: Engine, entity: Entity) -> list[dict[str, str | None]]:
    """Return a table's first rows as text, without its hidden and technical columns."""
    # A run reads no rows of a table that it only defers.
    if engine.project.is_deferred(entity) or engine.privacy.hidden(entity).everything:
        return []
    table = open_table(engine, entity.place)
    if not table:
        return []
    # The HISTORY columns, such as `_valid_from`, are part of the data, and so are shown.
    technical = set(technical_columns(entity.table, entity.ingestion)) - set(HISTORY)
    showable = engine.privacy.select_preview_columns(entity, table.types)
    columns = [quote_name(name) for name in showable if name.lower() not in technical]
    if not columns:
        return []
    if _is_better_read_by_executors(engine, table):
        table = replace(table, native=None)  # without its `deltalake` handle, Spark reads it
    rows = []
    for row in table.first_rows(columns[:_MAX_COLUMNS], _MAX_ROWS):
        rows.append({name: _format_value(engine, value) for name, value in row.items()})
    return rows


def _format_value(engine: Engine, value: object) -> str | None:
    """Return a value as short text with no secret in it. A null stays None."""
    if value is None:
        return None
    return engine.settings.redact(str(value))[:_MAX_VALUE_LENGTH]


def _is_better_read_by_executors(engine: Engine, table: Snapshot) -> bool:
    """Tell whether a table has large files, and a cluster is already at hand to read them.

    For a few rows, `deltalake` would fetch a whole row group to this machine.
    """
    if not (table.native and engine.started and may_use_executors(engine)):
        return False
    return any(file.size > _LARGE_FILE_BYTES for file in table.files)
