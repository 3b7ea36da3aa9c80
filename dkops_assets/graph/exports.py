"""What a consumer's exports hold, and the mistakes in them."""

from collections.abc import Iterable, Iterator, Mapping

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.flow import Export
from dkops_assets.contracts.settings import resolve_path
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Consumer, Entity, Input, Key
from dkops_assets.graph.technical_columns import HISTORY, column_names, technical_columns


def path_of(consumer: Consumer, export: Export) -> str:
    """Absolute, and still with its `{column.NAME}`."""
    return resolve_path(export.path, consumer.file.parent)


def exported_columns(source: Input, entity: Entity | None, offered: Iterable[str]) -> list[str]:
    if source.declared and source.declared.columns:
        return [column.name for column in source.declared.columns]
    technical = (
        set(technical_columns(entity.table, entity.ingestion)) - set(HISTORY) if entity else set()
    )
    return [name for name in offered if name not in technical]


def check_exports(
    loader: Loader, consumers: Iterable[Consumer], entities: Mapping[Key, Entity]
) -> None:
    writers: dict[str, Consumer] = {}
    for consumer in consumers:
        loader.domain = consumer.key.domain
        for index, export in enumerate(consumer.exports):
            mistakes, path = list(_mistakes(consumer, export, entities)), path_of(consumer, export)
            if rival := writers.get(path.casefold()):
                mistakes.append(f"path: an export of {rival.key} has it too. Give each its own.")
            if holder := next(
                (e for e in entities.values() if path.startswith(f"{e.place.location}/")), None
            ):
                mistakes.append(
                    f"path: lies in the table {holder.key}, whose upkeep would delete it. Choose another."
                )
            writers[path.casefold()] = consumer
            loader.report_all(
                consumer.file, mistakes, consumer.name, ("data_contract", "exports", index)
            )


def _mistakes(consumer: Consumer, export: Export, entities: Mapping[Key, Entity]) -> Iterator[str]:
    if export.path.endswith(("/", "\\")):
        yield f'path: names a folder. Name a file in it, such as "{export.path}all.{export.format}".'
    if not (source := consumer.input_of(export)):
        hint = did_you_mean(export.source, [source.key.entity for source in consumer.inputs])
        yield f'from: "{export.source}" is not one of the inputs.{hint}'
        return
    if not (entity := entities.get(source.origin)):
        return
    offered = column_names(entity)
    is_closed = bool(entity.table.columns) and not entity.table.flag("merge_schema")
    used = {
        "from": exported_columns(source, entity, offered),
        "path": export.path_columns,
        "order_by": export.order_by,
    }
    for field, names in used.items():
        for name in names:
            if name.lower() in entity.table.masked:
                advice = (
                    'List the others in the input\'s "columns".'
                    if field == "from"
                    else "Use another."
                )
                yield f'{field}: the column "{name}" of {entity.name} is masked, and a file has no masks. {advice}'
            elif field != "from" and is_closed and name.lower() not in map(str.lower, offered):
                yield f'{field}: "{name}" is not a column of {entity.name}.{did_you_mean(name, offered)}'
