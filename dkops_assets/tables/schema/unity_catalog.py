"""Plans the steps that give a table its contract's owner, tags, masks and grants in Unity Catalog.

`migration.py` calls this on Databricks only, as open-source Spark has none of them. `read_access`
asks the catalog what it holds, and `plan_access_steps` compares that with the contract in a layout.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import quote_literal
from dkops_assets.graph.model import Place
from dkops_assets.tables.schema.definitions import format_assignments
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step

_ALL = "ALL PRIVILEGES"
_MANAGE = "MANAGE"  # The one privilege that is neither granted nor revoked with ALL PRIVILEGES.
_OUR_MASKS = "dkops.masks"  # A table property: the function of each mask that we set, by column.
# One part of a dotted name: in backticks, where a backtick is doubled, or else up to a dot.
_NAME_PART = re.compile(r"`((?:[^`]|``)+)`|([^.]+)")


@dataclass(frozen=True)
class Access:
    """What the catalog holds for a table. Columns, functions and principals are in lower case.

    Attributes:
        masks: The masking function of each column, as `catalog.schema.function`.
        grants: Pairs of a privilege and the principal who has it.
        our_masks: The masks that we set, which someone may have replaced since.
    """

    owner: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    grants: frozenset[tuple[str, str]] = frozenset()
    our_masks: dict[str, str] = field(default_factory=dict)


def read_access(engine: Engine, place: Place, properties: Mapping[str, str]) -> Access:
    """Ask Unity Catalog for a table's owner, tags, masks and grants.

    Args:
        properties: The table's properties, which note the masks that we set.
    """
    assert place.name
    catalog, schema, table = (part.lower() for part in place.name)

    def read_view(view: str) -> list[dict[str, str]]:
        """Return the rows about this table in one view of the information schema."""
        source = f"{quote_name(catalog)}.information_schema.{view}"
        query = f"SELECT * FROM {source} WHERE table_name = {quote_literal(table)}"
        return rows_in_schema((row.asDict() for row in engine.spark.sql(query).collect()), schema)

    # The information schema hides others' grants from one who manages a table without owning it.
    grants = engine.spark.sql(f"SHOW GRANTS ON TABLE {place.sql}").collect()
    return Access(
        owner=next((row["table_owner"].lower() for row in read_view("tables")), ""),
        tags={row["tag_name"]: row["tag_value"] for row in read_view("table_tags")},
        masks={
            row["column_name"].lower(): parse_mask_function(row)
            for row in read_view("column_masks")
        },
        grants=direct_grants(tuple(row) for row in grants),
        our_masks=json.loads(properties.get(_OUR_MASKS, "{}")),
    )


def rows_in_schema(rows: Iterable[Mapping[str, str]], schema: str) -> list[dict[str, str]]:
    """Return those rows of an information schema view that are about one schema, keys lowered.

    The views name the schema's column in two ways, and for `column_masks` both are in use.
    """
    matching = []
    for row in rows:
        lowered = {key.lower(): value for key, value in row.items()}
        if schema in (lowered.get("table_schema"), lowered.get("schema_name")):
            matching.append(lowered)
    return matching


def parse_mask_function(row: Mapping[str, str]) -> str:
    """Return `catalog.schema.function` from a row of `column_masks`, in lower case.

    The row has that name either whole in `mask_name`, or spread over three columns.
    """
    parts = (row.get("mask_catalog"), row.get("mask_schema"), *_split_name(row["mask_name"]))
    present_parts = [part for part in parts if part]
    return ".".join(present_parts[-3:]).lower()


def direct_grants(rows: Iterable[tuple[str, ...]]) -> frozenset[tuple[str, str]]:
    """Return the privilege and principal of each row of SHOW GRANTS that is on the table itself.

    The other rows are what the table inherits from its schema and catalog.
    """
    return frozenset(
        (action.upper().replace("_", " "), principal.lower())
        for principal, action, granted_on, *_ in rows
        if granted_on.upper() == "TABLE"
    )


def plan_access_steps(layout: Layout, held: Access) -> Iterator[Step]:
    """Yield the steps that give a table its contract's masks, tags, grants and owner.

    Masks come before grants, so that nobody reads an unmasked value. The owner comes last, because
    that ends our own rights.

    Args:
        held: What the catalog holds now.
    """
    table = layout.table
    alter = f"ALTER TABLE {layout.place.sql}"
    yield from _plan_masks(layout, held)

    tags = {}
    if table.classification:
        tags["classification"] = str(table.classification)
    tags |= table.tags
    changed = {key: value for key, value in tags.items() if held.tags.get(key) != value}
    if changed:
        yield Step(f"tag {', '.join(changed)}", f"{alter} SET TAGS ({format_assignments(changed)})")

    principals = {entry.principal.lower(): entry.principal for entry in table.permissions}
    for lower_name, principal in principals.items():
        privileges = {action for action, grantee in held.grants if grantee == lower_name}
        yield from _plan_privileges(layout, principal, privileges)

    owner = table.owner.removeprefix("team:")
    if owner and owner.lower() != held.owner:
        yield Step(f"give the table to {owner}", f"{alter} SET OWNER TO {quote_name(owner)}")


def _plan_masks(layout: Layout, held: Access) -> Iterator[Step]:
    """Yield the steps that set the contract's masks. Only a mask that we set is changed or dropped.

    A table property notes which masks those are, and is written last. After a crash before that, a
    new mask counts as someone else's, and so it stays.

    If someone else has set another mask on a column that the contract masks, the step is refused.
    """
    shaped_names = {column.name for column in layout.shaped}
    our_masks = {}
    for column in layout.table.columns:
        name = column.name.lower()
        stored_name = name
        if name not in held.masks and column.renamed_from:
            stored_name = column.renamed_from.lower()
        current = held.masks.get(stored_name)
        is_ours = current is not None and current == held.our_masks.get(stored_name)
        alter = f"ALTER TABLE {layout.place.sql} ALTER COLUMN {quote_name(column.name)}"
        if not column.mask:
            if is_ours:
                yield Step(f"unmask {column.name}", f"{alter} DROP MASK")
            continue
        parts = _qualify_function(column.mask, layout.place)
        function = ".".join(parts).lower()
        statement = f"{alter} SET MASK {'.'.join(map(quote_name, parts))}"
        if column.name not in shaped_names or (current == function and not is_ours):
            continue  # The column does not exist yet, or someone else has set this very mask.
        if current and not is_ours:
            refusal = (
                f"It has the mask {current}, which dkops did not set. "
                f'Write that as its "mask", or run: {statement}'
            )
            yield Step(f"mask {column.name}", refusal=refusal)
            continue
        our_masks[name] = function
        if current != function:
            yield Step(f"mask {column.name}", statement)
    if our_masks != held.our_masks:
        note = format_assignments({_OUR_MASKS: json.dumps(our_masks, sort_keys=True)})
        statement = f"ALTER TABLE {layout.place.sql} SET TBLPROPERTIES ({note})"
        yield Step("note which masks dkops sets", statement)


def _plan_privileges(layout: Layout, principal: str, held: set[str]) -> Iterator[Step]:
    """Yield the revocations and then the grants that give one principal the contract's privileges.

    Revocations come first, because revoking ALL PRIVILEGES also takes the single privileges.

    A privilege that the contract does not mention is left as it is, unless the contract revokes
    them all. Revoking a single one is refused while ALL PRIVILEGES would still give it.

    Args:
        held: The privileges that the principal has on the table now.
    """
    # Of several entries about one privilege, the last counts.
    entries = {
        entry.action.replace("_", " "): entry
        for entry in layout.table.permissions
        if entry.principal.lower() == principal.lower()
    }
    wanted = {action for action, entry in entries.items() if entry.operation == "GRANT"}
    on_table = f"ON TABLE {layout.place.sql}"
    grantee = quote_name(principal)
    revokes_all = _ALL in entries and _ALL not in wanted
    if revokes_all and held - wanted - {_MANAGE}:
        yield Step(f"revoke {_ALL} from {principal}", f"REVOKE {_ALL} {on_table} FROM {grantee}")
        held = held & {_MANAGE}
    for action, entry in entries.items():
        if action in wanted:
            continue
        description = f"revoke {entry.action} from {principal}"
        if _ALL in held | wanted and action != _MANAGE:
            refusal = f"{_ALL} would still give it. Revoke that too, and grant what may stay."
            yield Step(description, refusal=refusal)
        elif action in held:
            yield Step(description, f"REVOKE {entry.action} {on_table} FROM {grantee}")
    for action, entry in entries.items():
        if action in wanted - held:
            statement = f"GRANT {entry.action} {on_table} TO {grantee}"
            yield Step(f"grant {entry.action} to {principal}", statement)


def _qualify_function(function: str, place: Place) -> list[str]:
    """Return a function's catalog, schema and name, taking any that it omits from the table's.

    For the table `main.sales.orders`, "hide" gives `["main", "sales", "hide"]`.
    """
    parts = _split_name(function)
    omitted_count = max(3 - len(parts), 0)
    table_parts = place.name or ()
    return [*table_parts[:omitted_count], *parts]


def _split_name(name: str) -> list[str]:
    """Return the parts of a dotted SQL name, without their backticks."""
    return [quoted.replace("``", "`") or plain for quoted, plain in _NAME_PART.findall(name)]
