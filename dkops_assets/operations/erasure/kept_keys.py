"""Deletes the rows that an upsert would keep after the rows they came from are erased.

An upsert keeps the keys that its flow stops giving. So the erasure saves the keys that the flow
gives beforehand, runs the flow again afterwards, and deletes the keys that were lost in between.
That is only sound if nothing but the erasure has changed, so the saved keys lie in a folder that
is named after everything else that decides them. `procedure.py` calls these steps.
"""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import hash_of
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.flows.repeatability import judge_repeatability, list_flows_rerun_by_erasure
from dkops_assets.graph.model import Entity
from dkops_assets.operations.diffs.scratch_build import compute_rebuilt_rows
from dkops_assets.runner.preparation.erased_rows import delete_rows
from dkops_assets.runner.table_run import TableRun
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import escape_spark_glob, own_state_folder


def get_upsert_keys(entity: Entity) -> tuple[str, ...]:
    """Return the merge keys of an upsert of ours that keeps missing rows. Empty for all others."""
    if not entity.output or not entity.producer or entity.external:
        return ()
    return entity.output.keys_of_kept_rows


def remember_keys(run: TableRun) -> None:
    """Save the keys that a flow gives before the erasure.

    Nothing is saved for a flow that can lose keys by itself, since those are other people's.
    """
    engine = run.engine
    entity = run.entity
    keys = get_upsert_keys(entity)
    forget_keys(engine, entity)
    # "never" means that the same inputs may give other rows on each run, as with rand().
    if judge_repeatability(engine.project, entity) == "never":
        return
    # The folder is named first, so that the keys of one day never pass for the next day's.
    folder = _name_keys_folder(engine, entity)
    # Running the flow twice is the only way to notice Python code that depends on chance.
    key_columns = [quote_name(key) for key in keys]
    first_keys = compute_rebuilt_rows(entity, run.view().staging).selectExpr(*key_columns)
    second_keys = compute_rebuilt_rows(entity, run.view().staging).selectExpr(*key_columns)
    if join_on(first_keys, second_keys, keys, "left_anti").isEmpty():
        first_keys.write.parquet(spark_path(folder), mode="overwrite")


def has_remembered_keys(engine: Engine, entity: Entity) -> bool:
    """Tell whether keys were saved for an entity, and only an erasure has happened since."""
    return _is_completely_written(engine, _name_keys_folder(engine, entity))


def delete_lost_keys(run: TableRun) -> int:
    """Delete the rows whose keys the flow gave before the erasure upstream, and gives no longer.

    Returns:
        The number of rows deleted. It is 0 if no saved keys apply.
    """
    engine = run.engine
    entity = run.entity
    keys = get_upsert_keys(entity)
    folder = _name_keys_folder(engine, entity)
    if not run.table or not _is_completely_written(engine, folder):
        return 0
    keys_before = engine.spark.read.parquet(escape_spark_glob(folder))
    lost_keys = join_on(
        keys_before, compute_rebuilt_rows(entity, run.view().staging), keys, "left_anti"
    )
    lost_rows = join_on(run.table.frame(), lost_keys, keys, "left_semi")
    hashes = [str(row[0]) for row in lost_rows.selectExpr(hash_of(keys)).collect()]
    if not hashes:
        return 0
    if folder != _name_keys_folder(engine, entity):  # midnight or a load has come meanwhile
        return 0
    delete_rows(run, f"{hash_of(keys)} IN ({', '.join(hashes)})")
    return len(hashes)


def forget_keys(engine: Engine, entity: Entity) -> None:
    """Delete all the keys that were ever saved for an entity."""
    engine.storage.remove_tree(_name_parent_folder(engine, entity))


def _is_completely_written(engine: Engine, folder: str) -> bool:
    """Tell whether Spark finished writing a folder. It adds the file `_SUCCESS` last."""
    return bool(engine.storage.stat(f"{folder}/_SUCCESS"))


def _name_parent_folder(engine: Engine, entity: Entity) -> str:
    """Return the folder that holds each of an entity's folders of saved keys."""
    return f"{own_state_folder(engine, entity.key)}/keys-before-erasure"


def _name_keys_folder(engine: Engine, entity: Entity) -> str:
    """Return the folder for an entity's saved keys.

    Its name is a fingerprint of all that decides the keys, apart from erasures. Once any of that
    changes, a key may be missing for another reason, and the saved keys are no longer found.
    """
    project = engine.project
    causes: list[object] = []
    # "day" means that the flow's rows also depend on the date, as with current_date().
    if judge_repeatability(project, entity) == "day":
        today = datetime.now(ZoneInfo(project.settings.project.timezone)).date()
        causes.append(today.isoformat())
    # A flow that the erasure runs again counts by its recipe, and any other table by its version.
    rerun_keys = {flow.key for flow in list_flows_rerun_by_erasure(project, entity)}
    for key in sorted(project.graph.ancestry([entity.key])):
        ancestor = project.graph.entities[key]
        if ancestor.key in rerun_keys:
            causes.append(build_recipe(project, ancestor))
            continue
        table = open_table(engine, ancestor.place)
        if table:
            # Step back to the version before the latest erasures, which must not change the name.
            while table.last_change.is_erasure:
                table = replace(table, version=table.last_change.version - 1)
            causes.append(table.position)
    return f"{_name_parent_folder(engine, entity)}/{fingerprint(causes)}"
