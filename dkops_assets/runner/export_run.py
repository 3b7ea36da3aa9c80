"""Brings a consumer's exported files up to date, in steps that are each safe to repeat.

`exports/planner.py` decides which files to write and to delete, and this file does it. The
consumer's *record* (`Published`) lists the files that its exports have written, and no other file
is ever replaced or deleted.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from dkops_assets.contracts.models.flow import Export
from dkops_assets.contracts.settings import is_url, resolve_path
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.exports.planner import PublishPlan, pin_export_inputs, plan_exports
from dkops_assets.graph.commands import run_with_inputs_command
from dkops_assets.graph.exports import resolve_export_path
from dkops_assets.graph.model import Consumer, Key
from dkops_assets.runner.gate import Run, execute_run
from dkops_assets.state.environments import to_portable_path
from dkops_assets.state.published_files import (
    Published,
    follow_renamed_environment,
    load_published,
    save_published,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import PinnedInput
from dkops_assets.tables.lock import locked
from dkops_assets.tables.staging import Staging, own_state_folder
from dkops_assets.validation.outcome import Outcome
from dkops_assets.validation.verdict import format_list

_MOST_FILES_IN_DETAILS = 20


def publish(engine: Engine, consumer: Consumer, options: RunOptions) -> Outcome:
    """Write a consumer's files where they differ from what its exports give now.

        outcome = publish(engine, project.consumer("website"), RunOptions.of_today())

    Args:
        options: With `full_refresh`, the exports may also replace files that they did not write.

    Returns:
        The run's counts and warnings. A failure that a user can mend is in it, not raised.
    """
    run = PublishRun(engine, consumer, options)
    return execute_run(run, run.publish)


def clear_staging(engine: Engine, node: Key) -> None:
    """Remove the scratch files that a killed export left, after waiting for one that is running.

    A purge calls this, because those files may hold rows that have since been deleted.

    Args:
        node: The consumer's `node`, which is its key among the things that a run updates.
    """
    # Taking the lock is what empties the scratch space.
    with _lock_consumer(engine, node):
        pass


@contextmanager
def _lock_consumer(engine: Engine, node: Key) -> Iterator[None]:
    """Hold a consumer's lock, and empty its scratch space before and after the block."""
    staging = _staging_of(engine, node)
    with locked(engine.settings, str(node).replace("/", ".")):
        staging.clear()
        try:
            yield
        finally:
            staging.clear()


def _staging_of(engine: Engine, node: Key) -> Staging:
    """Return the scratch space in which a consumer's files are made before they are published."""
    return Staging(engine, f"{own_state_folder(engine, node)}/staging")


class PublishRun(Run):
    """One run of all the exports of a consumer. The gate's `execute_run` opens the run."""

    def __init__(self, engine: Engine, consumer: Consumer, options: RunOptions) -> None:
        super().__init__(engine, consumer, options)
        self._consumer = consumer
        self._staging = _staging_of(engine, consumer.node)

    def opened(self) -> AbstractContextManager[None]:
        """Return a context that holds the consumer's lock, and empties its scratch space."""
        return _lock_consumer(self.engine, self._consumer.node)

    def publish(self) -> None:
        """Plan the consumer's files, write and delete those that differ, and save its record."""
        engine = self.engine
        consumer = self._consumer
        follow_renamed_environment(engine, consumer)
        before = load_published(engine, consumer)
        inputs = pin_export_inputs(engine, consumer)
        for path in before.intended:  # A killed run may have left half a file beside each of these.
            engine.storage.remove_partial_file(path)
        with self.planning(inputs, before, self._staging) as plan:
            if not plan:
                return
            if plan.writes or plan.removals:
                self._perform(plan, before)
        after = replace(plan.after, abandoned=self._list_abandoned_files(plan, before))
        if after != before:
            save_published(engine, consumer, after)
        self.report(plan)

    @contextmanager
    def planning(
        self, inputs: Mapping[Export, PinnedInput | None], before: Published, staging: Staging
    ) -> Iterator[PublishPlan | None]:
        """Yield the run's plan, or None if it waits for an input. Only scratch space is written.

        Args:
            inputs: The table that each export reads, or None where it has none.
            before: The consumer's record.
            staging: Holds the plan's new files until the block ends.
        """
        present = {export: pinned for export, pinned in inputs.items() if pinned}
        missing = [export for export in inputs if export not in present]
        if missing:
            self._wait_for_inputs(missing, before, has_other_exports=bool(present))
            yield None
            return
        takes_over = self.options.full_refresh
        with staging.temporary_local_folder() as local_folder:
            yield plan_exports(self._consumer, present, before, staging, local_folder, takes_over)

    def _wait_for_inputs(
        self, missing: list[Export], before: Published, has_other_exports: bool
    ) -> None:
        """Warn that some exports' inputs have no table, if the run may end without any file.

        Args:
            missing: The exports whose input has no table.
            before: The consumer's record.
            has_other_exports: The consumer also has exports whose input does exist.

        Raises:
            StateError: Files exist or could be made, so a run that succeeded would be misleading.
        """
        consumer = self._consumer
        names = format_list([export.source for export in missing])
        if before.files:
            raise StateError(
                f"{consumer.name}: its input {names} is gone. Rebuild or restore it first."
            )
        if any(self._is_input_built_here(export) for export in missing):
            command = run_with_inputs_command(self.engine.project, consumer)
            raise StateError(
                f"nothing was written, as {names} has no table yet.\n"
                f"Run {command}, which writes it first."
            )
        if has_other_exports:
            raise StateError(
                f"nothing was written, as {names} has no table yet.\n"
                "Have it written first, or move its export to a consumer of its own."
            )
        self.outcome.warn(f"Waiting for {names}, which has no table yet.")

    def _is_input_built_here(self, export: Export) -> bool:
        """Tell whether a flow of this project writes the table that an export reads.

        If so, the user can have the missing table written by selecting it too.
        """
        source = self._consumer.find_exported_input(export)
        if not source:
            return False
        entity = self.engine.project.graph.entities.get(source.key)
        return entity is not None and not entity.external

    def _perform(self, plan: PublishPlan, before: Published) -> None:
        """Write and delete the plan's files, after noting in the record which are to be written.

        Old files go last, so that every row is in some file at all times. Only one whose name
        differs from a new file's in case alone goes first: on some disks, that is the same file.
        """
        storage = self.engine.storage
        intended = {file.path: file.digest for file in plan.writes}
        # Until the run ends, the record names no exports and no input versions. After a crash, the
        # next run therefore cannot take the files for up to date.
        unfinished = replace(before, exports=(), inputs=None, intended=intended)
        save_published(self.engine, self._consumer, unfinished)
        new_names = {path.casefold() for path in intended}
        for path in plan.removals:
            if path.casefold() in new_names:
                storage.remove(path)
        for file in plan.writes:
            with file.local.open("rb") as content:
                storage.publish(file.path, content)
        for path in plan.removals:
            if path.casefold() not in new_names:
                storage.remove(path)
                self._remove_emptied_folders(path)
        self.outcome.status = "written"

    def _remove_emptied_folders(self, path: str) -> None:
        """Remove the empty folders above a deleted file that were named after a column's value."""
        templates = [
            resolve_export_path(self._consumer, export) for export in self._consumer.exports
        ]
        roots = [_find_fixed_folder(template) for template in templates if not is_url(template)]
        for folder in Path(path).parents:
            is_below_a_root = any(root in folder.parents for root in roots)
            if not is_below_a_root or (folder.is_dir() and any(folder.iterdir())):
                return
            self.engine.storage.remove_tree(str(folder))

    def _list_abandoned_files(self, plan: PublishPlan, before: Published) -> tuple[str, ...]:
        """Return the files that this run or an earlier one left because someone edited them.

        The record keeps them while they exist and are not exported again, so that an erasure can
        name them.
        """
        settings = self.engine.settings
        paths = {resolve_path(path, settings.root) for path in (*before.abandoned, *plan.abandoned)}
        unexported = paths - set(plan.after.files)
        remaining = {
            to_portable_path(settings, path)
            for path in unexported
            if self.engine.storage.stat(path)
        }
        return tuple(sorted(remaining))

    def report(self, plan: PublishPlan) -> None:
        """Put the counts and warnings of a plan in the outcome."""
        outcome = self.outcome
        if plan.mended:
            mended = format_list(plan.mended)
            outcome.warn(f"Something else deleted or changed {mended}, which was written again.")
        if plan.abandoned:
            names = format_list(plan.abandoned)
            if self.engine.privacy.touches_hidden(self._consumer):
                # The file may follow an earlier `path`, so today's cannot tell which part of its
                # name is a hidden value.
                names = "A file"
            outcome.warn(f"{names} is no longer exported, but stays, as something else changed it.")
        outcome.rows_read = plan.rows_read
        outcome.rows_written = sum(file.rows for file in plan.writes)
        outcome.details |= {
            "file_count": len(plan.after.files),
            "files_removed": len(plan.removals),
            "files_written": len(plan.writes),
            "files": [file.path for file in plan.writes[:_MOST_FILES_IN_DETAILS]],
        }


def _find_fixed_folder(template: str) -> Path:
    """Return the deepest folder of an export's path that no `{column.NAME}` has a part in.

    For `/out/by_day/{column.day}/sales.csv` that is `/out/by_day`. Empty folders are removed only
    below it.
    """
    fixed_start = template.partition("{")[0]
    # The added letter stands for the value, so that a start which ends in "/" keeps its folder.
    return Path(fixed_start + "x").parent
