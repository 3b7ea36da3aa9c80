"""Owner, tags, masks and grants in Unity Catalog, as differences. Open-source Spark has none of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.layout import Layout
from dkops_assets.tables.sql import literal
from dkops_assets.tables.steps import Step


@dataclass(frozen=True)
class Access:
    """What the catalog holds. Names of columns, functions and principals are in lower case."""

    owner: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    grants: frozenset[tuple[str, str]] = frozenset()  # privilege and principal


def read_access(engine: Engine, place: Place) -> Access:
    assert place.name
    catalog, schema, table = (part.lower() for part in place.name)

    def rows(view: str, columns: str, schema_column: str = "table_schema", also: str = "true") -> list[tuple[str, ...]]:
        where = f"{schema_column} = {literal(schema)} AND table_name = {literal(table)} AND {also}"
        found = engine.spark.sql(f"SELECT {columns} FROM {quote_name(catalog)}.information_schema.{view} WHERE {where}")
        return [tuple(row) for row in found.collect()]

    grants = rows(
        "table_privileges", "replace(privilege_type, '_', ' '), lower(grantee)", also="inherited_from = 'NONE'"
    )
    return Access(
        next((owner for (owner,) in rows("tables", "lower(table_owner)")), ""),
        {name: value for name, value in rows("table_tags", "tag_name, tag_value", "schema_name")},
        {name: mask for name, mask in rows("column_masks", "lower(column_name), lower(mask_name)")},
        frozenset((privilege, principal) for privilege, principal in grants),
    )


def access_steps(layout: Layout, held: Access) -> Iterator[Step]:
    """Masks come before grants, so nobody reads an unmasked value; the owner last, as that ends our own rights."""
    table, name = layout.table, layout.place.sql
    shaped = {column.name for column in layout.shaped}
    for column in table.columns:
        current = held.masks.get(column.name.lower())
        alter = f"ALTER TABLE {name} ALTER COLUMN {quote_name(column.name)}"
        function = [part.strip("`") for part in (column.mask or "").split(".")]
        if column.mask and column.name in shaped and not f".{current}".endswith(f".{'.'.join(function).lower()}"):
            qualified = [*(layout.place.name or ())[: max(3 - len(function), 0)], *function]
            yield Step(f"mask {column.name}", f"{alter} SET MASK {'.'.join(map(quote_name, qualified))}")
        elif current and not column.mask:
            yield Step(f"unmask {column.name}", f"{alter} DROP MASK")
    tags = ({"classification": table.classification} if table.classification else {}) | table.tags
    if changed := {key: value for key, value in tags.items() if held.tags.get(key) != value}:
        pairs = ", ".join(f"{literal(key)} = {literal(value)}" for key, value in changed.items())
        yield Step(f"tag {', '.join(changed)}", f"ALTER TABLE {name} SET TAGS ({pairs})")
    for permission in table.permissions:
        action, principal = permission.action, permission.principal
        granted = (action.replace("_", " "), principal.lower()) in held.grants
        if permission.operation == "GRANT" and not granted:
            yield Step(f"grant {action} to {principal}", f"GRANT {action} ON TABLE {name} TO {quote_name(principal)}")
        if permission.operation == "REVOKE" and granted:
            revoke = f"REVOKE {action} ON TABLE {name} FROM {quote_name(principal)}"
            yield Step(f"revoke {action} from {principal}", revoke)
    if (owner := table.owner.removeprefix("team:")) and owner.lower() != held.owner:
        yield Step(f"give the table to {owner}", f"ALTER TABLE {name} SET OWNER TO {quote_name(owner)}")
