"""Proposes the columns and the source of a contract, from the files under a path or a Delta table.

`dkops infer` calls `propose`, and writes the result as contracts. A survey is what one file has
shown. A setting or an option is proposed only if it holds for every file. The rest is left for a
run to decide file by file.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from dkops_assets.authoring.inference.evidence import Evidence
from dkops_assets.authoring.inference.names import choose_column_names, list_aliases
from dkops_assets.authoring.inference.survey import Survey, survey_file
from dkops_assets.authoring.inference.type_choice import (
    TypeChooser,
    choose_null_values,
    choose_pinned_settings,
    find_common_type,
)
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.types.spark_types import STRING, VOID, Type, from_schema_json
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.path_values import parse_folder_values
from dkops_assets.formats.csv.splitting import Quoted
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.registry import FORMATS, list_titles
from dkops_assets.storage.files import FileInfo, Storage

_FAULTS_SHOWN = 5
# Why a column stays text, by the setting that would have given it a better type.
_DOUBTS = {
    "decimal": (
        "the files do not show whether 1,234 or 1.234 is a fraction. "
        "Set source.decimal, and a DECIMAL type"
    ),
    "date_order": (
        "the files do not show whether the day or the month comes first. "
        "Set source.date_order, and DATE"
    ),
}


@dataclass
class Proposal:
    """What `dkops infer` writes into a table contract and an ingestion contract.

    Attributes:
        columns: The table's columns, as a contract spells them.
        source: The ingestion's `source`, without its path.
        files: How many files were read in the proposed format.
        records: How many valid records those have.
        has_invalid: Whether some file or record cannot be read, so that quarantine is needed.
        notes: What the user should know or check.
    """

    columns: list[dict[str, Any]]
    source: dict[str, Any]
    files: int = 0
    records: int = 0
    has_invalid: bool = False
    notes: list[str] = field(default_factory=list)


def propose(storage: Storage, path: str) -> Proposal:
    """Return the columns and the source that fit the data at a path. Every record is read.

        proposal = propose(storage, "/landing/orders")
        proposal.source  # {"format": "csv", "options": {"header": "true", "sep": ";"}}

    Args:
        storage: Gives access to the files.
        path: A file, a folder of files, a glob or a Delta table.

    Raises:
        DataError: No file there can be read, or the files have too many columns.
    """
    if "_delta_log" in storage.list_folders(path):
        return _propose_for_delta_table(storage, path)
    listing = list_landing(storage, path, Source())
    if listing.delta_table:
        raise DataError(
            f"{listing.delta_table} is a Delta table. Give that folder itself as the path."
        )

    surveys, location = _survey_files(storage, listing.files)
    faults = [f"{survey.name}: {survey.fault}." for survey in surveys if survey.fault]
    file_format = _find_commonest_format(surveys)
    if not file_format:
        *titles, last_title = list_titles()
        summary = (
            f"{path} holds no {', '.join(titles)} or {last_title} file, or workbook, with data."
        )
        raise DataError("\n".join([summary, *faults[:_FAULTS_SHOWN]]))

    in_format = []
    for survey in surveys:
        if survey.format and survey.format.name == file_format.name:
            in_format.append(survey)
        elif survey.format:
            faults.append(f"{survey.name}: the file is {survey.format.name}, unlike most.")
    proposal = _propose_for_files(in_format, file_format, location)
    if len(proposal.columns) > MAX_COLUMNS:
        raise DataError(
            f"{path}: the files have {len(proposal.columns):,} columns; "
            f"the limit is {MAX_COLUMNS:,}."
        )
    if faults:
        proposal.has_invalid = True
        proposal.notes += faults[:_FAULTS_SHOWN]
        proposal.notes.append(
            f'{len(faults):,} file(s) hold what cannot be read, so "on_invalid" is "quarantine".'
        )
    return proposal


def _survey_files(storage: Storage, files: list[FileInfo]) -> tuple[list[Survey], dict[str, str]]:
    """Survey all files, and return the surveys and the location of the records in most files.

    A location is a key of `source`, such as `{"sheet": "Sales"}`. The contract can state only one,
    so a file that had its records elsewhere is surveyed again with that location.
    """
    surveys_by_file = {file: _survey_stored_file(storage, file) for file in files}
    all_surveys = chain.from_iterable(surveys_by_file.values())
    votes = Counter(tuple(survey.location.items()) for survey in all_surveys if survey.records)
    location = dict(max(votes, key=votes.__getitem__, default=()))
    for file, surveys in surveys_by_file.items():
        if any(_was_read_elsewhere(survey, location) for survey in surveys):
            source = Source.model_validate(location)
            surveys_by_file[file] = _survey_stored_file(storage, file, source)
    return list(chain.from_iterable(surveys_by_file.values())), location


def _was_read_elsewhere(survey: Survey, location: dict[str, str]) -> bool:
    """Tell whether a file's format has a choice of locations, and took another than this one.

    A format's `locating_key` is the key of `source` that makes the choice: "sheet" for a workbook,
    and "records" for JSON. The caller surveys such a file again.
    """
    return bool(survey.format and survey.format.locating_key and survey.location != location)


def _survey_stored_file(
    storage: Storage, file: FileInfo, location: Source | None = None
) -> list[Survey]:
    """Return the surveys of a file's members, with a column for each `key=value` folder.

    A member is one data file in an archive, or the file itself if it is no archive. A `location`
    says which sheet or JSON array to read. With None, the format looks for the records.
    """
    with storage.open(file.path) as stream:
        surveys = survey_file(file.name, stream, location)
    for survey in surveys:
        for key, value in parse_folder_values(file.name).items():
            if survey.columns and simplify_name(key) not in map(simplify_name, survey.columns):
                evidence = Evidence()
                # Like a quoted cell, a folder's value is never one of `null_values`.
                evidence.add_texts([Quoted(value or "")])
                survey.columns[key] = evidence
    return surveys


def _find_commonest_format(surveys: list[Survey]) -> FileFormat | None:
    """Return the format of most of the files that have columns, or None if no file has any."""
    votes = Counter(survey.format.name for survey in surveys if survey.format and survey.columns)
    if not votes:
        return None
    name, _ = votes.most_common(1)[0]
    return FORMATS[name]


def _propose_for_files(
    surveys: list[Survey], file_format: FileFormat, location: dict[str, str]
) -> Proposal:
    """Return the proposal for files of one format, whose records are at one location.

    `location` is empty, or is a key of `source` such as `{"sheet": "Sales"}`.
    """
    source: dict[str, Any] = {"format": file_format.name, **location}
    notes = [
        f'The records were taken from "{value}". If they are elsewhere, change source.{key}.'
        for key, value in location.items()
    ]
    # The decimal mark and date order that the files prove, such as {"date_order": "dmy"}.
    pinned = choose_pinned_settings(surveys)
    nulls = choose_null_values(surveys, pinned)
    if nulls:
        source["null_values"] = sorted(nulls)
        notes.append(
            f"{', '.join(sorted(nulls))}: taken for null. If not, change source.null_values."
        )
    columns = _propose_columns(surveys, pinned, nulls, notes)

    options = _find_common_options(surveys)
    if options:
        source["options"] = options
    made_up_names = [
        survey.names_without_header for survey in surveys if survey.names_without_header is not None
    ]
    if made_up_names:
        source["schema"] = [{"name": name} for name in max(made_up_names, key=len)]
        notes.append(
            "Files without a header take their names from source.schema. "
            "Rename them in both contracts."
        )
    for setting, value in pinned.items():
        # Where a file has real numbers, their dots say nothing about the numbers in its texts.
        # So source.decimal is proposed only for a format such as CSV, in which every value is text.
        if setting != "decimal" or file_format.has_only_text:
            source[setting] = value

    file_count = len({survey.name for survey in surveys})
    record_count = sum(survey.records for survey in surveys)
    return Proposal(columns, source, file_count, record_count, notes=notes)


def _find_common_options(surveys: list[Survey]) -> dict[str, str]:
    """Return the reader options on whose value all files that show one agree.

    A file lists an option with None to keep it from being proposed.
    """
    values_by_option: dict[str, set[str | None]] = {}
    for survey in surveys:
        for option, value in survey.options.items():
            values_by_option.setdefault(option, set()).add(value)
    options = {}
    for option, values in values_by_option.items():
        value, *other_values = values
        if value and not other_values:
            options[option] = value
    return options


def _propose_columns(
    surveys: list[Survey], pinned: dict[str, str], nulls: frozenset[str], notes: list[str]
) -> list[dict[str, Any]]:
    """Return each column of the files as a contract spells it, with its name, type and aliases.

    Args:
        surveys: What each file has shown.
        pinned: The decimal mark and the date order that the contract will state.
        nulls: The contract's `null_values`.
        notes: The list to which a note is added where a column stays text for lack of evidence.
    """
    columns = []
    headers = [list(survey.columns) for survey in surveys]
    for name, spellings in choose_column_names(headers).items():
        types, doubts = _choose_types(surveys, spellings, pinned, nulls)
        column_type = find_common_type(types)
        if doubts:
            notes.append(f"{name} stays text: {_DOUBTS[doubts[0]]}.")
        # VOID is the type of a column without any value.
        elif set(types) == {VOID}:
            notes.append(f"{name} has no values yet, so it is text.")
        elif column_type == STRING and set(types) - {STRING, VOID}:
            notes.append(f"{name} stays text: its type differs from file to file.")

        column: dict[str, Any] = {"name": name, "type": column_type.written}
        aliases = list_aliases(name, spellings)
        if aliases:
            column["aliases"] = aliases
        columns.append(column)
    return columns


def _choose_types(
    surveys: list[Survey], spellings: list[str], pinned: dict[str, str], nulls: frozenset[str]
) -> tuple[list[Type], list[str]]:
    """Choose a type for one column in each file that has it under one of these spellings.

    `pinned` and `nulls` are the settings and the `null_values` that the contract will state.

    Returns:
        The different types, and the settings for want of which some file's column stayed text.
    """
    types = []
    doubts = []
    for survey in surveys:
        for spelling in spellings:
            if spelling not in survey.columns:
                continue
            chooser = TypeChooser(pinned, survey, nulls)
            types.append(chooser.choose(survey.columns[spelling]))
            if chooser.doubt:
                doubts.append(chooser.doubt)
    return list(dict.fromkeys(types)), doubts


def _propose_for_delta_table(storage: Storage, path: str) -> Proposal:
    """Return the proposal for a Delta table, with the types and comments of its schema."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        with storage.deltalake_access(path) as options:
            schema = json.loads(DeltaTable(path, storage_options=options).schema().to_json())
    except DeltaError as error:
        raise DataError(
            f"{path} has a _delta_log, but is no Delta table that can be read: {error}"
        ) from error

    survey = Survey(path, columns=dict(from_schema_json(schema).fields))
    notes: list[str] = []
    columns = _propose_columns([survey], {}, frozenset(), notes)
    for column, stored_field in zip(columns, schema["fields"], strict=True):
        comment = stored_field.get("metadata", {}).get("comment")
        if comment:
            column["comment"] = comment
    return Proposal(columns, {"format": "delta"}, notes=notes)
