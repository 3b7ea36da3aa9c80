"""Which connectors a project uses."""

from dkops_assets.graph.project import Project
from dkops_assets.storage.options import Cloud, cloud_of


def formats(project: Project) -> set[str]:
    """Return the formats that Spark itself reads or writes. Landing's Avro files are read without it."""
    entities = project.graph.entities.values()
    sources = (e.kind.ingest.contract.source for e in entities if e.kind.ingest and not e.paused)
    return {source.format for source in sources if source.format != "avro"} | {
        entity.format for entity in entities
    }


def _paths(project: Project) -> list[str]:
    paths = [project.settings.path(name) for name in ("lake", "checkpoint", "ops")]
    for entity in project.graph.entities.values():
        places = [entity.place, *(source.place for source in entity.inputs)]
        paths += [place.location for place in places if place and place.location]
        if entity.kind.ingest and entity.kind.ingest.path and not entity.paused:
            paths.append(entity.kind.ingest.path)
    return paths


def clouds(project: Project) -> list[Cloud]:
    return sorted({cloud for path in _paths(project) if (cloud := cloud_of(path))})
