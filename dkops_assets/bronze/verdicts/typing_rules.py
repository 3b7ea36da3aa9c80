"""Words the faults that `formats` marks in staged records, and says what becomes of each.

A staged record names the rules that it breaks by number. Loads and backfills look them up here.
"""

from collections.abc import Sequence

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.staged import UNREADABLE, Fault
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import Action, Rule

_CLOCK_CHANGE_COMPLAINT = (
    "can be read in two ways, as the clocks repeat or skip that local time: "
    'set source.clock_changes to "earlier" or "later"'
)


def typing_rules(contract: IngestionContract, columns: Sequence[Column]) -> list[Rule]:
    """Return the rules of typing, each at the index by which staged records name it.

    The first is for a record that cannot be read. Then each column has one for each kind of
    `Fault`.
    """
    rules = [Rule(SCHEMA, "record", "", _choose_action(contract, can_be_rescued=False))]
    for column in columns:
        target = column.data_type
        action = _choose_action(contract, can_be_rescued=column.nullable)
        article = "an" if target.kind[0] in "AI" else "a"
        if target.is_number:
            setting = 'source.decimal to "." or ","'
        else:
            setting = 'source.date_order to "dmy" or "mdy"'
        by_fault = {
            Fault.MISFIT: Rule(SCHEMA, column.name, f"is not {article} {target}", action),
            Fault.AMBIGUOUS: Rule(
                SCHEMA, column.name, f"can be read in two ways: set {setting}", action
            ),
            Fault.MISSING: build_required_rule(contract, column),
            Fault.CLOCK_CHANGE: Rule(SCHEMA, column.name, _CLOCK_CHANGE_COMPLAINT, action),
        }
        rules += [by_fault[fault] for fault in Fault]
    return rules


def build_required_rule(contract: IngestionContract, column: Column) -> Rule:
    """Return the rule that a required column must have a value."""
    return Rule(
        SCHEMA,
        column.name,
        "is null or absent, but is required",
        _choose_action(contract, can_be_rescued=False),
    )


def find_spoiling_rules(rules: Sequence[Rule], names: set[str]) -> list[int]:
    """Return the numbers of the rules whose breach leaves a column without its true value.

    The contract's filter must not drop a record that breaks one of them, since it would judge a
    null in place of the value. `names` are the columns that the filter reads, in lower case.
    UNREADABLE, the rule for a record that gave no values at all, is always included.
    """
    of_columns = [number for number, rule in enumerate(rules) if rule.subject.lower() in names]
    return [UNREADABLE, *of_columns]


def _choose_action(contract: IngestionContract, can_be_rescued: bool) -> Action:
    """Return the contract's `on_invalid`, or "quarantine" where a value cannot be rescued."""
    action = contract.invalid_action
    if action == "rescue" and not can_be_rescued:
        return "quarantine"
    return action
