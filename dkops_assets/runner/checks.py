"""An entity's checks, made against its stored table. They write nothing."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dkops_assets.contracts.finding import Finding
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.base import duration
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import names as quoted
from dkops_assets.errors import DkopsError
from dkops_assets.graph.feed_columns import live_rows
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import FILE_ID, LOAD, VALID_FROM
from dkops_assets.runner.flow_run import read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.store import State, load_state
from dkops_assets.state.view import TableView
from dkops_assets.tables.inputs import parent_frames
from dkops_assets.tables.schema.layout import layout_of
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.aggregates import aggregate_breaches
from dkops_assets.validation.casts import same_shape
from dkops_assets.validation.outcome import (
    FRESHNESS,
    GOVERNANCE,
    PRIMARY_KEY,
    SCHEMA,
    UP_TO_DATE,
    CheckResult,
)
from dkops_assets.validation.references import reference_breaches
from dkops_assets.validation.rules import Breach, Rule, Tally, check_rules, judge, tally
from dkops_assets.validation.verdict import repeated_keys, results_of


def check_names(entity: Entity) -> list[str]:
    table = entity.table
    optional = [
        name
        for name, wanted in ((PRIMARY_KEY, table.primary_key), (FRESHNESS, table.freshness))
        if wanted
    ]
    derived = [up_to_date_name(entity)] if _has_recipe(entity) else []
    return [SCHEMA, GOVERNANCE, *(check.name for check in table.checks), *optional, *derived]


def refusing_checks(entity: Entity) -> set[str]:
    """Those whose failure can refuse a write."""
    own = {check.name for check in entity.table.checks if check.on_failure == "fail"}
    return set() if entity.external else {SCHEMA, GOVERNANCE, PRIMARY_KEY, *own}


def up_to_date_name(entity: Entity) -> str:
    """A contract's own check keeps its name."""
    return (
        f"dkops_{UP_TO_DATE}"
        if any(check.name == UP_TO_DATE for check in entity.table.checks)
        else UP_TO_DATE
    )


def up_to_date(view: TableView[Any]) -> CheckResult | None:
    """Return a check that warns while a Silver or Gold table is not what a rebuild would give."""
    kind = planner_of(view.entity)
    if not (kind.staleness and kind.edits):
        return None
    message = ""
    if reason := kind.staleness(view):
        message = view.engine.settings.redact(f"The table is stale. {reason}")
    elif edits := kind.edits(view):
        message = (
            f"The table has yet to be rebuilt, as its recipe changed ({', '.join(sorted(edits))})."
        )
    return CheckResult(up_to_date_name(view.entity), not message, "warning", message)


def _has_recipe(entity: Entity) -> bool:
    return bool(not entity.external and entity.producer and planner_of(entity).staleness)


def checks_fingerprint(engine: Engine, entity: Entity) -> str:
    """With what is hidden, as a remembered result may quote a value."""
    masks = engine.project.graph.masked_around(entity)
    if engine.privacy.touches_private(entity):
        masks.append("*")
    checks = [
        {key: value for key, value in check.model_dump().items() if value}
        for check in entity.table.checks
    ]
    return fingerprint(checks, entity.table.primary_key, *masks)


def check_stored(
    engine: Engine, entity: Entity, names: Collection[str], findings: Sequence[Finding]
) -> list[CheckResult]:
    """A check that cannot be made fails, and says why."""
    results = [governance(engine, entity, findings)]
    try:
        with engine.errors_of(entity):
            table = open_table(engine, entity.place) if set(names) - {GOVERNANCE} else None
            results += filter(None, [freshness(entity, table, load_state(engine, entity.key))])
            if _has_recipe(entity) and up_to_date_name(entity) in names:
                results += filter(None, [up_to_date(read_only_view(engine, entity)[0])])
            if set(names) - {GOVERNANCE, FRESHNESS, up_to_date_name(entity)}:
                results += table_checks(engine, entity, table)
    except (DkopsError, OSError) as error:
        made = {result.name for result in results}
        results += [
            CheckResult(name, False, "error", str(error)) for name in names if name not in made
        ]
    return [
        replace(r, message=engine.settings.redact(r.message)) for r in results if r.name in names
    ]


def governance(engine: Engine, entity: Entity, findings: Sequence[Finding]) -> CheckResult:
    lines = [f"{finding} [{finding.rule}]" for finding in findings]
    if (
        entity.table.masked or entity.table.permissions
    ) and not engine.settings.platform.enforces_access:
        lines.append(
            "Masks and permissions are not enforced off Databricks: whoever can read the files sees all."
        )
    is_error = not lines or any(finding.severity == "error" for finding in findings)
    message = engine.settings.redact("\n".join(lines))
    return CheckResult(
        GOVERNANCE, not lines, "error" if is_error else "warning", message, len(lines)
    )


def changed_at(table: Snapshot, state: State | None) -> float:
    """The log forgets after 30 days; the state does not."""
    is_current = (
        state
        and state.table_id == table.id
        and not any(c.changes_rows for c in table.commits_after(state.version))
    )
    return (
        state.changed_at
        if state and is_current and state.changed_at
        else table.last_change.at.timestamp()
    )


def freshness(entity: Entity, table: Snapshot | None, state: State | None) -> CheckResult | None:
    if not (limit := entity.table.freshness):
        return None
    if not table:
        return CheckResult(FRESHNESS, False, "warning", "The table has not been written yet.")
    age = timedelta(seconds=round(time.time() - changed_at(table, state)))
    return CheckResult(
        FRESHNESS,
        age <= duration(limit),
        "warning",
        f"Data last changed {age} ago; the limit is {limit}.",
    )


def table_checks(engine: Engine, entity: Entity, stored: Snapshot | None) -> list[CheckResult]:
    table = entity.table
    if not stored:
        missing = [
            name
            for name in check_names(entity)
            if name not in (GOVERNANCE, FRESHNESS, up_to_date_name(entity))
        ]
        return [
            CheckResult(name, False, "warning", "The table has not been written yet.")
            for name in missing
        ]
    problems, rules = [], []
    for column in layout_of(engine.project.graph, entity).shaped:
        if not (held := stored.column(column.name)):
            problems.append(f"{column.name}: the table does not have it.")
        elif not same_shape(held.type, column.type):
            problems.append(
                f"{column.name}: is {held.type} in the table, and {column.type} in the contract."
            )
        elif held.nullable and not column.nullable:
            rules.append(
                Rule(
                    SCHEMA,
                    column.name,
                    "is null, but is required",
                    "fail",
                    f"{quoted([held.name])} IS NULL",
                )
            )
    contract = entity.ingestion
    is_live = live_rows(table, contract)
    keys = table.primary_key or (contract.merge_keys if contract and contract.strategy else ())
    hidden = engine.privacy.hidden(entity)
    checks = check_rules(table, keys, hidden, is_live)
    rules += [
        replace(rule, action="warn") if rule.action == "quarantine" else rule for rule in checks
    ]
    has_rows = bool(rules or table.primary_key) and stored.row_count > 0
    counted = tally(judge(stored.frame(), rules), rules) if rules and has_rows else Tally(0)
    if table.references and stored.row_count:
        parents = parent_frames(engine, entity)
        counted.breaches += reference_breaches(
            table.references, stored.frame(), parents, hidden, is_live
        )
    if table.aggregates:
        counted.breaches += _stored_aggregate_breaches(entity, stored)
    results = results_of(table, counted)
    if problems:
        results[0] = CheckResult(
            SCHEMA,
            False,
            "error",
            "\n".join([*problems, results[0].message]).strip(),
            len(problems),
        )
    if table.primary_key:
        versions = (
            [VALID_FROM]
            if contract and contract.traits.keeps_versions
            else [LOAD]
            if contract and contract.is_snapshot
            else []
        )
        key = tuple(dict.fromkeys((*table.primary_key, *versions)))
        results.append(
            repeated_keys(stored.frame(), key, hidden)
            if has_rows
            else CheckResult(PRIMARY_KEY, True)
        )
    return results


def _stored_aggregate_breaches(entity: Entity, stored: Snapshot) -> list[Breach]:
    """In Bronze an aggregate is about one delivery, or one snapshot, so it is judged on the last that has rows."""
    if not entity.kind.ingest:
        return aggregate_breaches(entity.table, stored.frame())
    load = stored.query(f"SELECT max({LOAD}) AS n FROM t")[0]["n"]
    if load is None:
        return []
    last = f"{LOAD} = {load}"
    contract = entity.kind.ingest.contract
    if not contract.is_snapshot and contract.source.format not in ("kafka", "delta"):
        delivery = stored.query(f"SELECT max({FILE_ID}) AS n FROM t WHERE {last}")[0]["n"]
        last += f" AND {FILE_ID} = {delivery}"
    return aggregate_breaches(entity.table, stored.frame().where(last))
