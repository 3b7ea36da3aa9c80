"""Scratch space that executors can reach, so that what was validated is what is written."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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


def private_folder(engine: Engine, key: Key) -> str:
    """Return the folder in which an entity's own runs keep state. Readers use a `TableReference`."""
    return state_folder_of(engine.settings, key)


def literal_path(path: str) -> str:
    """A path for Spark's file readers, which take it for a glob."""
    return "".join(f"\\{c}" if c in "\\{}[]*?" else c for c in spark_path(path))


@dataclass(frozen=True)
class Staging:
    engine: Engine
    folder: str

    @property
    def is_on_disk(self) -> bool:
        """A Volume looks like a disk, but its files can only be written once, from start to end."""
        return self.engine.settings.platform.has_plain_disks and not is_url(self.folder)

    def new_folder(self) -> str:
        return f"{self.folder}/{uuid.uuid4().hex[:12]}"

    @contextmanager
    def local(self, folder: str) -> Iterator[Path]:
        """A folder on this disk, whose files are at `folder` afterwards."""
        if self.is_on_disk:
            Path(folder).mkdir(parents=True)
            yield Path(folder)
            return
        with scratch_folder() as temporary:
            yield temporary
            self.engine.storage.upload_tree(temporary, folder)

    @contextmanager
    def on_this_disk(self) -> Iterator[Path]:
        """A folder for files that Spark never sees."""
        if not self.is_on_disk:
            with scratch_folder() as temporary:
                yield temporary
            return
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="dkops-", dir=self.folder) as folder:
            yield Path(folder)

    def keep(self, frame: DataFrame) -> DataFrame:
        """Computes a frame once. Unlike a cache, this works on serverless and is never computed again."""
        folder = self.new_folder()
        frame.write.parquet(spark_path(folder))
        return self.engine.spark.read.schema(frame.schema).parquet(literal_path(folder))

    def clear(self) -> None:
        self.engine.storage.remove_tree(self.folder)


@contextmanager
def scratch(engine: Engine) -> Iterator[Staging]:
    """Give staging to work that locks no table, such as a diff. It has a lock of its own, for which a purge waits."""
    name = uuid.uuid4().hex
    with _own_scratch(engine, name) as staging:
        yield staging


def clear_scratch(engine: Engine) -> None:
    """Remove what killed commands left in scratch space, and wait for those that still use it."""
    for name in engine.storage.folders(f"{engine.settings.path('checkpoint')}/{_SCRATCH}"):
        with _own_scratch(engine, name):
            pass


@contextmanager
def _own_scratch(engine: Engine, name: str) -> Iterator[Staging]:
    staging = Staging(engine, f"{engine.settings.path('checkpoint')}/{_SCRATCH}/{name}")
    lock = f"{_SCRATCH}.{name}"
    with ExitStack() as stack:
        stack.callback(discard_lock, engine.settings, lock)
        stack.enter_context(locked(engine.settings, lock))
        stack.callback(staging.clear)
        yield staging
