"""Compares a consumer's files as they are with what its exports would write."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice, zip_longest
from typing import BinaryIO, Literal

_SAMPLES, _WINDOW, _WIDEST = 5, 1000, 1000
Status = Literal["identical", "changed", "added", "removed"]


@dataclass(frozen=True)
class FileDifference:
    path: str
    status: Status
    samples: list[dict[str, str | None]] = field(default_factory=list)  # before, after


def sample_rows(before: BinaryIO, after: BinaryIO) -> list[dict[str, str | None]]:
    """Rows that only one side has, from the first place where the two part."""
    pairs = zip_longest(_rows(before), _rows(after))
    window = list(islice(dropwhile(lambda pair: pair[0] == pair[1], pairs), _WINDOW))
    old, new = ([pair[side] for pair in window if pair[side] is not None] for side in (0, 1))
    gone, come = (row for row in old if row not in new), (row for row in new if row not in old)
    found = (
        list(islice(zip_longest(gone, come), _SAMPLES)) or window[:1]
    )  # else only their order differs
    return [
        {"before": one and one[:_WIDEST], "after": other and other[:_WIDEST]}
        for one, other in found
    ]


def _rows(stream: BinaryIO) -> Iterator[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    is_parquet = stream.read(4) == b"PAR1"
    stream.seek(0)
    if not is_parquet:
        yield from (
            line.rstrip("\n").removesuffix(",")
            for line in io.TextIOWrapper(stream, "utf-8", "replace")
        )
        return
    try:
        records = chain.from_iterable(
            batch.to_pylist() for batch in pq.ParquetFile(stream).iter_batches(_WINDOW)
        )
        yield from (json.dumps(record, ensure_ascii=False, default=str) for record in records)
    except (pa.ArrowException, OverflowError) as error:
        yield f"(cannot be shown: {error})"
