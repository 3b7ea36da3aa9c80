"""An upsert keeps the keys that its flow stops giving. Those that it stops giving because of an erasure must go."""

from dataclasses import replace
from datetime import UTC, datetime

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import hash_of
from dkops_assets.graph.model import Entity
from dkops_assets.graph.recipe import recipe_of
from dkops_assets.runner.erased_tables import delete_rows
from dkops_assets.runner.preview import rebuilt
from dkops_assets.runner.table_run import TableRun
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import literal_path, private_folder


def kept_keys(entity: Entity) -> tuple[str, ...]:
    """The merge keys of a flow that keeps missing ones."""
    output = entity.output
    return output.merge_keys if output and entity.producer and not (output.delete_missing or entity.external) else ()


def remember_keys(run: TableRun) -> None:
    """Before the erasure."""
    forget_keys(run.engine, run.entity)
    given = rebuilt(run.entity, run.view().staging).selectExpr(*map(quote_name, kept_keys(run.entity)))
    given.write.parquet(spark_path(_folder(run.engine, run.entity)), mode="overwrite")


def has_remembered_keys(engine: Engine, entity: Entity) -> bool:
    return bool(engine.storage.stat(f"{_folder(engine, entity)}/_SUCCESS"))


def delete_lost_keys(run: TableRun) -> int:
    """After the erasure upstream. Returns the number of rows."""
    engine, entity, keys = run.engine, run.entity, kept_keys(run.entity)
    if not (run.table and has_remembered_keys(engine, entity)):
        return 0
    before = engine.spark.read.parquet(literal_path(_folder(engine, entity)))
    lost = join_on(before, rebuilt(entity, run.view().staging), keys, "left_anti")
    stored = join_on(run.table.frame(), lost, keys, "left_semi")
    if hashes := [str(row[0]) for row in stored.selectExpr(hash_of(keys)).collect()]:
        delete_rows(run, f"{hash_of(keys)} IN ({', '.join(hashes)})")
    return len(hashes)


def forget_keys(engine: Engine, entity: Entity) -> None:
    engine.storage.remove_tree(_parent(engine, entity))


def _parent(engine: Engine, entity: Entity) -> str:
    return f"{private_folder(engine, entity.key)}/keys-before-erasure"


def _folder(engine: Engine, entity: Entity) -> str:
    """It is named after all else that decides the keys. Once that changes, a key may be missing for another reason."""
    project, causes = engine.project, list[object]([datetime.now(UTC).date().isoformat()])
    for above in (project.graph.entities[key] for key in sorted(project.graph.ancestry([entity.key]))):
        if above.inputs and not above.external:
            causes.append(recipe_of(project, above))
        elif table := open_table(engine, above.place):
            while table.last_change.is_erasure:
                table = replace(table, version=table.last_change.version - 1)
            causes.append(table.position)
    return f"{_parent(engine, entity)}/{fingerprint(causes)}"
