"""Spells a table's layout, what its contract asks of it, as Delta properties and pieces of SQL.

`steps.py` builds its statements from these, and the `deltalake` store creates tables with the same
properties.
"""

import hashlib
import json
import re

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import quote_literal, quote_names
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.snapshot import Snapshot, StoredColumn, sql_address

MAPPING = "delta.columnMapping.mode"
# Two properties of our own. They list the clustering columns and the properties that the contract
# asked for, so that we notice when one is removed from it.
CLUSTERING = "dkops.clustering"
MANAGED_PROPERTIES = "dkops.properties"
# Open-source Delta cannot add NOT NULL to an existing column, so we add a CHECK constraint. Delta
# stores that as a property whose key starts like this.
REQUIRED = "delta.constraints.dkops_required_"
# Delta takes a column name with one of these characters only with column mapping, under which the
# data files use generated names.
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")


def build_create_statement(layout: Layout) -> str:
    """Return the CREATE TABLE statement for a layout, with the columns whose types are known.

    Those are `layout.shaped`. A column that is declared as just STRUCT, say, is added later, when a
    write brings its fields.
    """
    place = layout.place
    table = layout.table
    columns = ", ".join(define_column(column, column.nullable) for column in layout.shaped)
    clauses = [f"CREATE TABLE {sql_address(place)} ({columns}) USING DELTA"]
    if layout.partitions:
        clauses.append(f"PARTITIONED BY ({quote_names(layout.partitions)})")
    if table.cluster_columns:
        clauses.append(f"CLUSTER BY ({quote_names(table.cluster_columns)})")
    if place.name and place.location:
        clauses.append(f"LOCATION {quote_literal(spark_path(place.location))}")
    if table.comment:
        clauses.append(f"COMMENT {quote_literal(table.comment)}")
    clauses.append(f"TBLPROPERTIES ({format_assignments(creation_properties(layout))})")
    return " ".join(clauses)


def creation_properties(layout: Layout) -> dict[str, str]:
    """Return the properties of a new table: our defaults, overridden by those of the contract.

    Column mapping is turned on if a column's name needs it.
    """
    mapping = {MAPPING: "name"} if needs_column_mapping(layout) else {}
    return mapping | layout.initial_properties | contract_properties(layout)


def contract_properties(layout: Layout) -> dict[str, str]:
    """Return the contract's properties, with our notes of their keys and of the clustering."""
    properties = dict(layout.properties)
    if layout.properties:
        properties[MANAGED_PROPERTIES] = json.dumps(sorted(layout.properties))
    if layout.table.cluster_columns:
        properties[CLUSTERING] = json.dumps(list(layout.table.cluster_columns))
    return properties


def needs_column_mapping(layout: Layout) -> bool:
    """Tell whether a column or a nested field has a name that Delta only takes with mapping."""
    return any(_has_odd_name(column.name, column.type) for column in layout.shaped)


def constraint_key(column_name: str) -> str:
    """Return the key of the property that holds our constraint against nulls in a column.

    The key is REQUIRED followed by a hash of the name, since a column's name may have characters
    that a constraint's cannot.
    """
    return REQUIRED + hashlib.sha256(column_name.lower().encode()).hexdigest()[:12]


def is_required(table: Snapshot, column: StoredColumn) -> bool:
    """Tell whether a stored column refuses nulls, by NOT NULL or by our constraint."""
    return not column.nullable or constraint_key(column.name) in table.properties


def define_column(column: StoredColumn, nullable: bool) -> str:
    """Return a column's definition in SQL. `nullable` overrides the column's own setting."""
    definition = f"{quote_name(column.name)} {column.type.sql}"
    if not nullable:
        definition += " NOT NULL"
    if column.comment:
        definition += f" COMMENT {quote_literal(column.comment)}"
    return definition


def format_assignments(values: dict[str, str]) -> str:
    """Return properties or tags as SQL, in the form `'key' = 'value', ...`."""
    return ", ".join(
        f"{quote_literal(key)} = {quote_literal(value)}" for key, value in values.items()
    )


def _has_odd_name(name: str, kind: Type) -> bool:
    """Tell whether a name, or that of a field inside its type, needs column mapping."""
    if _NEEDS_MAPPING.search(name):
        return True
    return any(_has_odd_name(field_name, field_type) for field_name, field_type in kind.fields)
