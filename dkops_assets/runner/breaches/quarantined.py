"""Finds the rows that a Silver or Gold table's checks keep in its quarantine.

Some rows *stand* there: each run judges them again, and they leave once they are valid. Those are
Silver's orphans, and all that a Gold flow rejects. They are counted in the quarantine itself.
An orphan that hand-written code has offered to Silver does not stand, as no run judges it again.

Any other rejected record stays for good, even after a mended one has been delivered. It fails its
check only until the next write, so the results of the last write are kept in a file.
"""

import json
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from dkops_assets.contracts.models.checks import Check
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import all_of, quote_literal
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.graph.technical_columns import ORPHAN_HASH, SUPERSEDED
from dkops_assets.runner.breaches.finder import BreachFinder, Search
from dkops_assets.runner.breaches.live_rows import list_row_keys
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.references import build_orphan_rule
from dkops_assets.validation.rules import Breach, Rule, build_check_rule

# A quarantine row names the rules that it breaks only in its reason, which has a part for each:
# `small: "{"id":7}" fails n < 10; known: ...`. Here every part has "; " on both sides.
_REASON_PARTS = "concat('; ', _reason, '; ')"


@dataclass(frozen=True)
class _LastRejections:
    """The failed results of the last write, and a fingerprint of the table that it left."""

    fingerprint: str
    results: tuple[CheckResult, ...]


def list_standing_checks(entity: Entity) -> list[Check]:
    """Return the checks whose rejected rows leave the quarantine once they are valid."""
    if not entity.producer or entity.external:
        return []
    checks = entity.table.references if entity.kind.promotion else entity.table.checks
    return [check for check in checks if check.on_failure == "quarantine"]


def find_standing_breaches(
    entity: Entity, quarantine: Snapshot, finder: BreachFinder
) -> list[Breach]:
    """Return a breach for each of `list_standing_checks` that has rows in the quarantine."""
    hidden = quarantine.engine.privacy.hidden(entity)
    conditions = []
    if entity.kind.promotion:
        # Only the orphans that the promotion itself has set aside have this hash.
        if not quarantine.column(ORPHAN_HASH):
            return []
        conditions.append(f"{ORPHAN_HASH} IS NOT NULL")
    if quarantine.column(SUPERSEDED):
        conditions.append(f"{SUPERSEDED} IS NULL")
    rules = [
        _build_reason_rule(entity, check, hidden, all_of(conditions))
        for check in list_standing_checks(entity)
    ]
    return finder.find(quarantine, Search(rules))


def save_rejections(
    engine: Engine, path: str, fingerprint: str, results: Sequence[CheckResult]
) -> None:
    """Keep the results that tell of a write's rejected records, in place of the last write's.

    Args:
        fingerprint: Of the checks, and of the table after the write.
    """
    if results:
        rejections = _LastRejections(fingerprint, tuple(results))
        engine.storage.write(path, json.dumps(rejections, default=vars).encode())
    elif engine.storage.stat(path):
        engine.storage.remove(path)


def load_rejections(engine: Engine, path: str, fingerprints: Container[str]) -> list[CheckResult]:
    """Return what `save_rejections` has kept, if it did so under one of some fingerprints."""
    content = engine.storage.read(path)
    if content is None:
        return []
    try:
        rejections = TypeAdapter(_LastRejections).validate_json(content)
    except ValidationError:
        return []  # The write has reported them, and the next one replaces the file.
    if rejections.fingerprint not in fingerprints:
        return []
    return list(rejections.results)


def _build_reason_rule(
    entity: Entity, check: Check, hidden: Container[str], only_if: str | None
) -> Rule:
    """Return a rule that a quarantine row breaks if its reason says that it broke a check.

    The check is known by its complaint, as renaming it leaves the quarantine as it is. Its name
    counts only where another check has the same complaint.
    """
    original = _build_original_rule(check)
    twins = [
        other
        for other in list_standing_checks(entity)
        if _build_original_rule(other).complaint == original.complaint
    ]
    start = _escape_pattern(f"; {check.name}: ") if len(twins) > 1 else ": "
    # The group is the sample: a JSON object, which ends at the first `" ` after its last brace.
    whole_sample = r'"(\{(?:(?!\}" ).)*+\})" '
    other_sample = r'"(?:\\" |(?!" ).)*" '  # Such as one that was cut short.
    complaint = _escape_pattern(f"{original.complaint}; ")
    # With `(?s)`, a dot also matches the line separators that JSON does not escape.
    pattern = quote_literal(f"(?s){start}(?:{whole_sample}|{other_sample})?{complaint}")
    sample = f"nullif(regexp_extract({_REASON_PARTS}, {pattern}, 1), '')"
    return Rule(
        check=check.name,
        subject=check.name,
        complaint=original.complaint,
        action="quarantine",
        broken=str(all_of([only_if, f"{_REASON_PARTS} RLIKE {pattern}"])),
        sample=_hide_values(entity, check, sample, hidden),
        about=original.about,
    )


def _build_original_rule(check: Check) -> Rule:
    """Return the rule that has set a check's rows aside, of which only the wording is of use."""
    if check.references:
        return build_orphan_rule(check, "NULL", hidden=())
    return build_check_rule(check, keys=(), hidden=())


def _escape_pattern(text: str) -> str:
    """Return a Java regular expression that matches exactly this text."""
    return re.sub(r"([^\w\s])", r"\\\1", text)


def _hide_values(entity: Entity, check: Check, sample: str, hidden: Container[str]) -> str | None:
    """Return SQL for a sample without hidden values. A reason may be older than a column's mask."""
    columns = {*list_row_keys(entity), *check.columns, *find_column_names(check.expr or "true")}
    if entity.ingestion:
        columns.update(entity.ingestion.merge_keys)
    shown = sorted(name.lower() for name in columns if name.lower() not in hidden)
    if not shown:
        return None
    if len(shown) == len(columns):
        return sample
    values = f"from_json({sample}, 'MAP<STRING, STRING>')"
    is_shown = f"lower(__name) IN ({', '.join(map(quote_literal, shown))})"
    return f"nullif(to_json(map_filter({values}, (__name, __value) -> {is_shown})), '{{}}')"
