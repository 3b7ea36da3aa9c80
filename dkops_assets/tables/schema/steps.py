"""The steps between a contract and its stored table, as data: `plan` prints them and `apply` performs them."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dkops_assets.contracts.platforms import OPEN_SPARK, Platform
from dkops_assets.contracts.types.spark_types import VOID, quote_name
from dkops_assets.engine.sql import literal, names, null_of
from dkops_assets.graph.commands import drop_command
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.other_readers import shut_out
from dkops_assets.tables.snapshot import Snapshot, StoredColumn, address
from dkops_assets.validation.casts import Caster, same_shape, widens

_CLUSTERING, _MANAGED, _MAPPING = "dkops.clustering", "dkops.properties", "delta.columnMapping.mode"
REQUIRED = (
    "delta.constraints.dkops_required_"  # open Delta cannot add NOT NULL to an existing column
)
CREATION = "create the table"
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")


@dataclass(frozen=True)
class Step:
    description: str
    sql: str | None = None
    rewrite: tuple[str, ...] = ()  # instead of SQL: the table is written again as these columns
    refusal: str | None = None  # the way forward, if the step would lose data
    shuts_out: str | None = None  # the readers that cannot open the table afterwards
    appended: tuple[
        StoredColumn, ...
    ] = ()  # the columns, if the SQL only adds some after the table's last


def table_steps(
    layout: Layout, stored: Snapshot | None, platform: Platform = OPEN_SPARK
) -> list[Step]:
    if stored is None:
        return _creation(layout)
    return list(_Comparison(layout, stored, platform).steps())


def plan_catalog_schema(layout: Layout) -> list[Step]:
    name = layout.place.name
    schema = ".".join(map(quote_name, name[:2])) if name else None
    return (
        [Step(f"make sure of the schema {schema}", f"CREATE SCHEMA IF NOT EXISTS {schema}")]
        if schema
        else []
    )


def plan_constraint_drops(
    layout: Layout, stored: Snapshot, keep: frozenset[str] = frozenset()
) -> Iterator[Step]:
    for key, condition in stored.properties.items():
        if key.startswith(REQUIRED) and key not in keep:
            drop = f"ALTER TABLE {address(layout.place)} DROP CONSTRAINT {key.rpartition('.')[2]}"
            yield Step(f"stop requiring {condition}", drop)


def creation_properties(layout: Layout) -> dict[str, str]:
    mapping = {_MAPPING: "name"} if _needs_mapping(layout) else {}
    return mapping | layout.initial_properties | _wanted_properties(layout)


def renames(layout: Layout, stored: Snapshot) -> dict[str, str]:
    """Return the new name of each stored column that the contract renames."""
    return {
        old.name: column.name
        for column in layout.table.columns
        if column.renamed_from
        and (old := stored.column(column.renamed_from))
        and not stored.column(column.name)
    }


def leftover_columns(layout: Layout, stored: Snapshot, written: Iterable[str] = ()) -> list[str]:
    """Return the stored columns that neither the contract nor a write of these columns has, under any name."""
    wanted = {
        name.lower()
        for name in (*written, *renames(layout, stored), *(c.name for c in layout.columns))
    }
    return [name for name in stored.types if name.lower() not in wanted]


def is_required(table: Snapshot, column: StoredColumn) -> bool:
    return not column.nullable or _constraint(column.name) in table.properties


def _creation(layout: Layout) -> list[Step]:
    place, table = layout.place, layout.table
    columns = ", ".join(_definition(column, column.nullable) for column in layout.shaped)
    if not columns:
        return []  # every column waits for its shape
    clauses = [
        f"CREATE TABLE {address(place)} ({columns}) USING DELTA",
        layout.partitions and f"PARTITIONED BY ({names(layout.partitions)})",
        table.cluster_columns and f"CLUSTER BY ({names(table.cluster_columns)})",
        place.name and place.location and f"LOCATION {literal(spark_path(place.location))}",
        table.comment and f"COMMENT {literal(table.comment)}",
        f"TBLPROPERTIES ({_assignments(creation_properties(layout))})",
    ]
    statement = " ".join(str(clause) for clause in clauses if clause)
    return [
        *plan_catalog_schema(layout),
        Step(CREATION, statement, shuts_out=shut_out(creation_properties(layout), layout.shaped)),
    ]


class _Comparison:
    def __init__(self, layout: Layout, stored: Snapshot, platform: Platform) -> None:
        self.layout, self.stored, self.platform = layout, stored, platform
        self.alter = f"ALTER TABLE {address(layout.place)}"
        self.renames = renames(layout, stored)
        self.held = {
            self.renames.get(column.name, column.name).lower(): column for column in stored.columns
        }
        self.required = {_constraint(c.name): c for c in layout.shaped if not c.nullable}

    def steps(self) -> Iterator[Step]:
        rewrites_names = self._renames_by_rewrite
        renamed = (
            [Step(f"rename {old} to {new}") for old, new in self.renames.items()]
            if rewrites_names
            else []
        )
        reshapes = [*renamed, *self._reshapes()]
        yield from plan_constraint_drops(
            self.layout, self.stored, frozenset(() if reshapes else self.required)
        )
        if not rewrites_names:
            yield from self._renames()
            yield from self._additions()
        if refused := [step for step in reshapes if step.refusal]:
            yield from refused
        elif reshapes:
            description = (
                f"write the table again to {'; '.join(step.description for step in reshapes)}"
            )
            yield Step(description, rewrite=tuple(self._rewritten_columns()))
        yield from self._nullability()
        yield from self._comments()
        yield from self._properties()

    @property
    def _has_mapping(self) -> bool:
        return self.stored.properties.get(_MAPPING, "none") != "none"

    @property
    def _renames_by_rewrite(self) -> bool:
        """On Databricks, reading a table to write it again could store masked values."""
        table = self.layout.table
        is_plain = not (self._has_mapping or _needs_mapping(self.layout) or table.cluster_columns)
        may_rewrite = self.layout.stays_plain and not (
            self.platform.enforces_access and table.masked
        )
        return (
            bool(self.renames)
            and is_plain
            and may_rewrite
            and _MAPPING not in self.layout.properties
        )

    def _renames(self) -> Iterator[Step]:
        if (self.renames or _needs_mapping(self.layout)) and not self._has_mapping:
            statement = f"{self.alter} SET TBLPROPERTIES ({_assignments({_MAPPING: 'name'})})"
            yield Step("turn on column mapping", statement, shuts_out=shut_out({_MAPPING: "name"}))
        for old, new in self.renames.items():
            yield Step(
                f"rename {old} to {new}",
                f"{self.alter} RENAME COLUMN {quote_name(old)} TO {quote_name(new)}",
            )

    def _lossy(self, description: str, way_forward: str) -> Step:
        return Step(description, refusal=way_forward if self.stored.row_count else None)

    def _reshapes(self) -> Iterator[Step]:
        wanted = {column.name.lower(): column for column in self.layout.columns}
        for name, held in self.held.items():
            if not (column := wanted.get(name)):
                if name in self.layout.dropped:
                    yield Step(f"drop the column {held.name}")
                elif not self._stays(held):
                    yield self._lossy(
                        f"drop the column {held.name}",
                        'Declare it again, name it in a column\'s "renamed_from", or keep it with "merge_schema". '
                        f"To lose its values, run {self._drop_command(held)}.",
                    )
            elif column.type == VOID or same_shape(held.type, column.type):
                continue
            elif not (column.type.is_bare and column.type.kind == held.type.kind):
                description = f"change {column.name} from {held.type} to {column.type}"
                way = f"Keep {held.type}, or declare a new column beside it."
                is_safe = widens(held.type, column.type) or not self._has_values(held)
                yield Step(description) if is_safe else self._lossy(description, way)
        partitions = [self.renames.get(name, name).lower() for name in self.stored.partitions]
        if partitions != [name.lower() for name in self.layout.partitions]:
            yield Step(f"partition by {', '.join(self.layout.partitions) or 'nothing'}")

    def _has_values(self, held: StoredColumn) -> bool:
        """A column has none yet if its first type did not fit what Bronze had rescued for it."""
        return bool(
            self.stored.query(
                f"SELECT 1 AS found FROM t WHERE {quote_name(held.name)} IS NOT NULL LIMIT 1"
            )
        )

    def _drop_command(self, held: StoredColumn) -> str:
        project = self.stored.engine.project
        entity = next(
            (
                entity
                for entity in project.graph.known.values()
                if entity.place == self.layout.place
            ),
            None,
        )
        return (
            drop_command(project, entity, held.name)
            if entity
            else f"`ALTER TABLE ... DROP COLUMN {held.name}`"
        )

    def _stays(self, held: StoredColumn) -> bool:
        """Columns that a flow once added stay when the flag that added them is turned off."""
        is_added = held.name.startswith(("_ingested", "_source", "_kafka", "_silver", "_raw"))
        return (
            self.layout.table.flag("merge_schema") or is_added
        ) and held.name.lower() not in self.layout.dropped

    def _rewritten_columns(self) -> Iterator[str]:
        shaped = {column.name.lower(): column for column in self.layout.shaped}
        for column in self.layout.columns:
            held, name = self.held.get(column.name.lower()), quote_name(column.name)
            old = quote_name(held.name) if held and self._renames_by_rewrite else name
            if column.name.lower() not in shaped:
                yield from (
                    [f"{old} AS {name}"]
                    if held and column.type.kind in (held.type.kind, "VOID")
                    else []
                )
            elif held and widens(held.type, column.type):
                yield f"{Caster().cast(old, held.type, column.type).value} AS {name}"
            else:
                yield f"{null_of(column.type)} AS {name}"
        declared = {column.name.lower() for column in self.layout.columns}
        yield from (
            quote_name(c.name)
            for name, c in self.held.items()
            if name not in declared and self._stays(c)
        )

    def _additions(self) -> Iterator[Step]:
        added, position = {}, "FIRST"
        for column in self.layout.columns:
            if column.name.lower() not in self.held:
                if column not in self.layout.shaped:
                    continue
                is_declared = self.layout.table.column(column.name)
                added[column.name] = (
                    f"{_definition(column, nullable=True)} {position if is_declared else ''}".strip()
                )
            position = f"AFTER {quote_name(column.name)}"
        if added:
            columns = tuple(column for column in self.layout.shaped if column.name in added)
            has_position = any(self.layout.table.column(name) for name in added)
            yield from self._features_for(columns)
            yield Step(
                f"add {', '.join(added)}",
                f"{self.alter} ADD COLUMNS ({', '.join(added.values())})",
                shuts_out=shut_out({}, columns),
                appended=() if has_position else columns,
            )

    def _features_for(self, added: tuple[StoredColumn, ...]) -> Iterator[Step]:
        """Delta refuses ADD COLUMNS with a table's first TIMESTAMP_NTZ until the table has that feature."""
        is_needed = any(column.type.contains("TIMESTAMP_NTZ") for column in added)
        is_in_use = any(column.type.contains("TIMESTAMP_NTZ") for column in self.stored.columns)
        if is_needed and not is_in_use:
            feature = _assignments({"delta.feature.timestampNtz": "supported"})
            yield Step("allow TIMESTAMP_NTZ", f"{self.alter} SET TBLPROPERTIES ({feature})")

    def _nullability(self) -> Iterator[Step]:
        for column in self.layout.shaped:
            held, name = self.held.get(column.name.lower()), quote_name(column.name)
            constraint = _constraint(column.name)
            if column.nullable and held and not held.nullable:
                yield Step(
                    f"allow nulls in {column.name}",
                    f"{self.alter} ALTER COLUMN {name} DROP NOT NULL",
                )
            elif (
                not column.nullable
                and (not held or held.nullable)
                and constraint not in self.stored.properties
            ):
                is_null = f"{quote_name(held.name)} IS NULL" if held else "true"
                nulls = self.stored.query(f"SELECT count(*) AS n FROM t WHERE {is_null}")[0]["n"]
                check = f"ADD CONSTRAINT {constraint.rpartition('.')[2]} CHECK ({name} IS NOT NULL)"
                yield Step(
                    f"require a value in {column.name}",
                    f"{self.alter} {f'ALTER COLUMN {name} SET NOT NULL' if self.platform.can_set_not_null else check}",
                    refusal=f"{nulls:,} stored rows have none. Leave it nullable."
                    if nulls
                    else None,
                )

    def _comments(self) -> Iterator[Step]:
        changed = [
            column
            for column in self.layout.table.columns
            if (held := self.held.get(column.name.lower())) and held.comment != column.comment
        ]
        if changed:
            clauses = ", ".join(
                f"{quote_name(column.name)} COMMENT {literal(column.comment)}" for column in changed
            )
            yield Step(
                f"comment {', '.join(c.name for c in changed)}",
                f"{self.alter} ALTER COLUMN {clauses}",
            )
        if self.stored.comment != (comment := self.layout.table.comment):
            yield Step(
                "comment the table",
                f"COMMENT ON TABLE {address(self.layout.place)} IS {literal(comment)}",
            )

    def _properties(self) -> Iterator[Step]:
        stored, wanted = self.stored.properties, _wanted_properties(self.layout)
        if stored.get(_CLUSTERING) != wanted.get(_CLUSTERING):
            columns = self.layout.table.cluster_columns
            clause = f"({names(columns)})" if columns else "NONE"
            yield Step(
                f"cluster by {', '.join(columns) or 'nothing'}", f"{self.alter} CLUSTER BY {clause}"
            )
        ours = (*json.loads(stored.get(_MANAGED, "[]")), _MANAGED, _CLUSTERING)
        if dropped := [
            key for key in ours if key in stored and key not in wanted and key != _MAPPING
        ]:
            listed = ", ".join(map(literal, dropped))
            yield Step(
                f"unset {', '.join(dropped)}", f"{self.alter} UNSET TBLPROPERTIES ({listed})"
            )
        # Delta moves protocol settings out of the properties, and corrects the case of its own keys.
        held = {key.lower(): value for key, value in stored.items()}
        absorbed = ("delta.minreaderversion", "delta.minwriterversion", "delta.feature.")
        is_new = stored.get(_MANAGED) != wanted.get(_MANAGED)
        changed = {
            key: value
            for key, value in wanted.items()
            if (is_new if key.lower().startswith(absorbed) else held.get(key.lower()) != value)
        }
        if changed:
            yield Step(
                f"set {', '.join(changed)}",
                f"{self.alter} SET TBLPROPERTIES ({_assignments(changed)})",
                shuts_out=shut_out(changed),
            )


def _wanted_properties(layout: Layout) -> dict[str, str]:
    """The contract's properties, and a note of which those are, so that one removed from it is unset."""
    notes = {_MANAGED: sorted(layout.properties), _CLUSTERING: list(layout.table.cluster_columns)}
    return layout.properties | {key: json.dumps(value) for key, value in notes.items() if value}


def _needs_mapping(layout: Layout) -> bool:
    def names_in(column: StoredColumn) -> Iterator[str]:
        yield column.name
        for name, kind in column.type.fields:
            yield from names_in(StoredColumn(name, kind))

    return any(_NEEDS_MAPPING.search(name) for column in layout.shaped for name in names_in(column))


def _constraint(column: str) -> str:
    return REQUIRED + hashlib.sha256(column.lower().encode()).hexdigest()[:12]


def _definition(column: StoredColumn, nullable: bool) -> str:
    comment = f" COMMENT {literal(column.comment)}" if column.comment else ""
    return f"{quote_name(column.name)} {column.type.sql}{'' if nullable else ' NOT NULL'}{comment}"


def _assignments(values: dict[str, str]) -> str:
    return ", ".join(f"{literal(key)} = {literal(value)}" for key, value in values.items())
