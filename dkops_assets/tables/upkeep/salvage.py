"""Makes a damaged table readable again, with every data file that is whole and known to belong.

What can be read of the log is *replayed*, to find the table's metadata and its `add` actions, one
for each data file. The table then gets a new version with a checkpoint of those, and the log before
it is deleted, which is the protocol's own clean-up. No log entry is overwritten.

A file named LOSS in the log says what went. It keeps readers out until the runner has had
the lost rows written again. Each step is safe to repeat.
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
from dkops_assets.storage.files import Storage
from dkops_assets.tables.files.data_files import NULL_FOLDER
from dkops_assets.tables.files.paths import list_needed_files
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.log.folder import LOSS, Action, Faults, LogFolder
from dkops_assets.tables.log.replay import METADATA, PROTOCOL, Replay, replay_log
from dkops_assets.tables.schema.layout import FORMAT, Layout
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores.log_rewrites import build_creation_actions
from dkops_assets.tables.stores.store import store_to_repair
from dkops_assets.tables.upkeep.damage import (
    DamagedTable,
    allow_unfinished_repairs,
    check_data_files,
    find_data_faults,
    read_footer,
)

_MAPPING = "delta.columnMapping.mode"
_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass
class Loss:
    """What a table has lost. The file LOSS stores it as JSON, by these field names.

    A *delivery* is one source file that Bronze loaded. Its rows have its number in `_file_id`.

    Attributes:
        faults: What was wrong with each damaged file, by its path.
        delivery_ranges: The lowest and highest delivery in each lost data file.
        lost_commits: Whether log entries are lost. Rows that they added are then gone, and rows
            that they removed are back.
        is_unbounded: Whether any delivery at all may lack rows, or have some twice.
    """

    faults: Faults = field(default_factory=dict)
    delivery_ranges: list[tuple[int, int]] = field(default_factory=list)
    lost_commits: bool = False
    is_unbounded: bool = False

    @property
    def affects_rows(self) -> bool:
        """Whether the table's rows may be wrong. The loss of a checksum, say, leaves them right."""
        return bool(self.delivery_ranges) or self.lost_commits or self.is_unbounded

    def may_include(self, delivery: int) -> bool:
        """Tell whether a lost data file may have held rows of the delivery with this number."""
        if self.is_unbounded:
            return True
        return any(lowest <= delivery <= highest for lowest, highest in self.delivery_ranges)


def salvage(
    engine: Engine,
    place: Place,
    layout: Layout | None = None,
    table_id: str | None = None,
    adopts_strays: bool = False,
) -> Loss | None:
    """Make a table readable if it is damaged. Call `finish_repair` once its rows are back.

    Args:
        place: Where the table is. The caller holds its lock.
        layout: Gives the table's columns, if the log no longer does.
        table_id: Gives the table's id, if the log no longer does.
        adopts_strays: Whether to take in the data files that no readable entry names, if the start
            of the log is lost. That is only for a table whose rows tell which of them belong.

    Returns:
        What the table has lost, now or in an earlier repair that did not finish. None if it has
        lost nothing, or if only Spark reaches it.
    """
    store = store_to_repair(engine, place)
    if not store:
        return None
    storage = engine.storage
    location = str(place.location)
    log = LogFolder.read(storage, location)
    loss = _read_stored_loss(log)
    if not log.holds_table or _is_whole(engine, place, log):
        return loss

    loss = loss or Loss()
    log_faults = log.find_all_faults()
    replay = replay_log(log, log_faults)
    loss.lost_commits |= replay.has_lost_start or replay.has_lost_entries
    loss.is_unbounded |= replay.has_lost_start or replay.removes_unknown_file
    adds = replay.list_files()
    if replay.has_lost_start and adopts_strays:
        adds += _find_stray_files(storage, location, replay, layout)
    data_faults = find_data_faults(storage, location, adds, opens_files=True)
    adds = _drop_damaged_files(location, adds, data_faults, loss)
    loss.faults |= log_faults | data_faults

    if not (adds or layout or METADATA in replay.table_actions):
        # Not even the table's columns are known, so its next writer creates it again.
        storage.remove_tree(location)
        return loss
    if loss.lost_commits:
        _complete_metadata(storage, location, replay, adds, layout, table_id)
    actions = [{kind: body} for (kind, _), body in replay.table_actions.items()]
    actions += [{"add": add} for add in adds]
    store.restart_log(log, actions, json.dumps(asdict(loss)).encode())
    sync_table(engine, place)
    return loss


def finish_repair(engine: Engine, place: Place) -> None:
    """Let readers open a salvaged table again, by removing the note of its loss."""
    engine.storage.remove(f"{place.location}/_delta_log/{LOSS}")


def _read_stored_loss(log: LogFolder) -> Loss | None:
    """Return the loss that an unfinished repair has noted in the log, or None."""
    if LOSS not in log.files:
        return None
    content = log.storage.read(f"{log.path}/{LOSS}")
    if content is None:
        return None
    return TypeAdapter(Loss).validate_json(content)


def _is_whole(engine: Engine, place: Place, log: LogFolder) -> bool:
    """Tell whether a table opens and has all its files. On a disk, its whole log is read too."""
    try:
        with allow_unfinished_repairs([place]):
            table = open_table(engine, place)
        if table and table.native:
            check_data_files(engine, place, table.native, opens_files=True)
    except DamagedTable:
        return False
    return is_url(log.path) or not log.find_all_faults()


def _find_partition_columns(replay: Replay, layout: Layout | None) -> list[str]:
    """Return the partition columns as the log tells them, or else as the contract does."""
    if METADATA in replay.table_actions:
        return list(replay.table_actions[METADATA]["partitionColumns"])
    if replay.adds:
        first_add = next(iter(replay.adds.values()))
        return list(first_add["partitionValues"])
    if layout:
        return list(layout.partitions)
    return []


def _find_stray_files(
    storage: Storage, location: str, replay: Replay, layout: Layout | None
) -> list[Action]:
    """Return an `add` action for each whole data file that no readable action names.

    A file is left out unless its folders give a value for exactly the table's partition columns.

    When the start of the log is lost, such files may hold the table's older rows. They may also be
    files that the table had removed.
    """
    partition_columns = _find_partition_columns(replay, layout)
    adds = []
    for file in storage.list(location):
        if not file.name.endswith(".parquet") or file.name in replay.seen_paths:
            continue
        partition = _parse_partition_folders(file.name)
        if list(partition) != partition_columns or read_footer(storage, file.path) is None:
            continue
        add = {
            "path": quote(file.name, safe="/="),
            "partitionValues": partition,
            "size": file.size,
            "modificationTime": int(file.modified * 1000),
            "dataChange": True,
        }
        adds.append(add)
    return adds


def _parse_partition_folders(path: str) -> dict[str, str | None]:
    """Return the partition values in a path such as `day=2026-03-01/part-1.parquet`."""
    values = {}
    for folder in path.split("/")[:-1]:
        name, _, value = folder.partition("=")
        values[unquote(name)] = None if value == NULL_FOLDER else unquote(value)
    return values


def _drop_damaged_files(
    location: str, adds: list[Action], faults: Faults, loss: Loss
) -> list[Action]:
    """Return the `add` actions whose files are whole. Note the others' deliveries in `loss`.

    A damaged file's statistics give the range of deliveries that it held, which Bronze can then
    load again. Without statistics, any delivery may be affected, and the loss is marked as
    unbounded.
    """
    whole = []
    for add in adds:
        if not any(f"{location}/{path}" in faults for path in list_needed_files(add)):
            whole.append(add)
            continue
        statistics = json.loads(add.get("stats") or "{}")
        lowest = (statistics.get("minValues") or {}).get(FILE_ID)
        highest = (statistics.get("maxValues") or {}).get(FILE_ID)
        if lowest is None or highest is None:
            loss.is_unbounded = True
        else:
            loss.delivery_ranges.append((lowest, highest))
    return whole


def _complete_metadata(
    storage: Storage,
    location: str,
    replay: Replay,
    adds: list[Action],
    layout: Layout | None,
    table_id: str | None,
) -> None:
    """Make up for a lost commit that created the table or added columns, by changing `replay`.

    The columns come from the metadata that is left, or else from the contract's layout. Columns
    that only the data files have are added. The list `adds` is changed too: if the table is left
    without column mapping, the files that were written with it are removed from the list.
    `table_id` is the id that the table keeps if its metadata is lost.
    """
    metadata = replay.table_actions.get(METADATA)
    fields = []
    properties = {FORMAT: "1"}
    if metadata:
        fields = json.loads(metadata["schemaString"])["fields"]
        properties = metadata.get("configuration") or {}
    elif layout:
        for column in layout.shaped:
            fields.append(_describe_nullable_field(column.name, to_schema_json(column.type)))
        properties |= layout.initial_properties
    if properties.get(_MAPPING, "none") == "none":
        fields = _add_columns_of_files(storage, location, fields, adds)
    schema = json.dumps({"type": "struct", "fields": fields})
    if not metadata or PROTOCOL not in replay.table_actions:
        partitions = _find_partition_columns(replay, layout)
        creation = build_creation_actions(schema, partitions, properties)
        replay.table_actions.setdefault(PROTOCOL, creation["protocol"])
        if not metadata:
            metadata = dict(creation["metaData"])
            if table_id:
                metadata["id"] = table_id
    replay.table_actions[METADATA] = metadata | {"schemaString": schema}


def _add_columns_of_files(
    storage: Storage, location: str, fields: list[Action], adds: list[Action]
) -> list[Action]:
    """Return a schema's fields, followed by the columns that only the data files have.

    A file that was written with column mapping is removed from `adds`. Its columns are called
    `col-...`, and only the lost log could tell their names.
    """
    fields_by_name = {column["name"].lower(): column for column in fields}
    for add in list(adds):
        footer = read_footer(storage, f"{location}/{unquote(add['path'])}")
        file_schema = footer.schema.to_arrow_schema()
        unknown_names = [name for name in file_schema.names if name.lower() not in fields_by_name]
        if any(name.startswith("col-") for name in unknown_names):
            adds.remove(add)
            continue
        schema_json = (file_schema.metadata or {}).get(_SPARK_SCHEMA_KEY)
        if not schema_json:
            schema_json = Schema.from_arrow(file_schema).to_json()
        for column in json.loads(schema_json)["fields"]:
            name = column["name"]
            # Helper columns of our merges and of the change feed are not columns of the table.
            if not name.startswith(("__", "_change_type")):
                new_field = _describe_nullable_field(name, column["type"])
                fields_by_name.setdefault(name.lower(), new_field)
    return list(fields_by_name.values())


def _describe_nullable_field(name: str, type_json: Any) -> Action:
    """Return a nullable column as one field of a Delta schema's JSON."""
    return {"name": name, "type": type_json, "nullable": True, "metadata": {}}
