"""Shows and performs the steps that make a stored table follow its contract.

`dkops plan` prints the steps, such as adding a column. `dkops apply` performs them without loading
any rows. A run performs the same steps before it writes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dkops_assets.bronze.planner import forecast_edits
from dkops_assets.bronze.streams.readers import cloud_files_options
from dkops_assets.deferral.own_tables import has_outdated_basis, load_basis
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import RESCUED, column_names
from dkops_assets.runner.flow_run import FlowRun, load_read_only_view
from dkops_assets.runner.gate import execute_run
from dkops_assets.runner.rebuild import Rebuild, find_pending_rebuild, steps_of_rebuild
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.moves.detection import find_move
from dkops_assets.state.owners import require_ownership
from dkops_assets.state.recovery import Disagreement
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_state
from dkops_assets.tables.quarantine import plan_quarantine_steps
from dkops_assets.tables.reader import open_existing_table
from dkops_assets.tables.schema.layout import Layout, build_layout
from dkops_assets.tables.schema.migration import plan_pending_steps
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.outcome import Outcome


@dataclass(frozen=True)
class TablePlan:
    """What the next run does to a table for its contract's sake.

    Attributes:
        steps: The changes to the table's place, columns and properties.
        rebuild: The rebuild of a Silver or Gold table that is due, if one is.
        warnings: What an edit of the contract means for the rows that Bronze already has.
        needs_rebuild: The steps would lose stored values, so only the rebuild performs them.
    """

    steps: list[Step] = field(default_factory=list)
    rebuild: Rebuild | None = None
    warnings: list[str] = field(default_factory=list)
    needs_rebuild: bool = False

    @property
    def can_be_applied(self) -> bool:
        """Whether there are steps, and `dkops apply` can perform all of them."""
        if not self.steps or self.needs_rebuild:
            return False
        return not any(step.refusal for step in self.steps)


def plan_table(
    engine: Engine, entity: Entity, as_new: bool = False, drops: Sequence[str] = ()
) -> TablePlan:
    """Return what the next run does to an entity's table for its contract's sake.

    Args:
        as_new: Plan the table's creation, without reading what is stored.
        drops: The stored columns that the user allows to be dropped.

    Raises:
        OwnershipError: The table belongs to another environment.
    """
    layout = build_layout(engine.project.graph, entity).with_dropped_columns(drops)
    with engine.errors():
        if as_new:
            return TablePlan(plan_pending_steps(engine, layout, None))
        if engine.project.is_deferred(entity):
            return TablePlan()
        require_ownership(engine, entity)
        restart = _plan_restart(engine, entity)
        if restart:
            return restart
        table = open_table(engine, entity.place)
        if entity.external and not table:
            return TablePlan()
        steps = _list_steps(engine, entity, layout, table)
        if entity.external:
            return TablePlan(steps)
        if entity.kind.ingest:
            return TablePlan(steps, warnings=_list_bronze_warnings(engine, entity))
        view, _ = load_read_only_view(engine, entity)
        rebuild = find_pending_rebuild(view, steps)
        if rebuild and any(step.refusal for step in steps):
            return TablePlan(steps_of_rebuild(steps), rebuild, needs_rebuild=True)
        return TablePlan(steps, rebuild)


def _plan_restart(engine: Engine, entity: Entity) -> TablePlan | None:
    """Under `defer_to`, return the plan for a table that the next run starts here, or anew."""
    deferral = engine.project.deferral
    if not deferral or entity.external:
        return None
    reason = deferral.explain(entity.key)
    if not load_basis(engine, entity.key) and deferral.state_of(entity.key):
        return TablePlan(rebuild=Rebuild(str(reason), replaces_columns=True))
    if not has_outdated_basis(engine, deferral, entity):
        return None
    if entity.kind.ingest:
        reason = f"{deferral.env}'s table or its own contract has changed since it was copied"
    else:
        reason = "an input is no longer the table that it read"
    return TablePlan(rebuild=Rebuild(reason, replaces_columns=True))


def _list_steps(
    engine: Engine, entity: Entity, layout: Layout, table: Snapshot | None
) -> list[Step]:
    """Return the steps that give a table its layout. If its data lies elsewhere, a move is first.

    Args:
        table: The table at the place that the contract names, if there is one.
    """
    if not entity.external:
        move = find_move(engine, entity, load_state(engine, entity.key), table)
        if move:
            old_table = open_table(engine, move.place)
            return [Step(str(move)), *plan_pending_steps(engine, layout, old_table)]
    return [*plan_pending_steps(engine, layout, table), *plan_quarantine_steps(engine, entity)]


def _list_bronze_warnings(engine: Engine, entity: Entity) -> list[str]:
    """Return what the edits of a Bronze contract mean for the rows that are already loaded."""
    try:
        view, _ = load_read_only_view(engine, entity)
    except Disagreement as error:
        # The table and its state disagree. The steps are still worth showing, because the full
        # refresh that mends this performs them.
        return [str(error)]
    return [f"{entity.name}: {note}" for note in forecast_edits(view)]


def apply_table_plan(engine: Engine, entity: Entity, drops: Sequence[str] = ()) -> Outcome:
    """Perform the steps of an entity's plan.

    Every run starts by moving and migrating its table, so this is a run that writes no rows.

    Args:
        drops: The stored columns that the user allows to be dropped.
    """
    options = RunOptions.of_today()
    if entity.external:
        run = TableRun(engine, entity, options)
    else:
        run = FlowRun(engine, entity, options, rebuilds=False)
    run.allow_dropping(drops)
    return execute_run(run, run.ensure_table)


def check_column_drops(engine: Engine, entity: Entity, columns: Sequence[str]) -> list[str]:
    """Check that stored columns can be dropped, and return warnings of where their values remain.

    Raises:
        ContractError: The contract still has one of the columns, or the table does not.
    """
    with engine.errors():
        stored: Snapshot | None
        if entity.external:
            stored = open_existing_table(engine, entity)
        else:
            view, _ = load_read_only_view(engine, entity)
            stored = view.table
    for name in columns:
        _require_droppable(engine, entity, stored, name)
    warnings = [
        "Old files keep the values until `dkops maintain --purge`. "
        "Quarantined and rescued records keep theirs."
    ]
    if entity.kind.ingest:
        if entity.table.is_flag_set("merge_schema"):
            fate = "added to the table again"
        else:
            fate = f"rescued, and kept in {RESCUED}"
        warnings.append(
            f"Later deliveries of {', '.join(columns)} would be {fate}. "
            "Have the sender leave it out."
        )
    return warnings


def _require_droppable(engine: Engine, entity: Entity, stored: Snapshot | None, name: str) -> None:
    """Raise ContractError unless a column is stored, and its contract no longer mentions it."""
    former_names = [column.renamed_from or "" for column in entity.table.columns]
    mentioned_names = [*column_names(entity), *former_names]
    if name.lower() in map(str.lower, mentioned_names):
        file = engine.project.label(entity.table_file)
        raise ContractError(
            f'{entity.name} still has "{name}" by its contract. Remove it from {file} first.'
        )
    if not stored or not stored.column(name):
        hint = did_you_mean(name, stored.types if stored else ())
        raise ContractError(
            f'{entity.name} stores no column "{name}", so nothing was dropped.{hint}'
        )


def build_auto_loader_options(engine: Engine, entity: Entity) -> dict[str, str]:
    """Return the options that Databricks' Auto Loader would get, to show. Empty if it is unused."""
    ingest = entity.kind.ingest
    if not ingest or not ingest.uses_cloud_files(engine.settings):
        return {}
    stream_folder = f"{own_state_folder(engine, entity.key)}/stream/..."
    return cloud_files_options(ingest.contract.source, stream_folder)
