"""The keys of a Silver promotion that describe its feed."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dkops_assets.contracts.models.base import Model, Name, Names, Text


class Cdc(Model):
    op_col: Name = "op_type"
    """The column that holds the operation."""
    upsert: Names = ("I", "U")
    """Operations that insert or update, in any case."""
    delete: Names = ("D",)
    """Operations that delete, in any case."""
    truncate: Names = ()
    """Operations that delete all that their source sent with a lower watermark."""

    @property
    def operations(self) -> dict[str, tuple[str, ...]]:
        return {"an upsert": self.upsert, "a delete": self.delete, "a truncate": self.truncate}


class SilverSource(Model):
    contract: Name
    """The table contract that is read, relative to this file."""
    select: dict[str, Text] = Field(default_factory=dict)
    """SQL for this source's columns. It wins over the promotion's."""
    filter: str | None = None
    """SQL that keeps a row of this source. The promotion's filter applies too."""


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class KeepPrevious(Model):
    columns: Names = ()
    """The columns that an event may leave out. Default: all but the keys and watermarks."""
    when: Annotated[tuple[Text | None, ...], BeforeValidator(_as_list)] = Field(
        default=(None,), min_length=1
    )
    """The values that mean "unchanged"."""

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(value for value in self.when if value is not None)


def _switched(value: Any) -> Any:
    return {"true": {}, "false": None}.get(str(value).lower(), value)


KeepPreviousOrFlag = Annotated[
    KeepPrevious | None,
    BeforeValidator(_switched, json_schema_input_type=bool | KeepPrevious | None),
]


class TrackHistory(Model):
    columns: Names = ()
    """Only a change of these opens a version."""
    untracked: Names = Field(default=(), alias="except")
    """Or: a change of these opens none."""

    def tracks(self, column: str) -> bool:
        listed = column.lower() in map(str.lower, self.columns or self.untracked)
        return listed == bool(self.columns)
