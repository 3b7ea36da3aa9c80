"""Gives the results of the limits in `expect` from a table's state.

The runner adds them to each run that succeeds, and reports them when Dagster makes the checks
alone. A run that a limit refuses has its results in its error.
"""

from dkops_assets.graph.expectations import list_limits
from dkops_assets.graph.model import Entity
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.store import State
from dkops_assets.validation.outcome import CheckResult


def recall_limit_results(entity: Entity, state: State | None) -> list[CheckResult]:
    """Return a result for each of an entity's limits. One fails while its refusal stands.

    Whatever is in the table has met the limits, was accepted, or came before they were set.
    """
    messages = {}
    if state and isinstance(state.cursor, Ledger):
        messages = state.cursor.limits.messages
    results = []
    for limit in list_limits(entity):
        message = messages.get(limit.check, "")
        results.append(CheckResult(limit.check, not message, "error", message))
    return results
