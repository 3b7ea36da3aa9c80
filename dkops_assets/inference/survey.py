"""Reads every value of a file, the way a run would, and keeps only the evidence."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

import pyarrow.parquet as pq

from dkops_assets.contracts.ingestion import Source
from dkops_assets.contracts.types import Type
from dkops_assets.files.content import binary_kind, head_of, private_copy, size_of, text_kind, unpacked
from dkops_assets.files.csv_layout import CsvLayout, LayoutFinder
from dkops_assets.files.csv_records import CsvRecords
from dkops_assets.files.encoding import Text, decoded
from dkops_assets.files.json_records import json_records
from dkops_assets.files.limits import UnreadableFile
from dkops_assets.files.native import avro_schema, inspect_native
from dkops_assets.inference.evidence import Evidence, Number, by_key
from dkops_assets.inference.stored_types import from_arrow, from_avro

T = TypeVar("T")
_BATCH_SIZE = 2**21  # characters
_MAGIC = {b"PAR1": "parquet", b"Obj\x01": "avro"}


@dataclass
class Survey:
    name: str
    format: str | None = None  # None for a file that is empty or cannot be read
    columns: dict[str, Evidence | Type] = field(default_factory=dict)
    records: int = 0
    invalid: int = 0
    fault: str | None = None  # the first
    encoding: str | None = None  # None for ASCII, which fits most
    layout: CsvLayout | None = None

    def reject(self, fault: str) -> None:
        self.invalid, self.fault = self.invalid + 1, self.fault or fault


def survey_file(name: str, stream: IO[bytes]) -> Survey:
    survey = Survey(name)
    try:
        with private_copy(stream, None) as (copy, _), unpacked(copy, None) as content:
            if size_of(content):
                _read(survey, content)
    except UnreadableFile as error:
        return Survey(name, invalid=1, fault=str(error))
    return survey


def _read(survey: Survey, content: IO[bytes]) -> None:
    head = head_of(content)
    if (kind := binary_kind(head)) and (format := _MAGIC.get(head[:4])):
        survey.format, (_, survey.records) = format, inspect_native(content, format)
        if format == "avro":
            survey.columns = dict(from_avro(avro_schema(content), {}).fields)
        else:
            survey.columns = {column.name: from_arrow(column.type) for column in pq.read_schema(content)}
        return
    if not kind:
        with decoded(content, None, None) as text:
            survey.encoding = None if text.is_ascii else text.encoding
            if (kind := text_kind(text.head())) == "JSON" or re.match(rb"[\s\x1e]*(\{|\[\s*[{\]])", text.head()):
                return _read_json(survey, text)
            if not kind:
                return _read_csv(survey, text)
    raise UnreadableFile(f"the file is {kind}. Save it as CSV, JSON, Parquet or Avro")


def _read_csv(survey: Survey, text: Text) -> None:
    source = Source(format="csv")
    if not (layout := LayoutFinder(source, ()).find(text)):
        return
    columns = {name: Evidence() for name in layout.names}
    survey.format, survey.layout, survey.columns = "csv", layout, dict(columns)

    def rows() -> Iterator[tuple[list[str], int]]:
        for cells, record, fault in CsvRecords(text, layout, source):
            if cells:
                yield cells, len(record)
            else:
                survey.reject(str(fault))

    for batch in _batches(rows()):
        survey.records += len(batch)
        for evidence, values in zip(columns.values(), zip(*batch, strict=True), strict=True):
            evidence.add_texts(values)


def _read_json(survey: Survey, text: Text) -> None:
    columns: dict[str, Evidence] = {}
    decoder = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)

    def objects() -> Iterator[tuple[dict[str, Any], int]]:
        for record, fault in json_records(text, Source()):
            if fault:
                survey.reject(fault)
            else:
                # Half of a surrogate pair is no text that Arrow accepts, and says nothing about a type.
                yield decoder.decode(re.sub(r"\\u[dD][89a-fA-F](?=\w\w)", r"\\u00", record)), len(record)

    for batch in _batches(objects()):
        survey.records += len(batch)
        for key, values in by_key(batch).items():
            columns.setdefault(key, Evidence()).add_json(values)
    survey.format, survey.columns = "json", dict(columns)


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
