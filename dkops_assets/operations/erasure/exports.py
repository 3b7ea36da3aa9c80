"""Brings exported files up to date after an erasure, and names those that may still hold the subject."""

from collections.abc import Callable, Collection, Iterator

from dkops_assets.contracts.settings import resolve_path
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.model import Consumer, Key
from dkops_assets.runner.export_run import publish
from dkops_assets.state.environments import other_environments
from dkops_assets.state.published_files import (
    Published,
    load_published,
    published_paths,
    read_published,
    stored_consumers,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import pin
from dkops_assets.validation.verdict import listed


def erase_from_exports(
    engine: Engine, affected: Collection[Key], failed: Collection[Key], note: Callable[[str], None]
) -> dict[Key, str]:
    """Export again what was made from the affected tables, all of which but the `failed` are already erased from.

    Returns an error for each consumer that has files which may hold rows from before the erasure.
    """
    errors: dict[Key, str] = {}
    current: set[str] = set()
    exporting = {
        consumer.node: consumer for consumer in engine.project.graph.consumers if consumer.exports
    }
    for node, consumer in exporting.items():
        try:
            with engine.errors(masked=True):
                files = _export_again(engine, consumer, affected, note)
            current |= files
            waiting_for = engine.project.graph.ancestry(consumer.upstream).intersection(failed)
            if files and waiting_for:
                raise StateError(f"They may hold the subject until {min(waiting_for)} is mended.")
        except DkopsError as error:
            errors[node] = f"its files were not brought up to date. {error}"

    for keeper, node, env, path in _records(engine):
        is_rewritten = env == engine.settings.env and node in exporting
        try:
            with engine.errors(masked=True):
                published = read_published(keeper, path)
                if not is_rewritten:
                    _require_no_old_files(engine, published, affected, current, env, path)
                if node not in exporting or _reads_any(exporting[node], published, affected):
                    _require_no_edited_files(engine, published, path)
        except DkopsError as error:
            errors.setdefault(node, str(error))
    return errors


def _export_again(
    engine: Engine, consumer: Consumer, affected: Collection[Key], note: Callable[[str], None]
) -> set[str]:
    """Return the paths of the consumer's files, once none is older than the erasure. Raises if one may be."""
    published = load_published(engine, consumer)
    has_files = bool(published.intended) or any(map(engine.storage.stat, published.files))
    if (
        has_files
        and _reads_any(consumer, published, affected)
        and _is_outdated(engine, published, affected)
    ):
        note(f"Exporting {consumer.key}.")
        if error := publish(engine, consumer, RunOptions.of_today()).error:
            raise StateError(error)
        published = load_published(engine, consumer)
    return set(published.files)


def _reads_any(consumer: Consumer, published: Published, affected: Collection[Key]) -> bool:
    """Whether the consumer reads an affected table today, or may have read one before its contract was edited."""
    if published.inputs is None:
        return True
    return any(key in consumer.upstream or str(key) in published.inputs for key in affected)


def _is_outdated(engine: Engine, published: Published, affected: Collection[Key]) -> bool:
    """Whether the files may hold rows that an affected table no longer has."""
    if published.inputs is None:
        return True
    tables = {str(key): entity for key, entity in engine.project.graph.known.items()}
    for name, token in published.inputs.items():
        entity = tables.get(name)
        if entity is None:
            if name.partition(".")[0] in engine.project.graph.domains:
                return True  # the table was renamed or removed, so nothing says what it held
        elif entity.key in affected:
            pinned = pin(engine, engine.project.reference_to(entity))
            if pinned is None or pinned.token != token:
                return True
    return False


def _records(engine: Engine) -> Iterator[tuple[Engine, Key, str, str]]:
    """Yield each record of files that were exported from this lake, with an engine that can read it."""
    others = other_environments(engine.project)
    sharing = {
        name
        for name, other in others.items()
        if other.settings.path("lake") == engine.settings.path("lake")
    }
    keepers = {engine.settings.path("checkpoint"): engine}
    for name in sorted(sharing):
        keepers.setdefault(others[name].settings.path("checkpoint"), Engine(others[name]))
    for keeper in keepers.values():
        for node in stored_consumers(keeper):
            for env, path in published_paths(keeper, node).items():
                if env in sharing or env not in others:
                    yield keeper, node, env, path


def _require_no_old_files(
    engine: Engine,
    published: Published,
    affected: Collection[Key],
    current: set[str],
    env: str,
    record: str,
) -> None:
    """Raise for the files of an export that we cannot run: it was removed, or is another environment's."""
    left = [path for path in published.files if path not in current and engine.storage.stat(path)]
    if not left or not _is_outdated(engine, published, affected):
        return
    if env in other_environments(engine.project):
        way_out = f'The environment "{env}" exported them. Run the consumer with --env {env}, or delete them.'
    else:
        way_out = "Their export was removed. Delete them, or put the export back."
    raise StateError(
        f"{listed(left)} may hold the subject. {record} lists all these files.\n{way_out}"
    )


def _require_no_edited_files(engine: Engine, published: Published, record: str) -> None:
    paths = [resolve_path(path, engine.settings.root) for path in published.abandoned]
    if left := [path for path in paths if engine.storage.stat(path)]:
        raise StateError(
            f'{listed(left)} may hold the subject. {record} lists all these files, as "abandoned".\n'
            "They are no longer exported, and were left because someone had edited them. Delete them."
        )
