"""Finds the changes between two versions of a project that can break a table's readers.

`dkops check --against REF` calls this, with the project as it was at that git ref.
"""

from collections.abc import Iterator
from dataclasses import replace

from dkops_assets.contracts.finding import Finding, Severity
from dkops_assets.contracts.models.table import Column
from dkops_assets.governance.evaluation import make_finding, start_review
from dkops_assets.governance.review import Reading, Review, get_subject_key, make_table_breach
from dkops_assets.graph.checks.renames import list_claimants
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import trace_lineage

RULE = "breaking_change"


def find_breaking_changes(then: Project, now: Project) -> Iterator[Finding]:
    """Yield a finding for each removed or renamed table, incompatible column and stricter class.

    A change is an error if it hits one of today's readers, and otherwise a warning.

    Args:
        then: The earlier version of the project.
        now: The project as it is today.
    """
    old_review = start_review(then)
    review = start_review(now)
    for key, old in then.graph.entities.items():
        readings = review.readings_by_source.get(key, [])
        new = now.graph.entities.get(key)
        successors = [] if new else list_claimants(now.graph, key)
        if successors:
            new = successors[0]
            message = f"{key} was renamed to {new.key}. {_describe_readers_hit(readings)}"
            breach = make_table_breach(new, message, "renamed_from", "")
            yield make_finding(now, breach, RULE, _choose_severity(readings))
            old = replace(old, key=new.key)
            readings = review.readings_by_source.get(new.key, [])
        if not new:
            if not review.unreadable.may_define(key):
                message = f"{key} was removed. {_describe_readers_hit(readings)}"
                severity = _choose_severity(readings)
                yield Finding(then.label(old.file), message, RULE, severity, key.domain, key.entity)
            continue
        yield from _compare_columns(review, old, new)
        tightening = _describe_tightening(key, new.key, old_review, review)
        if tightening:
            yield _make_finding(now, new, tightening, ("classification", ""), readings)


def _compare_columns(review: Review, old: Entity, new: Entity) -> Iterator[Finding]:
    """Yield a finding for each change of a table's columns that its readers may not survive."""
    if not new.table.columns and not new.producer:
        return  # a table that is produced elsewhere need not declare its columns
    readings = review.readings_by_source.get(old.key, [])
    for column in old.table.columns:
        for change in _describe_column_changes(column, new):
            hit = [reading for reading in readings if _may_read(reading, column, old, review)]
            yield _make_finding(review.project, new, change, ("columns", column.name), hit)


def _describe_column_changes(old_column: Column, entity: Entity) -> Iterator[str]:
    """Yield words for how today's table has dropped, renamed, retyped or loosened a column."""
    name = old_column.name
    column = entity.table.column(name)
    if not column:
        for other in entity.table.columns:
            if (other.renamed_from or "").lower() == name.lower():
                yield f'the column "{name}" was renamed to "{other.name}"'
                return
        yield f'the column "{name}" was dropped'
        return
    if column.data_type != old_column.data_type:
        yield f'the column "{name}" was retyped from {old_column.data_type} to {column.data_type}'
    if column.nullable and not old_column.nullable:
        yield f'the column "{name}" became nullable'


def _describe_tightening(old_key: Key, key: Key, old_review: Review, review: Review) -> str | None:
    """Return words for how a table's classification became stricter between the two reviews.

    Return None if it did not, or if a broken policy or an unknown class prevents the comparison.
    """
    if old_review.unreadable.is_policy_broken or review.unreadable.is_policy_broken:
        return None
    old_class = old_review.classification[old_key]
    new_class = review.classification[key]
    if old_class is not None and not review.policy.find_classification(old_class):
        return None  # today's policy cannot rank it
    if review.policy.rank(new_class) <= review.policy.rank(old_class):
        return None
    return f"the classification was tightened from {old_class or 'unclassified'} to {new_class}"


def _may_read(reading: Reading, column: Column, old: Entity, review: Review) -> bool:
    """Tell whether one of today's readers uses a column of the old table, or may do so.

    `reading` is the reader's edge to the table, and `old` the table as it was at the git ref. A
    reader whose columns are unknown, such as a Python flow that lists none, may use any.
    """
    lineage = None
    if isinstance(reading.reader, Entity):
        # The reader is traced over the old table, in which a dropped column still resolves.
        lineage = trace_lineage(review.graph.entities | {old.key: old}, reading.reader)
    columns_read = reading.find_columns_read(lineage)
    return columns_read is None or column.name.lower() in columns_read


def _make_finding(
    project: Project, entity: Entity, change: str, field: tuple[str, str], hit: list[Reading]
) -> Finding:
    """Return the finding for one change of a table, at its field, naming the readers it hits."""
    message = f"{entity.key}: {change}. {_describe_readers_hit(hit)}"
    breach = make_table_breach(entity, message, *field)
    return make_finding(project, breach, RULE, _choose_severity(hit))


def _choose_severity(hit: list[Reading]) -> Severity:
    """Return "error" for a change that hits any reader, and "warning" for one that hits none."""
    return "error" if hit else "warning"


def _describe_readers_hit(readings: list[Reading]) -> str:
    """Return the end of a finding's message, which names the readers that a change hits."""
    if not readings:
        return "It hits no declared reader."
    names = set()
    for reading in readings:
        if isinstance(reading.reader, Consumer):
            names.add(f"consumer {reading.reader.key}")
        else:
            names.add(str(get_subject_key(reading.reader)))
    return f"It hits {', '.join(sorted(names))}. Agree the change with their owners first."
