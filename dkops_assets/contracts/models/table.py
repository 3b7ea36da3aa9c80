"""The table contract, which declares a table's columns, metadata and checks."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dkops_assets.contracts.models.base import Duration, Model, Name, Names, Segment, Text, Upper
from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.subjects import find_subject_mistake
from dkops_assets.contracts.types.spark_types import TIME_KINDS, Type, parse_type
from dkops_assets.contracts.types.time_patterns import find_pattern_mistakes
from dkops_assets.errors import did_you_mean

MAX_COLUMNS = 2000
_MAX_POSITION = 16 * 2**20  # No record may have more characters.
# The microseconds in one unit of each `format` that counts from 1970.
EPOCH_MICROS = {
    "epoch_seconds": 10**6,
    "epoch_millis": 1000,
    "epoch_micros": 1,
    "epoch_days": 86_400 * 10**6,
}
# Keys that may stand at the top of a contract or, as in DKOps, among its `properties`.
_FLAGS = ("merge_schema", "change_data_feed")
_BUILT_IN_CHECKS = ("schema", "governance", "primary_key", "freshness")


def _validate_type(text: str) -> str:
    """Return a column's type as it is written, or raise ValueError if it cannot be parsed."""
    parse_type(text)
    return text


def _may_hold_times(data_type: Type) -> bool:
    """Tell whether a type has a date or timestamp at any depth, or leaves its fields undeclared.

    Only for such a type is a column's `format` checked as a date pattern.
    """
    if data_type.kind in TIME_KINDS or data_type.is_bare:
        return True
    return any(_may_hold_times(field_type) for _, field_type in data_type.fields)


TypeText = Annotated[str, AfterValidator(_validate_type)]
Action = Literal[
    "SELECT", "MODIFY", "CREATE", "READ_METADATA", "ALL PRIVILEGES", "USAGE", "EXECUTE", "MANAGE"
]


class Column(Model):
    """One column of a table."""

    name: Name
    """The column's name in the table."""
    type: TypeText
    """The column's type: STRING, INTEGER, LONG, DOUBLE, FLOAT, BOOLEAN, DATE, TIMESTAMP, BINARY or
    any other type in Spark's DDL.
    """
    nullable: bool = True
    """Set it to false to make a row with a null in this column invalid."""
    comment: str = ""
    """A description, which is stored as the column's comment."""
    default: Text | None = None
    """A SQL expression that fills the column when the input does not have it."""
    mask: str | None = None
    """The name of a Unity Catalog function that masks the column. A masked column's values are also
    kept out of messages and previews.
    """
    aliases: Names = ()
    """Other names that the column has in source files."""
    format: Names = ()
    """How source files write the column's dates or times. Give Spark patterns such as `dd.MM.yyyy`,
    or `epoch_seconds`, `epoch_millis`, `epoch_micros` or `epoch_days`.
    """
    position: tuple[int, int] | None = None
    """Where the column is on a line of a `fixed_width` file: its first and last character, counted
    from 1.
    """
    renamed_from: Name | None = None
    """The name that the column had before in the stored table."""
    subject: Name | dict[Name, Name] | None = None
    """The kind of person whom the column identifies, such as `customer`, for `dkops erase`. For a
    STRUCT, also name the field, as in `{customer: id}`.
    """

    @property
    def subject_paths(self) -> dict[str, tuple[str, ...]]:
        """For each subject, the names of the fields that lead from the column to its identifier.

        `subject: customer` gives `{"customer": ()}`, as the column itself is the identifier.
        `subject: {customer: buyer.id}` gives `{"customer": ("buyer", "id")}`.
        """
        if not self.subject:
            return {}
        if isinstance(self.subject, str):
            return {self.subject: ()}
        return {subject: tuple(field.split(".")) for subject, field in self.subject.items()}

    @property
    def data_type(self) -> Type:
        """The column's `type`, parsed."""
        return parse_type(self.type)

    @property
    def name_in_files(self) -> str:
        """The name to look for in source files, which for a declared column is `name`.

        Bronze's staging overrides this for a column that it added from a file under another name.
        """
        return self.name

    @property
    def other_names(self) -> tuple[str, ...]:
        """The further names under which a source may hold the column: aliases and its old name."""
        if self.renamed_from:
            return (*self.aliases, self.renamed_from)
        return self.aliases


class Permission(Model):
    """A privilege on a table that a principal must have, or must not have."""

    action: Annotated[Action, Upper]
    """The privilege to grant or revoke."""
    principal: Name
    """The user, group or service principal that the privilege is for."""
    operation: Annotated[Literal["GRANT", "REVOKE"], Upper] = "GRANT"
    """With `GRANT` the principal must have the privilege, and with `REVOKE` it must not."""


def _validate_former_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return a table's earlier names, and refuse one that cannot be the name of an entity."""
    for name in names:
        if "/" in name or "\\" in name or not all(name.split(".")):
            raise ValueError(
                f'"{name}" is no entity. Write it like bronze_orders or sales.bronze_orders.'
            )
    return names


class Clustering(Model):
    """A table's liquid clustering."""

    columns: Names = ()
    """The columns to cluster the table by, up to four."""


class TableKeys(Model):
    """The keys that a table contract and a flow's output share."""

    catalog: Name | None = None
    """The catalog that holds the table, usually written as `{catalog.<tier>}`."""
    schema_name: Name | None = Field(default=None, alias="schema")
    """The schema that holds the table in the catalog. The default is the domain's name."""
    columns: tuple[Column, ...] = Field(default=(), max_length=MAX_COLUMNS)
    """The table's columns, in the order in which they are stored."""
    type: Annotated[Literal["MANAGED", "EXTERNAL"], Upper] = "MANAGED"
    """With `EXTERNAL`, the table is stored at its `location`."""
    location: str = ""
    """The folder or URL at which an `EXTERNAL` table is stored."""
    renamed_from: Annotated[Names, AfterValidator(_validate_former_names)] = ()
    """The entity that the table was before, as `entity` or `domain.entity`, or a list of its
    earlier names. The next run moves that entity's data and state here.
    """
    comment: str = ""
    """A description, which is stored as the table's comment."""
    owner: str = ""
    """The email address or team that is responsible for the table."""
    partitions: Names = ()
    """The columns to partition the table by."""
    clustering: Clustering | None = None
    """The table's liquid clustering. Use it instead of `partitions`."""
    properties: dict[str, Text] = Field(default_factory=dict)
    """Delta's table properties. You may also write `merge_schema` and `change_data_feed` here."""
    merge_schema: bool = False
    """Adds columns to the table that arrive without being declared."""
    change_data_feed: bool = False
    """Turns on Delta's change data feed for the table."""
    permissions: tuple[Permission, ...] = ()
    """The privileges to grant and revoke. They are enforced on Databricks."""
    classification: Name | None = None
    """How sensitive the table is, as one of the policy's classes. By default, the table inherits
    the class of its inputs.
    """
    tags: dict[str, Text] = Field(default_factory=dict)
    """The tags that the table gets in Dagster and on Databricks."""
    primary_key: Names = ()
    """The columns whose values together must be unique in the table."""
    freshness: Duration | None = None
    """How long the data may go without a change before the table is late, such as `24h`."""
    checks: tuple[Check, ...] = ()
    """The conditions that each row, or the whole table, must meet."""

    def is_flag_set(self, name: Literal["merge_schema", "change_data_feed"]) -> bool:
        """Tell whether a switch is on. An entry in `properties` overrides the key of that name."""
        if name in self.properties:
            return self.properties[name].lower() == "true"
        return bool(getattr(self, name))

    @property
    def table_properties(self) -> dict[str, str]:
        """The `properties` that Delta stores: all but `merge_schema` and `change_data_feed`."""
        return {key: value for key, value in self.properties.items() if key not in _FLAGS}

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        return self.clustering.columns if self.clustering else ()

    @property
    def masked(self) -> frozenset[str]:
        """The lower-case names of the masked columns."""
        return frozenset(column.name.lower() for column in self.columns if column.mask)

    @property
    def row_checks(self) -> tuple[Check, ...]:
        """The checks that are a SQL condition on each row."""
        return tuple(check for check in self.checks if check.expr)

    @property
    def references(self) -> tuple[Check, ...]:
        """The checks that look up a row's values in a parent table."""
        return tuple(check for check in self.checks if check.references)

    @property
    def aggregates(self) -> tuple[Check, ...]:
        """The checks that are a SQL condition on the whole table."""
        return tuple(check for check in self.checks if check.aggregate)

    def column(self, name: str) -> Column | None:
        """Return the declared column with this name, in any case, or None."""
        name = name.lower()
        for column in self.columns:
            if column.name.lower() == name:
                return column
        return None

    def mistakes(self, added: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield a message for each contradiction between the table's keys.

        Args:
            added: The technical columns, which the table gets without declaring them.
        """
        yield from self._find_column_name_mistakes(added)
        for column in self.columns:
            yield from self._find_column_mistakes(column)
        if self.partitions and self.cluster_columns:
            yield "clustering: a table has partitions or clustering, not both. Remove one."
        if self.type == "EXTERNAL" and not self.location:
            yield "location: an EXTERNAL table needs one."
        for flag in _FLAGS:
            if self.properties.get(flag, "true").lower() not in ("true", "false"):
                yield f"properties.{flag}: must be true or false."
        for check in self.checks:
            yield from check.mistakes()
        check_names = [check.name for check in self.checks]
        for name, count in Counter([*check_names, *_BUILT_IN_CHECKS]).items():
            if count > 1:
                yield f'checks: the name "{name}" is taken. Choose another.'

    def _find_column_name_mistakes(self, added: tuple[str, ...]) -> Iterator[str]:
        """Yield a mistake for each column that is declared twice, or is used and does not exist."""
        declared_names = [column.name for column in self.columns]
        if not declared_names:
            return  # an output that is produced elsewhere need not declare its columns
        counts = Counter(map(str.lower, declared_names))
        for name, count in counts.items():
            if count > 1:
                yield f'columns: "{name}" is declared {count} times. Keep one.'
        existing_names = {*counts, *map(str.lower, added)}
        names_by_key = {
            "partitions": self.partitions,
            "clustering": self.cluster_columns,
            "primary_key": self.primary_key,
        }
        for key, names in names_by_key.items():
            for name in names:
                if name.lower() not in existing_names:
                    yield f'{key}: "{name}" is not a column.{did_you_mean(name, declared_names)}'

    def _find_column_mistakes(self, column: Column) -> Iterator[str]:
        """Yield the mistakes in one column's `format`, `position`, `subject` and `renamed_from`."""
        field = f"columns.{column.name}"
        for pattern in column.format:
            if pattern in EPOCH_MICROS:
                continue
            if pattern.lower().startswith(("epoch", "unix")):
                hint = did_you_mean(pattern, EPOCH_MICROS)
                yield f'{field}.format: "{pattern}" is unknown.{hint}'
            elif _may_hold_times(column.data_type):
                for pattern_mistake in find_pattern_mistakes(pattern):
                    yield f"{field}.format: {pattern_mistake}"
        if column.position:
            first, last = column.position
            if not 1 <= first <= last <= _MAX_POSITION:
                yield (
                    f"{field}.position: [{first}, {last}] is no place on a line. Give the first "
                    "and the last character, counted from 1, as in [6, 15]."
                )
        for subject, path in column.subject_paths.items():
            mistake = find_subject_mistake(column.data_type, subject, path)
            if mistake:
                yield f"{field}.subject: {mistake}"
        if column.renamed_from and self.column(column.renamed_from) not in (None, column):
            yield (
                f'columns: "{column.name}" is renamed from "{column.renamed_from}", '
                "which is still declared."
            )


class TableContract(TableKeys):
    """A table's columns, metadata and checks."""

    name: Segment
    """The table's name. The project calls the table `<tier>_<name>`."""
    columns: tuple[Column, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    """The table's columns, in the order in which they are stored."""
    format: Annotated[Literal["DELTA"], Upper] = "DELTA"
    """The storage format, which is always `DELTA`."""
