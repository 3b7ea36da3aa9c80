"""Mistakes that show only once contracts are put together."""

import re
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.checks.expressions import find_expression_mistakes
from dkops_assets.graph.checks.references import reference_mistakes
from dkops_assets.graph.checks.slices import check_slices
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.sql.certain_errors import aggregate_mistake, row_mistake
from dkops_assets.graph.technical_columns import ARRIVAL, BATCH, column_names, technical_columns

_NOT_IN_TAGS = re.compile(r"[.,\-=/:]")


def check_entities(loader: Loader, entities: dict[Key, Entity], disabled: Collection[Key]) -> None:
    """A disabled flow writes nothing, so only its table is checked."""
    writers: dict[str, Entity] = {}
    for entity in entities.values():
        loader.domain = entity.key.domain
        loader.report_all(entity.table_file, _table_mistakes(entity), entity.name)
        if entity.key in disabled:
            continue
        loader.report_all(entity.table_file, reference_mistakes(entity, entities), entity.name)
        loader.report_all(entity.file, _merge_key_mistakes(entity), entity.name)
        entity.kind.report_mistakes(loader, entity, entities)
        if entity.slice_by and not entity.external:
            check_slices(loader, entity, entities)
        warnings = entity.kind.find_warnings(entity)
        loader.report_all(entity.file, warnings, entity.name, severity="warning")
        if not entity.producer:
            continue
        for address in filter(
            None, (entity.place.location, ".".join(entity.place.name or ()).lower())
        ):
            if (rival := writers.setdefault(address, entity)) is not entity:
                message = f"{entity.name} would be stored as {address}, like {rival.key}. Give each its own table."
                loader.report(entity.file, message)


def check_tags(loader: Loader, settings: Settings, entities: Iterable[Entity]) -> None:
    """An error where the tables are in Unity Catalog, and a warning if they are in another environment."""
    if not any(
        environment.platform.enforces_access
        for environment in settings.project.environments.values()
    ):
        return
    for entity in entities:
        loader.domain = entity.key.domain
        mistakes = [
            f'tags: Unity Catalog refuses the key "{key}", which may have up to 255 characters, none of . , - = / : '
            f'and no space at either end. Write "{_NOT_IN_TAGS.sub("_", key.strip())[:255]}".'
            for key in entity.table.tags
            if _NOT_IN_TAGS.search(key) or key != key.strip() or len(key) > 255
        ]
        severity: Severity = "error" if settings.platform.enforces_access else "warning"
        loader.report_all(entity.table_file, mistakes, entity.name, severity=severity)


def in_order(
    loader: Loader, entities: dict[Key, Entity]
) -> tuple[dict[Key, Entity], frozenset[Key]]:
    """The entities with inputs first, and those that lie on a cycle."""
    edges = {
        key: [i.origin for i in entity.dependencies if i.origin in entities]
        for key, entity in entities.items()
    }
    cyclic: set[Key] = set()
    while True:
        try:
            return {
                key: entities[key] for key in TopologicalSorter(edges).static_order()
            }, frozenset(cyclic)
        except CycleError as error:
            cycle: list[Key] = error.args[1]
            refers = any(
                parent.key in cycle
                for key in cycle
                for parent in entities[key].parents
                if parent.key != key
            )
            edge = "inputs or references" if refers else "inputs"
            for key in cycle[1:]:
                loader.domain = key.domain
                message = f"{key.entity} depends on itself: {' -> '.join(map(str, cycle))}. Remove one of these {edge}."
                loader.report(entities[key].file, message, entity=key.entity, rule="cycle")
                edges[key] = [source for source in edges[key] if source not in cycle]
            cyclic.update(cycle)


def _table_mistakes(entity: Entity) -> Iterator[str]:
    table = entity.table
    added = technical_columns(table, entity.ingestion)
    yield from table.mistakes(tuple(added))
    for check in table.checks:
        if check.expr:
            yield from find_expression_mistakes(
                f"checks.{check.name}", check.expr, entity, None if entity.external else row_mistake
            )
        elif check.aggregate:
            yield from find_expression_mistakes(
                f"checks.{check.name}", check.aggregate, entity, aggregate_mistake
            )
    for column in table.columns:
        if column.default is not None:
            yield from find_expression_mistakes(
                f"columns.{column.name}.default", column.default, entity
            )
        if column.name.lower() in added and column.name.lower() in (BATCH, *ARRIVAL):
            yield f'columns: Bronze keeps "{column.name}" for itself. Rename it, and put this name in "aliases".'


def _merge_key_mistakes(entity: Entity) -> Iterator[str]:
    for key in entity.output.merge_keys if entity.output and entity.table.columns else ():
        if not entity.table.column(key):
            yield f'merge_keys: "{key}" is not a column.{did_you_mean(key, column_names(entity))}'
