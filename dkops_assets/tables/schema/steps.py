"""Plans the steps from a stored table to its layout, which is what its contract asks of it.

Steps are data: `dkops plan` prints them, and `migration.py` performs them. Most are one ALTER TABLE
statement. A change that Delta cannot make in place, such as a new type or partitioning, needs a
*rewrite* of all rows. A step that would lose data carries a *refusal*, and is never performed.

A column is *shaped* once its full type is known. One that is declared as just STRUCT, say, is
*bare*, and is only created when a write brings its fields.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dkops_assets.contracts.platforms import OPEN_SPARK, Platform
from dkops_assets.contracts.types.spark_types import VOID, quote_name
from dkops_assets.engine.sql import null_of, quote_literal, quote_names
from dkops_assets.graph.commands import drop_command
from dkops_assets.tables.schema.definitions import (
    CLUSTERING,
    MANAGED_PROPERTIES,
    MAPPING,
    REQUIRED,
    build_create_statement,
    constraint_key,
    contract_properties,
    creation_properties,
    define_column,
    format_assignments,
    needs_column_mapping,
)
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.other_readers import describe_lost_readers
from dkops_assets.tables.snapshot import Snapshot, StoredColumn, sql_address
from dkops_assets.validation.casts import Caster, is_stored_alike, is_widening

CREATION = "create the table"  # The description of the step that does so.
# How the names of the optional columns start that we add to a table, such as `_ingested_at`.
_TECHNICAL_PREFIXES = ("_ingested", "_source", "_kafka", "_silver", "_raw")
# Delta moves these settings from a table's properties into its protocol.
_PROTOCOL_PREFIXES = ("delta.minreaderversion", "delta.minwriterversion", "delta.feature.")


@dataclass(frozen=True)
class Step:
    """One change of a table.

    Attributes:
        description: What the step does, worded to follow "The contract would".
        sql: The statement that performs the step.
        rewrite: Instead of `sql`, a SQL expression for each column of the rewritten table.
        refusal: If the step must not be performed, what the user can do instead.
        shuts_out: The tools that cannot open the table afterwards, and why.
        appended: The new columns, if `sql` does nothing but add some after the table's last.
    """

    description: str
    sql: str | None = None
    rewrite: tuple[str, ...] = ()
    refusal: str | None = None
    shuts_out: str | None = None
    appended: tuple[StoredColumn, ...] = ()


def plan_table_steps(
    layout: Layout, stored: Snapshot | None, platform: Platform = OPEN_SPARK
) -> list[Step]:
    """Return the steps that give a table its layout's columns, comments and properties, in order.

    Args:
        stored: The table, or None if it has yet to be created.
    """
    if stored is None:
        return _plan_creation(layout)
    return list(_MigrationPlanner(layout, stored, platform).plan_steps())


def plan_catalog_schema(layout: Layout) -> list[Step]:
    """Return the step that creates the table's schema in the catalog, if it has a catalog name."""
    if not layout.place.name:
        return []
    schema = ".".join(map(quote_name, layout.place.name[:2]))
    return [Step(f"make sure of the schema {schema}", f"CREATE SCHEMA IF NOT EXISTS {schema}")]


def plan_constraint_drops(
    layout: Layout, stored: Snapshot, keep: frozenset[str] = frozenset()
) -> Iterator[Step]:
    """Yield a step to drop each of our constraints against nulls, but those with keys in `keep`.

    Open-source Delta cannot add NOT NULL to an existing column, so we add a CHECK constraint, which
    Delta stores as a property whose key starts with REQUIRED.
    """
    for key, condition in stored.properties.items():
        if key.startswith(REQUIRED) and key not in keep:
            drop = (
                f"ALTER TABLE {sql_address(layout.place)} DROP CONSTRAINT {key.rpartition('.')[2]}"
            )
            yield Step(f"stop requiring {condition}", drop)


def find_renamed_columns(layout: Layout, stored: Snapshot) -> dict[str, str]:
    """Return the new name of each stored column that the contract renames, by its stored name."""
    new_names = {}
    for column in layout.table.columns:
        if not column.renamed_from or stored.column(column.name):
            continue
        old_column = stored.column(column.renamed_from)
        if old_column:
            new_names[old_column.name] = column.name
    return new_names


def find_leftover_columns(
    layout: Layout, stored: Snapshot, written: Iterable[str] = ()
) -> list[str]:
    """Return the stored columns that the contract neither declares nor renames.

    Args:
        written: The columns of a write, which do not count as left over either.
    """
    declared = [column.name for column in layout.columns]
    wanted = {name.lower() for name in (*written, *find_renamed_columns(layout, stored), *declared)}
    return [name for name in stored.types if name.lower() not in wanted]


def _plan_creation(layout: Layout) -> list[Step]:
    """Return the steps that create a table, or none while no column's full type is known."""
    if not layout.shaped:
        return []
    lost_readers = describe_lost_readers(creation_properties(layout), layout.shaped)
    creation = Step(CREATION, build_create_statement(layout), shuts_out=lost_readers)
    return [*plan_catalog_schema(layout), creation]


class _MigrationPlanner:
    """Compares an existing table with its layout, and plans a step for each difference."""

    def __init__(self, layout: Layout, stored: Snapshot, platform: Platform) -> None:
        self.layout = layout
        self.stored = stored
        self.platform = platform
        self.alter = f"ALTER TABLE {sql_address(layout.place)}"
        self.renames = find_renamed_columns(layout, stored)
        # Each stored column, by the lower-case name that it has after the renames.
        self.stored_columns = {
            self.renames.get(column.name, column.name).lower(): column for column in stored.columns
        }

    def plan_steps(self) -> Iterator[Step]:
        """Yield all steps in order. Every change that needs a rewrite shares a single step."""
        renames_by_rewrite = self._renames_by_rewrite
        rewrite_reasons = []
        if renames_by_rewrite:
            rewrite_reasons = [Step(f"rename {old} to {new}") for old, new in self.renames.items()]
        rewrite_reasons += self._find_rewrite_reasons()

        kept_constraints: frozenset[str] = frozenset()  # A rewrite needs all of them dropped.
        if not rewrite_reasons:
            required = [column for column in self.layout.shaped if not column.nullable]
            kept_constraints = frozenset(constraint_key(column.name) for column in required)
        yield from plan_constraint_drops(self.layout, self.stored, kept_constraints)
        if not renames_by_rewrite:
            yield from self._plan_renames()
            yield from self._plan_new_columns()
        refused = [reason for reason in rewrite_reasons if reason.refusal]
        if refused:
            yield from refused
        elif rewrite_reasons:
            purposes = "; ".join(reason.description for reason in rewrite_reasons)
            columns = tuple(self._build_rewritten_columns())
            yield Step(f"write the table again to {purposes}", rewrite=columns)
        yield from self._plan_nullability()
        yield from self._plan_comments()
        yield from self._plan_properties()

    @property
    def _has_mapping(self) -> bool:
        return self.stored.properties.get(MAPPING, "none") != "none"

    @property
    def _renames_by_rewrite(self) -> bool:
        """Whether columns are to be renamed by a rewrite, so that column mapping can stay off.

        Renaming in place needs column mapping, which shuts out readers such as Polars. So a Gold
        table (`stays_plain`) is rewritten instead, unless it has or needs mapping anyway, is
        clustered, or has masks on Databricks.
        """
        table = self.layout.table
        if not self.renames or not self.layout.stays_plain:
            return False
        if self.platform.enforces_access and table.masked:
            return False  # Reading the table to write it again could store masked values.
        if self._has_mapping or MAPPING in self.layout.properties:
            return False
        return not needs_column_mapping(self.layout) and not table.cluster_columns

    def _plan_renames(self) -> Iterator[Step]:
        """Yield the steps that rename columns in place, turning on column mapping if needed."""
        if (self.renames or needs_column_mapping(self.layout)) and not self._has_mapping:
            yield self._build_property_step("turn on column mapping", {MAPPING: "name"})
        for old, new in self.renames.items():
            statement = f"{self.alter} RENAME COLUMN {quote_name(old)} TO {quote_name(new)}"
            yield Step(f"rename {old} to {new}", statement)

    def _find_rewrite_reasons(self) -> Iterator[Step]:
        """Yield a step without SQL for each dropped or retyped column, and for new partitions.

        These steps only give reasons. `plan_steps` joins them into one rewrite, unless one of them
        carries a refusal.
        """
        wanted = {column.name.lower(): column for column in self.layout.columns}
        for name, stored_column in self.stored_columns.items():
            if name in wanted:
                reason = self._plan_type_change(stored_column, wanted[name])
            else:
                reason = self._plan_column_drop(stored_column, name)
            if reason:
                yield reason
        partitions = [self.renames.get(name, name).lower() for name in self.stored.partitions]
        if partitions != [name.lower() for name in self.layout.partitions]:
            yield Step(f"partition by {', '.join(self.layout.partitions) or 'nothing'}")

    def _plan_column_drop(self, stored_column: StoredColumn, lower_name: str) -> Step | None:
        """Return the step for a stored column that the layout lacks, or None if it may stay.

        `lower_name` is the column's name after any rename, in lower case. The step is refused
        unless a user has agreed to the drop (`layout.dropped`), or the table is empty.
        """
        description = f"drop the column {stored_column.name}"
        if lower_name in self.layout.dropped:
            return Step(description)
        if self._keeps_undeclared(stored_column):
            return None
        way_forward = (
            'Declare it again, name it in a column\'s "renamed_from", or keep it with '
            f'"merge_schema". To lose its values, run {self._format_drop_command(stored_column)}.'
        )
        return self._build_lossy_step(description, way_forward)

    def _plan_type_change(self, stored_column: StoredColumn, wanted: StoredColumn) -> Step | None:
        """Return the step that gives a stored column its declared type, or None if it has that.

        The result is also None if the declared type is unknown (VOID), or is bare and of the stored
        kind. The step is refused if the new type cannot hold every value of the old one, and the
        column has values.
        """
        if wanted.type == VOID or is_stored_alike(stored_column.type, wanted.type):
            return None
        if wanted.type.is_bare and wanted.type.kind == stored_column.type.kind:
            return None
        description = f"change {wanted.name} from {stored_column.type} to {wanted.type}"
        if is_widening(stored_column.type, wanted.type) or not self._has_values(stored_column):
            return Step(description)
        way_forward = f"Keep {stored_column.type}, or declare a new column beside it."
        return self._build_lossy_step(description, way_forward)

    def _build_lossy_step(self, description: str, way_forward: str) -> Step:
        """Return a step that would lose values, and so is refused unless the table is empty."""
        if not self.stored.row_count:
            return Step(description)
        return Step(description, refusal=way_forward)

    def _has_values(self, stored_column: StoredColumn) -> bool:
        """Tell whether any stored row has a value in a column. If none has, any new type is safe.

        A column is all null when, say, no delivered value fitted its first type, and Bronze kept
        the values aside as rescued data.
        """
        name = quote_name(stored_column.name)
        return bool(self.stored.query(f"SELECT 1 AS found FROM t WHERE {name} IS NOT NULL LIMIT 1"))

    def _format_drop_command(self, stored_column: StoredColumn) -> str:
        """Return the command with which a user can drop a column and its values on purpose."""
        project = self.stored.engine.project
        for entity in project.graph.known.values():
            if entity.place == self.layout.place:
                return drop_command(project, entity, stored_column.name)
        return f"`ALTER TABLE ... DROP COLUMN {stored_column.name}`"

    def _keeps_undeclared(self, stored_column: StoredColumn) -> bool:
        """Tell whether a stored column stays in the table although the layout lacks it.

        With `merge_schema` all do. So does a technical column whose option has been turned off.
        """
        if stored_column.name.lower() in self.layout.dropped:
            return False
        is_technical = stored_column.name.startswith(_TECHNICAL_PREFIXES)
        return self.layout.table.is_flag_set("merge_schema") or is_technical

    def _build_rewritten_columns(self) -> Iterator[str]:
        """Yield SQL for each column of a rewrite: the layout's, then undeclared ones that stay."""
        shaped_names = {column.name.lower() for column in self.layout.shaped}
        for column in self.layout.columns:
            stored_column = self.stored_columns.get(column.name.lower())
            name = quote_name(column.name)
            source = name
            if stored_column and self._renames_by_rewrite:
                source = quote_name(stored_column.name)
            if column.name.lower() not in shaped_names:
                # The contract does not give the full type, so a stored type of its kind stays.
                if stored_column and column.type.kind in (stored_column.type.kind, "VOID"):
                    yield f"{source} AS {name}"
            elif stored_column and is_widening(stored_column.type, column.type):
                yield f"{Caster().cast(source, stored_column.type, column.type).value} AS {name}"
            else:
                yield f"{null_of(column.type)} AS {name}"
        declared_names = {column.name.lower() for column in self.layout.columns}
        for lower_name, undeclared in self.stored_columns.items():
            if lower_name not in declared_names and self._keeps_undeclared(undeclared):
                yield quote_name(undeclared.name)

    def _plan_new_columns(self) -> Iterator[Step]:
        """Yield the steps that add the missing columns, as nullable.

        A column that the contract declares gets its position there. Any other goes last.

        If a new column must refuse nulls, `_plan_nullability` adds that afterwards.
        """
        definitions = {}
        position = "FIRST"
        for column in self.layout.columns:
            if column.name.lower() not in self.stored_columns:
                if column not in self.layout.shaped:
                    continue
                definitions[column.name] = define_column(column, nullable=True)
                if self.layout.table.column(column.name):
                    definitions[column.name] += f" {position}"
            position = f"AFTER {quote_name(column.name)}"
        if not definitions:
            return
        columns = tuple(column for column in self.layout.shaped if column.name in definitions)
        has_position = any(self.layout.table.column(name) for name in definitions)
        yield from self._plan_table_features(columns)
        yield Step(
            f"add {', '.join(definitions)}",
            f"{self.alter} ADD COLUMNS ({', '.join(definitions.values())})",
            shuts_out=describe_lost_readers({}, columns),
            appended=() if has_position else columns,
        )

    def _plan_table_features(self, new_columns: tuple[StoredColumn, ...]) -> Iterator[Step]:
        """Yield the step without which Delta refuses to add a table's first TIMESTAMP_NTZ."""
        is_needed = any(column.type.contains("TIMESTAMP_NTZ") for column in new_columns)
        is_in_use = any(column.type.contains("TIMESTAMP_NTZ") for column in self.stored.columns)
        if is_needed and not is_in_use:
            feature = {"delta.feature.timestampNtz": "supported"}
            yield self._build_property_step("allow TIMESTAMP_NTZ", feature)

    def _plan_nullability(self) -> Iterator[Step]:
        """Yield the steps that allow or forbid nulls in each column, as the layout says."""
        for column in self.layout.shaped:
            stored_column = self.stored_columns.get(column.name.lower())
            is_not_null = stored_column is not None and not stored_column.nullable
            has_constraint = constraint_key(column.name) in self.stored.properties
            if column.nullable and is_not_null:
                statement = f"{self.alter} ALTER COLUMN {quote_name(column.name)} DROP NOT NULL"
                yield Step(f"allow nulls in {column.name}", statement)
            elif not column.nullable and not is_not_null and not has_constraint:
                yield self._plan_required_value(column.name, stored_column)

    def _plan_required_value(self, name: str, stored_column: StoredColumn | None) -> Step:
        """Return the step that forbids nulls in a column. It is refused if stored rows have any.

        Args:
            stored_column: The column as it is stored, or None if an earlier step adds it.
        """
        is_null = "true"
        if stored_column:
            is_null = f"{quote_name(stored_column.name)} IS NULL"
        null_count = self.stored.query(f"SELECT count(*) AS n FROM t WHERE {is_null}")[0]["n"]
        refusal = None
        if null_count:
            refusal = f"{null_count:,} stored rows have none. Leave it nullable."
        if self.platform.can_set_not_null:
            change = f"ALTER COLUMN {quote_name(name)} SET NOT NULL"
        else:
            constraint = constraint_key(name).rpartition(".")[2]
            change = f"ADD CONSTRAINT {constraint} CHECK ({quote_name(name)} IS NOT NULL)"
        return Step(f"require a value in {name}", f"{self.alter} {change}", refusal=refusal)

    def _plan_comments(self) -> Iterator[Step]:
        """Yield the steps that update the comments of the columns and of the table."""
        changed = []
        for column in self.layout.table.columns:
            stored_column = self.stored_columns.get(column.name.lower())
            if stored_column and stored_column.comment != column.comment:
                changed.append(column)
        if changed:
            clauses = ", ".join(
                f"{quote_name(column.name)} COMMENT {quote_literal(column.comment)}"
                for column in changed
            )
            changed_names = ", ".join(column.name for column in changed)
            yield Step(f"comment {changed_names}", f"{self.alter} ALTER COLUMN {clauses}")
        comment = self.layout.table.comment
        if self.stored.comment != comment:
            statement = (
                f"COMMENT ON TABLE {sql_address(self.layout.place)} IS {quote_literal(comment)}"
            )
            yield Step("comment the table", statement)

    def _plan_properties(self) -> Iterator[Step]:
        """Yield the steps for clustering and properties. Only properties that we set are unset."""
        stored = self.stored.properties
        wanted = contract_properties(self.layout)
        if stored.get(CLUSTERING) != wanted.get(CLUSTERING):
            columns = self.layout.table.cluster_columns
            clause = f"({quote_names(columns)})" if columns else "NONE"
            description = f"cluster by {', '.join(columns) or 'nothing'}"
            yield Step(description, f"{self.alter} CLUSTER BY {clause}")
        # MANAGED_PROPERTIES lists the keys that the contract asked for last time. Column mapping is
        # never unset, as the data files depend on it.
        our_keys = [
            *json.loads(stored.get(MANAGED_PROPERTIES, "[]")),
            MANAGED_PROPERTIES,
            CLUSTERING,
        ]
        dropped = [
            key for key in our_keys if key in stored and key not in wanted and key != MAPPING
        ]
        if dropped:
            statement = (
                f"{self.alter} UNSET TBLPROPERTIES ({', '.join(map(quote_literal, dropped))})"
            )
            yield Step(f"unset {', '.join(dropped)}", statement)
        changed = _find_changed_properties(stored, wanted)
        if changed:
            yield self._build_property_step(f"set {', '.join(changed)}", changed)

    def _build_property_step(self, description: str, properties: dict[str, str]) -> Step:
        """Return a step that sets table properties, and names the tools that they shut out."""
        statement = f"{self.alter} SET TBLPROPERTIES ({format_assignments(properties)})"
        return Step(description, statement, shuts_out=describe_lost_readers(properties))


def _find_changed_properties(stored: dict[str, str], wanted: dict[str, str]) -> dict[str, str]:
    """Return those of the wanted properties that have to be set.

    Delta corrects the case of its own keys, so case is ignored. It does not keep protocol settings
    as properties, so those are set whenever the contract's list of properties has changed.
    """
    stored_by_lower_key = {key.lower(): value for key, value in stored.items()}
    has_other_keys = stored.get(MANAGED_PROPERTIES) != wanted.get(MANAGED_PROPERTIES)
    changed = {}
    for key, value in wanted.items():
        if key.lower().startswith(_PROTOCOL_PREFIXES):
            must_be_set = has_other_keys
        else:
            must_be_set = stored_by_lower_key.get(key.lower()) != value
        if must_be_set:
            changed[key] = value
    return changed
