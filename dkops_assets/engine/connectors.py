"""Finds the formats and clouds that a project uses, which decide Spark's jars and settings."""

from dkops_assets.graph.model import Place
from dkops_assets.graph.project import Project
from dkops_assets.storage.options import Cloud, cloud_of


def find_spark_formats(project: Project) -> set[str]:
    """Return the formats that Spark itself reads or writes, such as "delta" and "kafka".

    The formats of the files that Bronze ingests do not count, as our own readers parse those.
    Neither does the source of a paused flow, which has `enabled: false`.
    """
    formats: set[str] = set()
    for entity in project.graph.entities.values():
        formats.add(entity.format)
        ingest = entity.kind.ingest
        if ingest and not entity.paused and not ingest.contract.source.file_format:
            formats.add(ingest.contract.source.format)
    return formats


def find_clouds(project: Project) -> list[Cloud]:
    """Return the clouds on whose object storage the project reads or writes, in order of name."""
    clouds = {cloud_of(path) for path in _list_paths(project)}
    return sorted(cloud for cloud in clouds if cloud)


def _list_paths(project: Project) -> list[str]:
    """Return the paths of the project's folders, tables, inputs and enabled feeds.

    The tables that it reads in other environments count too, and their feeds do not.
    """
    paths = [project.settings.path(name) for name in ("lake", "checkpoint", "ops")]
    places: list[Place | None] = [reference.place for reference in project.redirects.values()]
    for environment in filter(None, [project, project.production]):
        for entity in environment.graph.entities.values():
            places += [entity.place, *(source.place for source in entity.inputs)]
    paths += [place.location for place in places if place and place.location]
    for entity in project.graph.entities.values():
        ingest = entity.kind.ingest
        if ingest and ingest.path and not entity.paused:
            paths.append(ingest.path)
    return paths
