"""An entity's condition, from its table's log, its ledger and the control table."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from dkops_assets.bronze.landing import arrival, walk_landing
from dkops_assets.bronze.news import find_news
from dkops_assets.bronze.streams import is_read_by_spark, position_of, uses_cloud_files
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.gold.inputs import pin, place_of
from dkops_assets.graph.model import Entity, Ingest, Promote
from dkops_assets.runner.checks import changed_at, freshness
from dkops_assets.silver.source import open_source
from dkops_assets.state.agreement import committed_view
from dkops_assets.state.archive import Archive
from dkops_assets.state.ledger import Ledger
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import private_folder


@dataclass
class Status:
    domain: str
    entity: str
    rows: int | None = None
    quarantined: int = 0
    version: int | None = None
    changed_at: datetime | None = None
    late: bool = False
    last_run_at: datetime | None = None
    last_status: str | None = None
    error: str | None = None  # of the last run, or of finding all this out
    waiting_files: int = 0
    waiting: list[str] = field(default_factory=list)  # the first files, or the inputs that are ahead


def status_of(engine: Engine, entity: Entity, execution: dict[str, Any] | None) -> Status:
    status = Status(*entity.key)
    if execution:
        status.last_run_at, status.last_status = execution["finished_at"], execution["status"]
        status.error = execution["notes"] if execution["status"] == "FAILED" else None
    try:
        with engine.errors():
            _inspect(engine, entity, status)
    except DkopsError as error:
        status.error = str(error)
    redact = engine.settings.redact
    status.error, status.waiting = status.error and redact(status.error), list(map(redact, status.waiting[:20]))
    return status


def _inspect(engine: Engine, entity: Entity, status: Status) -> None:
    table, state = committed_view(engine, entity)
    status.late = bool((fresh := freshness(entity, table, state)) and not fresh.passed)
    if table:
        status.rows, status.version = table.row_count, table.version
        status.changed_at = datetime.fromtimestamp(changed_at(table, state), UTC)
    if quarantine := open_table(engine, entity.quarantine):
        status.quarantined = quarantine.row_count
    cursor, producer = state.cursor if state else {}, entity.producer
    if entity.external:
        return
    if isinstance(producer, Promote):
        source = open_source(engine, engine.project.graph.entities[entity.inputs[0].key])
        if source and source.position != cursor.get("source") and (cursor or source.table.row_count):
            status.waiting = [source.entity.name]
    elif not isinstance(producer, Ingest):
        pinned = {source.key: pin(engine, *place_of(engine, source)) for source in entity.inputs}
        seen = cursor.get("inputs", {})
        status.waiting = [key.entity for key, now in pinned.items() if now and now.token != seen.get(str(key))]
    elif not is_read_by_spark(engine, producer):
        listing, found = walk_landing(engine.storage, str(producer.path), producer.contract.source)
        archive, ledger = Archive(engine.storage, private_folder(engine, entity.key)), Ledger.of(cursor)
        listing.files = sorted(archive.unsettled(ledger, found), key=arrival)
        due = find_news(engine.storage, listing, ledger, producer.contract).due
        status.waiting_files, status.waiting = len(due), [listing.label(file.name) for file in due]
    elif not uses_cloud_files(engine, producer) and position_of(engine, producer) != cursor.get("stream", {}).get("at"):
        status.waiting = ["its source"]
