"""Compares a consumer's published files with those that its exports would write now.

`dkops diff` calls this when it is given a consumer. The new files are written to scratch space.
"""

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.exports.comparison import FileDifference, Status, sample_rows
from dkops_assets.exports.files import RenderedFile, render_export
from dkops_assets.exports.paths import require_distinct_paths
from dkops_assets.exports.planner import pin_export_inputs
from dkops_assets.graph.model import Consumer
from dkops_assets.operations.diffs.scratch_build import rebuild_upstream_in_scratch
from dkops_assets.state.environments import to_portable_path
from dkops_assets.state.published_files import inspect_published_file, load_published
from dkops_assets.tables.staging import scratch_staging

_MAX_SAMPLED_FILES = 20


def diff_files(
    engine: Engine, consumer: Consumer, upstream: bool, new_first: bool = False
) -> list[FileDifference]:
    """Return, for each file of a consumer, whether exporting now would add, change or remove it.

    Args:
        upstream: First rebuild the outdated tables upstream of the consumer, in scratch space.
        new_first: Report the way from the new files to the published ones, not the reverse.

    Raises:
        ContractError: The consumer's contract has mistakes, or no exports.
        StateError: A table that it exports has not been written.
    """
    project = engine.project
    mistakes = project.format_errors(consumer)
    if mistakes:
        raise ContractError(mistakes)
    if not consumer.exports:
        file = project.label(consumer.file)
        raise ContractError(f'{consumer.name} has no files to compare. Add "exports" to {file}.')
    has_masks = project.graph.touches_masks(consumer)
    # A published file may hold a column that has been masked since, so none of its rows is shown.
    sample_limit = 0 if has_masks else _MAX_SAMPLED_FILES
    with (
        engine.errors(has_masks),
        scratch_staging(engine) as staging,
        staging.temporary_local_folder() as local,
    ):
        if upstream:
            staging = rebuild_upstream_in_scratch(staging, [consumer])
        rendered: list[RenderedFile] = []
        for export, pinned in pin_export_inputs(staging.engine, consumer).items():
            if not pinned:
                raise StateError(
                    f"{consumer.name}@new needs {export.source}. Run it, or add --upstream."
                )
            rendered += render_export(consumer, export, pinned.frame(), staging, local)
        require_distinct_paths(file.path for file in rendered)
        return _compare_with_published(engine, consumer, rendered, sample_limit, new_first)


def _compare_with_published(
    engine: Engine,
    consumer: Consumer,
    rendered: list[RenderedFile],
    sample_limit: int,
    new_first: bool,
) -> list[FileDifference]:
    """Compare newly rendered files with the consumer's published ones, in order of path.

    Args:
        sample_limit: For how many of the changed files to include some differing rows.
        new_first: Report the way from the new files to the published ones, not the reverse.
    """
    new_files = {file.path: file for file in rendered}
    recorded_files = load_published(engine, consumer).files
    differences = []
    sampled_count = 0
    for path in sorted({*new_files, *recorded_files}):
        old = inspect_published_file(engine.storage, path, recorded_files.get(path))
        new = new_files.get(path)
        status: Status
        if old and new:
            status = "identical" if old.digest == new.digest else "changed"
        elif old:
            status = "added" if new_first else "removed"
        elif new:
            status = "removed" if new_first else "added"
        else:
            continue
        samples = []
        if new and status == "changed" and sampled_count < sample_limit:
            sampled_count += 1
            with engine.storage.open(path) as old_stream, new.local.open("rb") as new_stream:
                if new_first:
                    samples = sample_rows(new_stream, old_stream)
                else:
                    samples = sample_rows(old_stream, new_stream)
        shown_path = engine.settings.redact(to_portable_path(engine.settings, path))
        differences.append(FileDifference(shown_path, status, samples))
    return differences
