"""Makes a damaged table readable again, with every data file that is whole and known to belong to it.

No log entry is overwritten. The table gets a new version with a checkpoint of what is left, and the log before that
is deleted, which is the protocol's own clean-up. The file LOSS says what went. It keeps readers out until
`runner/repair.py` has had the rows written again. Each step is safe to repeat.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from deltalake import Schema
from pydantic import TypeAdapter

from dkops_assets.contracts.settings import is_url
from dkops_assets.contracts.types.spark_types import to_schema_json
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.graph.technical_columns import FILE_ID
from dkops_assets.storage.files import FileInfo, Storage
from dkops_assets.tables.files.data_files import NULL_FOLDER
from dkops_assets.tables.files.paths import needed_sizes
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.log.folder import (
    LAST_CHECKPOINT,
    LOSS,
    Action,
    Faults,
    LogFolder,
    parse_entry,
)
from dkops_assets.tables.schema.layout import FORMAT, Layout
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores.log_rewrites import build_creation_actions
from dkops_assets.tables.stores.store import store_to_repair
from dkops_assets.tables.upkeep.damage import (
    DamagedTable,
    check_data_files,
    data_faults,
    opening_unfinished,
    read_footer,
)

_MAPPING = "delta.columnMapping.mode"


@dataclass
class Loss:
    """What a table has lost. Deliveries are known by the statistics of their number, `_file_id`."""

    faults: Faults = field(default_factory=dict)
    delivery_ranges: list[tuple[int, int]] = field(
        default_factory=list
    )  # the lowest and highest in each lost file
    lost_commits: bool = False  # rows that they added are gone, and rows that they removed are back
    is_unbounded: bool = False  # any delivery may lack rows, or have some twice

    @property
    def affects_rows(self) -> bool:
        return bool(self.delivery_ranges) or self.lost_commits or self.is_unbounded

    def may_include(self, delivery: int) -> bool:
        return self.is_unbounded or any(
            low <= delivery <= high for low, high in self.delivery_ranges
        )


@dataclass
class _Replay:
    """The state of a table after the actions that could be read."""

    adds: dict[tuple[str, str], Action] = field(default_factory=dict)  # by path and deletion vector
    others: dict[tuple[str, str], Action] = field(
        default_factory=dict
    )  # by kind, and application or domain
    seen_paths: set[str] = field(default_factory=set)
    removes_unknown_file: bool = False

    def apply(self, actions: list[Action], is_checkpoint: bool = False) -> None:
        for action in actions:
            for kind, body in action.items():
                if kind in ("add", "remove"):
                    self._apply_to_file(kind, body, is_checkpoint)
                elif kind in ("protocol", "metaData", "txn", "domainMetadata"):
                    self.others[kind, body.get("appId") or body.get("domain") or ""] = body

    def _apply_to_file(self, kind: str, file: Action, is_checkpoint: bool) -> None:
        path = unquote(file["path"])
        if kind == "add":
            self.adds[path, _vector_id(file)] = file
        else:
            self.removes_unknown_file |= path not in self.seen_paths and not is_checkpoint
            self.adds.pop((path, _vector_id(file)), None)
        self.seen_paths.add(path)


def salvage(
    engine: Engine,
    place: Place,
    layout: Layout | None = None,
    table_id: str | None = None,
    adopts_strays: bool = False,
) -> Loss | None:
    """Make the table readable if it is damaged. Return its loss, also that of a repair which did not finish.

    Args:
        engine: Reaches the table.
        place: Where the table is. The caller holds its lock.
        layout: Gives the columns if the log no longer does.
        table_id: Likewise gives the table's id.
        adopts_strays: If the start of the log is lost, take in the data files that no readable entry names. That is
            only for a table whose rows tell which of them belong.
    """
    store = store_to_repair(engine, place)
    if not store:
        return None
    storage, location = engine.storage, str(place.location)
    log = LogFolder.of(storage, location)
    loss = _stored_loss(log)
    if not log.holds_table or _is_whole(engine, place, log):
        return loss
    loss = loss or Loss()
    faults = log.all_faults()
    replay, first_version = _replay(log, faults)
    has_lost_start = _has_lost_start(log, first_version)
    replayed = range(
        first_version, log.newest_version + 1
    )  # the checkpoint has the effect of all earlier entries
    loss.lost_commits |= has_lost_start or any(
        log.entry_path(version) in faults for version in replayed
    )
    loss.is_unbounded |= has_lost_start or replay.removes_unknown_file
    adds = list({path: add for (path, _), add in replay.adds.items()}.values())
    if has_lost_start and adopts_strays:
        adds += _stray_files(storage, location, replay, layout)
    adds, lost_files = _whole_files(storage, location, adds, loss)
    loss.faults |= faults | lost_files
    if not (adds or layout or ("metaData", "") in replay.others):
        storage.remove_tree(
            location
        )  # not even its columns are known, so its next writer creates it again
        return loss
    if loss.lost_commits:
        _complete_metadata(storage, location, replay, adds, layout, table_id)
    actions = [{kind: body} for (kind, _), body in replay.others.items()] + [
        {"add": add} for add in adds
    ]
    store.restart_log(log, actions, json.dumps(asdict(loss)).encode())
    sync_table(engine, place)
    return loss


def finish_repair(engine: Engine, place: Place) -> None:
    """Let readers in again."""
    engine.storage.remove(f"{place.location}/_delta_log/{LOSS}")


def _stored_loss(log: LogFolder) -> Loss | None:
    content = log.storage.read(f"{log.path}/{LOSS}") if LOSS in log.files else None
    return None if content is None else TypeAdapter(Loss).validate_json(content)


def _is_whole(engine: Engine, place: Place, log: LogFolder) -> bool:
    try:
        with opening_unfinished([place]):
            table = open_table(engine, place)
        if table and table.native:
            check_data_files(engine, place, table.native, opens_files=True)
    except DamagedTable:
        return False
    return is_url(log.path) or not log.all_faults()


def _replay(log: LogFolder, faults: Faults) -> tuple[_Replay, int]:
    """Replay the newest whole checkpoint and the whole entries after it. Also return the first entry's version."""
    replay, first_version = _Replay(), 0
    for version, parts in sorted(log.checkpoints.items(), reverse=True):
        if not any(part.path in faults for part in parts):
            for part in parts:
                replay.apply(_checkpoint_actions(log, part.path), is_checkpoint=True)
            first_version = version + 1
            break
    for version, entry in sorted(log.entries.items()):
        if version >= first_version and entry.path not in faults:
            replay.apply(parse_entry(log.storage.read(entry.path) or b"") or [])
    return replay, first_version


def _has_lost_start(log: LogFolder, first_version: int) -> bool:
    """Tell whether a checkpoint that is damaged or missing stood for entries which have been cleaned up."""
    if not log.checkpoints and LAST_CHECKPOINT not in log.files:
        return False
    entries, last_version = log.entries, max(log.checkpoints, default=0)
    return any(version not in entries for version in range(first_version, last_version + 1))


def _checkpoint_actions(log: LogFolder, path: str) -> list[Action]:
    import pyarrow.parquet as pq

    if path.endswith(".json"):
        actions = parse_entry(log.storage.read(path) or b"") or []
    else:
        with log.storage.open(path) as stream:
            actions = _without_nulls(
                pq.ParquetFile(stream).read().to_pylist(maps_as_pydicts="strict")
            )
    for sidecar in [action["sidecar"] for action in actions if "sidecar" in action]:
        actions += _checkpoint_actions(
            log, f"{log.path}/_sidecars/{sidecar['path'].rpartition('/')[2]}"
        )
    return actions


def _without_nulls(rows: list[Action]) -> list[Action]:
    """Make a checkpoint's rows look as they do in a log entry."""

    def fields(body: Action) -> Action:
        return {
            name: value
            for name, value in body.items()
            if value is not None and not name.endswith("_parsed")
        }

    return [{kind: fields(body) for kind, body in row.items() if body is not None} for row in rows]


def _vector_id(file: Action) -> str:
    vector = file.get("deletionVector")
    return f"{vector['pathOrInlineDv']}@{vector.get('offset')}" if vector else ""


def _partitions(replay: _Replay, layout: Layout | None) -> list[str]:
    """Return the partition columns as the log tells them, or else as the contract does."""
    if ("metaData", "") in replay.others:
        return list(replay.others["metaData", ""]["partitionColumns"])
    for add in replay.adds.values():
        return list(add["partitionValues"])
    return list(layout.partitions) if layout else []


def _stray_files(
    storage: Storage, location: str, replay: _Replay, layout: Layout | None
) -> list[Action]:
    """Return an `add` action for each data file that no readable action names, if its folder tells its partition."""
    partitions = _partitions(replay, layout)

    def values_of(file: FileInfo) -> dict[str, str | None]:
        pairs = (folder.partition("=") for folder in file.name.split("/")[:-1])
        return {
            unquote(name): None if value == NULL_FOLDER else unquote(value)
            for name, _, value in pairs
        }

    return [
        {
            "path": quote(file.name, safe="/="),
            "partitionValues": values_of(file),
            "size": file.size,
            "modificationTime": int(file.modified * 1000),
            "dataChange": True,
        }
        for file in storage.list(location)
        if file.name.endswith(".parquet")
        and file.name not in replay.seen_paths
        and list(values_of(file)) == partitions
        and read_footer(storage, file.path) is not None
    ]


def _whole_files(
    storage: Storage, location: str, adds: list[Action], loss: Loss
) -> tuple[list[Action], Faults]:
    """Return the actions whose files are whole, and what is wrong with the others, whose deliveries join the loss."""
    faults, whole = data_faults(storage, location, adds, opens_files=True), []
    for add in adds:
        if not any(f"{location}/{path}" in faults for path in needed_sizes(add)):
            whole.append(add)
            continue
        statistics = json.loads(add.get("stats") or "{}")
        lowest, highest = (
            (statistics.get(side) or {}).get(FILE_ID) for side in ("minValues", "maxValues")
        )
        if lowest is None or highest is None:
            loss.is_unbounded = True
        else:
            loss.delivery_ranges.append((lowest, highest))
    return whole, faults


def _complete_metadata(
    storage: Storage,
    location: str,
    replay: _Replay,
    adds: list[Action],
    layout: Layout | None,
    table_id: str | None,
) -> None:
    """Make up for a lost commit that created the table or added columns, by the contract and the files' own columns."""
    metadata = replay.others.get(("metaData", ""))
    if metadata:
        fields = json.loads(metadata["schemaString"])["fields"]
        properties = metadata.get("configuration") or {}
    else:
        fields = [
            _field(column.name, to_schema_json(column.type))
            for column in (layout.shaped if layout else ())
        ]
        properties = {FORMAT: "1"} | (layout.initial_properties if layout else {})
    if properties.get(_MAPPING, "none") == "none":
        fields = _with_columns_of_files(storage, location, fields, adds)
    schema = json.dumps({"type": "struct", "fields": fields})
    if not metadata or ("protocol", "") not in replay.others:
        created = build_creation_actions(schema, _partitions(replay, layout), properties)
        replay.others.setdefault(("protocol", ""), created["protocol"])
        metadata = metadata or created["metaData"] | ({"id": table_id} if table_id else {})
    replay.others["metaData", ""] = metadata | {"schemaString": schema}


def _with_columns_of_files(
    storage: Storage, location: str, fields: list[Action], adds: list[Action]
) -> list[Action]:
    """Add the columns that only the files have. Files with mapped columns, which only a log can name, are dropped."""
    by_name = {column["name"].lower(): column for column in fields}
    for add in list(adds):
        stored = read_footer(storage, f"{location}/{unquote(add['path'])}").schema.to_arrow_schema()
        if any(name.startswith("col-") and name.lower() not in by_name for name in stored.names):
            adds.remove(add)
            continue
        spark_schema = (stored.metadata or {}).get(b"org.apache.spark.sql.parquet.row.metadata")
        for column in json.loads(spark_schema or Schema.from_arrow(stored).to_json())["fields"]:
            if not column["name"].startswith(("__", "_change_type")):
                by_name.setdefault(column["name"].lower(), _field(column["name"], column["type"]))
    return list(by_name.values())


def _field(name: str, type: Any) -> Action:
    return {"name": name, "type": type, "nullable": True, "metadata": {}}
