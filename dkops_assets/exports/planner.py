"""Plans which of a consumer's files are written, and which are deleted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.flow import Export
from dkops_assets.engine.session import Engine
from dkops_assets.errors import OwnershipError, StateError
from dkops_assets.exports.files import RenderedFile, render
from dkops_assets.exports.paths import require_distinct
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.exports import path_of
from dkops_assets.graph.model import Consumer
from dkops_assets.state.environments import other_environments, portable
from dkops_assets.state.owners import has_own_inputs
from dkops_assets.state.published_files import Published, PublishedFile, as_it_is, load_published
from dkops_assets.tables.inputs import Pinned, pin_input
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.verdict import listed


@dataclass
class PublishPlan:
    after: Published
    writes: list[RenderedFile] = field(default_factory=list)
    removals: list[str] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)  # files of ours that someone deleted or edited
    abandoned: list[str] = field(
        default_factory=list
    )  # no longer exported, and edited by someone, so left alone
    rows_read: int = 0


def pinned_exports(engine: Engine, consumer: Consumer) -> dict[Export, Pinned | None]:
    """Each export's input, or None if it has no table yet. Exports of one input see one version of it."""
    sources = {
        export: source for export in consumer.exports if (source := consumer.input_of(export))
    }
    pinned = {source.key: pin_input(engine, source) for source in sources.values()}
    return {export: pinned[source.key] for export, source in sources.items()}


def plan_exports(
    consumer: Consumer,
    inputs: Mapping[Export, Pinned],
    before: Published,
    staging: Staging,
    local: Path,
    takes_over: bool,
) -> PublishPlan:
    """Starts no Spark if no input or contract changed, and all files are as they were written."""
    engine = staging.engine
    present = {path: as_it_is(engine.storage, path, file) for path, file in before.files.items()}
    damaged = [
        path
        for path, file in present.items()
        if not file or file.digest != before.files[path].digest
    ]
    tokens = {export: _token(engine, consumer, export, pinned) for export, pinned in inputs.items()}
    current = (
        set()
        if takes_over
        else set(before.exports) - {before.files[path].export for path in damaged}
    )
    current &= set(tokens.values())
    kept = {path: file for path, file in present.items() if file and file.export in current}
    rendered = [
        (token, file)
        for export, token in tokens.items()
        if token not in current
        for file in render(consumer, export, inputs[export].frame(), staging, local)
    ]
    require_distinct([*kept, *(file.path for _, file in rendered)])
    files = kept | {file.path: PublishedFile(token, file.digest) for token, file in rendered}
    sources = {export: source for export in inputs if (source := consumer.input_of(export))}
    read = {str(source.origin): inputs[export].token for export, source in sources.items()}
    plan = PublishPlan(Published(exports=tuple(tokens.values()), files=files, inputs=read))
    obsolete = [path for path in present if path not in files]
    plan.abandoned = [path for path in obsolete if path in damaged and present[path]]
    taken = _of_other_consumers(engine, consumer) if obsolete else set()
    plan.removals = [path for path in obsolete if path not in plan.abandoned and path not in taken]
    plan.mended = [path for path in damaged if path in files]
    # On a disk that ignores case, a file that is to go may be what lies at a new path.
    leaving = {path.casefold(): old.digest for path in plan.removals if (old := present[path])}
    foreign = []
    if touched := {*(file.path for _, file in rendered), *plan.removals}:
        _require_not_of_another_environment(engine, consumer, touched, before)
    for token, file in rendered:
        plan.rows_read += file.rows
        found = present[file.path] if file.path in present else as_it_is(engine.storage, file.path)
        is_leaving = found and leaving.get(file.path.casefold()) == found.digest
        if found and found.digest == file.digest and not is_leaving:
            files[file.path] = replace(found, export=token)
            continue
        plan.writes.append(file)
        foreign += (
            [file.path] if found and not (file.path in present or is_leaving or takes_over) else []
        )
    if foreign:
        raise StateError(
            f"nothing was written. The export did not write {listed(foreign)}, and would replace what is there.\n"
            f"Move it away, or let {full_refresh_command(engine.project, consumer)} take it over."
        )
    return plan


def _of_other_consumers(engine: Engine, consumer: Consumer) -> set[str]:
    """An export that was moved to another consumer takes its files along."""
    others = (
        other
        for other in engine.project.graph.consumers
        if other.exports and other.key != consumer.key
    )
    return {path for other in others for path in load_published(engine, other).files}


def _require_not_of_another_environment(
    engine: Engine, consumer: Consumer, paths: set[str], before: Published
) -> None:
    """Raise if an environment with other paths has published one of these files.

    An earlier release let both publish it if they shared a lake. Such a file goes with the tables that it is made from.
    """
    settings, templates = (
        engine.settings,
        {path_of(consumer, export) for export in consumer.exports},
    )
    for name, project in other_environments(engine.project).items():
        twin = next((other for other in project.graph.consumers if other.key == consumer.key), None)
        if not twin or templates.isdisjoint(path_of(twin, export) for export in twin.exports):
            continue
        if project.settings.placeholders.paths == settings.placeholders.paths:
            continue
        # The other lake may be out of our reach, so it is not read for files that are known to be ours.
        doubtful = paths - set(before.files) if has_own_inputs(engine, consumer) else paths
        if doubtful and (
            theirs := doubtful.intersection(load_published(Engine(project), twin).files)
        ):
            raise OwnershipError(
                f'nothing was written. {listed(sorted(theirs))} belongs to the environment "{name}", and this run '
                "would replace it.\nStart the export's path with a {path.NAME} that differs between the two."
            )


def _token(engine: Engine, consumer: Consumer, export: Export, pinned: Pinned) -> str:
    source = consumer.input_of(export)
    assert source and source.declared
    entity = engine.project.graph.entities.get(source.origin)
    return fingerprint(
        export.model_dump() | {"path": portable(engine.settings, path_of(consumer, export))},
        [column.name for column in source.declared.columns or ()],
        entity and entity.table.primary_key,
        engine.settings.project.timezone,
        [pinned.token, pinned.written_at],
    )
