"""Finds the places at which an environment with `defer_to` would write over the other's data.

`graph/project.py` calls `check_separate_places` when it loads such an environment. The environment
that is deferred to is called *production* here. A shared folder or table is an error of the whole
project, so that no command starts, not even one that only removes rows. A shared export stops only
its consumer.
"""

import os
import posixpath
import re
from collections.abc import Iterator

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.flow import PATH_COLUMN
from dkops_assets.contracts.settings import Settings, is_url
from dkops_assets.graph.building.locations import SAME_SCHEME
from dkops_assets.graph.exports import resolve_export_path
from dkops_assets.graph.model import Entity, Graph

_WRITTEN_FOLDERS = ("lake", "checkpoint", "ops", "scratch")


def check_separate_places(
    loader: Loader, settings: Settings, graph: Graph, their_settings: Settings, their_graph: Graph
) -> None:
    """Report each folder, table and export of a deferring environment that production has too.

    Args:
        settings, graph: Those of the environment that defers.
        their_settings, their_graph: Those of production.
    """
    their_env = their_settings.env
    shared = f'"{settings.env}" defers to "{their_env}", and must write nothing there.'
    theirs = _TakenFolders(their_settings, their_graph)

    folder_mistakes = []
    for name, path in _list_written_folders(settings).items():
        rival = theirs.find_overlap(path)
        if rival:
            folder_mistakes.append(
                f"paths.{name}: {path} overlaps {rival}. {shared} Choose a folder of its own."
            )
    if folder_mistakes:
        # The other folders and the tables usually lie in the lake, and would repeat its mistake.
        loader.report_all(settings.file, folder_mistakes[:1], within=("environments", settings.env))
        return

    their_names = {_name_in_catalog(entity) for entity in _list_stored(their_graph)} - {None}
    for entity in _list_stored(graph):
        if not graph.is_managed_here(entity):
            continue
        location = entity.place.location
        rival = theirs.find_overlap(location) if location else None
        if rival:
            mistake = (
                f"location: {location} overlaps {rival}. {shared} "
                'Start it with a path that each environment sets, such as "{path.lake}".'
            )
            loader.report_all(entity.table_file, [mistake])
        elif _name_in_catalog(entity) in their_names:
            mistake = (
                f'catalog: {_name_in_catalog(entity)} is a table of "{their_env}" too. {shared} '
                'Write the catalog as "{catalog.NAME}", and give each environment its own '
                '"catalogs".'
            )
            loader.report_all(entity.table_file, [mistake])

    _check_exports(loader, graph, their_graph, theirs, shared)


class _TakenFolders:
    """The folders in which production keeps its tables and their state."""

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self.env = settings.env
        self._labels: dict[str, str] = {}
        for name, path in _list_written_folders(settings).items():
            self._labels.setdefault(_normalize(path), f'the {name} folder of "{self.env}"')
        for entity in _list_stored(graph):
            location = entity.place.location
            is_outside_lake = location and not location.startswith(f"{settings.path('lake')}/")
            if location and is_outside_lake:
                label = f'the table {entity.key} of "{self.env}"'
                self._labels.setdefault(_normalize(location), label)

    def find_overlap(self, path: str) -> str | None:
        """Return the label of a folder that is this path, holds it or lies in it, or else None."""
        ours = _normalize(path)
        for folder, label in self._labels.items():
            if f"{ours}/".startswith(f"{folder}/") or folder.startswith(f"{ours}/"):
                return label
        return None


def _check_exports(
    loader: Loader, graph: Graph, their_graph: Graph, theirs: _TakenFolders, shared: str
) -> None:
    """Report each export that could write one of production's files, or into its folders."""
    their_exports = {}
    for consumer in their_graph.consumers:
        for export in consumer.exports:
            label = f'an export of {consumer.key} in "{theirs.env}"'
            their_exports[_normalize(resolve_export_path(consumer, export))] = label

    for consumer in graph.consumers:
        loader.domain = consumer.key.domain
        for index, export in enumerate(consumer.exports):
            path = resolve_export_path(consumer, export)
            rival = theirs.find_overlap(path) or _find_same_export(_normalize(path), their_exports)
            if rival:
                mistake = (
                    f"path: {path} overlaps {rival}. {shared} "
                    'Start it with a path that each environment sets, such as "{path.site}".'
                )
                field = ("data_contract", "exports", index)
                loader.report_all(consumer.file, [mistake], consumer.name, field)
    loader.domain = None


def _find_same_export(path: str, their_exports: dict[str, str]) -> str | None:
    """Return the label of an export that could have a file in common with this path, or None."""
    segments = path.split("/")
    for their_path, label in their_exports.items():
        their_segments = their_path.split("/")
        if len(segments) != len(their_segments):
            continue
        if all(map(_could_be_same_name, segments, their_segments)):
            return label
    return None


def _could_be_same_name(first: str, second: str) -> bool:
    """Tell whether some values of their `{column.NAME}` make two file or folder names equal."""
    # Splitting gives the fixed texts, with the columns' names between them.
    first_texts = PATH_COLUMN.split(first)[::2]
    second_texts = PATH_COLUMN.split(second)[::2]
    if len(first_texts) == 1:
        return bool(re.fullmatch(".*".join(map(re.escape, second_texts)), first))
    if len(second_texts) == 1:
        return _could_be_same_name(second, first)
    shorter_start, longer_start = sorted((first_texts[0], second_texts[0]), key=len)
    shorter_end, longer_end = sorted((first_texts[-1], second_texts[-1]), key=len)
    return longer_start.startswith(shorter_start) and longer_end.endswith(shorter_end)


def _list_written_folders(settings: Settings) -> dict[str, str]:
    """Return those of an environment's `paths` that commands write to, by name."""
    paths = settings.placeholders.paths
    return {name: paths[name] for name in _WRITTEN_FOLDERS if name in paths}


def _list_stored(graph: Graph) -> Iterator[Entity]:
    return (entity for entity in graph.known.values() if not entity.is_view)


def _name_in_catalog(entity: Entity) -> str | None:
    """Return a table's full name in lower case, as catalogs compare it, or None if it has none."""
    if not entity.place.name:
        return None
    return ".".join(entity.place.name).lower()


def _normalize(path: str) -> str:
    """Return one spelling of a path or URL: links are followed, and `s3a:` becomes `s3:`."""
    if not is_url(path):
        return os.path.realpath(path)
    scheme, _, rest = path.partition(":")
    return f"{SAME_SCHEME.get(scheme, scheme)}://{posixpath.normpath(rest.lstrip('/'))}"
