"""The governance rules that keep Gold to what its readers need."""

from collections.abc import Iterator

from dkops_assets.governance.review import Breach, Review, make_table_breach, output_field
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import IS_DELETED


def check_gold_is_thin(review: Review) -> Iterator[Breach]:
    """Yield a breach for each Gold table whose query only copies a whole Silver table."""
    for entity in _list_gold_tables(review):
        if not entity.kind.parsed_query:
            continue
        for edge in entity.inputs:
            source = review.graph.entities.get(edge.origin)
            if source and source.tier == "silver" and _is_copy(review, entity, source):
                message = (
                    f"{entity.name} is {source.name} under another name: all its columns, at most "
                    "renamed or filtered. Keep only the columns that its readers need, or "
                    "aggregate or join."
                )
                yield Breach(entity, message, output_field(entity, "sql"))


def check_gold_is_read(review: Review) -> Iterator[Breach]:
    """Yield a breach for each Gold table that no flow or consumer reads."""
    for entity in _list_gold_tables(review):
        if entity.key in review.readings_by_source or review.unreadable.may_read(entity.key):
            continue
        message = (
            f"No flow or consumer reads {entity.name}. "
            "Declare its reader under consumers/, or remove it."
        )
        yield Breach(entity, message, output_field(entity, "entity"))


def check_gold_columns_read(review: Review) -> Iterator[Breach]:
    """Yield a breach for each Gold table that has readers, and columns that none of them reads."""
    for entity in _list_gold_tables(review):
        if entity.key not in review.readings_by_source or review.unreadable.may_read(entity.key):
            continue
        unread = _find_unread_columns(review, entity)
        if unread:
            message = (
                f"No reader of {entity.name} reads {', '.join(unread)}. Publish only what is read."
            )
            yield make_table_breach(entity, message, "columns", unread[0])


def _find_unread_columns(review: Review, entity: Entity) -> list[str]:
    """Return a table's columns, other than its keys, that are certain to have no reader."""
    keys = list(entity.table.primary_key)
    if entity.output:
        keys += entity.output.mode_columns
    columns = _list_business_columns(entity)
    unread = [name for name in columns if name.lower() not in map(str.lower, keys)]
    for reading in review.readings_by_source[entity.key]:
        if not unread:
            break
        columns_read = reading.find_columns_read(review.trace_lineage(reading.reader))
        if columns_read is None:
            return []  # this reader may read any column
        unread = [name for name in unread if name.lower() not in columns_read]
    return unread


def _list_gold_tables(review: Review) -> list[Entity]:
    return [entity for entity in review.entities if entity.tier == "gold"]


def _list_business_columns(entity: Entity) -> list[str]:
    """Return a table's declared columns, without technical ones and Silver's `is_deleted`.

    A technical column's name starts with "_". In a Gold table, `is_deleted` is an ordinary column.
    """
    names = [column.name for column in entity.table.columns if not column.name.startswith("_")]
    if entity.tier == "gold":
        return names
    return [name for name in names if name.lower() != IS_DELETED]


def _is_copy(review: Review, gold: Entity, silver: Entity) -> bool:
    """Tell whether a Gold query only passes on all of one Silver table's columns, unchanged.

    Renaming columns and filtering rows still count as copying. Joining, grouping or computing a
    column does not.
    """
    silver_columns = {(silver.key, name) for name in _list_business_columns(silver)}
    if not silver_columns:
        return False
    if len(gold.table.columns) < len(silver_columns) and not gold.table.is_flag_set("merge_schema"):
        return False
    lineage = review.trace_lineage(gold)
    if not lineage or lineage.reshapes:
        return False
    tables_read = {key for key, _ in lineage.reads}
    if tables_read != {silver.key}:
        return False
    if any(column.name not in lineage.columns for column in gold.table.columns):
        return False
    copied_columns: set[tuple[Key, str]] = set()
    for origin in lineage.columns.values():
        if not origin.plain:  # the column is computed
            return False
        copied_columns |= origin.sources
    return silver_columns <= copied_columns
