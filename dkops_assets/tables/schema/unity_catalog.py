"""Owner, tags, masks and grants in Unity Catalog, as differences. Open-source Spark has none of them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import literal
from dkops_assets.graph.model import Place
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step

_ALL = "ALL PRIVILEGES"
_BEYOND_ALL = "MANAGE"  # neither granted nor revoked with ALL PRIVILEGES
_OUR_MASKS = "dkops.masks"  # a table property: by column, the function of each mask that we set
_NAME_PART = re.compile(r"`((?:[^`]|``)+)`|([^.]+)")


@dataclass(frozen=True)
class Access:
    """What the catalog holds. Names of columns, functions and principals are in lower case."""

    owner: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)  # by column: catalog.schema.function
    grants: frozenset[tuple[str, str]] = frozenset()  # privilege and principal
    our_masks: dict[str, str] = field(
        default_factory=dict
    )  # those that we set, which may have been replaced since


def read_access(engine: Engine, place: Place, properties: Mapping[str, str]) -> Access:
    assert place.name
    catalog, schema, table = (part.lower() for part in place.name)

    def rows(view: str) -> list[dict[str, str]]:
        source = f"{quote_name(catalog)}.information_schema.{view}"
        found = engine.spark.sql(
            f"SELECT * FROM {source} WHERE table_name = {literal(table)}"
        ).collect()
        return rows_in_schema((row.asDict() for row in found), schema)

    # information_schema hides other principals' grants from one who manages the table without owning it.
    grants = engine.spark.sql(f"SHOW GRANTS ON TABLE {place.sql}").collect()
    return Access(
        next((row["table_owner"].lower() for row in rows("tables")), ""),
        {row["tag_name"]: row["tag_value"] for row in rows("table_tags")},
        {row["column_name"].lower(): mask_of(row) for row in rows("column_masks")},
        direct_grants(tuple(row) for row in grants),
        json.loads(properties.get(_OUR_MASKS, "{}")),
    )


def rows_in_schema(rows: Iterable[Mapping[str, str]], schema: str) -> list[dict[str, str]]:
    """The views name the schema's column in two ways, and for `column_masks` both are in use."""
    lowered = ({key.lower(): value for key, value in row.items()} for row in rows)
    return [row for row in lowered if schema in (row.get("table_schema"), row.get("schema_name"))]


def mask_of(row: Mapping[str, str]) -> str:
    """The function's name comes whole or in three columns."""
    parts = (row.get("mask_catalog"), row.get("mask_schema"), *_name_parts(row["mask_name"]))
    return ".".join([part for part in parts if part][-3:]).lower()


def direct_grants(rows: Iterable[tuple[str, ...]]) -> frozenset[tuple[str, str]]:
    """SHOW GRANTS also lists what the table inherits from its schema and catalog."""
    return frozenset(
        (action.upper().replace("_", " "), principal.lower())
        for principal, action, granted_on, *_ in rows
        if granted_on.upper() == "TABLE"
    )


def access_steps(layout: Layout, held: Access) -> Iterator[Step]:
    """Masks come before grants, so nobody reads an unmasked value; the owner last, as that ends our own rights."""
    table, name = layout.table, layout.place.sql
    yield from _masks(layout, held)
    tags = ({"classification": table.classification} if table.classification else {}) | table.tags
    if changed := {key: value for key, value in tags.items() if held.tags.get(key) != value}:
        pairs = ", ".join(f"{literal(key)} = {literal(value)}" for key, value in changed.items())
        yield Step(f"tag {', '.join(changed)}", f"ALTER TABLE {name} SET TAGS ({pairs})")
    for principal in {
        entry.principal.lower(): entry.principal for entry in table.permissions
    }.values():
        yield from _privileges(
            layout, principal, {action for action, who in held.grants if who == principal.lower()}
        )
    if (owner := table.owner.removeprefix("team:")) and owner.lower() != held.owner:
        yield Step(
            f"give the table to {owner}", f"ALTER TABLE {name} SET OWNER TO {quote_name(owner)}"
        )


def _masks(layout: Layout, held: Access) -> Iterator[Step]:
    """Set the contract's masks. A mask is replaced or dropped only if the table's note says that we set it.

    The note is written last. After a crash before it, a new mask counts as someone else's, and so it stays.
    """
    shaped = {column.name for column in layout.shaped}
    ours = {}
    for column in layout.table.columns:
        name = column.name.lower()
        stored_name = name if name in held.masks else (column.renamed_from or name).lower()
        current = held.masks.get(stored_name)
        is_ours = current is not None and current == held.our_masks.get(stored_name)
        alter = f"ALTER TABLE {layout.place.sql} ALTER COLUMN {quote_name(column.name)}"
        if not column.mask:
            if is_ours:
                yield Step(f"unmask {column.name}", f"{alter} DROP MASK")
            continue
        given = _name_parts(column.mask)
        parts = [*(layout.place.name or ())[: max(3 - len(given), 0)], *given]
        function = ".".join(parts).lower()
        statement = f"{alter} SET MASK {'.'.join(map(quote_name, parts))}"
        if column.name not in shaped or (current == function and not is_ours):
            continue
        if current and not is_ours:
            refusal = f'It has the mask {current}, which dkops did not set. Write that as its "mask", or run: {statement}'
            yield Step(f"mask {column.name}", refusal=refusal)
            continue
        ours[name] = function
        if current != function:
            yield Step(f"mask {column.name}", statement)
    if ours != held.our_masks:
        note = f"{literal(_OUR_MASKS)} = {literal(json.dumps(ours, sort_keys=True))}"
        yield Step(
            "note which masks dkops sets",
            f"ALTER TABLE {layout.place.sql} SET TBLPROPERTIES ({note})",
        )


def _privileges(layout: Layout, principal: str, held: set[str]) -> Iterator[Step]:
    """Revocations come first, because revoking ALL PRIVILEGES also takes the single ones that it implies."""
    own = (
        entry for entry in layout.table.permissions if entry.principal.lower() == principal.lower()
    )
    operations = {
        entry.action.replace("_", " "): entry for entry in own
    }  # the last word on a privilege counts
    wanted = {action for action, entry in operations.items() if entry.operation == "GRANT"}
    on, who = f"ON TABLE {layout.place.sql}", quote_name(principal)
    if _ALL in operations and _ALL not in wanted and held - wanted - {_BEYOND_ALL}:
        yield Step(f"revoke {_ALL} from {principal}", f"REVOKE {_ALL} {on} FROM {who}")
        held = held & {_BEYOND_ALL}
    for action, entry in operations.items():
        if action in wanted:
            continue
        description = f"revoke {entry.action} from {principal}"
        if _ALL in held | wanted and action != _BEYOND_ALL:
            yield Step(
                description,
                refusal=f"{_ALL} would still give it. Revoke that too, and grant what may stay.",
            )
        elif action in held:
            yield Step(description, f"REVOKE {entry.action} {on} FROM {who}")
    for action, entry in operations.items():
        if action in wanted - held:
            yield Step(
                f"grant {entry.action} to {principal}", f"GRANT {entry.action} {on} TO {who}"
            )


def _name_parts(name: str) -> list[str]:
    return [quoted.replace("``", "`") or plain for quoted, plain in _NAME_PART.findall(name)]
