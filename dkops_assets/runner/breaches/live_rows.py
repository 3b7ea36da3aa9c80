"""Finds the rows of a stored table that break its contract's `expr` and `references` checks.

Only *live* rows count: those that are neither marked as deleted nor a closed version.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.checks import Check
from dkops_assets.engine.session import Engine
from dkops_assets.graph.feed_columns import build_live_rows_condition
from dkops_assets.graph.flows.repeatability import is_repeatable_expression
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.runner.breaches.finder import BreachFinder, Search
from dkops_assets.tables.inputs import pin_input, read_parent_tables
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.references import (
    build_orphan_rule,
    mark_missing_parent,
    select_parent_keys,
)
from dkops_assets.validation.rules import Breach, build_check_rule

_MISSING = "__missing"  # A helper column with the parent key that a row lacks.


def find_row_breaches(
    entity: Entity, table: Snapshot, checks: Sequence[Check], finder: BreachFinder
) -> list[Breach]:
    """Return a breach for each of some checks that a live row breaks. Aggregates are left out."""
    engine = table.engine
    hidden = engine.privacy.hidden(entity)
    keys = list_row_keys(entity)
    repeatable_rules = []
    changing_rules = []
    searches = []
    for check in checks:
        if check.on_failure == "quarantine":  # A row that is stored can no longer be set aside.
            check = check.model_copy(update={"on_failure": "warn"})
        if check.references and table.row_count:
            searches.append(_build_orphan_search(entity, table, check))
        elif check.expr:
            is_live = build_live_rows_condition(
                entity.table, entity.ingestion, find_column_names(check.expr)
            )
            rule = build_check_rule(check, keys, hidden, is_live)
            if is_repeatable_expression(check.expr):
                repeatable_rules.append(rule)
            else:
                changing_rules.append(rule)
    searches += [Search(repeatable_rules), Search(changing_rules, is_repeatable=False)]
    return [breach for search in searches for breach in finder.find(table, search)]


def list_row_keys(entity: Entity) -> tuple[str, ...]:
    """Return the columns by which a message names a row: the primary key, or the merge keys."""
    if entity.table.primary_key:
        return entity.table.primary_key
    flow = entity.ingestion or entity.output
    if not flow or entity.kind.ingest:
        return ()
    return flow.merge_keys


def fingerprint_parent(engine: Engine, entity: Entity, check: Check) -> str:
    """Return a fingerprint of the rows that a check refers to. It is empty for the own table."""
    for parent in entity.dependencies:
        if parent.check and parent.check.name == check.name:
            pinned = pin_input(engine, parent)
            if not pinned:
                return "no table"
            return fingerprint(pinned.token, pinned.written_at)
    return ""


def _build_orphan_search(entity: Entity, table: Snapshot, check: Check) -> Search:
    """Return the search for the live rows whose parent row does not exist."""
    engine = table.engine
    parent_fingerprint = fingerprint_parent(engine, entity, check)
    # A check that has no entry refers to the table itself.
    parent = read_parent_tables(engine, entity).get(check.name)
    parent_keys = select_parent_keys(check, table.frame() if parent is None else parent)
    rule = build_orphan_rule(check, _MISSING, engine.privacy.hidden(entity), list_row_keys(entity))
    is_live = build_live_rows_condition(entity.table, entity.ingestion)
    return Search(
        [replace(rule, broken=f"{is_live} AND {rule.broken}")],
        prepare=partial(mark_missing_parent, check=check, keys=parent_keys, name=_MISSING),
        depends_on=fingerprint(check.condition, parent_fingerprint),
        is_repeatable=parent is not None,
    )
