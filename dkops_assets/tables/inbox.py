"""Drains a stream into a private Delta table, from which it is validated and written like any batch.

Delta's own sink makes the draining exactly-once, and it runs no Python on the cluster. Rows are stamped with the
number of the pull that they wait for, which only moves on once their table has them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.engine.frames import empty_frame, types_of
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.log.commit_guard import committing, with_permit
from dkops_assets.tables.log.durability import sync_folder
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores.delta_spark import delete

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

POSITION = "dkops_position"  # of a waiting row, among those that were drained with it
CHECKPOINT = "offsets"
_PULL = "dkops_pull"
_ORDER = "shiftleft(_metadata.file_block_start DIV 1048576, 33) + (monotonically_increasing_id() & 8589934591)"


@dataclass(frozen=True)
class Inbox:
    engine: Engine
    folder: str

    @property
    def place(self) -> Place:
        return Place(f"{self.folder}/inbox")

    def drain(self, stream: DataFrame, pull: int, checkpoint: str = CHECKPOINT) -> None:
        """Append all that the stream has. `checkpoint` names Spark's folder, beside the inbox."""
        stamped = stream.selectExpr("*", f"{pull}L AS {_PULL}")
        if not open_table(self.engine, self.place):  # column mapping lets it hold any name
            empty = (
                empty_frame(self.engine.spark, types_of(stamped))
                .write.format("delta")
                .partitionBy(_PULL)
            )
            empty.option("delta.columnMapping.mode", "name").save(
                spark_path(str(self.place.location))
            )
        writer = with_permit(self.engine, stamped).writeStream.format("delta").partitionBy(_PULL)
        writer = writer.options(
            checkpointLocation=spark_path(f"{self.folder}/{checkpoint}"), mergeSchema=True
        )
        with committing(self.engine, self.place):
            query = writer.trigger(availableNow=True).start(spark_path(str(self.place.location)))
            try:
                query.awaitTermination()
            finally:
                query.stop()
        sync_folder(self.engine, f"{self.folder}/{checkpoint}")

    def waiting(self, pull: int) -> DataFrame | None:
        table = open_table(self.engine, self.place)
        if not table or not table.query(f"SELECT 1 AS found FROM t WHERE {_PULL} = {pull} LIMIT 1"):
            return None
        return (
            table.delta_frame()
            .selectExpr("*", f"{_ORDER} AS {POSITION}")
            .where(f"{_PULL} = {pull}")
            .drop(_PULL)
        )

    @staticmethod
    def all_in(engine: Engine, parent: str) -> list[Inbox]:
        """A rebuilt table has a new one, and leaves the old."""
        return [Inbox(engine, f"{parent}/{name}") for name in engine.storage.folders(parent)]

    def discard_before(self, pull: int) -> None:
        if open_table(self.engine, self.place):
            delete(self.engine, self.place, f"{_PULL} < {pull}")
