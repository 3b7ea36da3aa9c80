"""The changes between two versions of a project that break its readers."""

from collections.abc import Iterator

from dkops_assets.contracts.finding import Finding
from dkops_assets.contracts.models.table import Column
from dkops_assets.governance.evaluation import start_review, to_finding
from dkops_assets.governance.review import Reading, Review, key_of, table_breach
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import trace

RULE = "breaking_change"


def breaking_changes(then: Project, now: Project) -> Iterator[Finding]:
    """A change is an error if it hits one of today's readers, else a warning."""
    before, review = start_review(then), start_review(now)
    for key, old in then.graph.entities.items():
        readings = review.readings_of.get(key, [])
        if not (new := now.graph.entities.get(key)):
            if not review.unloaded.may_define(key):
                file, message = then.label(old.file), f"{key} was removed. {_hits(readings)}"
                yield Finding(file, message, RULE, "error" if readings else "warning", *key)
            continue
        changes = [
            (
                change,
                ("columns", column.name),
                [r for r in readings if _reads(r, column, old, review)],
            )
            for column in (old.table.columns if new.table.columns or new.producer else ())
            for change in _column_changes(column, new)
        ]
        if change := _tightening(key, before, review):
            changes.append((change, ("classification", ""), readings))
        for change, field, hit in changes:
            breach = table_breach(new, f"{key}: {change}. {_hits(hit)}", *field)
            yield to_finding(now, breach, RULE, "error" if hit else "warning")


def _column_changes(old: Column, entity: Entity) -> Iterator[str]:
    if not (new := entity.table.column(old.name)):
        renamed = [
            c.name
            for c in entity.table.columns
            if (c.renamed_from or "").lower() == old.name.lower()
        ]
        yield f'the column "{old.name}" was ' + (
            f'renamed to "{renamed[0]}"' if renamed else "dropped"
        )
        return
    if new.data_type != old.data_type:
        yield f'the column "{old.name}" was retyped from {old.data_type} to {new.data_type}'
    if new.nullable and not old.nullable:
        yield f'the column "{old.name}" became nullable'


def _tightening(key: Key, before: Review, review: Review) -> str | None:
    old, new = before.classification[key], review.classification[key]
    comparable = (old is None or review.policy.known(old)) and not (
        before.unloaded.policy or review.unloaded.policy
    )
    if comparable and review.policy.rank(new) > review.policy.rank(old):
        return f"the classification was tightened from {old or 'unclassified'} to {new}"
    return None


def _reads(reading: Reading, column: Column, old: Entity, review: Review) -> bool:
    """Today's reader is traced over the old table, where a dropped column still resolves."""
    reader = reading.reader
    lineage = (
        trace(review.graph.entities | {old.key: old}, reader)
        if isinstance(reader, Entity)
        else None
    )
    read = reading.columns(lineage)
    return read is None or column.name.lower() in read


def _hits(readings: list[Reading]) -> str:
    names = {
        f"{'consumer ' if isinstance(r.reader, Consumer) else ''}{key_of(r.reader)}"
        for r in readings
    }
    if not names:
        return "It hits no declared reader."
    return f"It hits {', '.join(sorted(names))}. Agree the change with their owners first."
