"""Gives a run scratch space that Spark's executors can reach too.

Rows are *staged* there as Parquet, so that the rows which were validated are the ones written. A
table's run stages under that table's lock. Other work gets a folder and a lock from
`scratch_staging`.
"""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Key
from dkops_assets.graph.table_references import state_folder_of
from dkops_assets.storage.files import spark_path
from dkops_assets.storage.scratch_folder import scratch_folder
from dkops_assets.tables.lock import discard_lock, locked

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SCRATCH = "_scratch"
_ESCAPED_GLOB_CHARACTERS = str.maketrans({character: f"\\{character}" for character in "\\{}[]*?"})


def own_state_folder(engine: Engine, key: Key) -> str:
    """Return the folder in which this project's runs keep an entity's state.

    Code that only reads an entity asks its `TableReference` instead, because the entity may be run
    by another project or environment.
    """
    return state_folder_of(engine.settings, key)


def escape_spark_glob(path: str) -> str:
    """Return a path escaped for Spark's file readers, which would take it for a glob pattern."""
    return spark_path(path).translate(_ESCAPED_GLOB_CHARACTERS)


@dataclass(frozen=True)
class Staging:
    """A scratch folder, on a disk or in object storage, that Spark and this process both reach."""

    engine: Engine
    folder: str

    @property
    def is_on_disk(self) -> bool:
        """Whether the folder is on an ordinary disk.

        A Databricks volume looks like one, but its files can only be written once, start to end.
        """
        return not is_url(self.folder) and self.engine.settings.platform.has_plain_disks

    def new_folder(self) -> str:
        """Return an unused path for a subfolder, without creating it."""
        return f"{self.folder}/{uuid.uuid4().hex[:12]}"

    @contextmanager
    def local(self, folder: str) -> Iterator[Path]:
        """Yield a folder on this machine's disk, whose files are in `folder` after the block.

        Args:
            folder: A path from `new_folder`. If that is not on a disk, the files are uploaded.
        """
        if self.is_on_disk:
            Path(folder).mkdir(parents=True)
            yield Path(folder)
            return
        with scratch_folder() as temporary:
            yield temporary
            self.engine.storage.upload_tree(temporary, folder)

    @contextmanager
    def temporary_local_folder(self) -> Iterator[Path]:
        """Yield a folder on this machine for files that Spark never sees, and delete it after."""
        if not self.is_on_disk:
            with scratch_folder() as temporary:
                yield temporary
            return
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="dkops-", dir=self.folder) as folder:
            yield Path(folder)

    def keep(self, frame: DataFrame) -> DataFrame:
        """Compute a frame once into Parquet files, and return a frame that reads those files.

        Unlike Spark's cache, this works on serverless compute, and is never computed again.
        """
        folder = self.new_folder()
        frame.write.parquet(spark_path(folder))
        return self.engine.spark.read.schema(frame.schema).parquet(escape_spark_glob(folder))

    def clear(self) -> None:
        """Delete the folder with all that was staged in it."""
        self.engine.storage.remove_tree(self.folder)


@contextmanager
def scratch_staging(engine: Engine) -> Iterator[Staging]:
    """Yield a staging folder for work that locks no table, such as a diff, and delete it after.

    The folder has a lock of its own. A purge, which removes every copy of erased rows, waits for
    that lock in `clear_scratch`.
    """
    with _hold_scratch_folder(engine, uuid.uuid4().hex) as staging:
        yield staging


@contextmanager
def staging_outside_lake(engine: Engine) -> Iterator[Staging]:
    """Yield a staging folder for work that may write nothing to the lake, and delete it after.

    It lies under `paths.scratch`, with its lock. If the environment has no such path, it is a
    temporary folder on this machine, which goes even if the process is killed.
    """
    keeper = _find_scratch_path_engine(engine)
    if keeper:
        with scratch_staging(keeper) as staging:
            yield Staging(engine, staging.folder)
    else:
        with scratch_folder() as folder:
            yield Staging(engine, str(folder))


def clear_scratch(engine: Engine) -> None:
    """Remove what killed commands left in scratch space, waiting for those that still use it."""
    for keeper in filter(None, [engine, _find_scratch_path_engine(engine)]):
        for name in engine.storage.list_folders(f"{keeper.settings.path('checkpoint')}/{_SCRATCH}"):
            with _hold_scratch_folder(keeper, name):
                pass


def _find_scratch_path_engine(engine: Engine) -> Engine | None:
    """Return an engine whose scratch folders and locks lie under `paths.scratch`, or None."""
    path = engine.settings.placeholders.paths.get("scratch")
    if not path:
        return None
    return Engine(replace(engine.project, settings=engine.settings.with_paths(checkpoint=path)))


@contextmanager
def _hold_scratch_folder(engine: Engine, name: str) -> Iterator[Staging]:
    """Lock the scratch folder of this name for a block. Then delete the folder and its lock."""
    staging = Staging(engine, f"{engine.settings.path('checkpoint')}/{_SCRATCH}/{name}")
    lock_name = f"{_SCRATCH}.{name}"
    with ExitStack() as stack:
        stack.callback(discard_lock, engine.settings, lock_name)
        stack.enter_context(locked(engine.settings, lock_name))
        stack.callback(staging.clear)
        yield staging
