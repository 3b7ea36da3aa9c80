"""Decides where an entity's table and quarantine are stored, and their names in a catalog."""

from pathlib import Path

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.settings import Settings, is_url, resolve_path
from dkops_assets.graph.model import Key, Place


def resolve_lake_path(settings: Settings, path: str) -> str:
    """Return a path as an absolute path or URL. A relative path starts at the lake."""
    if not is_url(path) and not path.startswith("/"):
        path = f"{settings.path('lake')}/{path}"
    return resolve_path(path, settings.root)


def locate_table_and_quarantine(
    settings: Settings, key: Key, tier: str, path: str, table: TableKeys, file: Path
) -> tuple[Place, Place]:
    """Return the place of an entity's table, and that of its quarantine.

    Args:
        settings: They give the lake's path, and tell whether a catalog is used.
        key: The entity.
        tier: The entity's tier, which names the default catalog.
        path: The table's path in the lake. An EXTERNAL table is at its `location` instead.
        table: The table's contract.
        file: That contract's file, at which a relative `location` starts.
    """
    external_location = None
    if table.type == "EXTERNAL" and table.location:
        external_location = resolve_path(table.location, file.parent)
    location = external_location or resolve_lake_path(settings, path)
    quarantine_location = resolve_lake_path(settings, f"{key.domain}/_quarantine/{key.entity}")
    if not settings.uses_catalog:
        return Place(location), Place(quarantine_location)
    catalog = table.catalog or settings.placeholders.catalog(tier)
    schema = table.schema_name or key.domain.replace("-", "_")
    name = getattr(table, "name", None) or key.entity.removeprefix(f"{tier}_")
    table_name = (catalog, schema, name)
    quarantine_name = (catalog, schema, f"{name}_quarantine")
    if settings.platform.manages_tables:
        return Place(external_location, table_name), Place(None, quarantine_name)
    return Place(location, table_name), Place(quarantine_location, quarantine_name)
