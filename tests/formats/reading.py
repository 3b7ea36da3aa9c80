"""Stages files and reads back what was staged, without Spark."""

import io
import json
import uuid
from dataclasses import dataclass

import pyarrow.parquet as pq

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import FAULTS, FILE_INDEX, POSITION, RECORD, UNREADABLE
from dkops_assets.formats.staging import Stager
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


def stage_table(folder, contents, spec, format="csv", time_zone="UTC", **source):
    """Return each file's result, and an Arrow table of all staged rows in their records' order."""
    declared = tuple(Column(**column) for column in columns(spec))
    source = Source.model_validate({"format": format, **source})
    folder = folder / uuid.uuid4().hex
    is_masked = any(column.mask for column in declared)
    stager = Stager(
        ReadingPlan(
            source, declared, declared, time_zone, hides_records=is_masked, keeps_records=True
        ),
        folder,
    )
    streams = [
        io.BytesIO(content.encode() if isinstance(content, str) else content)
        for content in contents
    ]
    results = [
        stager.stage_file(index, f"file{index}", stream) for index, stream in enumerate(streams)
    ]
    stager.close()
    rows = pq.read_table(folder)
    assert len(rows) == sum(result.records for result in results)
    if len(rows):
        rows = rows.sort_by([(FILE_INDEX, "ascending"), (POSITION, "ascending")])
    return results, rows


def stage(folder, contents, spec, format="csv", time_zone="UTC", **source):
    """Return each file's result, and all staged rows as dicts."""
    results, rows = stage_table(folder, contents, spec, format, time_zone, **source)
    return results, rows.to_pylist()


def as_split(rows, format="csv"):
    """Return staged rows' records: as dicts for CSV, else as JSON text, or as Bad if unreadable."""
    records = []
    for row in rows:
        errors = [fault["value"] for fault in row[FAULTS] or () if fault["rule"] == UNREADABLE]
        if errors:
            records.append(Bad(errors[0], row[RECORD]))
        else:
            records.append(json.loads(row[RECORD]) if format == "csv" else row[RECORD])
    return records


def read(folder, content, spec, format="csv", **source):
    _, rows = stage(folder, [content], spec, format, **source)
    return as_split(rows, format)
