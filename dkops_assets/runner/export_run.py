"""Brings a consumer's files up to date. Each step is safe to repeat."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from dkops_assets.contracts.models.flow import Export
from dkops_assets.contracts.settings import is_url, resolve_path
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.exports.planner import PublishPlan, pinned_exports, plan_exports
from dkops_assets.graph.exports import path_of
from dkops_assets.graph.model import Consumer, Key
from dkops_assets.runner.gate import execute
from dkops_assets.runner.run import Run
from dkops_assets.state.environments import portable
from dkops_assets.state.published_files import (
    Published,
    follow_renamed_environment,
    load_published,
    save_published,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.lock import locked
from dkops_assets.tables.staging import Staging, private_folder
from dkops_assets.validation.outcome import Outcome
from dkops_assets.validation.verdict import listed

_LISTED = 20


def publish(engine: Engine, consumer: Consumer, options: RunOptions) -> Outcome:
    """A failure that a user can mend is returned, not raised."""
    run = PublishRun(engine, consumer, options)
    return execute(run, run.publish)


def clear_staging(engine: Engine, node: Key) -> None:
    """Remove what a killed export of this consumer left, and wait for one that is running."""
    with _own_staging(engine, node):
        pass


@contextmanager
def _own_staging(engine: Engine, node: Key) -> Iterator[None]:
    """Hold a consumer's lock. Its staging is empty before and after."""
    staging = _staging_of(engine, node)
    with locked(engine.settings, str(node).replace("/", ".")):
        staging.clear()
        try:
            yield
        finally:
            staging.clear()


def _staging_of(engine: Engine, node: Key) -> Staging:
    return Staging(engine, f"{private_folder(engine, node)}/staging")


class PublishRun(Run):
    def __init__(self, engine: Engine, consumer: Consumer, options: RunOptions) -> None:
        super().__init__(engine, consumer, options)
        self._consumer = consumer
        self._staging = _staging_of(engine, consumer.node)

    def opened(self) -> AbstractContextManager[None]:
        return _own_staging(self.engine, self._consumer.node)

    def publish(self) -> None:
        engine, consumer, outcome = self.engine, self._consumer, self.outcome
        follow_renamed_environment(engine, consumer)
        before, inputs = load_published(engine, consumer), pinned_exports(engine, consumer)
        for path in before.intended:
            engine.storage.abandon(path)
        present = {export: pinned for export, pinned in inputs.items() if pinned}
        if missing := [export for export in inputs if export not in present]:
            self._wait_for(missing, before, has_other_exports=bool(present))
            return
        with self._staging.on_this_disk() as local:
            plan = plan_exports(
                consumer, present, before, self._staging, local, self.options.full_refresh
            )
            if plan.writes or plan.removals:
                self._perform(plan, before)
        left = {
            resolve_path(path, engine.settings.root)
            for path in (*before.abandoned, *plan.abandoned)
        }
        left = {
            portable(engine.settings, path)
            for path in left - set(plan.after.files)
            if engine.storage.stat(path)
        }
        plan.after = replace(plan.after, abandoned=tuple(sorted(left)))
        if plan.after != before:
            save_published(engine, consumer, plan.after)
        if plan.mended:
            outcome.warn(
                f"Something else deleted or changed {listed(plan.mended)}, which was written again."
            )
        if plan.abandoned:
            # Such a file may follow an earlier `path`, so today's does not tell where a value is in its name.
            named = "A file" if engine.privacy.touches_hidden(consumer) else listed(plan.abandoned)
            outcome.warn(f"{named} is no longer exported, but stays, as something else changed it.")
        outcome.rows_read, outcome.rows_written = (
            plan.rows_read,
            sum(file.rows for file in plan.writes),
        )
        outcome.details |= {
            "file_count": len(plan.after.files),
            "files_removed": len(plan.removals),
        }
        outcome.details |= {
            "files_written": len(plan.writes),
            "files": [file.path for file in plan.writes[:_LISTED]],
        }

    def _wait_for(self, missing: list[Export], before: Published, has_other_exports: bool) -> None:
        """Warn that these exports' inputs have no table, if there is nothing to publish at all. Otherwise raise."""
        consumer, entities = self._consumer, self.engine.project.graph.entities
        names = listed([export.source for export in missing])
        if before.files:
            raise StateError(
                f"{consumer.name}: its input {names} is gone. Rebuild or restore it first."
            )
        sources = [source for export in missing if (source := consumer.input_of(export))]
        if any(source.key in entities and not entities[source.key].external for source in sources):
            raise StateError(
                f"nothing was written, as {names} has no table yet.\n"
                f"Run with --select {shlex.quote(f'+{consumer.node}')}, which writes it first."
            )
        if has_other_exports:
            raise StateError(
                f"nothing was written, as {names} has no table yet.\n"
                "Have it written first, or move its export to a consumer of its own."
            )
        self.outcome.warn(f"Waiting for {names}, which has no table yet.")

    def _perform(self, plan: PublishPlan, before: Published) -> None:
        """Old files go last, so that no row is ever in none, unless a new file needs their name."""
        storage, intended = self.engine.storage, {file.path: file.digest for file in plan.writes}
        save_published(
            self.engine, self._consumer, replace(before, exports=(), inputs=None, intended=intended)
        )
        needed = {path.casefold() for path in intended}
        for path in (path for path in plan.removals if path.casefold() in needed):
            storage.remove(path)
        for file in plan.writes:
            with file.local.open("rb") as content:
                storage.publish(file.path, content)
        for path in (path for path in plan.removals if path.casefold() not in needed):
            storage.remove(path)
            self._remove_emptied_folders(path)
        self.outcome.status = "written"

    def _remove_emptied_folders(self, path: str) -> None:
        """Those that are named after a column's value."""
        templates = [path_of(self._consumer, export) for export in self._consumer.exports]
        roots = [
            Path(template.partition("{")[0] + "x").parent
            for template in templates
            if not is_url(template)
        ]
        for folder in Path(path).parents:
            if not any(root in folder.parents for root in roots) or (
                folder.is_dir() and any(folder.iterdir())
            ):
                return
            self.engine.storage.remove_tree(str(folder))
