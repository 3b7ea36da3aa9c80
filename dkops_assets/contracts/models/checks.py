"""A table contract's checks: on each row, on the whole table, or against another table."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, PrivateAttr

from dkops_assets.contracts.models.base import Lower, Model, Name, Names

# `[domain.]entity.column`, or `[domain.]entity(column, column)`.
_REFERENCE = re.compile(r"(?:([^.()]+)\.)?([^.()]+)(?:\.([^.(),]+)|\(([^()]+)\))")


class Parent(NamedTuple):
    """The table and columns that a check refers to. Without a domain, it is in the check's own."""

    domain: str | None
    entity: str
    columns: tuple[str, ...]


def _parse_reference(text: str) -> Parent:
    """Parse a check's `references`, or raise ValueError."""
    match = _REFERENCE.fullmatch(text)
    if not match:
        raise ValueError(
            f'"{text}" must look like "silver_customers.id", "crm.gold_users.id" or '
            '"silver_items(a, b)".'
        )
    domain, entity, single_column, column_list = match.groups()
    if domain:
        domain = domain.strip()
    names = (single_column or column_list).split(",")
    return Parent(domain, entity.strip(), tuple(name.strip().strip("`") for name in names))


def _validate_reference(text: str) -> str:
    """Return a check's `references` as it is written, or raise ValueError if it is malformed."""
    _parse_reference(text)
    return text


class Check(Model):
    """A condition on a table. It has exactly one of `expr`, `aggregate` and `references`."""

    name: Name
    """The name under which the check's result is reported, also in Dagster."""
    expr: Name | None = None
    """A SQL condition that each row must meet. A row passes if the result is null."""
    aggregate: Name | None = None
    """A SQL condition that the whole table must meet, such as `count(*) > 0`."""
    references: Annotated[Name, AfterValidator(_validate_reference)] | None = None
    """The parent table and columns in which the values of `columns` must exist. Write it as
    `[domain.]entity.column`, or as `entity(a, b)` for several columns.
    """
    columns: Names = ()
    """The columns of this table whose values `references` looks up."""
    on_failure: Annotated[Literal["warn", "quarantine", "fail"], Lower] = "warn"
    """Whether a failure only warns, sends the row to quarantine, or stops the write."""
    _written_sql: str | None = PrivateAttr(default=None)

    def with_expanded_sql(self, sql: str) -> "Check":
        """Return the check with SQL whose functions and variables are expanded."""
        if sql == self.condition:
            return self
        check = self.model_copy(update={"expr" if self.expr else "aggregate": sql})
        check._written_sql = self.condition
        return check

    @property
    def written_condition(self) -> str:
        """The `condition` for people: with its functions and variables as the contract has them."""
        return self._written_sql or self.condition

    @property
    def parent(self) -> Parent:
        """The table and columns that `references` names. Only a check with that key has them."""
        assert self.references
        return _parse_reference(self.references)

    @property
    def condition(self) -> str:
        """The check's SQL or, for a reference, a text such as `id references silver_users.id`.

        A table's recipe identifies a check by this text, so renaming the check rebuilds nothing.
        """
        sql = self.expr or self.aggregate
        if sql:
            return sql
        return f"{', '.join(self.columns)} references {self.references}"

    @property
    def description(self) -> str:
        """A sentence that tells people what the check demands."""
        if self.references:
            return f"Each {', '.join(self.columns)} is in {self.references}."
        if self.expr:
            return f"Each row meets `{self.written_condition}`."
        return f"The table meets `{self.written_condition}`."

    def mistakes(self) -> Iterator[str]:
        """Yield a message for the first contradiction between the check's keys, if there is one."""
        field = f"checks.{self.name}"
        conditions = [text for text in (self.expr, self.aggregate, self.references) if text]
        if len(conditions) != 1:
            yield f'{field}: needs exactly one of "expr", "aggregate" and "references".'
        elif self.references and len(self.columns) != len(self.parent.columns):
            count = len(self.parent.columns)
            yield (
                f'{field}: "references" names {count}, '
                f'so "columns" must list {count} of this table\'s columns.'
            )
        elif self.columns and not self.references:
            yield f'{field}: only a check with "references" takes "columns".'
        elif self.aggregate and self.on_failure == "quarantine":
            yield (
                f"{field}: an aggregate has no row to set aside. "
                'Use "on_failure": "fail" or "warn".'
            )
