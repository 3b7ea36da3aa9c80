"""Words for the faults that `formats` marks in staged records, and what the contract says is to become of them."""

from collections.abc import Sequence

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.staged import UNREADABLE, Fault
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import Action, Rule


def typing_rules(contract: IngestionContract, columns: Sequence[Column]) -> list[Rule]:
    """Return the rules in the order of the numbers that staged records name them by."""
    rules = [Rule(SCHEMA, "record", "", _action(contract, can_be_rescued=False))]
    for column in columns:
        target, action = column.data_type, _action(contract, can_be_rescued=column.nullable)
        article = "an" if target.kind[0] in "AI" else "a"
        setting = (
            'source.decimal to "." or ","'
            if target.is_number
            else 'source.date_order to "dmy" or "mdy"'
        )
        by_fault = {
            Fault.MISFIT: Rule(SCHEMA, column.name, f"is not {article} {target}", action),
            Fault.AMBIGUOUS: Rule(
                SCHEMA, column.name, f"can be read in two ways: set {setting}", action
            ),
            Fault.MISSING: missing_rule(contract, column),
        }
        rules += [by_fault[fault] for fault in Fault]
    return rules


def missing_rule(contract: IngestionContract, column: Column) -> Rule:
    return Rule(
        SCHEMA,
        column.name,
        "is null or absent, but is required",
        _action(contract, can_be_rescued=False),
    )


def rules_that_spoil(rules: Sequence[Rule], names: set[str]) -> list[int]:
    """Return the numbers of the rules that leave one of these lower-case columns without its true value."""
    return [
        UNREADABLE,
        *(number for number, rule in enumerate(rules) if rule.subject.lower() in names),
    ]


def _action(contract: IngestionContract, can_be_rescued: bool) -> Action:
    action = contract.invalid_action
    return "quarantine" if action == "rescue" and not can_be_rescued else action
