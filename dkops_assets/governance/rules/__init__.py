"""The rules. Each takes a Review and yields its breaches."""

from collections.abc import Callable, Iterator

from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.models.policy import RuleName
from dkops_assets.governance.review import Review, Violation
from dkops_assets.governance.rules import declarations, gold, protection
from dkops_assets.governance.rules import inputs as reading

RULES: dict[RuleName, tuple[Callable[[Review], Iterator[Violation]], Severity]] = {
    "contract_declared": (declarations.contract_declared, "error"),
    "entity_prefix": (declarations.entity_prefix, "error"),
    "path_pattern": (declarations.path_pattern, "error"),
    "input_resolves": (reading.input_resolves, "error"),
    "inputs_declared": (reading.inputs_declared, "error"),
    "layer_order": (reading.layer_order, "error"),
    "domain_boundary": (reading.domain_boundary, "error"),
    "classification": (protection.classification, "error"),
    "access": (protection.access, "error"),
    "gold_is_thin": (gold.gold_is_thin, "error"),
    "gold_is_read": (gold.gold_is_read, "warning"),
    "gold_columns_read": (gold.gold_columns_read, "warning"),
    "mask_inherited": (protection.mask_inherited, "error"),
    "caller_exists": (declarations.caller_exists, "warning"),
}
