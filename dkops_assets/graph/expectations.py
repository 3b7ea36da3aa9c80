"""Lists the expectations that hold for a Bronze table, each of which is one of its checks.

They come from the ingestion contract's `expect`. One holds without being written there: no delivery
may be mostly invalid. Bronze's planner judges deliveries by this list, and Dagster shows it.
"""

from dataclasses import dataclass

from dkops_assets.contracts.models.expectations import Expect
from dkops_assets.graph.model import Entity

MAX_INVALID_FRACTION = "max_invalid_fraction"
MIN_ROWS = "min_rows"
MAX_ROWS = "max_rows"
USUAL_ROWS = "usual_rows"
EVERY = "every"

DEFAULT_INVALID_FRACTION = 0.5
FEWEST_RECORDS_FOR_DEFAULT = 100


@dataclass(frozen=True)
class Expectation:
    """One thing that is expected of a feed.

    Attributes:
        key: Its key under `expect`.
        check: The name under which its result is reported, also in Dagster.
        description: A sentence that tells people what it demands.
        blocks: Whether a delivery that falls short is refused. Otherwise the check only warns.
    """

    key: str
    check: str
    description: str
    blocks: bool


def list_expectations(entity: Entity) -> list[Expectation]:
    """Return the expectations that hold for an entity. Only a Bronze load of ours has any."""
    ingest = entity.kind.ingest
    if not ingest or entity.external:
        return []
    descriptions = _describe_expectations(ingest.contract.expect, _has_default_limit(entity))
    return [
        Expectation(key, expectation_check_name(entity, key), description, blocks=key != EVERY)
        for key, description in descriptions.items()
    ]


def list_limits(entity: Entity) -> list[Expectation]:
    """Return the expectations by which each delivery is judged before it is written."""
    return [expectation for expectation in list_expectations(entity) if expectation.blocks]


def expectation_check_name(entity: Entity, key: str) -> str:
    """Return the name of the check for a key of `expect`, prefixed if the contract has taken it."""
    name = key
    declared_names = {check.name for check in entity.table.checks}
    while name in declared_names:
        name = f"dkops_{name}"
    return name


def _has_default_limit(entity: Entity) -> bool:
    """Tell whether a Bronze load reads files, and goes on when some records are invalid."""
    assert entity.kind.ingest
    contract = entity.kind.ingest.contract
    if not contract.source.file_format:
        return False
    has_quarantining_check = any(check.on_failure == "quarantine" for check in entity.table.checks)
    return contract.invalid_action != "fail" or has_quarantining_check


def _describe_expectations(expect: Expect, has_default_limit: bool) -> dict[str, str]:
    """Return a sentence for each expectation that holds, by its key."""
    descriptions = {}
    if expect.max_invalid_fraction is not None:
        descriptions[MAX_INVALID_FRACTION] = (
            f"At most {expect.max_invalid_fraction * 100:g}% of a delivery's records are invalid."
        )
    elif has_default_limit:
        descriptions[MAX_INVALID_FRACTION] = (
            f"At most {DEFAULT_INVALID_FRACTION:.0%} of a delivery's records are invalid, "
            f"if it has {FEWEST_RECORDS_FOR_DEFAULT} or more."
        )
    if expect.min_rows is not None:
        descriptions[MIN_ROWS] = f"A delivery has at least {expect.min_rows:,} rows."
    if expect.max_rows is not None:
        descriptions[MAX_ROWS] = f"A delivery has at most {expect.max_rows:,} rows."
    if expect.usual_rows:
        low, high = expect.usual_rows
        descriptions[USUAL_ROWS] = f"A delivery has {low:g} to {high:g} times the usual rows."
    if expect.every:
        deadline = f", within {expect.within} of its end" if expect.within else ""
        descriptions[EVERY] = f"Every {expect.every} has a delivery{deadline}."
    return descriptions
