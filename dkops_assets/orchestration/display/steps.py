"""Adds what `tables.py` describes to the events of a step, for `assets.py`.

What is only shown must not decide how a step ends. So a table that cannot be described gives a
warning in the run's log.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import dagster as dg

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity
from dkops_assets.orchestration.display.tables import DELIVERIES, QUARANTINE_SIZE, QUARANTINED_ROWS
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.scope import Scope
from dkops_assets.validation.outcome import GOVERNANCE, SCHEMA, CheckResult

_CheckEvent = TypeVar("_CheckEvent", bound=dg.AssetCheckResult | dg.AssetCheckEvaluation)


def describe_or_warn(
    context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext,
    scope: Scope,
    describe: Callable[[Engine, Entity], dict[str, Any]],
    engine: Engine,
    entity: Entity,
) -> dict[str, Any]:
    """Return the metadata that a function of `tables.py` gives, or none if that fails."""
    try:
        with interruptible():
            return describe(engine, entity)
    except DkopsError as error:
        context.log.warning(word_for_ui(scope, f"No preview can be shown. {error}"))
        return {}


def add_to_check(
    event: _CheckEvent, entity: Entity, check: CheckResult, table_metadata: Mapping[str, Any]
) -> _CheckEvent:
    """Return a check's event, with those parts of its table's metadata that explain the result.

    A check that has quarantined rows shows some, and one that has refused a delivery lists the
    deliveries. In Bronze, a check that can fill the quarantine always shows its size.
    """
    names = []
    quarantining = [other.name for other in entity.table.checks if other.on_failure == "quarantine"]
    if entity.kind.ingest and check.name in (SCHEMA, *quarantining):
        names.append(QUARANTINE_SIZE)
    if not check.passed and {"quarantined", "waiting"} & set(check.fates):
        names.append(QUARANTINED_ROWS)
    if not check.passed and check.severity == "error" and check.name != GOVERNANCE:
        names.append(DELIVERIES)
    added = {name: table_metadata[name] for name in names if name in table_metadata}
    if not added:
        return event
    return event.with_metadata({**event.metadata, **added})  # type: ignore[return-value]
