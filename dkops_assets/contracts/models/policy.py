"""The governance policy, `governance.yaml`, which configures the rules in `governance/rules/`."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dkops_assets.contracts.models.base import Lower, Model, Name, Names
from dkops_assets.errors import did_you_mean

RuleName = Literal[
    "contract_declared",
    "entity_prefix",
    "path_pattern",
    "input_resolves",
    "inputs_declared",
    "columns_declared",
    "layer_order",
    "domain_boundary",
    "classification",
    "access",
    "gold_is_thin",
    "gold_is_read",
    "gold_columns_read",
    "mask_inherited",
    "caller_exists",
]


def _convert_false_to_off(value: object) -> object:
    """Read a rule's level `false` as `off`, since YAML 1.1 tools rewrite a bare `off` that way."""
    return "off" if value is False else value


Level = Annotated[Literal["error", "warning", "off"], Lower, BeforeValidator(_convert_false_to_off)]


def _require_written_date(value: object) -> object:
    """Refuse a date that does not start with its year, as pydantic reads a number as seconds."""
    if isinstance(value, int | str) and not re.match(r"\d{4}-", str(value)):
        raise ValueError(f'"{value}" is not a date. Write it like 2027-06-30.')
    return value


class Waiver(Model):
    """Excuses one entity from one rule until a date."""

    rule: RuleName
    """The rule that the entity may break."""
    entity: Name
    """The entity that is excused, written as `domain.entity`."""
    reason: Name
    """Why the breach is acceptable."""
    until: Annotated[date, BeforeValidator(_require_written_date)]
    """The last day on which the waiver applies."""


class Policy(Model):
    """The settings of the governance rules, for all domains."""

    classifications: Names = ("public", "internal", "confidential", "restricted")
    """The classes that a table can have, from the least to the most restricted."""
    default_classification: Name | None = None
    """The class of a table that has no inputs and declares no class."""
    access: dict[str, Names] = Field(default_factory=dict)
    """For each class, the domains and principals that may read it. Anyone may read a class that is
    not listed.
    """
    rules: dict[RuleName, Level] = Field(default_factory=dict)
    """Sets a rule to `error`, `warning` or `off`, instead of its default severity."""
    waivers: tuple[Waiver, ...] = ()
    """The breaches that are accepted for a limited time."""

    def find_classification(self, classification: str | None) -> str | None:
        """Return a classification as this policy spells it, or None if the policy lacks it."""
        wanted = (classification or "").lower()
        for name in self.classifications:
            if name.lower() == wanted:
                return name
        return None

    def rank(self, classification: str | None) -> int:
        """Return how restricted a classification is: higher is stricter, and unknown is -1."""
        name = self.find_classification(classification)
        if not name:
            return -1
        return self.classifications.index(name)

    def find_allowed_readers(self, classification: str | None) -> tuple[str, ...] | None:
        """Return the domains and principals that may read a class, or None if anyone may."""
        wanted = (classification or "").lower()
        for name, readers in self.access.items():
            if name.lower() == wanted:
                return readers
        return None

    def mistakes(self) -> Iterator[str]:
        """Yield a message for each repeated, malformed or unknown name in the policy."""
        if not self.classifications:
            yield "classifications: must not be empty. Remove the key to get the default ones."
        yield from _find_repeated_names("classifications", self.classifications)
        yield from _find_repeated_names("access", tuple(self.access))
        yield from _find_unsplit_lists("classifications", self.classifications)
        for readers in self.access.values():
            yield from _find_unsplit_lists("access", readers)
        class_by_field = {"default_classification": self.default_classification}
        class_by_field |= {f"access.{name}": name for name in self.access}
        for field, name in class_by_field.items():
            if name is not None and not self.find_classification(name):
                hint = did_you_mean(name, self.classifications)
                yield f'{field}: "{name}" is not a classification.{hint}'


def _find_repeated_names(field: str, names: tuple[str, ...]) -> Iterator[str]:
    """Yield a mistake for each name that a field lists more than once, in any case."""
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            yield f'{field}: "{name}" is listed {count} times. Keep one.'


def _find_unsplit_lists(field: str, names: tuple[str, ...]) -> Iterator[str]:
    """Yield a mistake for each name with a comma, which is a list written without brackets."""
    for name in names:
        if "," in name:
            yield f'{field}: "{name}" is one name. Write a list: [{name}].'
