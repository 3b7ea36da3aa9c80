"""Compares a consumer's published files with those that its exports would write now."""

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.exports.comparison import FileDifference, Status, sample_rows
from dkops_assets.exports.files import RenderedFile, render
from dkops_assets.exports.paths import require_distinct
from dkops_assets.exports.planner import pinned_exports
from dkops_assets.graph.model import Consumer
from dkops_assets.operations.scratch_build import with_rebuilt
from dkops_assets.state.environments import portable
from dkops_assets.state.published_files import as_it_is, load_published
from dkops_assets.tables.staging import scratch

_SAMPLED_FILES = 20


def diff_files(
    engine: Engine, consumer: Consumer, upstream: bool, new_first: bool = False
) -> list[FileDifference]:
    project, storage = engine.project, engine.storage
    if mistakes := project.errors_of(consumer):
        raise ContractError(mistakes)
    if not consumer.exports:
        raise ContractError(
            f'{consumer.name} has no files to compare. Add "exports" to {project.label(consumer.file)}.'
        )
    has_masks = project.graph.touches_masks(
        consumer
    )  # an old file may hold a column that is masked now
    with engine.errors(has_masks), scratch(engine) as staging, staging.on_this_disk() as local:
        staging = with_rebuilt(staging, [consumer]) if upstream else staging
        rendered: list[RenderedFile] = []
        for export, pinned in pinned_exports(staging.engine, consumer).items():
            if not pinned:
                raise StateError(
                    f"{consumer.name}@new needs {export.source}. Run it, or add --upstream."
                )
            rendered += render(consumer, export, pinned.frame(), staging, local)
        require_distinct(file.path for file in rendered)
        new, recorded = (
            {file.path: file for file in rendered},
            load_published(engine, consumer).files,
        )
        differences, room = [], 0 if has_masks else _SAMPLED_FILES
        for path in sorted({*new, *recorded}):
            old, file, samples = as_it_is(storage, path, recorded.get(path)), new.get(path), []
            if old and file:
                status: Status = "identical" if old.digest == file.digest else "changed"
            elif old or file:
                status = "added" if bool(old) == new_first else "removed"
            else:
                continue
            if file and status == "changed" and (room := room - 1) >= 0:
                with storage.open(path) as before, file.local.open("rb") as after:
                    samples = (
                        sample_rows(after, before) if new_first else sample_rows(before, after)
                    )
            differences.append(
                FileDifference(
                    engine.settings.redact(portable(engine.settings, path)), status, samples
                )
            )
        return differences
