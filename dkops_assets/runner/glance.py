"""What a materialization shows of its table: a few rows, and what waits in quarantine."""

from dataclasses import dataclass

from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical import HISTORY, hidden_columns, technical_columns
from dkops_assets.tables.snapshot import open_table

_ROWS, _COLUMNS, _WIDEST = 5, 30, 100
_NEVER_SHOWN = ("confidential", "restricted")


@dataclass(frozen=True)
class Glance:
    rows: list[dict[str, str | None]]
    quarantined: int


def glance(engine: Engine, entity: Entity, classification: str | None) -> Glance:
    with engine.errors(masked=True):
        quarantine = open_table(engine, entity.quarantine)
        is_restricted = engine.project.policy.allowed(classification) is not None
        is_shown = not is_restricted and (classification or "").lower() not in _NEVER_SHOWN
        is_shown &= entity.key not in engine.project.subjects  # Dagster's history is beyond an erasure
        return Glance(_first_rows(engine, entity) if is_shown else [], quarantine.row_count if quarantine else 0)


def _first_rows(engine: Engine, entity: Entity) -> list[dict[str, str | None]]:
    if not (table := open_table(engine, entity.place)):
        return []
    left_out = set(technical_columns(entity.table, entity.ingestion)) - set(HISTORY)
    left_out |= hidden_columns(engine.project.graph, entity)
    if not (names := [name for name in table.types if name.lower() not in left_out][:_COLUMNS]):
        return []
    return [
        {name: None if value is None else engine.settings.redact(str(value))[:_WIDEST] for name, value in row.items()}
        for row in table.query(f"SELECT {', '.join(map(quote_name, names))} FROM t LIMIT {_ROWS}")
    ]
