"""The rows of a CSV file, saved as other tools would."""

import gzip
import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


def _packed(opened: Callable, source: Path, target: Path) -> None:
    with source.open("rb") as plain, opened(str(target)) as packed:
        shutil.copyfileobj(plain, packed)


def _zip(source: Path, target: Path) -> None:
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(source, source.name)


def _parquet(unit: str, source: Path, target: Path) -> None:
    types = pyarrow.csv.ConvertOptions(column_types={"updated_at": pa.timestamp(unit), "quantity": pa.int32()})
    pq.write_table(pyarrow.csv.read_csv(source, convert_options=types), target)


def _workbook(source: Path, target: Path) -> None:
    book, table = openpyxl.Workbook(write_only=True), pyarrow.csv.read_csv(source)
    (sheet := book.create_sheet()).append(table.column_names)
    for row in zip(*table.to_pydict().values(), strict=True):
        sheet.append(row)
    book.save(target)


def _wrapped(source: Path, target: Path) -> None:
    """From JSON lines."""
    with source.open("rb") as lines, target.open("wb") as page:
        page.write(b'{"next":null,"result":{"data":[' + next(lines).rstrip())
        page.writelines(b"," + line.rstrip() for line in lines)
        page.write(b"]}}")


# For each: the contract's format, and how the file is made.
FORMS: dict[str, tuple[str, Callable[[Path, Path], object]]] = {
    "csv": ("csv", shutil.copyfile),
    "gzip": ("csv", partial(_packed, partial(gzip.open, mode="wb", compresslevel=6))),
    "zstd": ("csv", partial(_packed, partial(pa.CompressedOutputStream, compression="zstd"))),
    "zip": ("csv", _zip),
    "microseconds": ("parquet", partial(_parquet, "us")),
    "nanoseconds": ("parquet", partial(_parquet, "ns")),
    "workbook": ("xlsx", _workbook),
    "wrapped": ("json", _wrapped),
}
