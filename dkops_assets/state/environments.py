"""Compares one environment of a project with the others, to tell whether they share data.

`owners.py` and the exports use this to keep one environment from changing another's tables and
files. Each environment is a `Project` of its own here: the same contracts, with other paths.
"""

from functools import lru_cache
from pathlib import PurePosixPath

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.settings import Settings
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project, inspect_project


def to_portable_path(settings: Settings, path: str) -> str:
    """Return a path in a form that stays the same when the project's folder is moved.

    Args:
        path: An absolute path or a URL. One that lies in the project is made relative to it.
    """
    pure_path = PurePosixPath(path)
    if pure_path.is_relative_to(settings.root):
        return str(pure_path.relative_to(settings.root))
    return path


@lru_cache(maxsize=4)
def other_environments(project: Project) -> dict[str, Project]:
    """Return the project as each of its other environments sees it, by the environment's name."""
    if not has_other_environments(project):
        return {}
    settings = project.settings
    names = [name for name in settings.project.environments if name != settings.env]
    return {name: inspect_project(settings.root, name) for name in names}


def has_other_environments(project: Project) -> bool:
    """Tell whether the project file lists another environment that could reach these tables.

    None of them is loaded to find that out.
    """
    return len(project.settings.project.environments) > 1 and not project.settings.is_scratch


def find_sharing_environments(project: Project, entity: Entity) -> list[Project]:
    """Return the other environments that reach the same table as this one does for an entity.

    An environment that lacks the entity counts if it has the same lake.
    """
    sharing = []
    for other in other_environments(project).values():
        # The same entity, with the paths that it has in the other environment.
        twin = other.graph.known.get(entity.key)
        if twin:
            is_shared = str(twin.place) == str(entity.place)
        else:
            is_shared = other.settings.path("lake") == project.settings.path("lake")
        if is_shared:
            sharing.append(other)
    return sharing


def builds_same_table(project: Project, other: Project, key: Key) -> bool:
    """Tell whether two environments build an entity's table in one place, from the same data.

    Equal `paths` are not enough, because `{env}` in a contract, or a catalog, can set them apart.
    """
    if fingerprint_paths(other) != fingerprint_paths(project):
        return False
    return _describe_lineage(other, key) == _describe_lineage(project, key)


def _describe_lineage(project: Project, key: Key) -> dict[Key, tuple[str, str]]:
    """Return the place, and a fingerprint of the sources, of a table and all tables upstream."""
    graph = project.graph
    keys = {key, *graph.ancestry([key])}
    entities = [graph.known[upstream] for upstream in keys if upstream in graph.known]
    return {
        entity.key: (str(entity.place), fingerprint_sources(project, entity)) for entity in entities
    }


def fingerprint_paths(project: Project) -> dict[str, str]:
    """Return a fingerprint of each of an environment's `paths`, which survives a moved project."""
    settings = project.settings
    return {
        name: fingerprint(to_portable_path(settings, path))
        for name, path in settings.placeholders.paths.items()
    }


def fingerprint_sources(project: Project, entity: Entity) -> str:
    """Return a fingerprint of where an entity's flow reads its data.

    The way in which it is computed for a Bronze table must not change, because states of format 2
    have stored such fingerprints, and `owners.py` compares them with today's.

    That is the path or Kafka topic of a Bronze table, and the inputs' places for any other.
    """
    settings = project.settings
    ingest = entity.kind.ingest
    if not ingest:
        return fingerprint(
            [to_portable_path(settings, str(source.place)) for source in entity.inputs]
        )
    kafka = ingest.contract.source.kafka
    topic = None
    if kafka:
        topic = (kafka.topic, kafka.bootstrap_servers)
    return fingerprint([to_portable_path(settings, ingest.path or ""), topic])
