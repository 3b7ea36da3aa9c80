"""What stands between an entity's contract and its stored table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dkops_assets.bronze.planner import forecast_edits
from dkops_assets.bronze.streams.planner import cloud_files_options
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import RESCUED, column_names
from dkops_assets.runner.flow_run import FlowRun, read_only_view
from dkops_assets.runner.gate import execute
from dkops_assets.runner.rebuild import Rebuild, pending_rebuild, steps_of_rebuild
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.moved_tables import find_move, left_behind, project_address, stored_place
from dkops_assets.state.owners import require_ownership
from dkops_assets.state.recovery import Disagreement
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_state
from dkops_assets.tables.quarantine import quarantine_steps
from dkops_assets.tables.reader import existing_table
from dkops_assets.tables.schema.layout import layout_of
from dkops_assets.tables.schema.migration import pending_steps
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import private_folder
from dkops_assets.validation.outcome import Outcome


@dataclass(frozen=True)
class TablePlan:
    steps: list[Step] = field(default_factory=list)
    rebuild: Rebuild | None = None
    warnings: list[str] = field(
        default_factory=list
    )  # what an edit means for the rows that Bronze already has
    needs_rebuild: bool = (
        False  # the steps would lose stored values, so only the rebuild performs them
    )

    @property
    def can_be_applied(self) -> bool:
        """False if there is no step, if one is refused, or if only a rebuild can perform them."""
        return (
            bool(self.steps)
            and not self.needs_rebuild
            and not any(step.refusal for step in self.steps)
        )


def plan(
    engine: Engine, entity: Entity, as_new: bool = False, drops: Sequence[str] = ()
) -> TablePlan:
    """Return what the next run does to the table for its contract's sake. With `as_new`, no stored table is read."""
    layout = layout_of(engine.project.graph, entity).dropping(drops)
    with engine.errors():
        if as_new:
            return TablePlan(pending_steps(engine, layout, None))
        require_ownership(engine, entity)
        table = open_table(engine, entity.place)
        if entity.external:
            return TablePlan(
                [*pending_steps(engine, layout, table), *quarantine_steps(engine, entity)]
                if table
                else []
            )
        if move := find_move(engine, entity, load_state(engine, entity.key), table):
            steps = [
                Step(str(move)),
                *pending_steps(engine, layout, open_table(engine, move.place)),
            ]
        else:
            steps = [*pending_steps(engine, layout, table), *quarantine_steps(engine, entity)]
        if entity.kind.ingest:
            return TablePlan(steps, warnings=_bronze_warnings(engine, entity))
        rebuild = pending_rebuild(read_only_view(engine, entity)[0], steps)
        if rebuild and any(step.refusal for step in steps):
            return TablePlan(steps_of_rebuild(steps), rebuild, needs_rebuild=True)
        return TablePlan(steps, rebuild)


def _bronze_warnings(engine: Engine, entity: Entity) -> list[str]:
    try:
        view, _ = read_only_view(engine, entity)
    except (
        Disagreement
    ) as error:  # the steps can still be shown, and the full refresh that mends this performs them
        return [str(error)]
    return [f"{entity.name}: {note}" for note in forecast_edits(view)]


def apply(engine: Engine, entity: Entity, drops: Sequence[str] = ()) -> Outcome:
    """A run starts by moving and migrating its table, so this is one that writes no rows."""
    options = RunOptions.of_today()
    run = (
        TableRun(engine, entity, options)
        if entity.external
        else FlowRun(engine, entity, options, rebuilds=False)
    )
    run.allow_dropping(drops)
    return execute(run, run.ensure_table)


def drop_warnings(engine: Engine, entity: Entity, columns: Sequence[str]) -> list[str]:
    """What dropping these stored columns leaves to be done. Raises if one cannot be dropped."""
    with engine.errors():
        stored = (
            existing_table(engine, entity)
            if entity.external
            else read_only_view(engine, entity)[0].table
        )
    for name in columns:
        kept = (
            *column_names(entity),
            *(column.renamed_from or "" for column in entity.table.columns),
        )
        if name.lower() in map(str.lower, kept):
            file = engine.project.label(entity.table_file)
            raise ContractError(
                f'{entity.name} still has "{name}" by its contract. Remove it from {file} first.'
            )
        if not stored or not stored.column(name):
            hint = did_you_mean(name, stored.types if stored else ())
            raise ContractError(
                f'{entity.name} stores no column "{name}", so nothing was dropped.{hint}'
            )
    warnings = [
        "Old files keep the values until `dkops maintain --purge`. Quarantined and rescued records keep theirs."
    ]
    if entity.kind.ingest:
        fate = (
            "added to the table again"
            if entity.table.flag("merge_schema")
            else f"rescued, and kept in {RESCUED}"
        )
        warnings.append(
            f"Later deliveries of {', '.join(columns)} would be {fate}. Have the sender leave it out."
        )
    return warnings


def auto_loader_options(engine: Engine, entity: Entity) -> dict[str, str]:
    ingest = entity.kind.ingest
    if not ingest or not ingest.uses_cloud_files(engine.settings):
        return {}
    return cloud_files_options(
        ingest.contract.source, f"{private_folder(engine, entity.key)}/stream/..."
    )


def unclaimed_tables(engine: Engine) -> list[str]:
    """Warnings about data that this project wrote, and that no flow of it writes or would take over."""
    graph = engine.project.graph
    with engine.errors():
        if not (
            states := {
                k: s
                for k, s in left_behind(engine).items()
                if s.project == project_address(engine) or k.domain in graph.domains
            }
        ):
            return []
        new = [
            e for e in graph.entities.values() if not e.external and not load_state(engine, e.key)
        ]
        moves = (
            find_move(engine, entity, None, open_table(engine, entity.place)) for entity in new
        )
        claimed = {move.key for move in moves if move}
        places = {
            key: stored_place(engine, state) for key, state in states.items() if key not in claimed
        }
        return [
            f"{key} has data at {place}, but no enabled flow writes it. If it was renamed, change the flow's name and "
            "the table's one at a time, and its data follows. If it is not wanted, delete it."
            for key, place in places.items()
            if not place.location or open_table(engine, place)
        ]
