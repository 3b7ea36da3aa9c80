"""Plans which of a consumer's files are written, and which are deleted. It changes none of them.

`runner/export_run.py` performs the plan. The consumer's *record* (`Published`) lists the files that
its exports wrote, each with its digest and its export's *token*. A token is a fingerprint of all
that decides an export's files, so an export whose token is on record need not be made again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.flow import Export
from dkops_assets.engine.session import Engine
from dkops_assets.errors import OwnershipError, StateError
from dkops_assets.exports.files import RenderedFile, render_export
from dkops_assets.exports.paths import require_distinct_paths
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.exports import resolve_export_path
from dkops_assets.graph.model import Consumer
from dkops_assets.graph.project import Project
from dkops_assets.state.environments import other_environments, to_portable_path
from dkops_assets.state.owners import has_own_inputs
from dkops_assets.state.published_files import (
    Published,
    PublishedFile,
    inspect_published_file,
    load_published,
)
from dkops_assets.tables.inputs import PinnedInput, Pins
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.verdict import format_list

# Each file on record as it is now, by its path. None if it is gone.
_PresentFiles = dict[str, PublishedFile | None]


@dataclass
class PublishPlan:
    """What a run must do to bring a consumer's files up to date.

    Attributes:
        after: The consumer's record once that is done.
        writes: The files to publish.
        removals: The paths of the files to delete.
        mended: The files that someone else deleted or edited, and that are still exported.
        abandoned: The files that are no longer exported, and stay because someone edited them.
        rows_read: The rows of all the files that were made, even of those that turned out equal.
    """

    after: Published
    writes: list[RenderedFile] = field(default_factory=list)
    removals: list[str] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)
    abandoned: list[str] = field(default_factory=list)
    rows_read: int = 0


def pin_export_inputs(engine: Engine, consumer: Consumer) -> dict[Export, PinnedInput | None]:
    """Return the input of each of a consumer's exports as it is now, or None if it has no table.

    Exports of one input get the same version of it.
    """
    sources = {}
    for export in consumer.exports:
        source = consumer.find_exported_input(export)
        if source:
            sources[export] = source
    pinned = Pins(engine).pin_inputs(sources.values())
    return {export: pinned[source.key] for export, source in sources.items()}


def plan_exports(
    consumer: Consumer,
    inputs: Mapping[Export, PinnedInput],
    before: Published,
    staging: Staging,
    local: Path,
    takes_over: bool,
) -> PublishPlan:
    """Make the files of a consumer's outdated exports, and plan what to publish and to delete.

    This starts no Spark if no input or contract changed, and all files are as they were written.

    Args:
        inputs: The table that each export reads.
        before: The consumer's record.
        staging: Scratch space that Spark can write to.
        local: The folder on this disk in which new files are made.
        takes_over: Make every export again, and replace files even if they are not on record.

    Raises:
        StateError: A new file would replace one that the exports did not write.
        OwnershipError: Another environment has published one of the files.
    """
    engine = staging.engine
    present = {
        path: inspect_published_file(engine.storage, path, file)
        for path, file in before.files.items()
    }
    damaged = [path for path, file in present.items() if _is_damaged(file, before.files[path])]
    tokens = {
        export: _compute_token(engine, consumer, export, pinned)
        for export, pinned in inputs.items()
    }
    current_tokens: set[str] = set()  # Those of the exports whose files can stay as they are.
    if not takes_over:
        damaged_tokens = {before.files[path].export for path in damaged}
        current_tokens = (set(before.exports) - damaged_tokens) & set(tokens.values())

    files = {path: file for path, file in present.items() if file and file.export in current_tokens}
    rendered: list[tuple[str, RenderedFile]] = []
    for export, token in tokens.items():
        if token not in current_tokens:
            new_files = render_export(consumer, export, inputs[export].frame(), staging, local)
            rendered += [(token, file) for file in new_files]
    new_paths = [file.path for _, file in rendered]
    require_distinct_paths([*files, *new_paths])
    for token, file in rendered:
        files[file.path] = PublishedFile(token, file.digest)

    input_tokens = _collect_input_tokens(consumer, inputs)
    plan = PublishPlan(Published(exports=tuple(tokens.values()), files=files, inputs=input_tokens))
    plan.mended = [path for path in damaged if path in files]
    _plan_removals(plan, engine, consumer, present, damaged)
    if new_paths or plan.removals:
        _require_not_published_elsewhere(engine, consumer, {*new_paths, *plan.removals}, before)
    foreign_paths = _plan_writes(plan, engine, [file for _, file in rendered], present)
    if foreign_paths and not takes_over:
        command = full_refresh_command(engine.project, consumer)
        raise StateError(
            f"nothing was written. The export did not write {format_list(foreign_paths)}, and "
            "would replace what is there.\n"
            f"Move it away, or let {command} take it over."
        )
    return plan


def are_exports_outdated(engine: Engine, consumer: Consumer, record: Published) -> bool:
    """Tell whether an input, a contract or an exported file has changed since the last export."""
    tokens = set()
    for export, pinned in pin_export_inputs(engine, consumer).items():
        if not pinned:
            return True
        tokens.add(_compute_token(engine, consumer, export, pinned))
    if tokens != set(record.exports):
        return True
    return any(
        _is_damaged(inspect_published_file(engine.storage, path, file), file)
        for path, file in record.files.items()
    )


def _is_damaged(present: PublishedFile | None, recorded: PublishedFile) -> bool:
    """Tell whether a file on record has been deleted or edited since it was written."""
    return present is None or present.digest != recorded.digest


def _compute_token(engine: Engine, consumer: Consumer, export: Export, pinned: PinnedInput) -> str:
    """Return a fingerprint of all that decides an export's files: contracts, time zone and data."""
    source = consumer.find_exported_input(export)
    assert source and source.declared
    entity = engine.project.graph.entities.get(source.origin)
    return fingerprint(
        export.model_dump()
        | {"path": to_portable_path(engine.settings, resolve_export_path(consumer, export))},
        [column.name for column in source.declared.columns or ()],
        entity.table.primary_key if entity else None,
        engine.settings.project.timezone,
        [pinned.token, pinned.written_at],
    )


def _collect_input_tokens(
    consumer: Consumer, inputs: Mapping[Export, PinnedInput]
) -> dict[str, str]:
    """Return, by table, the token of the data that the exports read from it.

    This is an input's own token, which changes with its rows, and not the token of an export.
    """
    tokens = {}
    for export, pinned in inputs.items():
        source = consumer.find_exported_input(export)
        if source:
            tokens[str(source.origin)] = pinned.token
    return tokens


def _plan_removals(
    plan: PublishPlan,
    engine: Engine,
    consumer: Consumer,
    present: _PresentFiles,
    damaged: list[str],
) -> None:
    """Fill in the plan's `removals` and `abandoned`, from the files that are no longer exported.

    Args:
        damaged: The files on record that someone else has deleted or edited.
    """
    obsolete = [path for path in present if path not in plan.after.files]
    if not obsolete:
        return
    plan.abandoned = [path for path in obsolete if path in damaged and present[path]]
    # An export that was moved to another consumer has taken its files along.
    staying = set(plan.abandoned) | _list_files_of_other_consumers(engine, consumer)
    plan.removals = [path for path in obsolete if path not in staying]


def _list_files_of_other_consumers(engine: Engine, consumer: Consumer) -> set[str]:
    """Return the paths in the records of all the project's other consumers."""
    paths: set[str] = set()
    for other in engine.project.graph.consumers:
        if other.exports and other.key != consumer.key:
            paths.update(load_published(engine, other).files)
    return paths


def _plan_writes(
    plan: PublishPlan, engine: Engine, rendered: list[RenderedFile], present: _PresentFiles
) -> list[str]:
    """Fill in the plan's `writes` and `rows_read`. A file that is already right is not written.

    Args:
        rendered: The files that were made anew.

    Returns:
        The paths at which a write would replace a file that is not on record.
    """
    # On a disk that ignores case, a file that is to be deleted may be what lies at a new path.
    leaving_digests = {}
    for path in plan.removals:
        old_file = present[path]
        if old_file:
            leaving_digests[path.casefold()] = old_file.digest

    foreign_paths = []
    for file in rendered:
        plan.rows_read += file.rows
        is_on_record = file.path in present
        existing = (
            present[file.path]
            if is_on_record
            else inspect_published_file(engine.storage, file.path)
        )
        # Nothing is at the path, or only a file that this plan deletes.
        if not existing or leaving_digests.get(file.path.casefold()) == existing.digest:
            plan.writes.append(file)
        elif existing.digest == file.digest:
            # The file is already right, so it is only put on record, with its size and time.
            token = plan.after.files[file.path].export
            plan.after.files[file.path] = replace(existing, export=token)
        else:
            plan.writes.append(file)
            if not is_on_record:
                foreign_paths.append(file.path)
    return foreign_paths


def _require_not_published_elsewhere(
    engine: Engine, consumer: Consumer, paths: set[str], before: Published
) -> None:
    """Raise OwnershipError if an environment with other paths has published one of these files.

    An earlier release let two environments publish one file if they shared a lake. Such a file,
    which is in both records, belongs to the environment that owns the tables it is made from.

    Args:
        paths: The files that this run would write or delete.
        before: The consumer's record in this environment.
    """
    for env, project in other_environments(engine.project).items():
        twin = _find_rival_consumer(engine, consumer, project)
        if not twin:
            continue
        # The other lake may be out of our reach, so it is not read for files known to be ours.
        doubtful = paths
        if has_own_inputs(engine, consumer):
            doubtful = paths - set(before.files)
        if not doubtful:
            continue
        theirs = doubtful.intersection(load_published(Engine(project), twin).files)
        if theirs:
            raise OwnershipError(
                f"nothing was written. {format_list(sorted(theirs))} belongs to the environment "
                f'"{env}", and this run would replace it.\n'
                "Start the export's path with a {path.NAME} that differs between the two."
            )


def _find_rival_consumer(engine: Engine, consumer: Consumer, other: Project) -> Consumer | None:
    """Return the same consumer in the environment `other`, if it could overwrite our files.

    It could if one of its exports has the same path as one of ours, while the two environments'
    `paths` differ, so that it may export other data. Otherwise return None.
    """
    twin = next((twin for twin in other.graph.consumers if twin.key == consumer.key), None)
    if not twin:
        return None
    our_templates = {resolve_export_path(consumer, export) for export in consumer.exports}
    if our_templates.isdisjoint(resolve_export_path(twin, export) for export in twin.exports):
        return None
    if other.settings.placeholders.paths == engine.settings.placeholders.paths:
        return None
    return twin
