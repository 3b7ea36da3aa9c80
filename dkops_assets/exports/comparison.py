"""Shows how an exported file differs from what its export would write now, for `dkops diff`."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile, islice, zip_longest
from typing import BinaryIO, Literal

_MOST_SAMPLES = 5
_ROWS_COMPARED = 1000  # They start at the first row that differs.
_LONGEST_SAMPLE = 1000  # In characters.

Status = Literal["identical", "changed", "added", "removed"]


@dataclass(frozen=True)
class FileDifference:
    """What a run would do to one exported file.

    Attributes:
        samples: Some rows that differ, as `sample_rows` gives them.
    """

    path: str
    status: Status
    samples: list[dict[str, str | None]] = field(default_factory=list)


def sample_rows(before: BinaryIO, after: BinaryIO) -> list[dict[str, str | None]]:
    """Return a few rows that only one of two files has, from where the files first differ.

    Args:
        before: The file as it is, in any format of an export.
        after: The file as it would be.

    Returns:
        Pairs of a row's text "before" and "after". One is None if that side has no more such rows.
    """
    pairs = zip_longest(_read_rows(before), _read_rows(after))
    from_first_difference = dropwhile(lambda pair: pair[0] == pair[1], pairs)
    window = list(islice(from_first_difference, _ROWS_COMPARED))
    old_rows = [old for old, _ in window if old is not None]
    new_rows = [new for _, new in window if new is not None]
    removed = (row for row in old_rows if row not in new_rows)
    added = (row for row in new_rows if row not in old_rows)
    samples = list(islice(zip_longest(removed, added), _MOST_SAMPLES))
    if not samples:  # Only the order of the rows differs.
        samples = window[:1]
    return [{"before": _shorten(old), "after": _shorten(new)} for old, new in samples]


def _shorten(row: str | None) -> str | None:
    if row is None:
        return None
    return row[:_LONGEST_SAMPLE]


def _read_rows(stream: BinaryIO) -> Iterator[str]:
    """Yield each row of an exported file as text, whichever format the file has."""
    # Every Parquet file starts with these four bytes.
    is_parquet = stream.read(4) == b"PAR1"
    stream.seek(0)
    if is_parquet:
        yield from _read_parquet_rows(stream)
        return
    for line in io.TextIOWrapper(stream, "utf-8", "replace"):
        # In a JSON array, a row must compare alike whether or not it is the last.
        yield line.rstrip("\n").removesuffix(",")


def _read_parquet_rows(stream: BinaryIO) -> Iterator[str]:
    """Yield each row of a Parquet file as JSON. If one cannot be read, yield why, and stop."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        for batch in pq.ParquetFile(stream).iter_batches(_ROWS_COMPARED):
            for record in batch.to_pylist():
                yield json.dumps(record, ensure_ascii=False, default=str)
    except (pa.ArrowException, OverflowError) as error:
        yield f"(cannot be shown: {error})"
