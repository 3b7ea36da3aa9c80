"""What stands between an entity's contract and its stored table."""

from dkops_assets.bronze.streams import cloud_files_options, uses_cloud_files
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Ingest
from dkops_assets.state.moves import find_move, left_behind, project_address, stored_place
from dkops_assets.state.store import load_state
from dkops_assets.tables.layout import layout_of
from dkops_assets.tables.migrate import pending_steps
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import private_folder
from dkops_assets.tables.steps import Step


def is_managed_here(engine: Engine, entity: Entity) -> bool:
    """Our flows' tables, and those of our domains' bare table contracts, which hand-written code fills."""
    is_bare_contract = entity.file == entity.table_file and not entity.output
    return not entity.external or (is_bare_contract and not engine.project.graph.domains[entity.key.domain].external)


def plan(engine: Engine, entity: Entity, as_new: bool = False) -> list[Step]:
    """The steps that `apply`, or the next run, performs. With `as_new`, the stored table is not looked at."""
    layout = layout_of(engine.project.graph, entity)
    with engine.errors():
        if as_new:
            return pending_steps(engine, layout, None)
        table = open_table(engine, entity.place)
        if entity.external:
            return pending_steps(engine, layout, table) if table else []
        if not (move := find_move(engine, entity, load_state(engine, entity.key), table)):
            return pending_steps(engine, layout, table)
        return [Step(str(move)), *pending_steps(engine, layout, open_table(engine, move.place))]


def auto_loader_options(engine: Engine, entity: Entity) -> dict[str, str]:
    if not isinstance(ingest := entity.producer, Ingest) or not uses_cloud_files(engine, ingest):
        return {}
    return cloud_files_options(ingest.contract.source, f"{private_folder(engine, entity.key)}/stream/...")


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
        new = [e for e in graph.entities.values() if not e.external and not load_state(engine, e.key)]
        moves = (find_move(engine, entity, None, open_table(engine, entity.place)) for entity in new)
        claimed = {move.key for move in moves if move}
        places = {key: stored_place(engine, state) for key, state in states.items() if key not in claimed}
        return [
            f"{key} has data at {place}, but no enabled flow writes it. If it was renamed, change the flow's name and "
            "the table's one at a time, and its data follows. If it is not wanted, delete it."
            for key, place in places.items()
            if not place.location or open_table(engine, place)
        ]
