"""A table contract's checks: on each row, on the whole table, or against another table."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator

from dkops_assets.contracts.models.base import Lower, Model, Name, Names

_REFERENCE = re.compile(r"(?:([^.()]+)\.)?([^.()]+)(?:\.([^.(),]+)|\(([^()]+)\))")


class Parent(NamedTuple):
    """What a check refers to."""

    domain: str | None
    entity: str
    columns: tuple[str, ...]


def _parent(text: str) -> Parent:
    if not (match := _REFERENCE.fullmatch(text)):
        raise ValueError(
            f'"{text}" must look like "silver_customers.id", "crm.gold_users.id" or "silver_items(a, b)".'
        )
    columns = tuple(name.strip().strip("`") for name in (match[3] or match[4]).split(","))
    return Parent(match[1] and match[1].strip(), match[2].strip(), columns)


def _checked_reference(text: str) -> str:
    _parent(text)
    return text


class Check(Model):
    name: Name
    """The asset check's name."""
    expr: Name | None = None
    """SQL that is true for a good row. A null result passes."""
    aggregate: Name | None = None
    """Instead: SQL that is true for a good table, such as `count(*) > 0`."""
    references: Annotated[Name, AfterValidator(_checked_reference)] | None = None
    """Instead: where the values of `columns` must exist, as `[domain.]entity.column` or `entity(a, b)`."""
    columns: Names = ()
    """The columns that refer."""
    on_failure: Annotated[Literal["warn", "quarantine", "fail"], Lower] = "warn"
    """What happens to a row that fails."""

    @property
    def parent(self) -> Parent:
        assert self.references
        return _parent(self.references)

    @property
    def condition(self) -> str:
        """What it asks, as a text that stays the same when the check is renamed."""
        return (
            self.expr or self.aggregate or f"{', '.join(self.columns)} references {self.references}"
        )

    @property
    def description(self) -> str:
        if self.references:
            return f"Each {', '.join(self.columns)} is in {self.references}."
        return f"{'Each row' if self.expr else 'The table'} meets `{self.condition}`."

    def mistakes(self) -> Iterator[str]:
        field = f"checks.{self.name}"
        if sum(map(bool, (self.expr, self.aggregate, self.references))) != 1:
            yield f'{field}: needs exactly one of "expr", "aggregate" and "references".'
        elif self.references and len(self.columns) != (wanted := len(self.parent.columns)):
            yield f'{field}: "references" names {wanted}, so "columns" must list {wanted} of this table\'s columns.'
        elif self.columns and not self.references:
            yield f'{field}: only a check with "references" takes "columns".'
        elif self.aggregate and self.on_failure == "quarantine":
            yield f'{field}: an aggregate has no row to set aside. Use "on_failure": "fail" or "warn".'
