"""What a materialization shows of its table: a few rows, and what waits in quarantine."""

from dataclasses import dataclass

from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.lineage import trace
from dkops_assets.graph.model import Entity, Graph, Key
from dkops_assets.graph.technical import HISTORY, column_names, hidden_columns, technical_columns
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
    left_out |= hidden_columns(graph := engine.project.graph, entity)
    if any(graph.entities[key].table.masked for key in graph.ancestry([entity.key])):
        left_out |= {name.lower() for name in table.types} - _unmasked(graph, entity.key, {})
    if not (names := [name for name in table.types if name.lower() not in left_out][:_COLUMNS]):
        return []
    return [
        {name: None if value is None else engine.settings.redact(str(value))[:_WIDEST] for name, value in row.items()}
        for row in table.first_rows(map(quote_name, names), _ROWS)
    ]


def _unmasked(graph: Graph, key: Key, known: dict[Key, set[str]]) -> set[str]:
    """In lower case, the columns that are known to show no value of a masked one, however far upstream."""
    if key in known or not (entity := graph.known.get(key)):
        return known.get(key, set())
    known[key] = set()  # for a cycle
    names = {name.lower() for name in column_names(entity)} - hidden_columns(graph, entity)
    if any(graph.entities[above].table.masked for above in graph.ancestry(entity.upstream)):
        lineage = trace(graph.known, entity)
        origins = {name.lower(): origin for name, origin in lineage.columns.items()} if lineage else {}
        names &= {
            name
            for name, origin in origins.items()
            if all(column.lower() in _unmasked(graph, source, known) for source, column in origin.sources)
        }
    known[key] = names
    return names
