"""What a materialization shows of its table: a few rows, and what waits in quarantine."""

from dataclasses import dataclass, replace

from dkops_assets.bronze.staging.placement import may_use_executors
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import HISTORY, technical_columns
from dkops_assets.tables.snapshot import Snapshot, open_table

_ROWS, _COLUMNS, _WIDEST = 5, 30, 100
_LARGE_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Glance:
    rows: list[dict[str, str | None]]
    quarantined: int


def glance(engine: Engine, entity: Entity) -> Glance:
    with engine.errors(masked=True):
        quarantine = open_table(engine, entity.quarantine)
        return Glance(_first_rows(engine, entity), quarantine.row_count if quarantine else 0)


def _first_rows(engine: Engine, entity: Entity) -> list[dict[str, str | None]]:
    table = None if engine.privacy.hidden(entity).everything else open_table(engine, entity.place)
    if not table:
        return []
    technical = set(technical_columns(entity.table, entity.ingestion)) - set(HISTORY)
    names = [
        name
        for name in engine.privacy.previewed(entity, table.types)
        if name.lower() not in technical
    ][:_COLUMNS]
    if not names:
        return []
    if _is_better_read_by_executors(engine, table):
        table = replace(table, native=None)
    return [
        {
            name: None if value is None else engine.settings.redact(str(value))[:_WIDEST]
            for name, value in row.items()
        }
        for row in table.first_rows(map(quote_name, names), _ROWS)
    ]


def _is_better_read_by_executors(engine: Engine, table: Snapshot) -> bool:
    """Tell whether a cluster is at hand to spare this machine a whole row group, which `deltalake` would fetch."""
    if not (table.native and engine.started and may_use_executors(engine)):
        return False
    return any(file.size > _LARGE_FILE_BYTES for file in table.files)
