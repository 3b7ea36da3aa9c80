"""The governance rules. Each is a function that takes a `Review` and yields its breaches.

`declarations.py` has the rules on what a flow says about itself, `inputs.py` those on who reads
what, `protection.py` those on sensitive data, and `gold.py` those on what Gold publishes.
`result_columns.py` compares a query's columns with the declared ones. A new rule is entered in
`RULES` below, and in `RuleName` in `contracts/models/policy.py`.
"""

from collections.abc import Callable, Iterator

from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.models.policy import RuleName
from dkops_assets.governance.review import Breach, Review
from dkops_assets.governance.rules import declarations, gold, inputs, protection, result_columns

# Each rule's function, and its severity where the policy sets none.
RULES: dict[RuleName, tuple[Callable[[Review], Iterator[Breach]], Severity]] = {
    "contract_declared": (declarations.check_contract_declared, "error"),
    "entity_prefix": (declarations.check_entity_prefix, "error"),
    "path_pattern": (declarations.check_path_pattern, "error"),
    "input_resolves": (inputs.check_input_resolves, "error"),
    "inputs_declared": (inputs.check_inputs_declared, "error"),
    "columns_declared": (result_columns.check_columns_declared, "warning"),
    "layer_order": (inputs.check_layer_order, "error"),
    "domain_boundary": (inputs.check_domain_boundary, "error"),
    "classification": (protection.check_classification, "error"),
    "access": (protection.check_access, "error"),
    "gold_is_thin": (gold.check_gold_is_thin, "error"),
    "gold_is_read": (gold.check_gold_is_read, "warning"),
    "gold_columns_read": (gold.check_gold_columns_read, "warning"),
    "mask_inherited": (protection.check_mask_inherited, "error"),
    "caller_exists": (declarations.check_caller_exists, "warning"),
}
