"""Mistakes that show only once contracts are put together."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from sqlglot import exp

from dkops_assets.contracts.documents import line_of
from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.checks.promotions import promotion_mistakes, promotion_warnings
from dkops_assets.graph.checks.references import reference_mistakes
from dkops_assets.graph.checks.slices import check_slices
from dkops_assets.graph.model import Entity, Ingest, Key, Promote, PythonFlow, SqlFlow
from dkops_assets.graph.sql.certain_errors import aggregate_mistake, query_mistakes, row_mistake
from dkops_assets.graph.sql.parser import BadSql, columns_in, parse_expression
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
        loader.report_all(entity.file, _flow_mistakes(entity, entities), entity.name)
        if isinstance(flow := entity.producer, SqlFlow) and flow.query and not entity.external:
            for message, line in query_mistakes(entity, flow.query, entities):
                loader.report(flow.file, message, line, entity.name)
        if entity.slice_by and not entity.external:
            check_slices(loader, entity, entities)
        if isinstance(entity.producer, Promote) and entity.table.flag("merge_schema"):
            _warn_of_merge_schema(loader, entity)
        loader.report_all(entity.file, _flow_warnings(entity), entity.name, severity="warning")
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
        environment.runtime == "databricks"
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
        severity: Severity = "error" if settings.on_databricks else "warning"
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


def _warn_of_merge_schema(loader: Loader, entity: Entity) -> None:
    field = (
        ("properties", "merge_schema")
        if "merge_schema" in entity.table.properties
        else ("merge_schema",)
    )
    message = (
        f"{'.'.join(field)}: adds no columns to {entity.name}, as a promotion writes only those that are declared. "
        "Declare the ones that you want, and remove the key."
    )
    loader.report(
        entity.table_file, message, line_of(entity.table_file, field), entity.name, "warning"
    )


def _table_mistakes(entity: Entity) -> Iterator[str]:
    table = entity.table
    added = technical_columns(table, entity.ingestion)
    yield from table.mistakes(tuple(added))
    for check in table.checks:
        if check.expr:
            yield from _sql_mistakes(
                f"checks.{check.name}", check.expr, entity, None if entity.external else row_mistake
            )
        elif check.aggregate:
            yield from _sql_mistakes(
                f"checks.{check.name}", check.aggregate, entity, aggregate_mistake
            )
    for column in table.columns:
        if column.default is not None:
            yield from _sql_mistakes(f"columns.{column.name}.default", column.default, entity)
        if column.name.lower() in added and column.name.lower() in (BATCH, *ARRIVAL):
            yield f'columns: Bronze keeps "{column.name}" for itself. Rename it, and put this name in "aliases".'


def _flow_mistakes(entity: Entity, entities: dict[Key, Entity]) -> Iterator[str]:
    producer = entity.producer
    if isinstance(producer, Promote) and entity.inputs:
        yield from promotion_mistakes(
            entity, producer.contract, [entities[source.key] for source in entity.inputs]
        )
    if isinstance(producer, Ingest) and producer.contract.filter:
        yield from _sql_mistakes(
            "filter", producer.contract.filter, None, None if entity.external else row_mistake
        )
    for name in producer.contract.source.path_columns if isinstance(producer, Ingest) else ():
        if not entity.table.column(name):
            hint = did_you_mean(name, [column.name for column in entity.table.columns])
            yield f'source.columns_from_path: the group "{name}" is not a column of {entity.name}.{hint}'
    for key in entity.output.merge_keys if entity.output and entity.table.columns else ():
        if not entity.table.column(key):
            yield f'merge_keys: "{key}" is not a column.{did_you_mean(key, column_names(entity))}'


def _flow_warnings(entity: Entity) -> Iterator[str]:
    if isinstance(entity.producer, Ingest):
        yield from entity.producer.contract.source.warnings()
    if isinstance(entity.producer, Promote):
        yield from promotion_warnings(entity, entity.producer.contract)
    if isinstance(entity.producer, PythonFlow) and not (
        entity.inputs or entity.schedule or entity.external
    ):
        yield (
            f"data_contract.inputs: {entity.name} has no input and no schedule, so once it is written it will never "
            'run again, unless its code changes. Give it a "schedule", or let a loader such as dlt write to Landing.'
        )


def _sql_mistakes(
    field: str,
    text: str,
    over: Entity | None,
    judge: Callable[[exp.Expr], str | None] | None = None,
) -> Iterator[str]:
    try:
        read = columns_in(expression := parse_expression(text))
    except BadSql as error:
        yield f"{field}: {error}"
        return
    if judge and (mistake := judge(expression)):
        yield f"{field}: {mistake}"
    if over and over.table.columns and not over.table.flag("merge_schema"):
        names = column_names(over)
        for name in sorted(read):
            if name.lower() not in map(str.lower, names):
                hint = (
                    f" Text needs quotes: \"'{name}'\"."
                    if field.endswith("default")
                    else did_you_mean(name, names)
                )
                yield f'{field}: "{name}" is not a column.{hint}'
