"""Checks, without a JVM, that all sides hold the same tables."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from benchmarks.commands import BenchmarkError
from benchmarks.sides import Floor, Side

_WORDS_IN_SHA256 = 4


class Content(NamedTuple):
    types: tuple[str, ...]
    rows: int
    checksum: int  # the sum of the rows' hashes, so their order does not count


def content_of(location: str, columns: Collection[str]) -> Content:
    table = DeltaTable(location)
    types = {field.name: field.type.type for field in table.schema().fields if field.name in columns}
    cells = ", ".join(f"coalesce(CAST(\"{name}\" AS VARCHAR), '<null>')" for name in columns)
    rows = checksum = 0
    for batch in QueryBuilder().register("t", table).execute(f"SELECT sha256(concat_ws('|', {cells})) FROM t"):
        hashes = pa.record_batch(batch).column(0).cast(pa.binary(8 * _WORDS_IN_SHA256))
        words = np.frombuffer(hashes.buffers()[1], np.uint64)[hashes.offset * _WORDS_IN_SHA256 :]
        rows, checksum = rows + len(hashes), checksum + int(words[: len(hashes) * _WORDS_IN_SHA256].sum())
    return Content(tuple(types[name] for name in columns), rows, checksum % 2**64)


def require_equal(sides: Sequence[Side], rows: int) -> None:
    """`rows` is what each feed's Silver must hold, or its Bronze if it ends there."""
    for feed in sides[0].feeds:
        for tier, columns in feed.results.items():
            found = {side.root: content_of(side.location(tier, feed), columns) for side in sides}
            contents = set(found.values())
            if len(contents) > 1:
                listed = "\n".join(f"  {root}: {content}" for root, content in found.items())
                raise BenchmarkError(f"The sides differ in {tier}_{feed.name}.\n{listed}")
            stored = contents.pop().rows
            if not stored or (tier != "gold" and stored != rows):
                raise BenchmarkError(f"{tier}_{feed.name} has {stored:,} rows, from {rows:,} keys in Landing.")
            for side in sides:
                if tier != "bronze" and not isinstance(side, Floor):
                    _require_comments(side.location(tier, feed), columns)


def _require_comments(location: str, columns: Collection[str]) -> None:
    """DKOps only warns when it cannot store a comment, and then has less to do."""
    commented = {field.name for field in DeltaTable(location).schema().fields if field.metadata.get("comment")}
    if bare := [name for name in columns if name not in commented]:
        raise BenchmarkError(f"{location} lacks the comments of {', '.join(bare)}.")
