"""Where an entity's table and quarantine live."""

from pathlib import Path

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.settings import Settings, is_url, resolve_path
from dkops_assets.graph.model import Key, Place


def in_lake(settings: Settings, path: str) -> str:
    lake = settings.path("lake")
    return resolve_path(
        path if is_url(path) or path.startswith("/") else f"{lake}/{path}", settings.root
    )


def places(
    settings: Settings, key: Key, tier: str, path: str, table: TableKeys, file: Path
) -> tuple[Place, Place]:
    external = (
        resolve_path(table.location, file.parent)
        if table.type == "EXTERNAL" and table.location
        else None
    )
    location = external or in_lake(settings, path)
    quarantine = in_lake(settings, f"{key.domain}/_quarantine/{key.entity}")
    if not settings.uses_catalog:
        return Place(location), Place(quarantine)
    catalog = table.catalog or settings.placeholders.catalog(tier)
    schema = table.schema_name or key.domain.replace("-", "_")
    name = getattr(table, "name", None) or key.entity.removeprefix(f"{tier}_")
    names = (catalog, schema, name), (catalog, schema, f"{name}_quarantine")
    if settings.platform.manages_tables:
        return Place(external, names[0]), Place(None, names[1])
    return Place(location, names[0]), Place(quarantine, names[1])
