"""Gives the results of a Silver or Gold table's checks, as the table and its quarantine are now.

A run, a `TableWriter` and Dagster's runs of only the checks all end here, and so they agree.

A check is *enforced* if no write lets a row in that breaks it: the schema, the primary key, and a
check that fails or quarantines. The caller says how the stored rows stand with those checks, and
with the aggregates. This module adds the checks that only warn, and the rows in quarantine.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.checks import Check
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.breaches.finder import BreachFinder
from dkops_assets.runner.breaches.live_rows import find_row_breaches, fingerprint_parent
from dkops_assets.runner.breaches.quarantined import (
    find_standing_breaches,
    list_standing_checks,
    load_rejections,
    save_rejections,
)
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.rules import Tally
from dkops_assets.validation.verdict import build_check_results, merge_check_results

_REJECTIONS = "rejections.json"


def describe_table(
    entity: Entity,
    table: Snapshot,
    enforced: Sequence[CheckResult],
    written: Sequence[CheckResult] = (),
    holds_lock: bool = True,
    is_by_hand: bool = False,
) -> list[CheckResult]:
    """Return the result of the schema check, of each declared check, and of the primary key.

    Args:
        enforced: A result for each of those, which only tells of enforced checks and aggregates.
        written: The results of the write that has just been made, if there was one.
        holds_lock: Whether the caller holds the table's lock. If not, all rows are read, and
            nothing is written.
        is_by_hand: The write was that of hand-written code, and not of the table's flow.
    """
    engine = table.engine
    folder = breaches_folder(engine, entity)
    finder = BreachFinder(engine, f"{folder}/failures.json" if holds_lock else None)
    breaches = find_row_breaches(entity, table, list_warning_checks(entity), finder)
    found = build_check_results(entity.table, Tally(0, breaches=breaches))
    found += _describe_standing_rows(engine, entity, finder, written if is_by_hand else ())
    found = [_add_details_of_write(result, written) for result in found]

    rejections_path = f"{folder}/{_REJECTIONS}"
    write_fingerprint = _fingerprint_last_write(engine, entity, table)
    if written:
        rejections = _select_rejections(entity, written, is_by_hand)
    else:
        interrupted = _fingerprint_last_write(engine, entity, None)
        rejections = load_rejections(engine, rejections_path, (write_fingerprint, interrupted))
    found += rejections
    if holds_lock:
        finder.save()
        save_rejections(engine, rejections_path, write_fingerprint, rejections)

    results = {result.name: result for result in enforced}
    for result in found:
        # The enforced result comes last, as its severity is the one that counts.
        results[result.name] = merge_check_results(result, results[result.name])
    return list(results.values())


def keep_coming_rejections(engine: Engine, entity: Entity, written: Sequence[CheckResult]) -> bool:
    """Keep the results of a flow's write before it is made, for `describe_table` after a crash.

    Returns:
        Whether the write rejects records for good.
    """
    rejections = _select_rejections(entity, written, is_by_hand=False)
    if rejections:
        path = f"{breaches_folder(engine, entity)}/{_REJECTIONS}"
        save_rejections(engine, path, _fingerprint_last_write(engine, entity, None), rejections)
    return bool(rejections)


def assume_enforced(entity: Entity, results: Sequence[CheckResult]) -> list[CheckResult]:
    """Return `describe_table`'s `enforced` for a table of which every row has been validated.

    Args:
        results: Those of a write. Only its aggregates have judged the whole table.
    """
    aggregates = {check.name for check in entity.table.aggregates}
    return [
        result if result.name in aggregates else CheckResult(result.name, True)
        for result in results
    ]


def describe_refusal(
    entity: Entity, refused: Sequence[CheckResult], current: Sequence[CheckResult] = ()
) -> list[CheckResult]:
    """Return the results to report of a refused write, whose warnings say nothing of the table.

    Args:
        refused: The results of that write.
        current: The results that describe the table, if they are known.
    """
    cannot_refuse = {check.name for check in entity.table.checks if check.on_failure != "fail"}
    current_by_name = {result.name: replace(result, is_earlier=True) for result in current}
    results = []
    for result in refused:
        has_refused = not result.passed and result.severity == "error"
        if not has_refused and result.name in current_by_name:
            results.append(current_by_name[result.name])
        elif has_refused or result.name not in cannot_refuse:
            results.append(result)
    return results


def list_warning_checks(entity: Entity) -> list[Check]:
    """Return the `expr` and `references` checks that let a failing row into the table."""
    checks = entity.table.checks
    return [check for check in checks if check.on_failure == "warn" and not check.aggregate]


def fingerprint_checked_data(engine: Engine, entity: Entity, table: Snapshot | None) -> str:
    """Return a fingerprint of the rows that a table's results describe, and of what they may quote.

    It reads only logs.
    """
    quarantine = _open_standing_quarantine(engine, entity)
    parents = [fingerprint_parent(engine, entity, check) for check in entity.table.references]
    masks = _describe_masks(engine, entity)
    return fingerprint(_describe_rows(table), _describe_rows(quarantine), parents, masks)


def breaches_folder(engine: Engine, entity: Entity) -> str:
    """Return the folder of the files that this package keeps for a table. They may quote keys."""
    return f"{own_state_folder(engine, entity.key)}/breaches"


def _open_standing_quarantine(engine: Engine, entity: Entity) -> Snapshot | None:
    """Return the table's quarantine, if it exists and a check counts rows in it."""
    if not list_standing_checks(entity):
        return None
    return open_table(engine, entity.quarantine)


def _describe_rows(table: Snapshot | None) -> list[Any]:
    """Return values that change with a table's rows, also if a restore reuses a version."""
    if not table:
        return []
    return [*table.position, table.last_change.at.timestamp()]


def _describe_standing_rows(
    engine: Engine, entity: Entity, finder: BreachFinder, by_hand: Sequence[CheckResult]
) -> list[CheckResult]:
    """Return a failed result for each check whose rows stay in quarantine until they are valid.

    Args:
        by_hand: The results of the write that hand-written code has just made, if it has.
    """
    quarantine = _open_standing_quarantine(engine, entity)
    if not quarantine:
        return []
    breaches = find_standing_breaches(entity, quarantine, finder)
    references = {check.name for check in entity.table.references}
    if not entity.kind.promotion:
        # Gold counts the orphans of hand-written code too, and no run moves those into the table.
        references -= {result.name for result in by_hand if "quarantined" in result.fates}
    results = []
    for result in build_check_results(entity.table, Tally(0, breaches=breaches)):
        if result.passed:
            continue
        if result.name in references:
            message = f"{result.message} until the parent is delivered"
            result = replace(result, message=message, fates=("waiting",))
        results.append(result)
    return results


def _add_details_of_write(result: CheckResult, written: Sequence[CheckResult]) -> CheckResult:
    """Add to a failed result what only the write knows: the files and values of its own rows."""
    own = next((other for other in written if other.name == result.name), None)
    if result.passed or not own or own.passed or not own.examples:
        return result
    if not result.samples:  # No key may be shown, so only the place in a file points to a row.
        cause = own.message.removeprefix(f"{own.name}: ")
        return replace(result, message=f"{result.message}\nIn this write: {cause}")
    if set(own.samples) <= set(result.samples):  # Otherwise the example may not be in the table.
        return replace(result, examples=own.examples)
    return result


def _select_rejections(
    entity: Entity, written: Sequence[CheckResult], is_by_hand: bool
) -> list[CheckResult]:
    """Return the results of a write that tell of records which it has rejected for good."""
    standing = {check.name for check in list_standing_checks(entity)}
    if is_by_hand and entity.kind.promotion:
        standing = set()
    return [
        result
        for result in written
        if "quarantined" in result.fates and result.name not in standing
    ]


def _fingerprint_last_write(engine: Engine, entity: Entity, table: Snapshot | None) -> str:
    """Return a fingerprint that changes when the last write's results must not be repeated.

    Args:
        table: The table after that write, or None before the write is made.
    """
    checks = [(check.name, check.condition, check.on_failure) for check in entity.table.checks]
    return fingerprint(_describe_rows(table), checks, _describe_masks(engine, entity))


def _describe_masks(engine: Engine, entity: Entity) -> list[Any]:
    """Return values that change with what is hidden. A kept result must not outlive a new mask."""
    hidden = engine.privacy.hidden(entity)
    masked = engine.project.graph.list_masked_columns_touched(entity)
    return [masked, hidden.everything, sorted(hidden.names), engine.privacy.touches_private(entity)]
