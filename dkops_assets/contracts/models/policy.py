"""The governance policy, `governance.yaml`."""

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
# YAML 1.1 tools rewrite a bare `off` as false.
Level = Annotated[
    Literal["error", "warning", "off"], Lower, BeforeValidator(lambda v: "off" if v is False else v)
]


def _day(value: object) -> object:
    if isinstance(value, int | str) and not re.match(
        r"\d{4}-", str(value)
    ):  # a number would count as seconds
        raise ValueError(f'"{value}" is not a date. Write it like 2027-06-30.')
    return value


class Waiver(Model):
    rule: RuleName
    """The rule that is waived."""
    entity: Name
    """`domain.entity`."""
    reason: Name
    """Why the breach is acceptable."""
    until: Annotated[date, BeforeValidator(_day)]
    """The last day on which the waiver counts."""


class Policy(Model):
    classifications: Names = ("public", "internal", "confidential", "restricted")
    """From least to most restrictive."""
    default_classification: Name | None = None
    """Of a source that declares none."""
    access: dict[str, Names] = Field(default_factory=dict)
    """The domains and principals that may read a class. Anyone may read a class that is not listed."""
    rules: dict[RuleName, Level] = Field(default_factory=dict)
    """Severities that differ from the defaults."""
    waivers: tuple[Waiver, ...] = ()
    """Breaches that are accepted for a time."""

    def known(self, classification: str | None) -> str | None:
        """A classification as this policy spells it."""
        return next(
            (
                name
                for name in self.classifications
                if name.lower() == (classification or "").lower()
            ),
            None,
        )

    def rank(self, classification: str | None) -> int:
        """Higher is more restricted. Unclassified is lowest."""
        return self.classifications.index(known) if (known := self.known(classification)) else -1

    def allowed(self, classification: str | None) -> tuple[str, ...] | None:
        """Who may read a class. None: anyone."""
        wanted = (classification or "").lower()
        return next((names for name, names in self.access.items() if name.lower() == wanted), None)

    def mistakes(self) -> Iterator[str]:
        if not self.classifications:
            yield "classifications: must not be empty. Remove the key to get the default ones."
        for key, names in (
            ("classifications", self.classifications),
            ("access", tuple(self.access)),
        ):
            for name, count in Counter(name.lower() for name in names).items():
                if count > 1:
                    yield f'{key}: "{name}" is listed {count} times. Keep one.'
        for key, names in (
            ("classifications", self.classifications),
            *(("access", n) for n in self.access.values()),
        ):
            yield from (
                f'{key}: "{name}" is one name. Write a list: [{name}].'
                for name in names
                if "," in name
            )
        named = {"default_classification": self.default_classification} | {
            f"access.{n}": n for n in self.access
        }
        for key, used in named.items():
            if used is not None and not self.known(used):
                yield f'{key}: "{used}" is not a classification.{did_you_mean(used, self.classifications)}'
