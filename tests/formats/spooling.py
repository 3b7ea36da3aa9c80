"""Puts files through a spool and reads what it staged, without Spark."""

import csv
import io
from dataclasses import dataclass

import pyarrow.parquet as pq

from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.formats.parts import CellsPart, PlainPart, RecordsPart
from dkops_assets.formats.spool import Spool
from tests.support import columns


@dataclass
class Bad:
    """An invalid record. It equals another whose reason holds this one's."""

    reason: str
    record: str | None = None

    def __eq__(self, other):
        if not isinstance(other, Bad):
            return False
        same_record = None in (self.record, other.record) or self.record == other.record
        return same_record and (self.reason in other.reason or other.reason in self.reason)


def spool(folder, contents, spec, format="csv", **source):
    declared = [Column(**column) for column in columns(spec)]
    target = Spool(folder, Source.model_validate({"format": format, **source}), declared)
    streams = [io.BytesIO(content.encode() if isinstance(content, str) else content) for content in contents]
    results = [target.add(index, f"file{index}", stream) for index, stream in enumerate(streams)]
    return results, target.close()


def staged(folder, part):
    """CSV records as dicts, JSON records as text, and invalid ones as Bad."""
    if isinstance(part, PlainPart):
        text = (folder / part.folder / f"records.{part.format}").read_bytes().decode()
        if part.format == "json":
            return ["{" + line.rstrip("\r").partition(",")[2] for line in text.split("\n")[:-1]]
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=part.options["sep"])
        return [{name: cell or None for (name, _), cell in zip(part.fields, row[1:], strict=True)} for row in rows]
    assert isinstance(part, CellsPart | RecordsPart)
    return [
        Bad(row["__error"], row["__record"])
        if row["__error"]
        else row["__record"] or dict(zip(part.header, row["__cells"], strict=True))
        for row in pq.read_table(folder / part.folder).to_pylist()
    ]


def read(folder, content, spec, format="csv", **source):
    (result,), parts = spool(folder, [content], spec, format, **source)
    records = [record for part in parts for record in staged(folder, part)]
    assert result.records == len(records)
    return records
