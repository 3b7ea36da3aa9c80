"""Runs the checks that need more than one contract, once the graph's entities are all known.

`graph/building/builder.py` calls the public functions. They report what they find to the loader.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.checks.expressions import find_expression_mistakes
from dkops_assets.graph.checks.references import find_reference_mistakes
from dkops_assets.graph.checks.slices import check_slices
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.sql.certain_errors import find_aggregate_mistake, find_row_mistake
from dkops_assets.graph.technical_columns import ARRIVAL, BATCH, column_names, technical_columns

# What Unity Catalog demands of a tag's key.
_NOT_IN_TAGS = re.compile(r"[.,\-=/:]")
_MAX_TAG_LENGTH = 255


def check_entities(loader: Loader, entities: dict[Key, Entity], disabled: Collection[Key]) -> None:
    """Report the mistakes in each entity's table and flow, and tables that would share a place.

    Args:
        loader: Takes the findings.
        entities: All entities in use.
        disabled: Those of disabled flows. These write nothing, so only their tables are checked.
    """
    writer_by_address: dict[str, Entity] = {}
    for entity in entities.values():
        loader.domain = entity.key.domain
        loader.report_all(entity.table_file, _find_table_mistakes(entity), entity.name)
        _report_missing_columns(loader, entity)
        if entity.key in disabled:
            continue
        references = find_reference_mistakes(entity, entities)
        loader.report_all(entity.table_file, references, entity.name)
        loader.report_all(entity.file, _find_merge_key_mistakes(entity), entity.name)
        entity.kind.report_mistakes(loader, entity, entities)
        if entity.slice_by and not entity.external:
            check_slices(loader, entity, entities)
        warnings = entity.kind.find_warnings(entity)
        loader.report_all(entity.file, warnings, entity.name, severity="warning")
        if entity.producer:
            _claim_place(loader, entity, writer_by_address)


def _report_missing_columns(loader: Loader, entity: Entity) -> None:
    """Report a SQL or Python flow that declares no columns.

    The error stops only that flow and its readers. So the project loads, and `dkops sync` can work.
    """
    if entity.kind.code_file and not entity.table.columns:
        mistake = (
            f"columns: {entity.name} has none. Run `dkops sync {shlex.quote(str(entity.key))}`, "
            'declare them yourself, or name a table contract in "contract".'
        )
        loader.report_all(entity.file, [mistake], entity.name)


def _claim_place(loader: Loader, entity: Entity, writer_by_address: dict[str, Entity]) -> None:
    """Record an entity's location and catalog name as taken, or report that another has them.

    `writer_by_address` maps each location and catalog name to the first entity that has it. This
    function adds to it.
    """
    catalog_name = ".".join(entity.place.name or ()).lower()
    for address in (entity.place.location, catalog_name):
        if not address:
            continue
        first_writer = writer_by_address.setdefault(address, entity)
        if first_writer is not entity:
            message = (
                f"{entity.name} would be stored as {address}, like {first_writer.key}. "
                "Give each its own table."
            )
            loader.report(entity.file, message)


def check_tags(loader: Loader, settings: Settings, entities: Iterable[Entity]) -> None:
    """Report each tag whose key Unity Catalog refuses, if any environment uses Unity Catalog.

    That is an error in such an environment, and a warning in the project's other ones.
    """
    environments = settings.project.environments.values()
    if not any(environment.platform.enforces_access for environment in environments):
        return
    severity: Severity = "error" if settings.platform.enforces_access else "warning"
    for entity in entities:
        loader.domain = entity.key.domain
        mistakes = []
        for key in entity.table.tags:
            valid_key = _NOT_IN_TAGS.sub("_", key.strip())[:_MAX_TAG_LENGTH]
            if key != valid_key:
                mistakes.append(
                    f'tags: Unity Catalog refuses the key "{key}", which may have up to '
                    f"{_MAX_TAG_LENGTH} characters, none of . , - = / : "
                    f'and no space at either end. Write "{valid_key}".'
                )
        loader.report_all(entity.table_file, mistakes, entity.name, severity=severity)


def sort_inputs_first(
    loader: Loader, entities: dict[Key, Entity]
) -> tuple[dict[Key, Entity], frozenset[Key]]:
    """Sort the entities so that each comes after those that it depends on, and report any cycle.

    Returns:
        The sorted entities, and the keys of those that lie on a cycle.
    """
    edges = {}
    for key, entity in entities.items():
        edges[key] = [source.origin for source in entity.dependencies if source.origin in entities]
    cyclic: set[Key] = set()
    while True:
        try:
            order = list(TopologicalSorter(edges).static_order())
            return {key: entities[key] for key in order}, frozenset(cyclic)
        except CycleError as error:
            cycle: list[Key] = error.args[1]
            _report_cycle(loader, cycle, entities)
            cyclic.update(cycle)
            for key in cycle:  # cut the cycle's edges, and sort again
                edges[key] = [source for source in edges[key] if source not in cycle]


def _report_cycle(loader: Loader, cycle: list[Key], entities: dict[Key, Entity]) -> None:
    """Report a cycle once for each entity on it. The list ends with the key that it starts with."""
    edge_kinds = "inputs"
    for key in cycle:
        if any(parent.key in cycle and parent.key != key for parent in entities[key].parents):
            edge_kinds = "inputs or references"
    chain = " -> ".join(map(str, cycle))
    for key in cycle[1:]:
        loader.domain = key.domain
        message = f"{key.entity} depends on itself: {chain}. Remove one of these {edge_kinds}."
        loader.report(entities[key].file, message, entity=key.entity, rule="cycle")


def _find_table_mistakes(entity: Entity) -> Iterator[str]:
    """Yield the mistakes in an entity's table contract, and in its checks' and defaults' SQL."""
    table = entity.table
    added = technical_columns(table, entity.ingestion)
    yield from table.mistakes(tuple(added))
    for check in table.checks:
        field = f"checks.{check.name}"
        if check.expr:
            judge = None if entity.external else find_row_mistake
            yield from find_expression_mistakes(field, check.expr, entity, judge)
        elif check.aggregate:
            yield from find_expression_mistakes(
                field, check.aggregate, entity, find_aggregate_mistake
            )
    for column in table.columns:
        if column.default is not None:
            field = f"columns.{column.name}.default"
            yield from find_expression_mistakes(field, column.default, entity)
        # These are `_batch`, `_load`, `_file_id` and `_row`, which record how a row arrived.
        if column.name.lower() in added and column.name.lower() in (BATCH, *ARRIVAL):
            yield (
                f'columns: Bronze keeps "{column.name}" for itself. '
                'Rename it, and put this name in "aliases".'
            )


def _find_merge_key_mistakes(entity: Entity) -> Iterator[str]:
    """Yield a mistake for each of a flow output's `merge_keys` that is not a declared column."""
    if not entity.output or not entity.table.columns:
        return
    for key in entity.output.merge_keys:
        if not entity.table.column(key):
            yield f'merge_keys: "{key}" is not a column.{did_you_mean(key, column_names(entity))}'
