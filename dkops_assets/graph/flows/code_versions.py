"""Works out the *code version* of each table and of each consumer's exports, for Dagster's assets.

A code version covers a table's recipe and the code versions of its inputs, so an edit changes those
of all that is below it. Unlike recipes, code versions are not stored in the lake, and decide no
rebuild.
"""

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project


def compute_code_versions(project: Project) -> dict[Key, str]:
    """Return the code version of each flow that runs here, and of each consumer with exports.

    An external or paused table has none, and passes none on: no run carries an edit through it.
    """
    versions: dict[Key, str] = {}
    for key, entity in project.graph.entities.items():
        if not entity.external:
            upstream = _list_input_versions(entity, versions)
            versions[key] = fingerprint(build_recipe(project, entity), *upstream)
    for consumer in project.graph.consumers:
        if consumer.exports and not project.graph.domains[consumer.key.domain].external:
            upstream = _list_input_versions(consumer, versions)
            versions[consumer.node] = fingerprint(_describe_exports(project, consumer), *upstream)
    return versions


def _list_input_versions(reader: Entity | Consumer, versions: dict[Key, str]) -> list[str]:
    """Return the code versions of a reader's inputs, in an order that the contract's cannot change.

    On a cycle, which is an error, an input may have no version yet, and is left out.
    """
    origins = {source.origin for source in reader.dependencies}
    return sorted(versions[key] for key in origins if key in versions)


def _describe_exports(project: Project, consumer: Consumer) -> list[str]:
    """Return a fingerprint of each export's settings: all that decides its files but the data."""
    descriptions = []
    for export in consumer.exports:
        source = consumer.find_exported_input(export)
        columns = source.declared.columns if source and source.declared else None
        names = [column.name for column in columns or ()]
        timezone = project.settings.project.timezone
        descriptions.append(fingerprint(export.model_dump(exclude_defaults=True), names, timezone))
    return sorted(descriptions)
