"""Seeded Landing files, written in chunks and kept between invocations."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.folders import digest_of, kept

NARROW = {
    "id": "LONG",
    "updated_at": "TIMESTAMP",
    "customer": "STRING",
    "region": "STRING",
    "status": "STRING",
    "quantity": "INTEGER",
    "amount_cents": "LONG",
    "weight": "DOUBLE",
}
WIDE = NARROW | {
    "ordered_on": "DATE",
    "is_gift": "BOOLEAN",
    "sku": "STRING",
    "channel": "STRING",
    "store": "INTEGER",
    "discount": "DOUBLE",
    "note": "STRING",
}
CHANGES = NARROW | {"op_type": "STRING"}
MONTH = 30
_CHUNK = 250_000
_DAY_ZERO = date(2024, 12, 31)
_WORDS = {
    "region": ["Bogotá", "Medellín", "Cali", "Lima", "Quito", "Santiago", "Madrid", "Sevilla"],
    "status": ["placed", "paid", "shipped", "returned"],
    "channel": ["web", "shop", "phone"],
}


def date_of(day: int) -> str:
    return (_DAY_ZERO + timedelta(day)).isoformat()


def changed_keys(keys: int) -> tuple[int, int]:
    """How many existing keys change in a day, and how many are new: 1% together."""
    new = max(1, keys // 2000)
    return max(1, keys // 100 - new), new


@dataclass(frozen=True)
class Data:
    root: Path

    def orders(self, name: str, columns: dict[str, str], rows: int, format: str = "csv", day: int = 1) -> Path:
        """One file with the keys below `rows`."""

        def write(folder: Path) -> None:
            random = _random(f"{name} {day}")
            chunks = (_cells(columns, ids, day, random) for ids in _ranges(rows))
            _write(folder / f"{date_of(day)}.{format}", columns, chunks)

        return next(self._kept(f"{name}-{len(columns)}x{rows}-day{day}-{format}", write).iterdir())

    def changes(self, keys: int, day: int) -> Path:
        """Day 1 inserts every key, and each later day changes 1% of them. Months before day 1 have the same shape."""
        day_of_month = day if day > 0 else (day - 1) % MONTH + 1

        def events(random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            if day_of_month == 1:
                yield from ((ids, np.full(len(ids), "I")) for ids in _ranges(keys))
                return
            old, new = changed_keys(keys)
            yield random.choice(keys, old, replace=False), random.choice(["U", "D"], old, p=[0.95, 0.05])
            yield keys + (day_of_month - 2) * new + np.arange(new), np.full(new, "I")

        def write(folder: Path) -> None:
            random = _random(f"changes {day}")
            chunks = (_cells(NARROW, ids, day, random) | {"op_type": pa.array(ops)} for ids, ops in events(random))
            _write(folder / f"{date_of(day)}.csv", CHANGES, chunks)

        return next(self._kept(f"changes-{keys}/day{day}", write).iterdir())

    def small_files(self, count: int) -> Path:
        """A folder of files of one row each, a thousand to a subfolder."""

        def write(folder: Path) -> None:
            random, header = _random("small files"), ",".join(NARROW) + "\n"
            for ids in _ranges(count, 1000):
                (inner := folder / f"{ids[0] // 1000:04}").mkdir()
                lines = _lines(NARROW, _cells(NARROW, ids, 1, random), "csv").to_pylist()
                for key, line in zip(ids, lines, strict=True):
                    (inner / f"{key:07}.csv").write_text(header + line, encoding="utf-8")

        return self._kept(f"small-files-{count}", write)

    def _kept(self, name: str, write: Callable[[Path], None]) -> Path:
        return kept(self.root / name, digest_of([Path(__file__)]), write)


def _random(seed: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(seed.encode()))


def _ranges(count: int, size: int = _CHUNK) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def _cells(columns: dict[str, str], ids: np.ndarray, day: int, random: np.random.Generator) -> dict[str, pa.Array]:
    """Each column as text."""

    def below(limit: int) -> np.ndarray:
        return random.integers(0, limit, len(ids))

    def values(name: str, kind: str) -> np.ndarray | pa.Array:
        if name == "id":
            return ids
        if name in _WORDS:
            return pa.array(_WORDS[name]).take(below(len(_WORDS[name])))
        makers = {
            "STRING": lambda: pc.binary_join_element_wise(name, pa.array(below(10**6)).cast(pa.string()), "-"),
            "INTEGER": lambda: below(100),
            "LONG": lambda: below(10**6),
            "DOUBLE": lambda: below(10**4) / 100,
            "BOOLEAN": lambda: below(2) == 1,
            "DATE": lambda: np.datetime64(date_of(day)) - below(365),
            "TIMESTAMP": lambda: np.datetime64(date_of(day), "s") + below(86_400),
        }
        return makers[kind]()

    return {name: pa.array(values(name, kind)).cast(pa.string()) for name, kind in columns.items()}


def _lines(columns: dict[str, str], cells: dict[str, pa.Array], format: str) -> pa.Array:
    """No value needs escaping."""
    parts: list[str | pa.Array] = []
    for name, kind in columns.items():
        quote = '"' if kind in ("STRING", "DATE", "TIMESTAMP") else ""
        parts += [cells[name], ","] if format == "csv" else [f'"{name}":{quote}', cells[name], quote, ","]
    opening, closing = ("", "\n") if format == "csv" else ("{", "}\n")
    return pc.binary_join_element_wise(opening, *parts[:-1], closing, "")


def _write(file: Path, columns: dict[str, str], chunks: Iterable[dict[str, pa.Array]]) -> None:
    format = file.suffix[1:]
    with file.open("wb") as output:
        if format == "csv":
            output.write(f"{','.join(columns)}\n".encode())
        for cells in chunks:
            lines = _lines(columns, cells, format)
            output.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
