"""Writes the `dkops` commands that error messages suggest.

Each function returns its command in backticks, quoted for the shell, and with `--env` where the
project has several environments, so that a user can paste it as it is. For Dagster's UI,
`orchestration/repairs/advice.py` reads these commands and restates them as jobs.
"""

import shlex
from collections.abc import Collection, Iterable

from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project


def full_refresh_command(project: Project, entity: Entity | Consumer) -> str:
    """Return the command that rebuilds a table, or a consumer's exports, from scratch."""
    name = _find_unique_name(project, entity)
    return _format_command(project, "run", "--select", name, "--full-refresh")


def run_with_inputs_command(project: Project, entity: Entity | Consumer) -> str:
    """Return the command that runs a table or a consumer, and all that it reads."""
    return _format_command(project, "run", "--select", f"+{_find_unique_name(project, entity)}")


def reload_command(project: Project, entity: Entity, glob: str, full_refresh: bool = False) -> str:
    """Return the command that loads again those files of a Bronze table that match the glob."""
    name = _find_unique_name(project, entity)
    flags = ["--full-refresh"] if full_refresh else []
    return _format_command(project, "run", "--select", name, *flags, "--reload", glob)


def reload_all_feeds_command(project: Project, glob: str) -> str:
    """Return the command that loads again every feed's files that match, and runs all below."""
    return _format_command(project, "run", "--reload", glob)


def drop_command(project: Project, entity: Entity, *columns: str) -> str:
    """Return the command that drops these columns from a stored table."""
    words = ["apply", _find_unique_name(project, entity)]
    for column in columns:
        words += ["--drop", column]
    return _format_command(project, *words)


def sync_command(project: Project, entity: Entity) -> str:
    """Return the command that makes a flow's declared columns those of its result."""
    return _format_command(project, "sync", _find_unique_name(project, entity))


def drop_table_command(project: Project, key: Key) -> str:
    """Return the command that deletes a table which no contract stores any more."""
    return _format_command(project, "drop", str(key))


def quarantine_command(project: Project, entity: Entity) -> str:
    """Return the command that shows a table's rejected records."""
    return _format_command(project, "show", _find_unique_name(project, entity), "--quarantine")


def resume_erasure_command(project: Project) -> str:
    """Return the command that finishes an erasure which was interrupted."""
    return _format_command(project, "erase", "--resume")


def files_command(project: Project, entity: Entity) -> str:
    """Return the command that lists a Bronze table's deliveries."""
    return _format_command(project, "files", _find_unique_name(project, entity))


def retract_command(
    project: Project, entity: Entity, deliveries: Iterable[int], undo: bool = False
) -> str:
    """Return the command that withdraws deliveries from a Bronze table.

    Args:
        project: The loaded project.
        entity: The Bronze table.
        deliveries: The deliveries' numbers, as `dkops files` lists them.
        undo: Return the command that takes such a retraction back instead.
    """
    words = ["retract", _find_unique_name(project, entity)]
    for number in sorted(set(deliveries)):
        words += ["--delivery", str(number)]
    if undo:
        words.append("--undo")
    return _format_command(project, *words)


def accept_command(project: Project, entity: Entity, deliveries: Iterable[int]) -> str:
    """Return the command that lets in the deliveries with these numbers, which `expect` refused."""
    words = ["accept", _find_unique_name(project, entity)]
    for number in sorted(set(deliveries)):
        words += ["--delivery", str(number)]
    return _format_command(project, *words)


def retraction_advice(
    project: Project, entity: Entity, deliveries: Collection[int], are_at_fault: bool
) -> str:
    """Return the end of an error about some deliveries' rows, which says how to withdraw them.

    Args:
        project: The loaded project.
        entity: The Bronze table that loaded the deliveries.
        deliveries: The numbers of the deliveries that the rows may come from.
        are_at_fault: Each of them is known to have bad rows. Otherwise only the last is named.
    """
    if are_at_fault or len(deliveries) == 1:
        which = "that delivery" if len(deliveries) == 1 else "those deliveries"
        return f"To go on without {which}, run {retract_command(project, entity, deliveries)}."
    retract_last = retract_command(project, entity, [max(deliveries)])
    return (
        f"{files_command(project, entity)} lists the deliveries. "
        f"To go on without the last, run {retract_last}."
    )


def _find_unique_name(project: Project, entity: Entity | Consumer) -> str:
    """Return a table's or consumer's name, with its domain if another has the same name."""
    consumer_keys = [consumer.key for consumer in project.graph.consumers]
    names = [key.entity for key in (*project.graph.entities, *consumer_keys)]
    if names.count(entity.name) > 1:
        return str(entity.node)
    return entity.name


def _format_command(project: Project, *words: str) -> str:
    """Return `dkops` with these arguments in backticks, and `--env` if there is a choice."""
    command = ["dkops", *words]
    if len(project.settings.project.environments) > 1:
        command += ["--env", project.settings.env]
    return f"`{shlex.join(command)}`"
