"""The governance policy, `governance.yaml`."""

from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dkops_assets.contracts.base import Lower, Model, Name, Names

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
Level = Annotated[Literal["error", "warning", "off"], Lower, BeforeValidator(lambda v: "off" if v is False else v)]


class Waiver(Model):
    rule: RuleName
    """The rule that is waived."""
    entity: Name
    """`domain.entity`."""
    reason: Name
    """Why the breach is acceptable."""
    until: date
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
