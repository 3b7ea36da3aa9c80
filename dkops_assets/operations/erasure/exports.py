"""Brings exported files up to date after an erasure, and names those that may hold the subject.

`procedure.py` calls this once the tables are done. Each consumer has a *record* (`Published`) for
each environment. It lists the files, and the versions of the tables that they were made from. The
*affected* tables are those that hold the subject, and all that are downstream of them.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from dkops_assets.contracts.settings import resolve_path
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.model import Consumer, Key
from dkops_assets.runner.export_run import publish
from dkops_assets.state.environments import other_environments
from dkops_assets.state.published_files import (
    Published,
    find_published_records,
    load_published,
    read_published,
    stored_consumers,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import pin_table
from dkops_assets.validation.verdict import format_list


@dataclass(frozen=True)
class _RecordFile:
    """Where one record of exported files is stored.

    Attributes:
        engine: An engine of the environment whose checkpoint folder holds the record.
        consumer_key: The consumer that the files were exported for.
        environment: The name of the environment that exported them.
        path: The record's own path.
    """

    engine: Engine
    consumer_key: Key
    environment: str
    path: str


def erase_from_exports(
    engine: Engine, affected: Collection[Key], failed: Collection[Key], note: Callable[[str], None]
) -> dict[Key, str]:
    """Export again all that was made from the affected tables.

    Args:
        failed: The affected tables from which the subject could not be erased.
        note: Is called with a line of progress for each consumer that is exported.

    Returns:
        An error for each consumer with files that may hold rows from before the erasure.
    """
    graph = engine.project.graph
    errors: dict[Key, str] = {}
    current_paths: set[str] = set()
    consumers = {consumer.node: consumer for consumer in graph.consumers if consumer.exports}
    for key, consumer in consumers.items():
        try:
            with engine.errors(masked=True):
                paths = _export_again(engine, consumer, affected, note)
            current_paths |= paths
            failed_inputs = graph.ancestry(consumer.upstream).intersection(failed)
            if paths and failed_inputs:
                raise StateError(f"They may hold the subject until {min(failed_inputs)} is mended.")
        except DkopsError as error:
            errors[key] = f"its files were not brought up to date. {error}"

    for record in _find_records(engine):
        key = record.consumer_key
        is_exported_above = record.environment == engine.settings.env and key in consumers
        try:
            with engine.errors(masked=True):
                published = read_published(record.engine, record.path)
                if not is_exported_above:
                    _require_no_old_files(engine, published, affected, current_paths, record)
                if key not in consumers or _may_have_read(consumers[key], published, affected):
                    _require_no_edited_files(engine, published, record)
        except DkopsError as error:
            errors.setdefault(key, str(error))
    return errors


def _export_again(
    engine: Engine, consumer: Consumer, affected: Collection[Key], note: Callable[[str], None]
) -> set[str]:
    """Write a consumer's files again if they may be older than the erasure, and return their paths.

    Raises:
        StateError: The export failed.
    """
    published = load_published(engine, consumer)
    has_files = bool(published.intended) or any(map(engine.storage.stat, published.files))
    if (
        has_files
        and _may_have_read(consumer, published, affected)
        and _is_outdated(engine, published, affected)
    ):
        note(f"Exporting {consumer.key}.")
        error = publish(engine, consumer, RunOptions.of_today()).error
        if error:
            raise StateError(error)
        published = load_published(engine, consumer)
    return set(published.files)


def _may_have_read(consumer: Consumer, published: Published, affected: Collection[Key]) -> bool:
    """Tell whether a consumer reads an affected table, or may have under an earlier contract.

    `published.inputs` is None if the record does not say what the files were made from, as after an
    export that was killed. Any table may then have been read.
    """
    if published.inputs is None:
        return True
    return any(key in consumer.upstream or str(key) in published.inputs for key in affected)


def _is_outdated(engine: Engine, published: Published, affected: Collection[Key]) -> bool:
    """Tell whether published files may hold rows that an affected table no longer has.

    The record has a *token* for each input: a text that changes with the table's data. The files
    are outdated if an affected table's token differs now, or if the record has no tokens.
    """
    if published.inputs is None:
        return True
    entities = {str(key): entity for key, entity in engine.project.graph.known.items()}
    for name, exported_token in published.inputs.items():
        entity = entities.get(name)
        if entity is None:
            domain = name.partition(".")[0]
            if domain in engine.project.graph.domains:
                return True  # the table was renamed or removed, so nothing says what it held
        elif entity.key in affected:
            pinned = pin_table(engine, engine.project.reference_to(entity))
            if pinned is None or pinned.token != exported_token:
                return True
    return False


def _find_records(engine: Engine) -> Iterator[_RecordFile]:
    """Yield the record of every export from this lake, by any environment that shares it."""
    others = other_environments(engine.project)
    lake_sharers = {
        name
        for name, other in others.items()
        if other.settings.path("lake") == engine.settings.path("lake")
    }
    engines_by_checkpoint = {engine.settings.path("checkpoint"): engine}
    for name in sorted(lake_sharers):
        other = others[name]
        engines_by_checkpoint.setdefault(other.settings.path("checkpoint"), Engine(other))
    for keeper in engines_by_checkpoint.values():
        for consumer_key in stored_consumers(keeper):
            for environment, path in find_published_records(keeper, consumer_key).items():
                has_another_lake = environment in others and environment not in lake_sharers
                if not has_another_lake:
                    yield _RecordFile(keeper, consumer_key, environment, path)


def _require_no_old_files(
    engine: Engine,
    published: Published,
    affected: Collection[Key],
    current_paths: set[str],
    record: _RecordFile,
) -> None:
    """Raise StateError if outdated files remain of an export that cannot be run from here.

    Such an export has been removed from its contract, or is another environment's.

    Args:
        current_paths: The files that this erasure has brought up to date.
    """
    remaining = [
        path for path in published.files if path not in current_paths and engine.storage.stat(path)
    ]
    if not remaining or not _is_outdated(engine, published, affected):
        return
    if record.environment in other_environments(engine.project):
        way_out = (
            f'The environment "{record.environment}" exported them. '
            f"Run the consumer with --env {record.environment}, or delete them."
        )
    else:
        way_out = "Their export was removed. Delete them, or put the export back."
    raise StateError(
        f"{format_list(remaining)} may hold the subject. {record.path} lists all these files.\n"
        f"{way_out}"
    )


def _require_no_edited_files(engine: Engine, published: Published, record: _RecordFile) -> None:
    """Raise StateError if files remain that an export left behind because they had been edited."""
    paths = [resolve_path(path, engine.settings.root) for path in published.abandoned]
    remaining = [path for path in paths if engine.storage.stat(path)]
    if remaining:
        raise StateError(
            f"{format_list(remaining)} may hold the subject. "
            f'{record.path} lists all these files, as "abandoned".\n'
            "They are no longer exported, and were left because someone had edited them. "
            "Delete them."
        )
