"""Tells which files a consumer's exports would write and delete, given a rehearsal's tables.

The plan is the one that a run would perform, made against the files that are really published.
"""

from dkops_assets.exports.comparison import FileDifference, Status, sample_rows
from dkops_assets.exports.planner import PublishPlan, pin_export_inputs
from dkops_assets.graph.model import Consumer
from dkops_assets.operations.rehearsal.prediction import ExportChange
from dkops_assets.operations.rehearsal.scratch_lake import ScratchLake
from dkops_assets.runner.export_run import PublishRun
from dkops_assets.state.environments import to_portable_path
from dkops_assets.state.published_files import is_exported_path, load_next_record
from dkops_assets.state.run_options import RunOptions

_MOST_SAMPLED_FILES = 5


def predict_files(lake: ScratchLake, consumer: Consumer, options: RunOptions) -> ExportChange:
    """Return what a run would do to a consumer's files.

    Raises:
        DkopsError: The run would fail with this error.
    """
    inputs = pin_export_inputs(lake.engine, consumer)
    record = load_next_record(lake.real, consumer)
    run = PublishRun(lake.real, consumer, options)
    change = ExportChange(consumer.node)
    with run.planning(inputs, record, lake.staging) as plan:
        if plan:
            run.report(plan)
            change.files = _list_differences(lake, consumer, plan)
    change.warnings = run.outcome.warnings
    if change.files:
        change.status = "changed"
    return change


def _list_differences(
    lake: ScratchLake, consumer: Consumer, plan: PublishPlan
) -> list[FileDifference]:
    """Describe each file that a plan writes or deletes, in the order of their names."""
    engine = lake.real
    samples_left = 0 if engine.privacy.touches_hidden(consumer) else _MOST_SAMPLED_FILES
    differences = []

    def describe(path: str, status: Status, samples: list[dict[str, str | None]]) -> None:
        """Add a file to `differences`, under a name that shows no hidden value and no secret."""
        shown = engine.privacy.redact_export_paths(consumer, path)
        shown = engine.settings.redact(to_portable_path(engine.settings, shown))
        differences.append(FileDifference(shown, status, samples))

    for file in plan.writes:
        if not engine.storage.stat(file.path):
            describe(file.path, "added", [])
        elif not samples_left:
            describe(file.path, "changed", [])
        else:
            samples_left -= 1
            with engine.storage.open(file.path) as old, file.local.open("rb") as new:
                describe(file.path, "changed", sample_rows(old, new))
    for path in plan.removals:
        if not engine.storage.stat(path):
            continue
        if engine.privacy.touches_hidden(consumer) and not is_exported_path(consumer, path):
            # Today's `path` cannot tell which part of this name is a hidden value.
            path = "(a file of an earlier path)"
        describe(path, "removed", [])
    return sorted(differences, key=lambda difference: (difference.path, difference.status))
