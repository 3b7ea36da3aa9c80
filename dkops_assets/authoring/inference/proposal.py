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

from dkops_assets.authoring.feed_rhythm import propose_rhythm
from dkops_assets.authoring.inference.evidence import Evidence
from dkops_assets.authoring.inference.names import choose_column_names, list_aliases
from dkops_assets.authoring.inference.pooling import Pool, pool_column
from dkops_assets.authoring.inference.survey import Choices, SeveralTables, Survey, survey_file
from dkops_assets.authoring.inference.type_choice import (
    TypeChooser,
    choose_null_values,
    choose_pinned_settings,
    replace_void_with_text,
)
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.types.spark_types import VOID, from_schema_json
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.path_values import parse_folder_values
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.registry import FORMATS, list_titles
from dkops_assets.storage.files import FileInfo, Storage

_FAULTS_SHOWN = 5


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
        expect: The ingestion's `expect`. It is empty unless the paths show a rhythm.
    """

    columns: list[dict[str, Any]]
    source: dict[str, Any]
    files: int = 0
    records: int = 0
    has_invalid: bool = False
    notes: list[str] = field(default_factory=list)
    expect: dict[str, str] = field(default_factory=dict)


def propose(storage: Storage, path: str, choices: Choices) -> Proposal:
    """Return the columns and the source that fit the data at a path. Every record is read.

        proposal = propose(storage, "/landing/orders", Choices(time_zone="UTC"))
        proposal.source  # {"format": "csv", "options": {"header": "true", "sep": ";"}}

    Args:
        storage: Gives access to the files.
        path: A file, a folder of files, a glob or a Delta table.
        choices: The project's time zone, and the members of archives that are to be read.

    Raises:
        DataError: No file there can be read, the files have too many columns, or they need
            what only the user can say: the positions of fixed columns, or an archive's members.
    """
    if "_delta_log" in storage.list_folders(path):
        return _propose_for_delta_table(storage, path)
    listing = list_landing(storage, path, Source())
    if listing.delta_table:
        raise DataError(
            f"{listing.delta_table} is a Delta table. Give that folder itself as the path."
        )

    surveys, location = _survey_files(storage, listing.files, choices)
    faults = [f"{survey.name}: {survey.fault}." for survey in surveys if survey.fault]
    _refuse_mostly_fixed_columns(surveys)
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
    if choices.members:
        proposal.source["members"] = choices.members
    _add_rhythm(proposal, [file.name for file in listing.files], in_format)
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


def _add_rhythm(proposal: Proposal, names: list[str], surveys: list[Survey]) -> None:
    """Add `expect`, and the column that it needs, if the files' paths have dates in a rhythm."""
    columns = {column["name"]: column for column in proposal.columns}
    with_columns = [survey for survey in surveys if survey.columns]
    folder_keys = [
        name for name in columns if all(name in survey.folder_keys for survey in with_columns)
    ]
    rhythm = propose_rhythm(names, columns, folder_keys)
    if not rhythm:
        return
    columns[rhythm.column["name"]] = rhythm.column
    proposal.columns = list(columns.values())
    proposal.source["columns_from_path"] = rhythm.pattern
    proposal.expect = rhythm.expect
    proposal.notes.append(rhythm.note)


def _refuse_mostly_fixed_columns(surveys: list[Survey]) -> None:
    """Raise DataError, naming `fixed_width`, if at least half of the files have fixed columns."""
    fixed = [survey for survey in surveys if survey.has_fixed_columns]
    readable = [survey for survey in surveys if survey.columns]
    if fixed and len(fixed) >= len(readable):
        raise DataError(f"{fixed[0].name}: {fixed[0].fault}.")


def _survey_files(
    storage: Storage, files: list[FileInfo], choices: Choices
) -> tuple[list[Survey], dict[str, str]]:
    """Survey all files, and return the surveys and the location of the records in most files.

    A location is a key of `source`, such as `{"sheet": "Sales"}`. The contract can state only one,
    so a file that had its records elsewhere is surveyed again with that location.
    """
    surveys_by_file = {file: _survey_stored_file(storage, file, choices) for file in files}
    all_surveys = chain.from_iterable(surveys_by_file.values())
    votes = Counter(tuple(survey.location.items()) for survey in all_surveys if survey.records)
    location = dict(max(votes, key=votes.__getitem__, default=()))
    for file, surveys in surveys_by_file.items():
        if any(_was_read_elsewhere(survey, location) for survey in surveys):
            source = Source.model_validate(location)
            surveys_by_file[file] = _survey_stored_file(storage, file, choices, source)
    return list(chain.from_iterable(surveys_by_file.values())), location


def _was_read_elsewhere(survey: Survey, location: dict[str, str]) -> bool:
    """Tell whether a file's format has a choice of locations, and took another than this one.

    A format's `locating_key` is the key of `source` that makes the choice: "sheet" for a workbook,
    and "records" for JSON. The caller surveys such a file again.
    """
    return bool(survey.format and survey.format.locating_key and survey.location != location)


def _survey_stored_file(
    storage: Storage, file: FileInfo, choices: Choices, location: Source | None = None
) -> list[Survey]:
    """Return the surveys of a file's members, with a column for each `key=value` folder.

    A member is one data file in an archive, or the file itself if it is no archive. A `location`
    says which sheet or JSON array to read. With None, the format looks for the records.
    """
    try:
        with storage.open(file.path) as stream:
            surveys = survey_file(file.name, stream, location, choices)
    except SeveralTables as error:
        raise DataError(
            f"{error}.\nWith --members GLOB, dkops infer writes the contracts for one table."
        ) from error
    for survey in surveys:
        for key, value in parse_folder_values(file.name).items():
            if survey.columns and simplify_name(key) not in map(simplify_name, survey.columns):
                evidence = Evidence(choices.time_zone)
                evidence.add_folder_value(value or "")
                survey.columns[key] = evidence
                survey.folder_keys.add(key)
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
    spellings = choose_column_names(list(survey.columns) for survey in surveys)
    pools = _pool_columns(surveys, spellings, file_format.has_only_text)
    # The decimal mark and date order that the files prove, such as {"date_order": "dmy"}.
    pinned = choose_pinned_settings(pools)
    nulls = choose_null_values(pools, pinned)
    if nulls:
        source["null_values"] = sorted(nulls)
        notes.append(
            f"{', '.join(sorted(nulls))}: taken for null. If not, change source.null_values."
        )
    columns = _propose_columns(TypeChooser(pools, pinned, nulls), spellings, notes)

    notes += [
        f"{column['name']} keeps local times, since the clocks repeat or skip one of them. For a "
        'TIMESTAMP, set source.clock_changes to "earlier" or "later".'
        for column in columns
        if "TIMESTAMP_NTZ" in column["type"]
    ]
    if file_format.name == "csv" and len(columns) == 1:
        notes.append(
            "No separator splits the lines, so they are one column. If they have columns at fixed "
            'positions, use the format "fixed_width" instead.'
        )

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
    source.update(pinned)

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


def _pool_columns(
    surveys: list[Survey], spellings: dict[str, list[str]], has_only_text: bool
) -> list[Pool]:
    """Return what all files have shown of each column.

    Args:
        spellings: For each column's name, the names that it has in the files.
        has_only_text: Whether the files' format has no types.
    """
    pools = []
    for name, names_in_files in spellings.items():
        findings = []
        for survey in surveys:
            findings += [survey.columns[key] for key in names_in_files if key in survey.columns]
        pools.append(pool_column(name, findings, has_only_text))
    return pools


def _propose_columns(
    chooser: TypeChooser, spellings: dict[str, list[str]], notes: list[str]
) -> list[dict[str, Any]]:
    """Return each column as a contract spells it, with its name, type, format and aliases.

    Args:
        chooser: Has what the files have shown of each column, and the contract's settings.
        spellings: For each column's name, the names that it has in the files.
        notes: The list to which a note is added where a column stays text against appearances.
    """
    columns = []
    for pool in chooser.columns:
        name = pool.label
        choice = chooser.choose(pool)
        notes += choice.notes
        # VOID is the type of a column without any value.
        if choice.type == VOID:
            notes.append(f"{name} has no values yet, so it is text.")

        column: dict[str, Any] = {"name": name, "type": replace_void_with_text(choice.type).written}
        if choice.patterns:
            column["format"] = list(dict.fromkeys(choice.patterns))
        aliases = list_aliases(name, spellings[name])
        if aliases:
            column["aliases"] = aliases
        columns.append(column)
    return columns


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
    spellings = choose_column_names([list(survey.columns)])
    pools = _pool_columns([survey], spellings, has_only_text=False)
    columns = _propose_columns(TypeChooser(pools, {}, frozenset()), spellings, notes)
    for column, stored_field in zip(columns, schema["fields"], strict=True):
        comment = stored_field.get("metadata", {}).get("comment")
        if comment:
            column["comment"] = comment
    return Proposal(columns, {"format": "delta"}, notes=notes)
