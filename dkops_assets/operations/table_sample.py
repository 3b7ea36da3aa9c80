"""Takes the sample of a table that Dagster shows with each materialization."""

from dataclasses import dataclass, replace

from dkops_assets.bronze.staging.placement import may_use_executors
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.formats.staged import MEMBER_SHIFT
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import (
    FILE_ID,
    HISTORY,
    ROW,
    SOURCE_FILE,
    hidden_columns,
    technical_columns,
)
from dkops_assets.state.masks import REASON_WITHOUT_VALUES, list_hidden_columns
from dkops_assets.tables.snapshot import Snapshot, open_table

_MAX_ROWS = 5
_MAX_COLUMNS = 30
_MAX_VALUE_LENGTH = 100
_MAX_RECORD_LENGTH = 300
_LARGE_FILE_BYTES = 4 * 2**20

TextRow = dict[str, str | None]


@dataclass(frozen=True)
class TableSample:
    """A sample of a table.

    Attributes:
        rows: A few rows, with their values as short text. Empty for a private or deferred one.
        quarantined: The number of records in the table's quarantine.
        quarantined_rows: The newest of those records, as far as they are safe to show.
    """

    rows: list[TextRow]
    quarantined: int
    quarantined_rows: list[TextRow]


def sample_table(engine: Engine, entity: Entity) -> TableSample:
    """Return a few rows of an entity's table that are safe to show, and of its quarantine."""
    if entity.is_view:  # Evaluating it would start Spark in a run that has nothing to do.
        return TableSample([], 0, [])
    with engine.errors(masked=True):
        entity = engine.project.locate(entity)
        return TableSample(_read_first_rows(engine, entity), *sample_quarantine(engine, entity))


def sample_quarantine(engine: Engine, entity: Entity) -> tuple[int, list[TextRow]]:
    """Return the size of an entity's quarantine, and its newest records as short text.

    A raw record has every value of its source, and a reason may quote one. So where any value is
    hidden, the record is left out, and the reason only names the first column or check that failed.
    """
    with engine.errors(masked=True):
        entity = engine.project.locate(entity)
        quarantine = open_table(engine, entity.quarantine)
        if not quarantine:
            return 0, []
        if not quarantine.row_count or engine.project.is_deferred(entity):
            return quarantine.row_count, []
        columns = ", ".join(_select_quarantine_columns(engine, entity, quarantine))
        order = [name for name in ("_quarantined_at", FILE_ID, ROW) if quarantine.column(name)]
        newest_first = ", ".join(f"{name} DESC" for name in order)
        rows = quarantine.query(
            f"SELECT {columns} FROM t ORDER BY {newest_first} LIMIT {_MAX_ROWS}"
        )
    # Gold's rows come from no file, for example.
    filled = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return quarantine.row_count, [
        {name: format_value(engine, row[name], _MAX_RECORD_LENGTH) for name in filled}
        for row in rows
    ]


def _select_quarantine_columns(engine: Engine, entity: Entity, quarantine: Snapshot) -> list[str]:
    """Return SQL for the columns of a quarantine that may be shown, under the names to show."""
    masked = list_hidden_columns(engine, entity)
    # An input may still store a masked column that its contract no longer declares.
    touched = engine.project.graph.list_tables_touched(entity)
    may_show_values = (
        not any(list_hidden_columns(engine, table) for table in touched)
        and not engine.privacy.touches_hidden(entity)
        and engine.privacy.select_preview_columns(entity, ["_record"])
    )
    columns = ["_reason AS reason" if may_show_values else f"{REASON_WITHOUT_VALUES} AS reason"]
    if SOURCE_FILE not in masked:
        # The file's name with its folder, as messages have it.
        columns.append(f"substring_index({SOURCE_FILE}, '/', -2) AS file")
    columns += _select_record_place(engine, entity, quarantine)
    if may_show_values:
        columns.append("_record AS record")
    return columns


def _select_record_place(engine: Engine, entity: Entity, quarantine: Snapshot) -> list[str]:
    """Return SQL for where a quarantined record came in: in which delivery, or where in a topic.

    The result is empty unless all the table's records come from files, or all from Kafka.
    """
    known = engine.project.graph.known
    sources = [entity] if entity.kind.ingest else [known.get(key) for key in entity.row_sources]
    feeds = [source.kind.ingest if source else None for source in sources]
    position = ROW if quarantine.column(ROW) else "CAST(NULL AS BIGINT)"
    if all(feed and not feed.is_read_by_spark(engine.settings) for feed in feeds):
        # The high bits of a position number the files inside an archive.
        return [f"{FILE_ID} AS delivery", f"{position} % {2**MEMBER_SHIFT} + 1 AS record_number"]
    if all(feed and feed.contract.source.format == "kafka" for feed in feeds):
        return [f"{FILE_ID} AS kafka_partition", f"{position} AS kafka_offset"]
    return []


def _read_first_rows(engine: Engine, entity: Entity) -> list[TextRow]:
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
    if list_hidden_columns(engine, entity) - hidden_columns(engine.project.graph, entity):
        # A masked column has left the contracts. The table may still hold it, or a copy of it.
        showable = [name for name in showable if entity.table.column(name)]
    columns = [quote_name(name) for name in showable if name.lower() not in technical]
    if not columns:
        return []
    if _is_better_read_by_executors(engine, table):
        table = replace(table, native=None)  # without its `deltalake` handle, Spark reads it
    rows = []
    for row in table.first_rows(columns[:_MAX_COLUMNS], _MAX_ROWS):
        rows.append({name: format_value(engine, value) for name, value in row.items()})
    return rows


def format_value(engine: Engine, value: object, longest: int = _MAX_VALUE_LENGTH) -> str | None:
    """Return a value as short text with no secret in it. A null stays None."""
    if value is None:
        return None
    # A file's name need not be valid Unicode, which Dagster's database may insist on.
    text = str(value).encode(errors="replace").decode()
    return engine.settings.redact(text)[:longest]


def _is_better_read_by_executors(engine: Engine, table: Snapshot) -> bool:
    """Tell whether a table has large files, and a cluster is already at hand to read them.

    For a few rows, `deltalake` would fetch a whole row group to this machine.
    """
    if not (table.native and engine.started and may_use_executors(engine)):
        return False
    return any(file.size > _LARGE_FILE_BYTES for file in table.files)
