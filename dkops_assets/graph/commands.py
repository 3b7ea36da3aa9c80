"""The commands that messages name, written so that they can be pasted."""

import shlex
from collections.abc import Collection, Iterable

from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.graph.project import Project


def full_refresh_command(project: Project, entity: Entity | Consumer) -> str:
    return _command(project, "run", "--select", _name(project, entity), "--full-refresh")


def reload_command(project: Project, entity: Entity, glob: str) -> str:
    return _command(project, "run", "--select", _name(project, entity), "--reload", glob)


def drop_command(project: Project, entity: Entity, *columns: str) -> str:
    return _command(
        project,
        "apply",
        _name(project, entity),
        *(word for name in columns for word in ("--drop", name)),
    )


def quarantine_command(project: Project, entity: Entity) -> str:
    return _command(project, "show", _name(project, entity), "--quarantine")


def resume_erasure_command(project: Project) -> str:
    return _command(project, "erase", "--resume")


def files_command(project: Project, entity: Entity) -> str:
    return _command(project, "files", _name(project, entity))


def retract_command(
    project: Project, entity: Entity, deliveries: Iterable[int], undo: bool = False
) -> str:
    numbers = [word for number in sorted(set(deliveries)) for word in ("--delivery", str(number))]
    return _command(project, "retract", _name(project, entity), *numbers, *["--undo"] * undo)


def retraction_advice(
    project: Project, entity: Entity, deliveries: Collection[int], are_at_fault: bool
) -> str:
    """For an error about these deliveries' rows. If it is not known which is at fault, only the last is named."""
    if are_at_fault or len(deliveries) == 1:
        which = "that delivery" if len(deliveries) == 1 else "those deliveries"
        return f"To go on without {which}, run {retract_command(project, entity, deliveries)}."
    last = retract_command(project, entity, [max(deliveries)])
    return f"{files_command(project, entity)} lists the deliveries. To go on without the last, run {last}."


def _name(project: Project, entity: Entity | Consumer) -> str:
    keys = [*project.graph.entities, *(consumer.key for consumer in project.graph.consumers)]
    is_shared = sum(key.entity == entity.name for key in keys) > 1
    return str(entity.node) if is_shared else entity.name


def _command(project: Project, *words: str) -> str:
    env = ("--env", project.settings.env) if len(project.settings.project.environments) > 1 else ()
    return f"`{shlex.join(('dkops', *words, *env))}`"
