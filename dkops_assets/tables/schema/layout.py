"""Derives a *layout* from the contracts: the columns, partitions and properties a table needs.

`steps.py` compares a layout with the stored table. A column is *shaped* once its full type is
known. One that is declared as just STRUCT, say, is *bare*, and takes its shape from a write.
"""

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
from dkops_assets.validation.casts import is_widening

FORMAT = "dkops.format"  # The property with which we mark the tables that we create.
_INDEXED_BY_DEFAULT = 32  # Delta keeps statistics of only this many columns.


@dataclass(frozen=True)
class Layout:
    """What a stored table should look like.

    Attributes:
        table: The table's contract.
        columns: The declared and the technical columns. Some may not be shaped yet.
        partitions: The names of the partition columns.
        properties: The properties that the table must always have.
        initial_properties: Our defaults, which are set at creation and then left alone.
        stays_plain: Whether a rename rewrites the table, as column mapping would shut readers out.
        feeds_slices: Whether a flow reads the table to rebuild only the slices that changed.
        dropped: The lower-case names of stored columns that someone has agreed to lose.
    """

    place: Place
    table: TableKeys
    columns: tuple[StoredColumn, ...]
    partitions: tuple[str, ...]
    properties: dict[str, str]
    initial_properties: dict[str, str]
    stays_plain: bool = False
    feeds_slices: bool = False
    dropped: frozenset[str] = frozenset()

    def with_dropped_columns(self, columns: Iterable[str]) -> "Layout":
        """Return this layout with permission to drop these stored columns and their values."""
        return replace(self, dropped=frozenset(map(str.lower, columns)))

    def with_change_feed_if_large(self, stored: Snapshot | None) -> "Layout":
        """Return this layout, with a change feed if the table is large and a flow needs its slices.

        A slice is the rows that share their values in a flow's `slice_by` columns, such as one day.
        The flow rebuilds only the slices whose input rows changed, which Delta's change feed tells.

        The changed slices of a small table are found by comparing versions instead, because a feed
        slows its merges. A feed that is on stays on.
        """
        if self.feeds_slices and stored and (stored.has_change_feed or stored.small_files is None):
            return replace(self, properties=self.properties | {CHANGE_FEED: "true"})
        return self

    @property
    def shaped(self) -> tuple[StoredColumn, ...]:
        """The columns whose full types are known, and which a table can therefore have."""
        return tuple(column for column in self.columns if _is_shaped(column))

    def can_match_by(self, keys: Iterable[str], stored: Snapshot) -> bool:
        """Tell whether stored rows can be matched with new rows by these key columns.

        Each key must be declared and stored, and its declared type must hold every stored value.
        """
        for key in keys:
            stored_column = stored.column(key)
            declared = self.table.column(key)
            if not stored_column or not declared:
                return False
            if not (
                declared.data_type.is_bare or is_widening(stored_column.type, declared.data_type)
            ):
                return False
        return True

    def with_columns_of(self, write: Write) -> "Layout":
        """Return this layout, completed by the columns of the rows that are about to be written.

        A column that is not shaped yet takes its type from the rows. A column that only the rows
        have is added at the end.
        """
        offered = {
            name.lower(): StoredColumn(name, kind, comment=write.comments.get(name, ""))
            for name, kind in write.types.items()
        }
        columns = []
        for column in self.columns:
            offered_column = offered.pop(column.name.lower(), None)
            if offered_column and not _is_shaped(column):
                columns.append(replace(column, type=offered_column.type))
            else:
                columns.append(column)
        return replace(self, columns=(*columns, *offered.values()))


def build_layout(graph: Graph, entity: Entity) -> Layout:
    """Return the layout of an entity's table.

    Args:
        graph: Tells which flows read the table, since some of them need a change feed.
    """
    table = entity.table
    contract = entity.ingestion
    columns = [
        StoredColumn(column.name, column.data_type, column.nullable, column.comment)
        for column in table.columns
    ]
    for name, kind in technical_columns(table, contract).items():
        if not table.column(name):
            columns.append(StoredColumn(name, kind))

    properties = dict(table.table_properties)
    feeds_silver = entity.tier != "bronze" and _is_read_by_promotion(graph, entity)
    if table.is_flag_set("change_data_feed") or feeds_silver:
        properties[CHANGE_FEED] = "true"
    initial_properties = {FORMAT: "1"}
    if contract and contract.strategy:
        # A merge then rewrites only the changed rows, and not their whole files.
        initial_properties["delta.enableDeletionVectors"] = "true"
    elif contract and len(columns) > _INDEXED_BY_DEFAULT:
        # Silver skips Bronze's files by the statistics of `_batch`, which comes last.
        initial_properties["delta.dataSkippingNumIndexedCols"] = "-1"
    return Layout(
        place=entity.place,
        table=table,
        columns=tuple(columns),
        partitions=partition_columns(entity),
        properties=properties,
        initial_properties=initial_properties,
        stays_plain=entity.tier == "gold",
        feeds_slices=entity.tier == "silver" and _is_read_by_slice(graph, entity),
    )


def build_quarantine_layout(graph: Graph, entity: Entity) -> Layout:
    """Return the layout of an entity's quarantine, the table of its rejected records.

    The quarantine has its table's permissions and owner, except for principals who may not see raw
    records: their grants become revocations, and they do not own it.
    """
    table = entity.table
    permissions = []
    for permission in table.permissions:
        if _may_see_records(graph, entity, permission.principal):
            permissions.append(permission)
        else:
            permissions.append(permission.model_copy(update={"operation": "REVOKE"}))
    owner = ""
    if _may_read_sources(graph, entity, table.owner.removeprefix("team:")):
        owner = table.owner
    contract_keys = {
        "owner": owner,
        "tags": table.tags,
        "classification": table.classification,
        "merge_schema": True,  # Some writes add bookkeeping columns.
        "permissions": tuple(permissions),
        "comment": f"Records that {entity.name} set aside.",
    }
    return Layout(
        place=entity.quarantine,
        table=TableKeys().model_copy(update=contract_keys),
        columns=tuple(StoredColumn(name, kind) for name, kind in QUARANTINE_COLUMNS.items()),
        partitions=(),
        properties={},
        initial_properties={FORMAT: "1"},
    )


def _is_shaped(column: StoredColumn) -> bool:
    """Tell whether a column's full type is known: it is neither bare nor VOID."""
    return not column.type.is_bare and column.type != VOID


def _is_read_by_promotion(graph: Graph, entity: Entity) -> bool:
    """Tell whether a Silver table is filled from this entity's table.

    A promotion is the kind of flow that fills a Silver table. It finds the new rows of a Bronze
    table by `_batch`, but needs a change feed on any other table.
    """
    for reader in graph.readers.get(entity.key, ()):
        if not isinstance(reader, Entity) or not reader.kind.promotion:
            continue
        if any(source.key == entity.key for source in reader.inputs):
            return True
    return False


def _is_read_by_slice(graph: Graph, entity: Entity) -> bool:
    """Tell whether a flow rebuilds only those of its slices in which this table has changed.

    A slice is the rows that share their values in the flow's `slice_by` columns, such as one day.
    """
    for reader in graph.readers.get(entity.key, ()):
        if not isinstance(reader, Entity):
            continue
        if any(
            source.key == entity.key and reader.find_slice_sql(source) for source in reader.inputs
        ):
            return True
    return False


def _may_see_records(graph: Graph, entity: Entity, principal: str) -> bool:
    """Tell whether a principal may read the raw records in an entity's quarantine.

    A record is one text that may hold any column of a source, so it can be neither masked nor shown
    in part.
    """
    return not graph.touches_masks(entity) and _may_read_sources(graph, entity, principal)


def _may_read_sources(graph: Graph, entity: Entity, principal: str) -> bool:
    """Tell whether a principal may read every table from which an entity is built.

    A source whose contract this project does not know counts as forbidden.
    """
    sources = map(graph.known.get, entity.upstream)
    return all(source and _may_read(source.table, principal) for source in sources)


def _may_read(table: TableKeys, principal: str) -> bool:
    """Tell whether a contract makes a principal its owner, or grants and never revokes reading."""
    name = principal.lower()
    operations = {
        entry.operation
        for entry in table.permissions
        if entry.principal.lower() == name and entry.action in ("SELECT", "ALL PRIVILEGES")
    }
    return operations == {"GRANT"} or table.owner.removeprefix("team:").lower() == name
