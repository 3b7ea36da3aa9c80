"""Makes a Bronze table's checks describe its last delivery, whatever the last run did.

The *last delivery* is the one that arrived last, of those that are loaded and not retracted. In a
table of snapshots it is the whole last snapshot, and for a stream it is the last read. Its stored
rows are judged again, and the ledger says what each load has noted as kept out of the table.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Literal

from dkops_assets.contracts.models.checks import Check
from dkops_assets.engine.sql import quote_literal
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import FILE_ID, LOAD, TOMBSTONE
from dkops_assets.state.ledger.breaches import DeliveryBreach, add_breaches, forget_breaches
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import stored_ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.aggregates import find_aggregate_breaches
from dkops_assets.validation.outcome import SCHEMA, CheckResult
from dkops_assets.validation.rules import (
    Breach,
    Rule,
    Tally,
    build_check_rule,
    count_verdicts,
    judge_by_rules,
)
from dkops_assets.validation.verdict import build_check_results

if TYPE_CHECKING:
    from dkops_assets.bronze.staging.provenance import Provenance


@dataclass(frozen=True)
class _Delivery:
    """The last delivery.

    Attributes:
        load: Its place in the order of arrival.
        number: Its number, or None if the whole load is one delivery.
        label: What messages call it.
    """

    load: int
    number: int | None
    label: str

    @property
    def condition(self) -> str:
        """SQL that is true for the delivery's rows, in the table and in the quarantine."""
        if self.number is None:
            return f"{LOAD} = {self.load}"
        return f"{LOAD} = {self.load} AND {FILE_ID} = {self.number}"


def note_breaches(origin: "Provenance", breaches: Sequence[Breach]) -> None:
    """Note in a batch's ledger what each delivery has had quarantined or rescued, for each check.

    This replaces what was noted when the same deliveries were read before.
    """
    ledger = origin.ledger
    if not ledger:
        return
    entries = {file.label: file.entry for file in origin.files}
    noted = []
    for breach in breaches:
        check = breach.rule.check
        action = breach.rule.action
        if action != "quarantine" and action != "rescue":
            continue
        if not entries:  # All that Spark has read at once is one delivery.
            noted.append(DeliveryBreach(origin.batch, 0, check, action, breach.count))
        for label, entry in entries.items():
            count = breach.counts_by_file.get(label)
            if count:
                noted.append(DeliveryBreach(entry.load, entry.id, check, action, count))
    judged_now = {(entry.load, entry.id) for entry in entries.values()}
    ledger.breaches = add_breaches(forget_breaches(ledger.breaches, judged_now), noted)


def find_last_delivery_breaches(entity: Entity, table: Snapshot) -> list[Breach]:
    """Return how a Bronze table's last delivery breaks `schema` and the declared checks."""
    engine = table.engine
    ledger = stored_ledger(engine, entity)
    reference = engine.project.reference_to(entity)
    folder = reference.state_folder or own_state_folder(engine, entity.key)
    view: TableView[Ledger] = TableView(engine, entity, RunOptions.of_today(), folder, table=table)
    delivery = _find_last_delivery(view, ledger)
    return _find_breaches(view, ledger, delivery, view.entity.table.checks)


def narrow_to_last_delivery(
    view: TableView[Ledger], results: Sequence[CheckResult], are_new: bool
) -> list[CheckResult]:
    """Return the results, with those of `schema` and the declared checks for the last delivery.

    Args:
        view: The Bronze table after the run's writes.
        are_new: The results are those of the deliveries that this run has loaded. Otherwise they
            were kept from an earlier run.
    """
    table = view.entity.table
    ledger = view.cursor or Ledger()
    delivery = _find_last_delivery(view, ledger)
    by_name = {result.name: result for result in results}
    was_just_judged = are_new and delivery is not None and delivery.load == ledger.batch
    # What all of the run's deliveries have passed, the last one has passed too.
    passed = {result.name for result in results if was_just_judged and result.passed}
    if passed >= {SCHEMA, *(check.name for check in table.checks)}:
        return list(results)

    open_checks = [check for check in table.checks if check.name not in passed]
    if was_just_judged:  # A row that has just been let in breaks only checks that warn.
        open_checks = [check for check in open_checks if check.on_failure == "warn"]
    breaches = _find_breaches(view, ledger, delivery, open_checks)
    for found in build_check_results(table, Tally(0, breaches=breaches)):
        judged = by_name.get(found.name)
        is_same = judged and (judged.passed, judged.count) == (found.passed, found.count)
        # The run's own result says more, as it has seen the records that were set aside.
        if not (was_just_judged and is_same):
            by_name[found.name] = found
    return list(by_name.values())


def _find_last_delivery(view: TableView[Ledger], ledger: Ledger) -> _Delivery | None:
    """Return the table's last delivery, or None if it has none that we have loaded."""
    ingest = view.entity.kind.ingest
    assert ingest
    newest = _find_newest_entry(view, ledger)
    if newest:
        name, entry = newest
        if ingest.contract.is_snapshot:
            return _Delivery(entry.load, None, f"the snapshot of {entry.date}")
        return _Delivery(entry.load, entry.id, name)
    # The ledger lists no files for a source that Spark reads, so only the rows can tell.
    loads = []
    for stored in (view.table, open_table(view.engine, view.entity.quarantine)):
        if stored and stored.column(LOAD):
            loads.append(stored.query(f"SELECT max({LOAD}) AS n FROM t")[0]["n"] or 0)
    if not any(loads):
        return None
    return _Delivery(max(loads), None, "the last load")


def _find_newest_entry(view: TableView[Ledger], ledger: Ledger) -> tuple[str, Entry] | None:
    """Return the file's name and the entry of the loaded delivery that arrived last, if any."""
    entries = list(ledger.loaded())
    has_latest_number = any(entry.id == ledger.next_id - 1 for _, entry in entries)
    archived = () if has_latest_number else view.archive.entries(ledger)
    # What another tool loaded has the number 0, and its rows cannot be told apart.
    numbered = (named for named in chain(entries, archived) if named[1].id)
    return max(numbered, key=lambda named: (named[1].load, named[1].id), default=None)


def _find_breaches(
    view: TableView[Ledger], ledger: Ledger, delivery: _Delivery | None, checks: Sequence[Check]
) -> list[Breach]:
    """Return what a delivery had set aside, and how its stored rows break some checks.

    If there is no delivery, any rows are another tool's, and all of them are judged.
    """
    if not delivery:
        has_rows = view.table and view.table.row_count
        return _judge_stored_rows(view, None, checks) if has_rows else []
    return _recall_breaches(view, ledger, delivery) + _judge_stored_rows(view, delivery, checks)


def _recall_breaches(view: TableView[Ledger], ledger: Ledger, delivery: _Delivery) -> list[Breach]:
    """Return the breaches for which a delivery's records were quarantined, or values rescued."""
    counts: Counter[tuple[str, Literal["quarantine", "rescue"]]] = Counter()
    for noted in ledger.breaches:
        if noted.load == delivery.load and delivery.number in (None, noted.delivery):
            counts[noted.check, noted.action] += noted.rows
    if not counts:
        # The ledger may have been rebuilt, or have forgotten a load of long ago.
        counts[SCHEMA, "quarantine"] = _count_quarantined(view, delivery)
    breaches = []
    for (check, action), count in counts.items():
        complaint = "invalid" if check == SCHEMA else "failed"
        if count:
            rule = Rule(check, check, complaint, action)
            breaches.append(Breach(rule, count, (), (delivery.label,)))
    return breaches


def _count_quarantined(view: TableView[Ledger], delivery: _Delivery) -> int:
    """Return how many records of a delivery the quarantine has."""
    quarantine = open_table(view.engine, view.entity.quarantine)
    if not quarantine or not quarantine.column(LOAD):
        return 0
    return int(quarantine.query(f"SELECT count(*) AS n FROM t WHERE {delivery.condition}")[0]["n"])


def _judge_stored_rows(
    view: TableView[Ledger], delivery: _Delivery | None, checks: Sequence[Check]
) -> list[Breach]:
    """Return the breaches of some declared checks by a delivery's rows. Only this needs Spark."""
    if not checks or not view.table:
        return []
    table = view.entity.table
    if delivery:
        rows = view.table.frame_above(LOAD, delivery.load - 1).where(delivery.condition)
        file = quote_literal(delivery.label)
    else:
        rows = view.table.frame()
        file = "NULL"
    hidden = view.engine.privacy.hidden(view.entity)
    has_values = f"{TOMBSTONE} IS NOT TRUE" if view.table.column(TOMBSTONE) else "true"
    rules = []
    for check in checks:
        if check.on_failure == "quarantine":  # A row that is stored can no longer be set aside.
            check = check.model_copy(update={"on_failure": "warn"})
        if check.expr:
            rules.append(build_check_rule(check, table.primary_key, hidden, has_values))
    breaches = []
    if rules:
        judged = judge_by_rules(rows, rules)
        breaches += count_verdicts(judged, rules, file).breaches
    if any(check.aggregate for check in checks):
        breaches += find_aggregate_breaches(table, rows)
    return breaches
