"""Drains a stream into an *inbox*: a private Delta table, from which Bronze loads it like a batch.

Delta's own sink makes the draining exactly-once, and runs no Python on the cluster. A *pull* is one
read of all that waits in the stream. Rows are stamped with the number of their pull, which only
moves on once the Bronze table has them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.engine.frames import empty_frame, read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.log.durability import sync_folder
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores.store import store_for_inbox

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

POSITION = "dkops_position"  # The column that orders the rows which were drained together.
CHECKPOINT = "offsets"  # The usual name of the folder in which Spark notes how far it has read.
_PULL = "dkops_pull"
# The high bits are the megabyte at which a task's part of a file starts. The low 33 bits count the
# rows of that task.
_POSITION_SQL = (
    "shiftleft(_metadata.file_block_start DIV 1048576, 33) "
    "+ (monotonically_increasing_id() & 8589934591)"
)


@dataclass(frozen=True)
class Inbox:
    """The inbox of one stream. `folder` holds its table and Spark's checkpoints of the stream."""

    engine: Engine
    folder: str

    @property
    def place(self) -> Place:
        """Where the inbox's table is."""
        return Place(f"{self.folder}/inbox")

    def drain(self, stream: DataFrame, pull: int, checkpoint: str = CHECKPOINT) -> None:
        """Append all that the stream has now to the inbox, creating the inbox if there is none.

        Args:
            pull: The number with which the rows are stamped.
            checkpoint: The name of Spark's checkpoint folder, beside the inbox's table.
        """
        store = store_for_inbox()
        stamped = stream.selectExpr("*", f"{pull}L AS {_PULL}")
        if not open_table(self.engine, self.place):
            no_rows = empty_frame(self.engine.spark, read_column_types(stamped))
            store.create_inbox(self.place, no_rows, _PULL)
        checkpoint_folder = f"{self.folder}/{checkpoint}"
        store.append_stream(self.engine, self.place, stamped, _PULL, checkpoint_folder)
        sync_folder(self.engine, checkpoint_folder)

    def read_pull(self, pull: int) -> DataFrame | None:
        """Return the rows of one pull with a POSITION column, or None if there are none.

        Sorting by POSITION gives the rows of each of the inbox's files in the order in which they
        were written.
        """
        table = open_table(self.engine, self.place)
        if not table or not table.query(f"SELECT 1 AS found FROM t WHERE {_PULL} = {pull} LIMIT 1"):
            return None
        rows = table.delta_frame().selectExpr("*", f"{_POSITION_SQL} AS {POSITION}")
        return rows.where(f"{_PULL} = {pull}").drop(_PULL)

    @staticmethod
    def list_inboxes(engine: Engine, parent: str) -> list[Inbox]:
        """Return every inbox in a folder. A rebuilt table gets a new inbox, and leaves the old."""
        return [Inbox(engine, f"{parent}/{name}") for name in engine.storage.list_folders(parent)]

    def discard_before(self, pull: int) -> None:
        """Delete the rows of all earlier pulls, which the Bronze table has by now."""
        if open_table(self.engine, self.place):
            store_for_inbox().delete(self.engine, self.place, f"{_PULL} < {pull}")
