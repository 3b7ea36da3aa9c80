"""What a contract asks of a stored table."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import VOID
from dkops_assets.graph.model import Entity, Graph, Place
from dkops_assets.graph.technical_columns import (
    QUARANTINE_COLUMNS,
    partition_columns,
    technical_columns,
)
from dkops_assets.tables.snapshot import CHANGE_FEED, Snapshot, StoredColumn
from dkops_assets.tables.write import Write
from dkops_assets.validation.casts import widens

FORMAT = "dkops.format"
_INDEXED_BY_DEFAULT = 32


@dataclass(frozen=True)
class Layout:
    place: Place
    table: TableKeys
    columns: tuple[StoredColumn, ...]  # some may still wait for their shape
    partitions: tuple[str, ...]
    properties: dict[str, str]
    initial_properties: dict[str, str]  # our defaults: set at creation, then left alone
    stays_plain: bool = False  # a rename writes it again, as column mapping would shut readers out
    feeds_slices: bool = False
    dropped: frozenset[str] = (
        frozenset()
    )  # in lower case: stored columns that someone has agreed to lose

    def dropping(self, columns: Iterable[str]) -> "Layout":
        return replace(self, dropped=frozenset(map(str.lower, columns)))

    def for_size_of(self, stored: Snapshot | None) -> "Layout":
        """A change feed finds the changed slices. A small table is compared instead, as a feed slows its merges."""
        if self.feeds_slices and stored and (stored.has_change_feed or stored.small_files is None):
            return replace(self, properties=self.properties | {CHANGE_FEED: "true"})
        return self

    @property
    def shaped(self) -> tuple[StoredColumn, ...]:
        return tuple(
            column for column in self.columns if not column.type.is_bare and column.type != VOID
        )

    def can_match_by(self, keys: Iterable[str], stored: Snapshot) -> bool:
        """Tell whether the stored table has these declared columns, with values that their types of today can hold."""
        for key in keys:
            held, declared = stored.column(key), self.table.column(key)
            if (
                not held
                or not declared
                or not (declared.data_type.is_bare or widens(held.type, declared.data_type))
            ):
                return False
        return True

    def holding(self, write: Write) -> "Layout":
        """Takes missing shapes, and undeclared columns, from what is about to be written."""
        offered = {
            name.lower(): StoredColumn(name, kind, comment=write.comments.get(name, ""))
            for name, kind in write.types.items()
        }
        columns = []
        for column in self.columns:
            given = offered.pop(column.name.lower(), None)
            waits = column.type.is_bare or column.type == VOID
            columns.append(replace(column, type=given.type) if given and waits else column)
        return replace(self, columns=(*columns, *offered.values()))


def layout_of(graph: Graph, entity: Entity) -> Layout:
    table, contract = entity.table, entity.ingestion
    columns = [StoredColumn(c.name, c.data_type, c.nullable, c.comment) for c in table.columns]
    columns += [
        StoredColumn(n, kind)
        for n, kind in technical_columns(table, contract).items()
        if not table.column(n)
    ]
    properties = dict(table.table_properties)
    feeds_silver = entity.tier != "bronze" and any(
        isinstance(reader, Entity)
        and reader.kind.promotion
        and any(i.key == entity.key for i in reader.inputs)
        for reader in graph.readers.get(entity.key, ())
    )
    if table.flag("change_data_feed") or feeds_silver:
        properties[CHANGE_FEED] = "true"
    initial = {FORMAT: "1"}
    if contract and contract.strategy:
        initial["delta.enableDeletionVectors"] = (
            "true"  # a merge then rewrites changed rows, not their files
        )
    elif contract and len(columns) > _INDEXED_BY_DEFAULT:
        initial["delta.dataSkippingNumIndexedCols"] = (
            "-1"  # Silver skips files by `_batch`, which comes last
        )
    feeds_slices = entity.tier == "silver" and any(
        isinstance(reader, Entity)
        and any(i.key == entity.key and reader.slice_of(i) for i in reader.inputs)
        for reader in graph.readers.get(entity.key, ())
    )
    partitions, stays_plain = partition_columns(entity), entity.tier == "gold"
    return Layout(
        entity.place,
        table,
        tuple(columns),
        partitions,
        properties,
        initial,
        stays_plain,
        feeds_slices,
    )


def quarantine_layout(graph: Graph, entity: Entity) -> Layout:
    """Has its table's permissions, but each is a revocation for a principal who may not see the records."""
    table = entity.table
    permissions = tuple(
        permission
        if _may_see_records(graph, entity, permission.principal)
        else permission.model_copy(update={"operation": "REVOKE"})
        for permission in table.permissions
    )
    owner = (
        table.owner if _may_read_sources(graph, entity, table.owner.removeprefix("team:")) else ""
    )
    kept: dict[str, object] = {
        "owner": owner,
        "tags": table.tags,
        "classification": table.classification,
    }
    kept |= {"merge_schema": True}  # some writes add columns of bookkeeping
    keys = TableKeys().model_copy(
        update=kept
        | {"permissions": permissions, "comment": f"Records that {entity.name} set aside."}
    )
    columns = tuple(StoredColumn(name, kind) for name, kind in QUARANTINE_COLUMNS.items())
    return Layout(entity.quarantine, keys, columns, (), {}, {FORMAT: "1"})


def _may_see_records(graph: Graph, entity: Entity, principal: str) -> bool:
    """A record is one text that may hold any column of a source, so it can be neither masked nor shown in part."""
    return not graph.touches_masks(entity) and _may_read_sources(graph, entity, principal)


def _may_read_sources(graph: Graph, entity: Entity, principal: str) -> bool:
    sources = map(graph.known.get, entity.upstream)
    return all(source and _may_read(source.table, principal) for source in sources)


def _may_read(table: TableKeys, principal: str) -> bool:
    """Judged by its contract alone. A revocation outweighs a grant."""
    name = principal.lower()
    operations = {
        entry.operation
        for entry in table.permissions
        if entry.principal.lower() == name and entry.action in ("SELECT", "ALL PRIVILEGES")
    }
    return operations == {"GRANT"} or table.owner.removeprefix("team:").lower() == name
