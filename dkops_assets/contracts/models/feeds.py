"""The nested keys of a Silver promotion's contract, which say how its events are read.

An event is one source row: an insert, update or delete of one key. `ingestion.py` holds the
contract that these models are part of.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dkops_assets.contracts.models.base import Model, Name, Names, Text


class Cdc(Model):
    """How a change feed says whether an event inserts, updates or deletes."""

    op_col: Name = "op_type"
    """The source column that holds each event's operation."""
    upsert: Names = ("I", "U")
    """The operations that insert or update a row. Case does not matter."""
    delete: Names = ("D",)
    """The operations that delete a row. Case does not matter."""
    truncate: Names = ()
    """The operations that delete every row that the same source sent with a lower watermark."""

    @property
    def operations(self) -> dict[str, tuple[str, ...]]:
        """The feed's codes for each kind of operation, by the words that messages use for it."""
        return {"an upsert": self.upsert, "a delete": self.delete, "a truncate": self.truncate}


class SilverSource(Model):
    """One of several tables that a promotion reads."""

    contract: Name
    """The path of the source's table contract, relative to this file."""
    select: dict[str, Text] = Field(default_factory=dict)
    """A SQL expression for each column that this source fills in its own way. It overrides the
    promotion's `select` for that column.
    """
    filter: str | None = None
    """A SQL condition that this source's rows must meet, besides the promotion's `filter`."""


def _wrap_single_value(value: Any) -> Any:
    """Return a single value as a list of one, since a user may write either."""
    if isinstance(value, list | tuple):
        return value
    return [value]


class KeepPrevious(Model):
    """Which columns keep their earlier value when an event leaves them out."""

    columns: Names = ()
    """The columns that an event may leave out. By default, these are all columns but the keys and
    watermarks.
    """
    when: Annotated[tuple[Text | None, ...], BeforeValidator(_wrap_single_value)] = Field(
        default=(None,), min_length=1
    )
    """The values that mean "this column is unchanged"."""

    @property
    def markers(self) -> tuple[str, ...]:
        """The values other than null that mean "unchanged"."""
        return tuple(value for value in self.when if value is not None)


def _expand_flag(value: Any) -> Any:
    """Read `keep_previous: true` as the default settings, and `false` as no `keep_previous`."""
    flag = str(value).lower()
    if flag == "true":
        return {}
    if flag == "false":
        return None
    return value


KeepPreviousOrFlag = Annotated[
    KeepPrevious | None,
    BeforeValidator(_expand_flag, json_schema_input_type=bool | KeepPrevious | None),
]


class TrackHistory(Model):
    """Which changes start a new version of a row under `scd2`. Give `columns` or `except`."""

    columns: Names = ()
    """Only a change in one of these columns starts a new version."""
    untracked: Names = Field(default=(), alias="except")
    """A change in any column but these starts a new version. Use it instead of `columns`."""

    def tracks(self, column: str) -> bool:
        """Tell whether a change in this column starts a new version."""
        if self.columns:
            return column.lower() in map(str.lower, self.columns)
        return column.lower() not in map(str.lower, self.untracked)
