"""Rules that keep Gold to what its readers need."""

from collections.abc import Iterator

from dkops_assets.governance.review import Review, Violation, output_field, table_breach
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import IS_DELETED


def gold_is_thin(review: Review) -> Iterator[Violation]:
    for entity in _gold(review):
        if not entity.kind.parsed_query:
            continue
        for source in filter(
            None, (review.graph.entities.get(read.origin) for read in entity.inputs)
        ):
            if source.tier == "silver" and _is_copy(review, entity, source):
                message = (
                    f"{entity.name} is {source.name} under another name: all its columns, at most renamed or "
                    "filtered. Keep only the columns that its readers need, or aggregate or join."
                )
                yield Violation(entity, message, output_field(entity, "sql"))


def gold_is_read(review: Review) -> Iterator[Violation]:
    for entity in _gold(review):
        if entity.key not in review.readings_of and not review.unloaded.may_read(entity.key):
            message = f"No flow or consumer reads {entity.name}. Declare its reader under consumers/, or remove it."
            yield Violation(entity, message, output_field(entity, "entity"))


def gold_columns_read(review: Review) -> Iterator[Violation]:
    for entity in _gold(review):
        readings = review.readings_of.get(entity.key, [])
        unread = (
            _business_columns(entity)
            if readings and not review.unloaded.may_read(entity.key)
            else []
        )
        keys = (
            *entity.table.primary_key,
            *entity.slice_by,
            *(entity.output.merge_keys if entity.output else ()),
        )
        unread = [name for name in unread if name.lower() not in map(str.lower, keys)]
        for reading in readings:
            if unread:
                read = reading.columns(review.lineage(reading.reader))
                unread = (
                    [] if read is None else [name for name in unread if name.lower() not in read]
                )
        if unread:
            message = (
                f"No reader of {entity.name} reads {', '.join(unread)}. Publish only what is read."
            )
            yield table_breach(entity, message, "columns", unread[0])


def _gold(review: Review) -> Iterator[Entity]:
    return (entity for entity in review.entities if entity.tier == "gold")


def _business_columns(entity: Entity) -> list[str]:
    names = [column.name for column in entity.table.columns if not column.name.startswith("_")]
    return [name for name in names if entity.tier == "gold" or name.lower() != IS_DELETED]


def _is_copy(review: Review, gold: Entity, silver: Entity) -> bool:
    wanted = {(silver.key, name) for name in _business_columns(silver)}
    if not wanted or (
        len(gold.table.columns) < len(wanted) and not gold.table.flag("merge_schema")
    ):
        return False  # decided without tracing the query
    if (
        not (lineage := review.lineage(gold))
        or lineage.reshapes
        or {key for key, _ in lineage.reads} != {silver.key}
    ):
        return False
    if any(column.name not in lineage.columns for column in gold.table.columns):
        return False
    origins = lineage.columns.values()
    return all(origin.plain for origin in origins) and wanted <= {
        ref for origin in origins for ref in origin.sources
    }
