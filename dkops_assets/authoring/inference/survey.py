"""Reads every value of a file, the way a run would, and keeps only the evidence."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar

from dkops_assets.authoring.inference.evidence import NULLS, Evidence, Number, by_key
from dkops_assets.authoring.inference.stored_types import from_avro, proposed_type
from dkops_assets.authoring.inference.wrappers import records_path
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.binary.avro import AvroFile
from dkops_assets.formats.binary.parquet import ParquetFile
from dkops_assets.formats.content.archives import unpacked
from dkops_assets.formats.content.encoding import Text, decoded
from dkops_assets.formats.content.streams import (
    binary_kind,
    head_of,
    private_copy,
    size_of,
    text_kind,
)
from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.csv.records import CsvRows
from dkops_assets.formats.json.scanner import JsonRecord, json_records
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.workbooks.workbook import MAGIC, AmbiguousSheet, Workbook

T = TypeVar("T")
_BATCH_SIZE = 2**21  # characters


@dataclass
class Survey:
    name: str
    format: str | None = None  # None for a file that is empty or cannot be read
    columns: dict[str, Evidence | Type] = field(default_factory=dict)
    records: int = 0
    fault: str | None = None  # the first
    encoding: str | None = None  # None for ASCII, which fits most
    layout: CsvLayout | None = None
    keys: dict[str, str] = field(
        default_factory=dict
    )  # of the source, which say where in the file the records are

    def reject(self, fault: str) -> None:
        self.fault = self.fault or fault


def survey_file(name: str, stream: IO[bytes], settled: Source | None = None) -> list[Survey]:
    """One for each member of an archive. Unless `settled` gives them, the sheet and the wrapper are looked for."""
    try:
        with private_copy(stream, None) as (copy, _), unpacked(copy, None) as contents:
            return [_survey(name, content, settled) for _, content in contents]
    except UnreadableFile as error:
        return [Survey(name, fault=str(error))]


def _survey(name: str, content: IO[bytes], settled: Source | None) -> Survey:
    survey = Survey(name)
    try:
        if size_of(content):
            _read(survey, content, settled)
    except UnreadableFile as error:
        return Survey(name, fault=str(error))
    return survey


def _read(survey: Survey, content: IO[bytes], settled: Source | None) -> None:
    head = head_of(content)
    kind = binary_kind(head)
    if kind and head.startswith(AvroFile.magic):
        survey.format, survey.records = "avro", (avro := AvroFile(content)).count()
        survey.columns = dict(from_avro(avro.avro_schema, {}).fields)
        return None
    if kind and head.startswith(ParquetFile.magic):
        survey.format, survey.records = "parquet", (parquet := ParquetFile(content)).count()
        survey.columns = {
            name: proposed_type(kind) for name, kind in parquet.column_types().items()
        }
        return None
    if head.startswith(MAGIC):
        return _read_workbook(survey, content, settled.sheet if settled else None)
    if not kind:
        with decoded(content, None, None) as text:
            survey.encoding = None if text.is_ascii else text.encoding
            if (kind := text_kind(text.head())) == "JSON" or re.match(
                rb"[\s\x1e]*(\{|\[\s*[{\]])", text.head()
            ):
                path = (
                    settled.records
                    if settled
                    else records_path(text.head(2**20).decode(errors="replace"))
                )
                survey.format, survey.keys = "json", {"records": path} if path else {}
                return _read_records(survey, json_records(text, Source(records=path)))
            if not kind:
                return _read_csv(survey, text)
    raise UnreadableFile(f"the file is {kind}. Save it as CSV, JSON, Parquet, Avro or a workbook")


def _read_csv(survey: Survey, text: Text) -> None:
    source = Source(format="csv")
    if not (layout := LayoutFinder(source, ()).find(text)):
        return
    columns = {name: Evidence() for name in layout.names}
    survey.format, survey.layout, survey.columns = "csv", layout, dict(columns)

    marking = replace(
        layout, dialect=replace(layout.dialect, nulls=NULLS)
    )  # so that a quoted one is told apart

    def rows() -> Iterator[tuple[list[str], int]]:
        for cells, record, fault in CsvRows(marking).read_all(text):
            if cells:
                yield cells, len(record)
            else:
                survey.reject(str(fault))

    for batch in _batches(rows()):
        survey.records += len(batch)
        for evidence, values in zip(columns.values(), zip(*batch, strict=True), strict=True):
            evidence.add_texts(values)


def _read_workbook(survey: Survey, content: IO[bytes], sheet: str | None) -> None:
    source = Source(format="xlsx", sheet=sheet)
    try:
        book = Workbook(content, source, (), LayoutFinder(source, ()))
    except AmbiguousSheet as doubt:
        return _read_workbook(survey, content, doubt.largest)
    survey.format, survey.layout, survey.keys = (
        "xlsx",
        book.sheet.layout,
        {"sheet": sheet} if sheet else {},
    )
    return _read_records(survey, book)


def _read_records(survey: Survey, records: Iterable[JsonRecord]) -> None:
    columns: dict[str, Evidence] = {}
    decoder = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)

    def objects() -> Iterator[tuple[dict[str, Any], int]]:
        for record, fault in records:
            if fault:
                survey.reject(fault)
            else:
                # Half of a surrogate pair is no text that Arrow accepts, and says nothing about a type.
                yield (
                    decoder.decode(re.sub(r"\\u[dD][89a-fA-F](?=\w\w)", r"\\u00", record)),
                    len(record),
                )

    for batch in _batches(objects()):
        survey.records += len(batch)
        for key, values in by_key(batch).items():
            columns.setdefault(key, Evidence()).add_json(values)
    survey.columns = dict(columns)


def _batches(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    batch: list[T] = []
    total = 0
    for item, size in sized:
        batch.append(item)
        if (total := total + size) > _BATCH_SIZE:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
