"""Rehearses a run: runs copies of tables in order, plans the exports, and gathers the changes."""

import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from datetime import datetime
from zoneinfo import ZoneInfo

from dkops_assets.bronze.periods.check import check_periods
from dkops_assets.engine.session import Engine
from dkops_assets.errors import (
    ContractError,
    DkopsError,
    EngineError,
    OwnershipError,
    StateError,
    is_outage,
)
from dkops_assets.graph.model import Consumer, Entity, Graph, Key
from dkops_assets.operations.rehearsal.file_changes import predict_files
from dkops_assets.operations.rehearsal.prediction import (
    Change,
    ExportChange,
    FailedCheck,
    Prediction,
    TableChange,
)
from dkops_assets.operations.rehearsal.scratch_lake import ScratchLake
from dkops_assets.operations.rehearsal.table_changes import compare_with_copy
from dkops_assets.runner.checks import check_up_to_date
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.gate import admit, refuse_breaches
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.view_run import analyze_view
from dkops_assets.state.moves.detection import require_moved_inputs
from dkops_assets.state.moves.stored_tables import describe_predecessors
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_state
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import FRESHNESS, GOVERNANCE, CheckResult

# These checks follow from the clock and the contracts, and not from a run's rows.
_UNRELATED_CHECKS = (FRESHNESS, GOVERNANCE)


def rehearse_run(
    lake: ScratchLake,
    selected: Collection[Key],
    options: RunOptions | None = None,
    among: Collection[Key] | None = None,
) -> Prediction:
    """Predict what a run of some tables and exports, and of all that is below them, would do.

    A table below is copied and run only if one of its inputs changes. All others are read as they
    are stored.

        with open_scratch_lake(engine) as lake:
            prediction = rehearse_run(lake, [entity.key, consumer.node])

    Args:
        lake: The copies. A change that was made to one before, such as a retraction, counts too.
        selected: The `node` of each table and consumer that is run even if no input changes.
        options: The default is a plain run, dated today in the project's time zone.
        among: The only nodes to predict, which must include all above them. By default, all.

    Raises:
        EngineError: A table could not be copied. A run's own error is in the result.
    """
    if options is None:
        today = datetime.now(ZoneInfo(lake.real.settings.project.timezone)).date()
        options = RunOptions(RunOptions.of_today().run_id, today)
    rehearsal = _Rehearsal(lake, selected, options)
    prediction = Prediction()
    # What a user's flow prints must not end up in a command's JSON.
    with redirect_stdout(sys.stderr):
        for reader in list_readers_below(lake.real.project.graph, selected):
            if among is not None and reader.node not in among:
                continue
            if isinstance(reader, Entity):
                prediction.tables.append(rehearsal.predict_table(reader))
            else:
                prediction.exports.append(rehearsal.predict_export(reader))
    return prediction


def list_readers_below(graph: Graph, nodes: Collection[Key]) -> list[Entity | Consumer]:
    """Return some tables and exporting consumers, and all those below them, upstream first."""
    below = set(nodes)
    readers: list[Entity | Consumer] = []
    for key, entity in graph.known.items():  # These come upstream first.
        if below.intersection([key, *entity.upstream]):
            below.add(key)
            readers.append(entity)
    for consumer in graph.consumers:
        if consumer.exports and below.intersection([consumer.node, *consumer.upstream]):
            readers.append(consumer)
    return readers


def _list_tables_read_by_path(reader: Entity | Consumer) -> list[Key]:
    """Return the entities whose table or quarantine a reader finds by a path, and not by name."""
    if isinstance(reader, Entity) and reader.paused:
        return []
    keys = [source.lies_in for source in reader.inputs if source.lies_in]
    if isinstance(reader, Entity):
        keys += reader.source_tables
    return keys


def _find_failing_checks(engine: Engine, entity: Entity) -> set[str]:
    """Return the names of the checks that an entity's stored table is known to fail."""
    try:
        view, state = load_read_only_view(engine, entity)
    except StateError:  # Nothing is known of such a table, which only a full refresh would run.
        return set()
    results = [check_up_to_date(view), check_periods(view)]
    if state:
        results += state.checks
    return {result.name for result in results if result and not result.passed}


class _Rehearsal:
    """Predicts one table or export after the other, and remembers what that means for readers."""

    def __init__(self, lake: ScratchLake, selected: Collection[Key], options: RunOptions) -> None:
        self._lake = lake
        self._selected = selected
        self._options = options
        # The tables whose readers have something new to read.
        self._advanced: set[Key] = set()
        # The tables whose readers a run would not reach, and those that could not be rehearsed.
        self._stopped: set[Key] = set()
        self._unknown: set[Key] = set()

    def predict_table(self, entity: Entity) -> TableChange:
        """Run an entity's copy if a run would have work there, and return what changes."""
        change = TableChange(entity.key)
        if self._is_run(entity, change):
            self._run_copy(entity, change)
        # A copy may have been changed before the run, as by a retraction from a paused table.
        if self._lake.has_copy(entity.key) and change.status != "unknown":
            try:
                self._compare_rows(entity, change)
            except (EngineError, OSError) as error:
                self._give_up(change, str(error))
        return change

    def _run_copy(self, entity: Entity, change: TableChange) -> None:
        """Copy and run an entity's table, and put in `change` how the run ends."""
        lake = self._lake
        try:
            self._admit(entity)
            if entity.is_view:  # Nothing is stored. Its readers evaluate it on the copies.
                self._analyze_view(entity, change)
                return
            copy = lake.copy(entity)
        except (ContractError, OwnershipError, StateError) as error:
            self._fail(change, str(error))
            return

        # Among the copies, a run cannot see the tables that no contract describes any more.
        if not lake.original_of(entity) and not load_state(lake.engine, entity.key):
            with lake.real.errors_of(entity):
                change.warnings = describe_predecessors(lake.real, entity)
        outcome = materialize(lake.engine, copy, self._options)
        if outcome.error and outcome.is_outage:
            self._give_up(change, outcome.error)
            return
        change.quarantined = outcome.rows_quarantined
        warnings = [*change.warnings, *outcome.warnings]
        change.warnings = [lake.restore_paths(warning) for warning in warnings]
        change.failed_checks = self._list_failed_checks(entity, outcome.checks)
        if outcome.error:
            self._fail(change, outcome.error)

    def _analyze_view(self, view: Entity, change: TableChange) -> None:
        """Put in `change` why a view's step would fail. If it would not, its readers are due."""
        engine = self._lake.engine
        try:
            with engine.errors_of(view):
                analyze_view(engine, view)
        except (DkopsError, OSError) as error:
            if is_outage(error):
                self._give_up(change, str(error))
            else:
                self._fail(change, str(error))
            return
        self._advanced.add(view.key)

    def predict_export(self, consumer: Consumer) -> ExportChange:
        """Plan a consumer's files if a run would have work there, and return what changes."""
        change = ExportChange(consumer.node)
        if not self._is_run(consumer, change):
            return change
        lake = self._lake

        def redact(text: str) -> str:
            return lake.restore_paths(lake.real.privacy.redact_export_paths(consumer, text))

        try:
            with lake.real.errors_of(consumer):
                self._admit(consumer)
                change = predict_files(lake, consumer, self._options)
        except (DkopsError, OSError) as error:
            if is_outage(error):
                self._give_up(change, redact(str(error)))
            else:
                self._fail(change, redact(str(error)))
        change.warnings = [redact(warning) for warning in change.warnings]
        return change

    def _admit(self, reader: Entity | Consumer) -> None:
        """Raise the error with which the real lake's gate would refuse a table or consumer."""
        real = self._lake.real
        admit(real, reader, only_removes=True)
        refuse_breaches(real, reader)
        # By now, a real run would have moved each renamed table that has a copy.
        require_moved_inputs(real, reader, is_moved=self._lake.has_copy)

    def _is_run(self, reader: Entity | Consumer, change: Change) -> bool:
        """Tell whether a table or consumer is to be run. If not, note in `change` what stops it."""
        stopped = [key for key in reader.upstream if key in self._stopped]
        doubt = self._explain_doubt(reader)
        is_external = self._lake.real.project.graph.domains[reader.key.domain].external
        if is_external or (isinstance(reader, Entity) and reader.external and not doubt):
            change.status = "skipped"
            change.reason = "Its flow is disabled, or something else runs it."
        elif stopped:
            change.status = "skipped"
            change.reason = f"The run would stop at {stopped[0].entity}, or above it."
            self._stopped.add(reader.node)
        elif doubt:
            change.status = "unknown"
            change.reason = doubt
            self._unknown.add(reader.node)
        else:
            return reader.node in self._selected or bool(
                self._advanced.intersection(reader.upstream)
            )
        return False

    def _explain_doubt(self, reader: Entity | Consumer) -> str | None:
        """Return why a table or consumer cannot be rehearsed, or None if it can."""
        for key in reader.upstream:
            if key in self._unknown:
                return f"It reads {key.entity}, which cannot be rehearsed."
        for key in _list_tables_read_by_path(reader):
            if self._lake.has_copy(key):
                return f"It reads {key.entity} by its path, and so would miss the copy."
        if isinstance(reader, Entity) and reader.node in self._selected:
            # A copy of a checkpoint has the id of the real stream, and Spark stops a running
            # stream when another one starts under its id.
            ingest = reader.kind.ingest
            if ingest and ingest.is_spark_stream(self._lake.real.settings):
                return "It is a stream, which only a real run may read."
        return None

    def _compare_rows(self, entity: Entity, change: TableChange) -> None:
        """Put in `change` how an entity's copy differs from its table after the run."""
        lake = self._lake
        stored = lake.original_of(entity)
        if entity.kind.ingest:  # A ledger can advance without a commit, as by an empty snapshot.
            self._advanced.add(entity.key)
        with lake.real.errors_of(entity):
            table = open_table(lake.engine, lake.copy(entity).place)
            if not table or (stored and stored.version == table.version):
                return
            self._advanced.add(entity.key)
            change.rows = compare_with_copy(entity, stored, table, lake.staging)
        is_different = bool(change.rows) or not stored
        if is_different and change.status == "unchanged":
            change.status = "changed"

    def _list_failed_checks(self, entity: Entity, results: list[CheckResult]) -> list[FailedCheck]:
        """Return the checks that fail among the results of an entity's rehearsed run."""
        failed = [
            result for result in results if not (result.passed or result.name in _UNRELATED_CHECKS)
        ]
        if not failed:
            return []
        with self._lake.real.errors_of(entity):
            failed_before = _find_failing_checks(self._lake.real, entity)
        return [
            FailedCheck(
                name=result.name,
                severity=result.severity,
                message=self._lake.restore_paths(result.message),
                count=result.count,
                is_new=result.name not in failed_before,
            )
            for result in failed
        ]

    def _give_up(self, change: Change, error: str) -> None:
        """Note that Spark or the storage has failed, which says nothing of the real run."""
        change.status = "unknown"
        change.reason = self._lake.real.settings.redact(
            f"Spark or the storage failed while it was rehearsed: {error}"
        )
        self._unknown.add(change.key)

    def _fail(self, change: Change, error: str) -> None:
        """Note that a run would fail, and so would not reach what is below it."""
        change.status = "failed"
        change.reason = self._lake.restore_paths(error)
        self._stopped.add(change.key)
