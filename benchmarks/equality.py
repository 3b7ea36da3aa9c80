"""Checks, without a JVM, that a workload's sides hold the same tables, and so did the same work."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import duckdb
import pyarrow as pa

from benchmarks.commands import BenchmarkError
from benchmarks.contracts import Feed
from benchmarks.sides import Side


class Content(NamedTuple):
    """A summary of a table's rows, which is equal for equal tables."""

    types: tuple[str, ...]
    rows: int
    checksum: int  # the sum of the rows' hashes, so their order does not count


def summarize_rows(rows: pa.RecordBatchReader, columns: Collection[str]) -> Content:
    with duckdb.connect() as database:
        names = ", ".join(f'"{name}"' for name in columns)
        selected = database.from_arrow(rows).select(names)
        [(count, checksum)] = selected.aggregate(f"count(*), sum(hash({names}))").fetchall()
        return Content(tuple(map(str, selected.types)), count, checksum)


def require_equal(sides: Sequence[Side], rows: int) -> None:
    """Raise BenchmarkError unless all sides hold the same results.

    Args:
        sides: Have the same feeds.
        rows: How many rows each feed's Silver must hold, or its Bronze if it ends there.
    """
    for feed in sides[0].feeds:
        for tier, columns in feed.results.items():
            contents = {
                side.root: summarize_rows(side.read_rows(tier, feed), columns) for side in sides
            }
            if len(set(contents.values())) > 1:
                listed = "\n".join(f"  {root}: {content}" for root, content in contents.items())
                raise BenchmarkError(f"The sides differ in {tier}_{feed.name}.\n{listed}")
            stored = contents[sides[0].root].rows
            if not stored or (tier != "gold" and stored != rows):
                raise BenchmarkError(
                    f"{tier}_{feed.name} has {stored:,} rows, from {rows:,} keys in Landing."
                )
            for side in sides:
                if tier != "bronze" and side.stores_comments:
                    _require_comments(side, tier, feed)


def _require_comments(side: Side, tier: str, feed: Feed) -> None:
    """Refuse a table without its column comments.

    DKOps only warns when it cannot store one, and then does less.
    """
    fields = side.open_table(tier, feed).schema().fields
    commented = {field.name for field in fields if field.metadata.get("comment")}
    bare = [name for name in feed.results[tier] if name not in commented]
    if bare:
        raise BenchmarkError(
            f"{tier}_{feed.name} of {side.root} lacks the comments of {', '.join(bare)}."
        )
