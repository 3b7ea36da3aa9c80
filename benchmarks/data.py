"""The seeded Landing files that every side of a workload reads.

Each is written once, in chunks, and then kept.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.folders import build_once, digest_files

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
NESTED = {
    "id": "LONG",
    "updated_at": "TIMESTAMP",
    "customer": "STRUCT<name:STRING,region:STRING>",
    "tags": "ARRAY<STRING>",
    "amount": "DECIMAL(10,2)",
}
DELIVERY_ROWS = 100

_ROWS_PER_INVALID_RECORD = 1000
_CHUNK_ROWS = 250_000
_DAY_ZERO = date(2024, 12, 31)
_DAY_OF_ORDERS = 25  # no month has this number, so a file shows the order of its dates
_WORDS = {
    "region": ["Bogotá", "Medellín", "Cali", "Lima", "Quito", "Santiago", "Madrid", "Sevilla"],
    "status": ["placed", "paid", "shipped", "returned"],
    "channel": ["web", "shop", "phone"],
}

Cells = dict[str, pa.Array]  # a chunk of rows, with each column as text


def format_day(day: int) -> str:
    """Return the ISO date of a day of the benchmarks' calendar, in which day 1 is 2025-01-01."""
    return (_DAY_ZERO + timedelta(day)).isoformat()


def count_invalid_records(rows: int) -> int:
    """Return how many invalid records the Spanish file holds beside its valid rows."""
    return rows // _ROWS_PER_INVALID_RECORD


def count_changed_keys(keys: int) -> tuple[int, int]:
    """Return how many existing keys change in a day, and how many are new: 1% of `keys` in all."""
    new = max(1, keys // 2000)
    return max(1, keys // 100 - new), new


def count_delivered_keys(deliveries: int) -> int:
    """Return how many distinct keys that many small deliveries hold."""
    return (deliveries + 1) * DELIVERY_ROWS // 2


@dataclass(frozen=True)
class Data:
    """The files under `root`.

    Each method returns the path of one, after writing it if it is missing.
    """

    root: Path

    def plain_csv(self, name: str, columns: dict[str, str], rows: int) -> Path:
        chunks = _make_orders(name, columns, rows)
        return self._keep(
            f"{name}-{len(columns)}x{rows}-csv", "orders.csv", _format_csv(columns, chunks)
        )

    def spanish_csv(self, name: str, rows: int) -> Path:
        """Return `plain_csv` as a Spanish spreadsheet saves it, plus 0.1% of invalid records."""
        chunks = _make_orders(name, NARROW, rows)
        return self._keep(f"{name}-{rows}-spanish", "orders.csv", _format_spanish_csv(chunks))

    def plain_json(self, name: str, columns: dict[str, str], rows: int) -> Path:
        chunks = _make_orders(name, columns, rows)
        return self._keep(
            f"{name}-{len(columns)}x{rows}-json", "orders.json", _format_json(columns, chunks)
        )

    def nested_json(self, name: str, rows: int) -> Path:
        """Return JSON lines with the columns of `NESTED`, and the undeclared key `channel`."""
        chunks = _make_orders(name, WIDE, rows)
        return self._keep(f"{name}-{rows}-nested", "orders.json", map(_format_nested_json, chunks))

    def plain_xml(self, name: str, columns: dict[str, str], rows: int) -> Path:
        """Return a document with an element `order` on each line, and a child for each column."""
        chunks = _make_orders(name, columns, rows)
        return self._keep(f"{name}-{len(columns)}x{rows}-xml", "orders.xml", _format_xml(chunks))

    def changes(self, keys: int, day: int) -> Path:
        """Return a day of a CDC feed. Day 1 inserts every key, and each later day changes 1%."""
        chunks = _make_changes(keys, day)
        return self._keep(
            f"changes-{keys}/day{day}", f"{format_day(day)}.csv", _format_csv(CHANGES, chunks)
        )

    def small_delivery(self, day: int) -> Path:
        """Return a day's 100 rows. Half update keys of the day before, and half are new."""
        ids = np.arange(DELIVERY_ROWS) + (day - 1) * DELIVERY_ROWS // 2
        cells = _make_cells(NARROW, ids, day, _seed(f"delivery {day}"))
        return self._keep(
            f"deliveries/day{day}", f"{format_day(day)}.csv", _format_csv(NARROW, [cells])
        )

    def _keep(self, folder: str, name: str, content: Iterable[bytes]) -> Path:
        def write(target: Path) -> None:
            with (target / name).open("wb") as file:
                file.writelines(content)

        return build_once(self.root / folder, digest_files([Path(__file__)]), write) / name


def _seed(text: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(text.encode()))


def _split_keys(count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, _CHUNK_ROWS):
        yield np.arange(start, min(start + _CHUNK_ROWS, count))


def _make_orders(name: str, columns: dict[str, str], rows: int) -> Iterator[Cells]:
    random = _seed(name)
    for ids in _split_keys(rows):
        yield _make_cells(columns, ids, _DAY_OF_ORDERS, random)


def _make_changes(keys: int, day: int) -> Iterator[Cells]:
    random = _seed(f"changes {day}")

    def make_events(ids: np.ndarray, operations: np.ndarray) -> Cells:
        return _make_cells(NARROW, ids, day, random) | {"op_type": pa.array(operations)}

    if day == 1:
        for ids in _split_keys(keys):
            yield make_events(ids, np.full(len(ids), "I"))
        return
    old, new = count_changed_keys(keys)
    yield make_events(
        random.choice(keys, old, replace=False), random.choice(["U", "D"], old, p=[0.95, 0.05])
    )
    yield make_events(keys + (day - 2) * new + np.arange(new), np.full(new, "I"))


def _make_cells(
    columns: dict[str, str], ids: np.ndarray, day: int, random: np.random.Generator
) -> Cells:
    def draw_below(limit: int) -> np.ndarray:
        return random.integers(0, limit, len(ids))

    def draw_column(name: str, kind: str) -> np.ndarray | pa.Array:
        if name == "id":
            return ids
        if name in _WORDS:
            return pa.array(_WORDS[name]).take(draw_below(len(_WORDS[name])))
        makers: dict[str, Callable[[], np.ndarray | pa.Array]] = {
            "STRING": lambda: _concatenate(
                name, "-", pa.array(draw_below(10**6)).cast(pa.string())
            ),
            "INTEGER": lambda: draw_below(100),
            "LONG": lambda: draw_below(10**6),
            "DOUBLE": lambda: draw_below(10**4) / 100,
            "BOOLEAN": lambda: draw_below(2) == 1,
            "DATE": lambda: np.datetime64(format_day(day)) - draw_below(365),
            "TIMESTAMP": lambda: np.datetime64(format_day(day), "s") + draw_below(86_400),
        }
        return makers[kind]()

    return {
        name: pa.array(draw_column(name, kind)).cast(pa.string()) for name, kind in columns.items()
    }


def _concatenate(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _join_lines(lines: pa.Array, ending: str = "\n", encoding: str = "utf-8") -> bytes:
    return (ending.join(lines.to_pylist()) + ending).encode(encoding)


def _format_csv(columns: dict[str, str], chunks: Iterable[Cells]) -> Iterator[bytes]:
    """Yield the header and the rows. No value needs quotes."""
    yield f"{','.join(columns)}\n".encode()
    for cells in chunks:
        yield _join_lines(pc.binary_join_element_wise(*cells.values(), ","))


def _format_spanish_csv(chunks: Iterable[Cells]) -> Iterator[bytes]:
    """Yield the header and rows, and after every thousandth row a copy with an invalid quantity."""
    yield f"{';'.join(NARROW)}\r\n".encode()
    for cells in chunks:
        cells["updated_at"] = pc.replace_substring_regex(
            cells["updated_at"], r"^(\d+)-(\d+)-(\d+)", r"\3/\2/\1"
        )
        cells["weight"] = pc.replace_substring(cells["weight"], ".", ",")
        valid = pc.binary_join_element_wise(*cells.values(), ";")
        invalid = pc.binary_join_element_wise(
            *(cells | {"quantity": "sin información"}).values(), ";"
        )
        is_followed = np.arange(1, len(valid) + 1) % _ROWS_PER_INVALID_RECORD == 0
        lines = pc.if_else(is_followed, _concatenate(valid, "\r\n", invalid), valid)
        yield _join_lines(lines, "\r\n", "windows-1252")


def _format_json(columns: dict[str, str], chunks: Iterable[Cells]) -> Iterator[bytes]:
    for cells in chunks:
        members = []
        for name, kind in columns.items():
            if kind in ("STRING", "DATE", "TIMESTAMP"):
                members.append(_concatenate(f'"{name}":"', cells[name], '"'))
            else:
                members.append(_concatenate(f'"{name}":', cells[name]))
        yield _join_lines(_concatenate("{", pc.binary_join_element_wise(*members, ","), "}"))


def _format_xml(chunks: Iterable[Cells]) -> Iterator[bytes]:
    """Yield the document. No value needs escapes."""
    yield b'<?xml version="1.0" encoding="UTF-8"?>\n<orders>\n'
    for cells in chunks:
        children = [_concatenate(f"<{name}>", texts, f"</{name}>") for name, texts in cells.items()]
        yield _join_lines(_concatenate("<order>", *children, "</order>"))
    yield b"</orders>\n"


def _format_nested_json(cells: Cells) -> bytes:
    members = [
        _concatenate('"id":', cells["id"]),
        _concatenate('"updated_at":"', cells["updated_at"], '"'),
        _concatenate(
            '"customer":{"name":"', cells["customer"], '","region":"', cells["region"], '"}'
        ),
        _concatenate('"tags":["', cells["status"], '","', cells["sku"], '"]'),
        _concatenate(
            '"amount":', cells["amount_cents"], ".", pc.utf8_lpad(cells["quantity"], 2, "0")
        ),
        _concatenate('"channel":"', cells["channel"], '"'),
    ]
    return _join_lines(_concatenate("{", pc.binary_join_element_wise(*members, ","), "}"))
