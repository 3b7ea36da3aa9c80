"""Works out the path and columns of a consumer's exports, and finds the mistakes in them.

An export is a file that a run writes from one of a consumer's inputs. `exports/` writes it.
"""

from collections.abc import Iterable, Iterator, Mapping

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.flow import Export
from dkops_assets.contracts.settings import resolve_path
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Consumer, Entity, Input, Key
from dkops_assets.graph.technical_columns import HISTORY, column_names, technical_columns


def resolve_export_path(consumer: Consumer, export: Export) -> str:
    """Return an export's absolute path, with any `{column.NAME}` still in it."""
    return resolve_path(export.path, consumer.file.parent)


def list_exported_columns(
    source: Input, entity: Entity | None, offered: Iterable[str]
) -> list[str]:
    """Return the columns that an export of a consumer's input holds.

    These are the columns that the input lists. If it lists none, they are all of the table's,
    without technical columns other than the validity columns of `scd2`.

    Args:
        source: The input that is exported.
        entity: The input's entity, if the project has it.
        offered: The names of the table's columns.
    """
    if source.declared and source.declared.columns:
        return [column.name for column in source.declared.columns]
    if not entity:
        return list(offered)
    left_out = set(technical_columns(entity.table, entity.ingestion)) - set(HISTORY)
    return [name for name in offered if name not in left_out]


def check_exports(
    loader: Loader, consumers: Iterable[Consumer], entities: Mapping[Key, Entity]
) -> None:
    """Report to the loader the mistakes in each export, and the paths that are already in use."""
    writer_by_path: dict[str, Consumer] = {}
    for consumer in consumers:
        loader.domain = consumer.key.domain
        for index, export in enumerate(consumer.exports):
            mistakes = list(_find_export_mistakes(consumer, export, entities))
            path = resolve_export_path(consumer, export)
            rival = writer_by_path.get(path.casefold())
            if rival:
                mistakes.append(f"path: an export of {rival.key} has it too. Give each its own.")
            table = _find_table_holding(path, entities)
            if table:
                mistakes.append(
                    f"path: lies in the table {table.key}, whose upkeep would delete it. "
                    "Choose another."
                )
            writer_by_path[path.casefold()] = consumer
            export_field = ("data_contract", "exports", index)
            loader.report_all(consumer.file, mistakes, consumer.name, export_field)


def _find_table_holding(path: str, entities: Mapping[Key, Entity]) -> Entity | None:
    """Return the entity in whose table's folder a path lies, if there is one."""
    for entity in entities.values():
        if path.startswith(f"{entity.place.location}/"):
            return entity
    return None


def _find_export_mistakes(
    consumer: Consumer, export: Export, entities: Mapping[Key, Entity]
) -> Iterator[str]:
    """Yield the mistakes in one export's path, its input and the columns that it uses."""
    if export.path.endswith(("/", "\\")):
        example = f"{export.path}all.{export.format}"
        yield f'path: names a folder. Name a file in it, such as "{example}".'
    source = consumer.find_exported_input(export)
    if not source:
        hint = did_you_mean(export.source, [other.key.entity for other in consumer.inputs])
        yield f'from: "{export.source}" is not one of the inputs.{hint}'
    elif source.origin in entities:
        yield from _find_column_mistakes(export, source, entities[source.origin])


def _find_column_mistakes(export: Export, source: Input, entity: Entity) -> Iterator[str]:
    """Yield a mistake for each column that an export uses, and that is masked or does not exist."""
    offered = column_names(entity)
    declares_all_columns = bool(entity.table.columns) and not entity.table.is_flag_set(
        "merge_schema"
    )
    columns_by_field = {
        "from": list_exported_columns(source, entity, offered),
        "path": export.path_columns,
        "order_by": export.order_by,
    }
    for field, names in columns_by_field.items():
        for name in names:
            if name.lower() in entity.table.masked:
                advice = "Use another."
                if field == "from":
                    advice = 'List the others in the input\'s "columns".'
                yield (
                    f'{field}: the column "{name}" of {entity.name} is masked, '
                    f"and a file has no masks. {advice}"
                )
            elif field == "from":
                continue  # governance reports an input's unknown columns
            elif declares_all_columns and name.lower() not in map(str.lower, offered):
                hint = did_you_mean(name, offered)
                yield f'{field}: "{name}" is not a column of {entity.name}.{hint}'
