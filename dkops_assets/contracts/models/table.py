"""The table contract: a table's columns, metadata and checks."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dkops_assets.contracts.models.base import Duration, Model, Name, Names, Segment, Text, Upper
from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.subjects import subject_mistake
from dkops_assets.contracts.types.spark_types import TIMES, Type, parse_type
from dkops_assets.contracts.types.time_patterns import pattern_mistakes
from dkops_assets.errors import did_you_mean

MAX_COLUMNS = 2000
EPOCH_MICROS = {
    "epoch_seconds": 10**6,
    "epoch_millis": 1000,
    "epoch_micros": 1,
    "epoch_days": 86_400 * 10**6,
}
_FLAGS = ("merge_schema", "change_data_feed")
_BUILT_IN_CHECKS = ("schema", "governance", "primary_key", "freshness")


def _checked_type(text: str) -> str:
    parse_type(text)
    return text


def _may_hold_times(kind: Type) -> bool:
    return (
        kind.kind in TIMES
        or kind.is_bare
        or any(_may_hold_times(inner) for _, inner in kind.fields)
    )


TypeText = Annotated[str, AfterValidator(_checked_type)]
Action = Literal[
    "SELECT", "MODIFY", "CREATE", "READ_METADATA", "ALL PRIVILEGES", "USAGE", "EXECUTE", "MANAGE"
]


class Column(Model):
    name: Name
    """The column's name in the table."""
    type: TypeText
    """STRING, INTEGER, LONG, DOUBLE, FLOAT, BOOLEAN, DATE, TIMESTAMP, BINARY or any Spark DDL type."""
    nullable: bool = True
    """With false, a null is invalid."""
    comment: str = ""
    """Stored as the column's comment."""
    default: Text | None = None
    """SQL that fills the column when the input lacks it."""
    mask: str | None = None
    """A Unity Catalog masking function. Its values are also kept out of messages and previews."""
    aliases: Names = ()
    """Other names of the column in source files."""
    format: Names = ()
    """Spark date patterns, such as `dd.MM.yyyy`, or `epoch_seconds`, `epoch_millis`, `epoch_micros`, `epoch_days`."""
    renamed_from: Name | None = None
    """The column's earlier name in the stored table."""
    subject: Name | dict[Name, Name] | None = None
    """Whom it identifies, for `dkops erase`, such as `customer`. For a STRUCT also the field: `{customer: id}`."""

    @property
    def subject_paths(self) -> dict[str, tuple[str, ...]]:
        """By subject, the fields that lead to its identifier."""
        if isinstance(self.subject, str):
            return {self.subject: ()}
        return {subject: tuple(field.split(".")) for subject, field in (self.subject or {}).items()}

    @property
    def data_type(self) -> Type:
        return parse_type(self.type)

    @property
    def name_in_files(self) -> str:
        return self.name

    @property
    def other_names(self) -> tuple[str, ...]:
        return (*self.aliases, *([self.renamed_from] if self.renamed_from else []))


class Permission(Model):
    action: Annotated[Action, Upper]
    """The privilege."""
    principal: Name
    """A user, group or service principal."""
    operation: Annotated[Literal["GRANT", "REVOKE"], Upper] = "GRANT"
    """Whether the principal must have the privilege, or must not."""


class Clustering(Model):
    columns: Names = ()
    """Up to four columns for liquid clustering."""


class TableKeys(Model):
    """The keys that a table contract and a flow's output share."""

    catalog: Name | None = None
    """The catalog, usually `{catalog.<tier>}`."""
    schema_name: Name | None = Field(default=None, alias="schema")
    """The schema in the catalog. Default: the domain."""
    columns: tuple[Column, ...] = Field(default=(), max_length=MAX_COLUMNS)
    """The columns, in their stored order."""
    type: Annotated[Literal["MANAGED", "EXTERNAL"], Upper] = "MANAGED"
    """An EXTERNAL table lives at its `location`."""
    location: str = ""
    """Where an EXTERNAL table lives."""
    comment: str = ""
    """Stored as the table's comment."""
    owner: str = ""
    """An email address or a team."""
    partitions: Names = ()
    """Partition columns."""
    clustering: Clustering | None = None
    """Liquid clustering, instead of partitions."""
    properties: dict[str, Text] = Field(default_factory=dict)
    """TBLPROPERTIES. `merge_schema` and `change_data_feed` may stand here too."""
    merge_schema: bool = False
    """Add undeclared columns to the table."""
    change_data_feed: bool = False
    """Record Delta's change data feed."""
    permissions: tuple[Permission, ...] = ()
    """Grants and revocations, enforced on Databricks."""
    classification: Name | None = None
    """One of the policy's classifications. Default: inherited from the inputs."""
    tags: dict[str, Text] = Field(default_factory=dict)
    """Tags in Dagster, and on Databricks."""
    primary_key: Names = ()
    """Columns whose values no two rows share."""
    freshness: Duration | None = None
    """How old the last change of data may be, such as `24h`."""
    checks: tuple[Check, ...] = ()
    """Conditions on each row, on the whole table, or against another table."""

    def flag(self, name: Literal["merge_schema", "change_data_feed"]) -> bool:
        return (
            self.properties[name].lower() == "true"
            if name in self.properties
            else bool(getattr(self, name))
        )

    @property
    def table_properties(self) -> dict[str, str]:
        return {key: value for key, value in self.properties.items() if key not in _FLAGS}

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        return self.clustering.columns if self.clustering else ()

    @property
    def masked(self) -> frozenset[str]:
        """Lower-case names of the masked columns."""
        return frozenset(column.name.lower() for column in self.columns if column.mask)

    @property
    def row_checks(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.expr)

    @property
    def references(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.references)

    @property
    def aggregates(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.aggregate)

    def column(self, name: str) -> Column | None:
        name = name.lower()
        for column in self.columns:
            if column.name.lower() == name:
                return column
        return None

    def mistakes(self, added: tuple[str, ...] = ()) -> Iterator[str]:
        """Contradictions between keys. `added` are the columns that the table gets without declaring them."""
        names = [column.name for column in self.columns]
        counts = Counter(map(str.lower, names))
        for name, count in counts.items():
            if count > 1:
                yield f'columns: "{name}" is declared {count} times. Keep one.'
        known = {*counts, *map(str.lower, added)}
        lists = {
            "partitions": self.partitions,
            "clustering": self.cluster_columns,
            "primary_key": self.primary_key,
        }
        for key, listed in lists.items():
            for name in listed:
                if names and name.lower() not in known:
                    yield f'{key}: "{name}" is not a column.{did_you_mean(name, names)}'
        for column in self.columns:
            for format in column.format:
                if format.lower().startswith(("epoch", "unix")) and format not in EPOCH_MICROS:
                    yield f'columns.{column.name}.format: "{format}" is unknown.{did_you_mean(format, EPOCH_MICROS)}'
                elif format not in EPOCH_MICROS and _may_hold_times(column.data_type):
                    yield from (
                        f"columns.{column.name}.format: {mistake}"
                        for mistake in pattern_mistakes(format)
                    )
            for subject, path in column.subject_paths.items() if column.subject else ():
                if mistake := subject_mistake(column.data_type, subject, path):
                    yield f"columns.{column.name}.subject: {mistake}"
            if column.renamed_from and self.column(column.renamed_from) not in (None, column):
                yield f'columns: "{column.name}" is renamed from "{column.renamed_from}", which is still declared.'
        if self.partitions and self.cluster_columns:
            yield "clustering: a table has partitions or clustering, not both. Remove one."
        if self.type == "EXTERNAL" and not self.location:
            yield "location: an EXTERNAL table needs one."
        for flag in _FLAGS:
            if self.properties.get(flag, "true").lower() not in ("true", "false"):
                yield f"properties.{flag}: must be true or false."
        for check in self.checks:
            yield from check.mistakes()
        for name, count in Counter(
            [*(check.name for check in self.checks), *_BUILT_IN_CHECKS]
        ).items():
            if count > 1:
                yield f'checks: the name "{name}" is taken. Choose another.'


class TableContract(TableKeys):
    name: Segment
    """The table's name. Its entity is `<tier>_<name>`."""
    columns: tuple[Column, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    """The columns, in their stored order."""
    format: Annotated[Literal["DELTA"], Upper] = "DELTA"
    """Always DELTA."""
