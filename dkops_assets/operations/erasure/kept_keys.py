"""An upsert keeps the keys that its flow stops giving. Those that it stops giving because of an erasure must go."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import hash_of
from dkops_assets.graph.flows.recipe import recipe_of
from dkops_assets.graph.flows.repeatability import derived_again, repeatability_of
from dkops_assets.graph.model import Entity
from dkops_assets.operations.scratch_build import rebuilt
from dkops_assets.runner.erased_rows import delete_rows
from dkops_assets.runner.table_run import TableRun
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import literal_path, private_folder


def kept_keys(entity: Entity) -> tuple[str, ...]:
    """The merge keys of a flow that keeps missing ones."""
    output = entity.output
    return (
        output.merge_keys
        if output and entity.producer and not (output.delete_missing or entity.external)
        else ()
    )


def remember_keys(run: TableRun) -> None:
    """Before the erasure. A flow that loses keys by itself is not compared, as those are other people's."""
    engine, entity, keys = run.engine, run.entity, kept_keys(run.entity)
    forget_keys(engine, entity)
    if repeatability_of(engine.project, entity) == "never":
        return
    folder = _folder(
        engine, entity
    )  # named first, so that keys of one day never pass for the next's
    given, again = (
        rebuilt(entity, run.view().staging).selectExpr(*map(quote_name, keys)) for _ in range(2)
    )
    if join_on(given, again, keys, "left_anti").isEmpty():  # the only way to see chance in Python
        given.write.parquet(spark_path(folder), mode="overwrite")


def has_remembered_keys(engine: Engine, entity: Entity) -> bool:
    return _is_written(engine, _folder(engine, entity))


def delete_lost_keys(run: TableRun) -> int:
    """After the erasure upstream. Returns the number of rows."""
    engine, entity, keys = run.engine, run.entity, kept_keys(run.entity)
    folder = _folder(engine, entity)
    if not (run.table and _is_written(engine, folder)):
        return 0
    before = engine.spark.read.parquet(literal_path(folder))
    lost = join_on(before, rebuilt(entity, run.view().staging), keys, "left_anti")
    stored = join_on(run.table.frame(), lost, keys, "left_semi")
    hashes = [str(row[0]) for row in stored.selectExpr(hash_of(keys)).collect()]
    if not hashes or folder != _folder(
        engine, entity
    ):  # midnight or a load may have come meanwhile
        return 0
    delete_rows(run, f"{hash_of(keys)} IN ({', '.join(hashes)})")
    return len(hashes)


def forget_keys(engine: Engine, entity: Entity) -> None:
    engine.storage.remove_tree(_parent(engine, entity))


def _is_written(engine: Engine, folder: str) -> bool:
    return bool(engine.storage.stat(f"{folder}/_SUCCESS"))


def _parent(engine: Engine, entity: Entity) -> str:
    return f"{private_folder(engine, entity.key)}/keys-before-erasure"


def _folder(engine: Engine, entity: Entity) -> str:
    """It is named after all else that decides the keys. Once that changes, a key may be missing for another reason."""
    project, causes = engine.project, list[object]()
    if repeatability_of(project, entity) == "day":
        causes.append(datetime.now(ZoneInfo(project.settings.project.timezone)).date().isoformat())
    derived = {above.key for above in derived_again(project, entity)}
    for above in (
        project.graph.entities[key] for key in sorted(project.graph.ancestry([entity.key]))
    ):
        if above.key in derived:
            causes.append(recipe_of(project, above))
        elif table := open_table(engine, above.place):
            while table.last_change.is_erasure:
                table = replace(table, version=table.last_change.version - 1)
            causes.append(table.position)
    return f"{_parent(engine, entity)}/{fingerprint(causes)}"
