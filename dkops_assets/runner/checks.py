"""Makes an entity's checks on its whole stored table, not on the rows of one write.

Dagster's asset checks and sensors call `check_stored`, and a run uses the single checks. Besides
its contract's own checks, an entity has some that are built in: `schema`, `governance`, and where
they apply `primary_key`, `freshness` and `up_to_date`.

A *recipe* is the parts of a Silver or Gold table's contracts and code that decide its rows.
"""

import time
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dkops_assets.bronze.expectations.results import recall_limit_results
from dkops_assets.bronze.periods.check import check_periods
from dkops_assets.bronze.verdicts.last_delivery import find_last_delivery_breaches
from dkops_assets.contracts.finding import Finding
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.settings import Settings
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.expectations import (
    EVERY,
    expectation_check_name,
    list_expectations,
    list_limits,
)
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.graph.technical_columns import LOAD, VALID_FROM
from dkops_assets.runner.breaches.finder import BreachFinder, Search
from dkops_assets.runner.breaches.live_rows import find_row_breaches
from dkops_assets.runner.breaches.results import describe_table, list_warning_checks
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.masks import recall_undeclared_masks
from dkops_assets.state.store import State, load_visible_state
from dkops_assets.state.view import TableView
from dkops_assets.tables.schema.layout import build_layout
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.aggregates import find_aggregate_breaches
from dkops_assets.validation.casts import is_stored_alike
from dkops_assets.validation.outcome import (
    FRESHNESS,
    GOVERNANCE,
    PRIMARY_KEY,
    SCHEMA,
    UP_TO_DATE,
    CheckResult,
)
from dkops_assets.validation.rules import Rule, Tally
from dkops_assets.validation.verdict import build_check_results, check_unique_keys

_NOT_WRITTEN = "The table has not been written yet."


def check_names(entity: Entity) -> list[str]:
    """Return the names of all the entity's checks, built in or declared."""
    if entity.is_view:  # Its columns are checked by each reader that evaluates it.
        return [GOVERNANCE]
    table = entity.table
    names = [SCHEMA, GOVERNANCE]
    names += [check.name for check in table.checks]
    if table.primary_key:
        names.append(PRIMARY_KEY)
    if table.freshness:
        names.append(FRESHNESS)
    if _has_recipe(entity):
        names.append(up_to_date_name(entity))
    return names + [expectation.check for expectation in list_expectations(entity)]


def refusing_check_names(entity: Entity) -> set[str]:
    """Return the names of the checks whose failure can refuse a write of the entity's flow.

    Dagster shows these as blocking checks. An external table has none, as no flow here writes it.
    """
    if entity.external:
        return set()
    declared = {check.name for check in entity.table.checks if check.on_failure == "fail"}
    limits = {limit.check for limit in list_limits(entity)}
    return {SCHEMA, GOVERNANCE, PRIMARY_KEY} | declared | limits


def up_to_date_name(entity: Entity) -> str:
    """Return the name of the built-in check `up_to_date`, prefixed if the contract has taken it."""
    if any(check.name == UP_TO_DATE for check in entity.table.checks):
        return f"dkops_{UP_TO_DATE}"
    return UP_TO_DATE


def _has_recipe(entity: Entity) -> bool:
    """Tell whether this project derives the table from others, so that it can be out of date."""
    return bool(not entity.external and entity.producer and planner_of(entity).staleness)


def checks_fingerprint(engine: Engine, entity: Entity) -> str:
    """Return a fingerprint that changes when the kept results of the checks must not be repeated.

    That is when the checks change, and also when more values are hidden: a result may quote one.
    """
    hidden = engine.project.graph.list_masked_columns_touched(entity)
    if engine.privacy.touches_private(entity):
        # All values of a private table are hidden, which "*" stands for.
        hidden.append("*")
    checks = [_dump_set_keys(check) for check in entity.table.checks]
    return fingerprint(checks, entity.table.primary_key, *hidden)


def _dump_set_keys(check: Check) -> dict[str, Any]:
    """Return the settings of a check that have a value, for its fingerprint.

    The others are left out, so that a release which adds a setting changes no fingerprint.
    """
    return {key: value for key, value in check.model_dump().items() if value}


def check_stored(
    engine: Engine, entity: Entity, names: Collection[str], findings: Sequence[Finding]
) -> list[CheckResult]:
    """Make some of an entity's checks on its stored table, and return their results.

    A check that cannot be made fails, and its message says why.

    Args:
        names: The checks to make, from those of `check_names`.
        findings: The governance findings that apply to the entity.
    """
    results = [check_governance(engine.settings, entity, findings)]
    if entity.is_view:
        return results
    try:
        with engine.errors():
            recall_undeclared_masks(engine, entity)
        with engine.errors_of(entity):
            entity = engine.project.locate(entity)
            table = None
            if set(names) - {GOVERNANCE}:
                table = open_table(engine, entity.place)
            state = load_visible_state(engine, entity)
            results += recall_limit_results(entity, state)
            lateness = check_freshness(entity, table, state)
            if lateness:
                results.append(lateness)
            if _has_recipe(entity) and up_to_date_name(entity) in names:
                view, _ = load_read_only_view(engine, entity)
                staleness = check_up_to_date(view)
                if staleness:
                    results.append(staleness)
            if expectation_check_name(entity, EVERY) in names:
                view, _ = load_read_only_view(engine, entity)
                gaps = check_periods(view)
                if gaps:
                    results.append(gaps)
            if set(names) - _names_of_rowless_checks(entity):
                results += _check_whole_table(engine, entity, table)
    except (DkopsError, OSError) as error:
        made = {result.name for result in results}
        unmade = [name for name in names if name not in made]
        results += [CheckResult(name, False, "error", str(error)) for name in unmade]
    wanted = [result for result in results if result.name in names]
    return [replace(result, message=engine.settings.redact(result.message)) for result in wanted]


def _check_whole_table(engine: Engine, entity: Entity, table: Snapshot | None) -> list[CheckResult]:
    """Make the checks on columns and rows, from all the rows and without the table's lock."""
    results = check_columns_and_rows(engine, entity, table)
    if entity.tier == "bronze" or not table:
        return results
    return describe_table(entity, table, results, holds_lock=False)


def _names_of_rowless_checks(entity: Entity) -> set[str]:
    """Return the names of the checks that look at neither the table's columns nor its rows."""
    expectations = {expectation.check for expectation in list_expectations(entity)}
    return {GOVERNANCE, FRESHNESS, up_to_date_name(entity)} | expectations


def check_up_to_date(view: TableView[Any]) -> CheckResult | None:
    """Check that a Silver or Gold table is what a rebuild would give. A failure is a warning.

    Returns:
        None for a Bronze table, which is never rebuilt.
    """
    planner = planner_of(view.entity)
    if not planner.staleness or not planner.edits:
        return None
    name = up_to_date_name(view.entity)
    reason = planner.staleness(view)
    if reason:
        message = view.engine.settings.redact(f"The table is stale. {reason}")
        return CheckResult(name, False, "warning", message)
    edits = planner.edits(view)
    if edits:
        edited_parts = ", ".join(sorted(edits))
        message = f"The table has yet to be rebuilt, as its recipe changed ({edited_parts})."
        return CheckResult(name, False, "warning", message)
    return CheckResult(name, True, "warning")


def check_governance(
    settings: Settings, subject: Entity | Consumer, findings: Sequence[Finding]
) -> CheckResult:
    """Return the `governance` check, which fails on any finding, and on masks that do nothing.

    Args:
        findings: The governance findings that apply to the table or the consumer.
    """
    lines = [f"{finding} [{finding.rule}]" for finding in findings]
    restricts_access = isinstance(subject, Entity) and (
        subject.table.masked or subject.table.permissions
    )
    if restricts_access and not settings.platform.enforces_access:
        lines.append(
            "Masks and permissions are not enforced off Databricks: "
            "whoever can read the files sees all."
        )
    if not lines:
        return CheckResult(GOVERNANCE, True)
    has_error = any(finding.severity == "error" for finding in findings)
    message = settings.redact("\n".join(lines))
    return CheckResult(GOVERNANCE, False, "error" if has_error else "warning", message, len(lines))


def find_last_change_time(table: Snapshot, state: State | None) -> float:
    """Return when the table's rows last changed, in seconds since 1970.

    Args:
        state: The table's state. Its time is used while it is current, because the table's log
            forgets commits after 30 days.
    """
    if state and state.table_id == table.id:
        is_current = not any(commit.changes_rows for commit in table.commits_after(state.version))
        if is_current and state.changed_at:
            return state.changed_at
    return table.last_change.at.timestamp()


def check_freshness(
    entity: Entity, table: Snapshot | None, state: State | None
) -> CheckResult | None:
    """Check that the table's rows last changed within its contract's `freshness`.

    Returns:
        None if the contract sets no `freshness`.
    """
    limit = entity.table.freshness
    if not limit:
        return None
    if not table:
        return CheckResult(FRESHNESS, False, "warning", _NOT_WRITTEN)
    age = timedelta(seconds=round(time.time() - find_last_change_time(table, state)))
    message = f"Data last changed {age} ago; the limit is {limit}."
    return CheckResult(FRESHNESS, age <= parse_duration(limit), "warning", message)


def check_columns_and_rows(
    engine: Engine, entity: Entity, stored: Snapshot | None
) -> list[CheckResult]:
    """Make the checks that look at a table's columns and rows: schema, declared checks and key.

    In Silver and Gold, the checks on rows that only warn pass here. `describe_table` makes them.
    In a Bronze table that a flow loads, the declared checks look only at the last delivery.

    Args:
        stored: The entity's table. If there is none, each of those checks gives a warning.
    """
    if not stored:
        rowless = _names_of_rowless_checks(entity)
        names = [name for name in check_names(entity) if name not in rowless]
        return [CheckResult(name, False, "warning", _NOT_WRITTEN) for name in names]
    problems, null_rules = _compare_columns(engine, entity, stored)
    hidden = engine.privacy.hidden(entity)
    counts = _count_breaches(engine, entity, stored, null_rules)
    results = build_check_results(entity.table, counts)
    if problems:  # The first result is that of the schema check.
        message = "\n".join([*problems, results[0].message]).strip()
        results[0] = CheckResult(SCHEMA, False, "error", message, len(problems))
    if entity.table.primary_key:
        results.append(_check_primary_key(entity, stored, hidden))
    return results


def _compare_columns(
    engine: Engine, entity: Entity, stored: Snapshot
) -> tuple[list[str], list[Rule]]:
    """Compare a table's columns with its contract's.

    Returns:
        A sentence for each column that is missing or has another type. And a rule for each required
        column that the table lets be null, by which its rows must still be judged.
    """
    problems = []
    null_rules = []
    # `shaped` leaves out the columns whose full type is not known yet, such as a bare STRUCT.
    for column in build_layout(engine.project.graph, entity).shaped:
        actual = stored.column(column.name)
        if not actual:
            problems.append(f"{column.name}: the table does not have it.")
        elif not is_stored_alike(actual.type, column.type):
            problems.append(
                f"{column.name}: is {actual.type} in the table, and {column.type} in the contract."
            )
        elif actual.nullable and not column.nullable:
            is_null = f"{quote_name(actual.name)} IS NULL"
            null_rules.append(
                Rule(SCHEMA, column.name, "is null, but is required", "fail", is_null)
            )
    return problems, null_rules


def _count_breaches(
    engine: Engine, entity: Entity, stored: Snapshot, null_rules: list[Rule]
) -> Tally:
    """Count the stored rows that break `null_rules`, or one of the contract's declared checks."""
    table = entity.table
    finder = BreachFinder(engine)
    counts = Tally(0, breaches=finder.find(stored, Search(null_rules)))
    if entity.kind.ingest:
        counts.breaches += find_last_delivery_breaches(entity, stored)
        return counts
    checks = list(table.checks)
    if entity.tier != "bronze":
        checks = [check for check in checks if check not in list_warning_checks(entity)]
    counts.breaches += find_row_breaches(entity, stored, checks, finder)
    if table.aggregates:
        counts.breaches += find_aggregate_breaches(table, stored.frame())
    return counts


def _check_primary_key(entity: Entity, stored: Snapshot, hidden: Container[str]) -> CheckResult:
    """Check that no primary key repeats in a table.

    A table that keeps versions or snapshots may have a key once in each of them.
    """
    if not stored.row_count:
        return CheckResult(PRIMARY_KEY, True)
    contract = entity.ingestion
    columns = list(entity.table.primary_key)
    # VALID_FROM tells a key's versions apart, and LOAD tells Bronze's snapshots apart.
    if contract and contract.traits.keeps_versions:
        columns.append(VALID_FROM)
    elif contract and contract.is_snapshot:
        columns.append(LOAD)
    return check_unique_keys(stored.frame(), tuple(dict.fromkeys(columns)), hidden)
