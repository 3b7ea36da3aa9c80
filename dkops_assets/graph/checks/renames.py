"""Says which entities a table's `renamed_from` names, and reports where it cannot be followed.

`graph/building/builder.py` calls `check_renames`. What depends on the stored tables, such as
whether both names have one, is judged in `state/moves/detection.py`.
"""

from collections.abc import Collection, Iterator

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.names import TIERS, find_domain_name
from dkops_assets.graph.model import Domain, Entity, Graph, Key


def list_former_keys(entity: Entity, domains: Collection[str]) -> list[Key]:
    """Return the keys in a table's `renamed_from`. A name without a domain gets the table's own.

    Args:
        domains: The names of the project's domains.
    """
    keys = []
    for written in entity.table.renamed_from:
        domain, _, name = written.rpartition(".")
        domain = domain or entity.key.domain
        keys.append(Key(find_domain_name(domain, domains) or domain, name))
    return list(dict.fromkeys(keys))


def list_claimants(graph: Graph, key: Key) -> list[Entity]:
    """Return the entities whose `renamed_from` names a key."""
    renamed = [entity for entity in graph.known.values() if entity.table.renamed_from]
    return [entity for entity in renamed if key in list_former_keys(entity, graph.domains)]


def check_renames(loader: Loader, entities: dict[Key, Entity], domains: dict[str, Domain]) -> None:
    """Report each `renamed_from` that would take data from a table in use, or that cannot work.

    Args:
        entities: All entities that a contract describes, those of disabled flows included.
    """
    claimants: dict[Key, list[Entity]] = {}
    for entity in entities.values():
        for key in list_former_keys(entity, domains):
            claimants.setdefault(key, []).append(entity)
    for key, rivals in claimants.items():
        for entity in rivals:
            if domains[entity.key.domain].external:
                continue
            loader.domain = entity.key.domain
            mistakes = list(_find_mistakes(entity, key, entities, domains))
            for rival in rivals:
                if rival is not entity:
                    mistakes.append(
                        f"renamed_from: {rival.key} is renamed from {key} too, and only one table "
                        "can take its data. Remove the key from the other."
                    )
            file = entity.table_file
            if entity.output and entity.output.renamed_from:
                file = entity.file
            loader.report_all(file, mistakes, entity.name)


def _find_mistakes(
    entity: Entity, former: Key, entities: dict[Key, Entity], domains: dict[str, Domain]
) -> Iterator[str]:
    """Yield the reason, if any, why an entity cannot continue the table of `former`."""
    former_tier = former.entity.partition("_")[0]
    if entity.is_view:
        yield "renamed_from: a view stores nothing. Remove the key, and `dkops drop` the old table."
    elif not entity.producer and not entity.paused:
        yield (
            "renamed_from: only a table that a flow of this project fills can be moved. "
            "Remove the key, and move the table yourself."
        )
    elif former == entity.key:
        yield f"renamed_from: {former.entity} is the table's own name. Write the name that it had."
    elif former in entities:
        yield (
            f"renamed_from: a contract still describes {former}, so it keeps its data. Remove that "
            "contract. To use the name again, first run the rename alone in every environment, "
            "and then remove this key."
        )
    elif former.domain in domains and domains[former.domain].external:
        yield (
            f"renamed_from: {former} is in an external domain, which this project only reads. "
            "Remove the key."
        )
    elif former_tier in TIERS and former_tier != entity.tier:
        yield (
            f"renamed_from: a {former_tier} table cannot become a {entity.tier} one. Remove the "
            f"key, so that {entity.name} is built anew, and then run `dkops drop {former.entity}`."
        )
    elif former_tier not in TIERS and entity.name.startswith(f"{entity.tier}_"):
        yield (
            "renamed_from: an entity's name starts with its tier. "
            f'Write "{entity.tier}_{former.entity}".'
        )
