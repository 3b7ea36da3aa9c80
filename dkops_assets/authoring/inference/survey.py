"""Reads every value of a file that has no contract, as a run would, and keeps only the evidence.

The file's content decides its format. That format's class gives a sample of the file, so nothing
here depends on any one format. `proposal` calls `survey_file` for each file.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

from dkops_assets.authoring.inference.evidence import Evidence, NumberText, group_by_key
from dkops_assets.authoring.inference.fixed_columns import FixedColumns, refuse_fixed_columns
from dkops_assets.authoring.inference.names import choose_column_names, list_aliases
from dkops_assets.authoring.inference.time_evidence import keep_doubtful_times_local
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.columns.member_columns import MemberFields, require_one_table
from dkops_assets.formats.content.archives import open_unpacked
from dkops_assets.formats.content.encoding import open_as_text
from dkops_assets.formats.content.file_kinds import detect_binary_kind, detect_text_kind
from dkops_assets.formats.content.streams import measure_size, private_copy, read_head
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.registry import FORMATS, find_binary_format, find_text_format, list_titles
from dkops_assets.formats.samples import CellSample, JsonSample, Sample, SchemaSample
from dkops_assets.formats.totals.sampling import leave_out_totals

T = TypeVar("T")
_BATCH_SIZE = 2**21  # characters
# The `\ud8` of a JSON escape such as `\ud83d`, which is half of a surrogate pair.
_SURROGATE_ESCAPE_START = re.compile(r"\\u[dD][89a-fA-F](?=\w\w)")


@dataclass(frozen=True)
class Choices:
    """What the project and the command line say about how a run will read the files.

    Attributes:
        time_zone: The project's time zone, in which a run reads local times.
        members: The glob that chooses an archive's members, for `source.members`.
    """

    time_zone: str = "UTC"
    members: str | None = None


_NO_CHOICES = Choices()


@dataclass
class Survey:
    """What one file, or one member of an archive, has shown.

    Attributes:
        name: The file's path below the folder that is inferred from.
        format: The file's format. None if the file is empty or cannot be read.
        columns: The evidence for each of the file's names, or the type that the file declares.
        records: The number of valid records.
        key_counts: For records that differ in their keys, how many have each key.
        has_fixed_columns: Whether the fault is that the file is a text with fixed columns.
        fault: Why the file, or its first invalid record, cannot be read.
        location: The key of `source` that says where the records are, as in `{"sheet": "Sales"}`.
        options: The reader options that fit the file. None stands for one that must not be set.
        names_without_header: The names made up for the columns of a file that has no header.
        folder_keys: The columns that `key=value` folders fill, as the file itself lacks them.
    """

    name: str
    format: FileFormat | None = None
    columns: dict[str, Evidence | Type] = field(default_factory=dict)
    records: int = 0
    key_counts: Counter[str] = field(default_factory=Counter)
    has_fixed_columns: bool = False
    fault: str | None = None
    location: dict[str, str] = field(default_factory=dict)
    options: dict[str, str | None] = field(default_factory=dict)
    names_without_header: tuple[str, ...] | None = None
    folder_keys: set[str] = field(default_factory=set)

    def note_fault(self, fault: str) -> None:
        """Remember why a record is invalid, unless an earlier one was too."""
        if not self.fault:
            self.fault = fault


class SeveralTables(Exception):
    """An archive's members have different columns. Quarantine is no way out of that."""


def survey_file(
    name: str, stream: IO[bytes], location: Source | None = None, choices: Choices = _NO_CHOICES
) -> list[Survey]:
    """Return a survey of a file, or one for each member if the file is an archive.

    A file that cannot be read raises nothing. Its survey has a `fault`.

    Args:
        name: The file's path, for messages.
        stream: The file's bytes.
        location: A source that says where the records are, by `sheet` or `records`. With None,
            the file's format looks for them.
        choices: What the user has said about all files.

    Raises:
        SeveralTables: The file is an archive that a run would refuse for its members' columns.
    """
    members = []
    try:
        with (
            private_copy(stream, None) as (copy, _),
            open_unpacked(copy, None, choices.members) as contents,
        ):
            for member_name, content in contents:
                survey = _survey_member(name, content, location, choices.time_zone)
                members.append((member_name, survey))
    except UnreadableFile as error:
        return [Survey(name, fault=str(error))]
    if len(members) > 1:
        _require_one_table(name, members, are_chosen=bool(choices.members))
    return [survey for _, survey in members]


def _require_one_table(name: str, members: list[tuple[str, Survey]], are_chosen: bool) -> None:
    """Raise SeveralTables if an archive's members of one format have different columns.

    Args:
        name: The archive's path.
        members: Each member's name, and its survey.
        are_chosen: Whether a glob has chosen the members.
    """
    fields_by_format: dict[str, list[MemberFields]] = {}
    for member_name, survey in members:
        if survey.format:
            counts = survey.key_counts or dict.fromkeys(survey.columns, survey.records)
            fields = MemberFields(member_name, survey.records, counts)
            fields_by_format.setdefault(survey.format.name, []).append(fields)

    for format_name, all_fields in fields_by_format.items():
        # Chosen members are judged as a run will judge them, with all their columns declared.
        declared = []
        if are_chosen:
            spellings = choose_column_names(list(fields.counts) for fields in all_fields)
            declared = [
                Column(name=column, type="STRING", aliases=tuple(list_aliases(column, names)))
                for column, names in spellings.items()
            ]
        try:
            require_one_table(
                all_fields,
                declared,
                has_fixed_fields=FORMATS[format_name].has_fixed_fields,
                are_chosen=are_chosen,
            )
        except UnreadableFile as error:
            raise SeveralTables(f"{name}: {error}") from error


def _survey_member(
    name: str, content: IO[bytes], location: Source | None, time_zone: str
) -> Survey:
    """Return the survey of one unpacked file, which has only a fault if it cannot be read."""
    if not measure_size(content):
        return Survey(name)
    try:
        return _detect_and_survey(name, content, location, time_zone)
    except UnreadableFile as error:
        return Survey(name, fault=str(error), has_fixed_columns=isinstance(error, FixedColumns))


def _detect_and_survey(
    name: str, content: IO[bytes], location: Source | None, time_zone: str
) -> Survey:
    """Find a file's format by its content, and survey the sample that the format gives.

    Raises:
        UnreadableFile: The file is of no known format, or is damaged.
    """
    head = read_head(content)
    binary_format = find_binary_format(head)
    if binary_format:
        sample = leave_out_totals(binary_format.sample(content, location), binary_format, content)
        if isinstance(sample, SchemaSample):
            sample.types |= keep_doubtful_times_local(
                sample.types, binary_format, content, time_zone
            )
        return _survey_sample(name, binary_format, sample, time_zone)

    kind = detect_binary_kind(head)
    if not kind:
        with open_as_text(content, None, None) as text:
            text_format = find_text_format(text.head())
            if text_format:
                sample = text_format.sample(text, location)
                if isinstance(sample, CellSample):
                    refuse_fixed_columns(text, sample.options.get("sep"))
                sample = leave_out_totals(sample, text_format, content)
                return _survey_sample(name, text_format, sample, time_zone)
            kind = detect_text_kind(text.head())
    raise UnreadableFile(f"the file is {kind}. Save it as {', '.join(list_titles())} or a workbook")


def _survey_sample(
    name: str, file_format: FileFormat, sample: Sample | None, time_zone: str
) -> Survey:
    """Go through all records of a file's sample, and return what they show.

    The sample is None for a file without rows, whose survey then has no format and no columns.
    """
    if not sample:
        return Survey(name)
    survey = Survey(
        name,
        file_format,
        location=sample.location,
        options=sample.options,
        names_without_header=sample.names_without_header,
    )
    if isinstance(sample, CellSample):
        _add_rows(survey, sample, time_zone)
    elif isinstance(sample, JsonSample):
        _add_objects(survey, sample, time_zone, file_format.has_only_text)
    elif isinstance(sample, SchemaSample):
        survey.columns.update(sample.types)
        survey.records = sample.record_count
    return survey


def _add_rows(survey: Survey, sample: CellSample, time_zone: str) -> None:
    """Add to a survey the evidence, the count and the first fault of rows of text cells."""

    def read_valid_rows() -> Iterator[tuple[list[str], int]]:
        for cells, text, fault in sample.records:
            if cells:
                yield cells, len(text)
            else:
                survey.note_fault(str(fault))

    columns = {name: Evidence(time_zone) for name in sample.names}
    for rows in _split_into_batches(read_valid_rows()):
        survey.records += len(rows)
        cells_by_column = zip(*rows, strict=True)
        for evidence, cells in zip(columns.values(), cells_by_column, strict=True):
            evidence.add_cells(cells)
    survey.columns.update(columns)


def _add_objects(survey: Survey, sample: JsonSample, time_zone: str, has_only_text: bool) -> None:
    """Add to a survey the evidence, the count and the first fault of JSON records."""
    # Numbers stay as they were written, so that their digits can be counted.
    decoder = json.JSONDecoder(
        parse_int=NumberText, parse_float=NumberText, parse_constant=NumberText
    )

    def parse_valid_objects() -> Iterator[tuple[dict[str, Any], int]]:
        for text, fault in sample.records:
            if fault:
                survey.note_fault(fault)
                continue
            # Arrow accepts no text with half of a surrogate pair. Such an escape says nothing
            # about a type, so it is turned into that of some other character.
            harmless_text = _SURROGATE_ESCAPE_START.sub(r"\\u00", text)
            yield decoder.decode(harmless_text), len(text)

    columns: dict[str, Evidence] = {}
    for objects in _split_into_batches(parse_valid_objects()):
        survey.records += len(objects)
        for key, values in group_by_key(objects).items():
            survey.key_counts[key] += len(values)
            columns.setdefault(key, Evidence(time_zone)).add_json(values, has_only_text)
    survey.columns.update(columns)


def _split_into_batches(sized_items: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Yield items in lists of about two million characters. Each item comes with its size."""
    batch: list[T] = []
    batch_size = 0
    for item, size in sized_items:
        batch.append(item)
        batch_size += size
        if batch_size > _BATCH_SIZE:
            yield batch
            batch = []
            batch_size = 0
    if batch:
        yield batch
