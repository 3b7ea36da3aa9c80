"""Keeps a row of totals out of a sample, so that `dkops infer` takes no type from its label."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TypeVar

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.samples import CellSample, JsonSample, Sample
from dkops_assets.formats.totals.labels import may_contain_label
from dkops_assets.formats.totals.totals_row import TotalsFilter

Record = TypeVar("Record")


def leave_out_totals(
    sample: Sample | None, file_format: FileFormat, content: IO[bytes]
) -> Sample | None:
    """Return a file's sample without its last record, if a run would take that for totals.

        sample = leave_out_totals(file_format.sample(text, location), file_format, content)

    Args:
        sample: What the format has given for the file.
        file_format: The file's format.
        content: The file, unpacked. It must stay open until the sample's records have been read.
    """
    if not sample or not file_format.may_end_with_totals:
        return sample
    source = Source.model_validate({"format": file_format.name, **sample.location})

    def is_totals_row(record: object) -> bool:
        return may_contain_label(repr(record)) and _ends_with_totals(file_format, content, source)

    if isinstance(sample, CellSample):
        return replace(sample, records=_drop_last_if(is_totals_row, sample.records))
    if isinstance(sample, JsonSample):
        return replace(sample, records=_drop_last_if(is_totals_row, sample.records))
    return sample


def _drop_last_if(
    is_dropped: Callable[[Record], bool], records: Iterable[Record]
) -> Iterator[Record]:
    """Yield all records, except the last one if it meets a condition."""
    previous = None
    for record in records:
        if previous is not None:
            yield previous
        previous = record
    if previous is not None and not is_dropped(previous):
        yield previous


def _ends_with_totals(file_format: FileFormat, content: IO[bytes], source: Source) -> bool:
    """Read a file as a run would with no declared column, and tell whether it ends with totals."""
    plan = ReadingPlan(source, columns=(), expected=())
    with TemporaryDirectory() as scratch:
        totals = TotalsFilter(partial(file_format.read, content, plan, Path(scratch)), plan)
        for _ in totals.read(notes=[]):
            pass
    return totals.has_found_totals
