"""Reports the mistakes in an output with `mode: view` and in its readers, for `dkops check`.

A *view* is a query that is evaluated by whatever reads it. No run sees its rows as a whole, so it
may promise nothing that only a write could enforce. And it has no files, versions or changes, so a
reader that needs those is refused.
"""

from collections.abc import Iterable, Iterator

from sqlglot import exp

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.model import Consumer, Entity, Graph, Input
from dkops_assets.graph.sql.parser import get_changing_function

# The table's keys that a view may set. Any other is refused, and so is one that is added later.
_VIEW_KEYS = {"columns", "comment", "owner", "classification", "tags"}
_CHECKING_KEYS = {"checks", "primary_key", "freshness"}
_STORE_IT = 'store it with "mode: overwrite"'
_NOT_STORED = f"only a stored table takes it. Remove it from the view, or {_STORE_IT}."
_NOT_CHECKED = (
    "a view is never written, so nothing would check this. Move it to a table that reads the "
    f"view, or {_STORE_IT}."
)


def check_views(loader: Loader, graph: Graph) -> None:
    """Report what a view declares and cannot keep, and each reader that cannot read a view."""
    for entity in graph.entities.values():
        loader.domain = entity.key.domain
        if entity.is_view:
            loader.report_all(entity.file, _find_output_mistakes(entity), entity.name)
            loader.report_all(entity.table_file, _find_table_mistakes(entity.table), entity.name)
        if not entity.external:
            mistakes = _find_foreign_views(graph, entity.dependencies)
            loader.report_all(entity.file, mistakes, entity.name)
        if not entity.paused:
            loader.report_all(entity.file, _find_reader_mistakes(graph, entity), entity.name)
            loader.report_all(entity.table_file, _find_check_mistakes(graph, entity), entity.name)
    for consumer in graph.consumers:
        loader.domain = consumer.key.domain
        loader.report_all(consumer.file, _find_consumer_mistakes(graph, consumer), consumer.name)
    loader.domain = None


def describe_foreign_view(view: Entity) -> str:
    """Return the error for reading a view of an external domain."""
    return (
        f"{view.key} is a view of another project, and its rows depend on that project's "
        f"variables, functions and time zone. Read its tables, or have its owner {_STORE_IT}."
    )


def _find_foreign_views(graph: Graph, sources: Iterable[Input]) -> Iterator[str]:
    """Yield a mistake for each input that is another project's view."""
    for key in dict.fromkeys(source.key for source in sources):
        view = graph.find_view(key)
        if view and graph.domains[key.domain].external:
            yield describe_foreign_view(view)


def _find_output_mistakes(view: Entity) -> Iterator[str]:
    """Yield a mistake for each key of a view's entry in `outputs` that needs a stored table."""
    output = view.output
    assert output
    if output.python:
        yield f'python: a view is one query. Write it as "sql", or {_STORE_IT}.'
    elif not output.sql:
        yield 'mode: a view needs its query in "sql".'
    for key in ("path", "name"):
        if getattr(output, key):
            yield f"{key}: {_NOT_STORED}"
    if view.schedule:
        yield "schedule: a view is never built. Put the schedule on the outputs that read it."


def _find_table_mistakes(table: TableKeys) -> Iterator[str]:
    """Yield a mistake for each promise, and each setting of storage, in a view's table keys."""
    keys = set(TableKeys.model_fields) - _VIEW_KEYS
    for key in table.model_dump(include=keys, exclude_defaults=True, by_alias=True):
        yield f"{key}: {_NOT_CHECKED if key in _CHECKING_KEYS else _NOT_STORED}"
    for column in table.columns:
        if not column.nullable:
            yield f"columns.{column.name}.nullable: {_NOT_CHECKED}"
        if column.default is not None:
            yield f"columns.{column.name}.default: a view has none. Compute it in the query."


def _find_reader_mistakes(graph: Graph, entity: Entity) -> Iterator[str]:
    """Yield a mistake for each view whose files, changes or unchanging rows an entity needs."""
    yield from _find_path_mistakes(graph, entity.inputs)
    for key in entity.source_tables:
        if graph.find_view(key):
            field = "source.path" if entity.kind.ingest else "location"
            yield f"{field}: leads to {key}, a view, which has no files. Correct the path."
    for source in entity.inputs:
        if not graph.find_view(source.key):
            continue
        name = source.key.entity
        if entity.kind.promotion:
            yield (
                f"source_contract: {name} is a view, and a promotion reads its source's changes. "
                f"Use a SQL flow, or {_STORE_IT}."
            )
        elif entity.find_slice_sql(source):
            yield (
                f"data_contract.inputs.{name}.slice: {name} is a view, which cannot tell in which "
                f"slices it changed. Read its tables instead, or {_STORE_IT}."
            )
        elif entity.slice_by and not entity.schedule:
            for cause in _describe_changing_views(graph, source):
                yield (
                    f"data_contract.inputs.{name}: {cause}, and a slice is built only when its "
                    f'rows change. Give {entity.name} a "schedule", or store the view.'
                )


def _find_check_mistakes(graph: Graph, entity: Entity) -> Iterator[str]:
    """Yield a mistake for each `references` check whose parent is a view that changes by itself."""
    for parent in entity.parents:
        assert parent.check
        for cause in _describe_changing_views(graph, parent):
            yield (
                f"checks.{parent.check.name}: {cause}, and rows are checked again only when data "
                f'changes. Refer to a table, or {_STORE_IT} and a "schedule".'
            )


def _find_consumer_mistakes(graph: Graph, consumer: Consumer) -> Iterator[str]:
    """Yield a mistake for each view that a consumer reads by path, or cannot keep exported."""
    yield from _find_path_mistakes(graph, consumer.inputs)
    for export in consumer.exports:
        source = consumer.find_exported_input(export)
        if not source:
            continue
        if not graph.domains[consumer.key.domain].external:
            yield from _find_foreign_views(graph, [source])
        for cause in _describe_changing_views(graph, source):
            yield (
                f"data_contract.exports: {cause}, and files are written again only when data "
                f'changes. Export a table, or {_STORE_IT} and a "schedule".'
            )


def _find_path_mistakes(graph: Graph, sources: Iterable[Input]) -> Iterator[str]:
    """Yield a mistake for each input whose `path` leads to where a view would be stored."""
    for source in sources:
        if source.lies_in and graph.find_view(source.lies_in):
            yield (
                f"data_contract.inputs.{source.key.entity}.path: leads to {source.lies_in}, a "
                "view, which has no files. Name the view as the input, without a path."
            )


def _describe_changing_views(graph: Graph, source: Input) -> Iterator[str]:
    """Yield a clause for each view behind an input that reads the clock or depends on chance."""
    for view in graph.list_views_behind([source]):
        query = view.kind.parsed_query
        for node in query.nodes if query else ():
            cause = get_changing_function(node)
            if isinstance(node, exp.TableSample):
                cause = "TABLESAMPLE"
            if cause:
                yield f"the view {view.name} changes by itself ({cause})"
                break
