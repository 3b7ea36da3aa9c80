"""From the files under a path, or a Delta table, to the columns and source of a contract."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from dkops_assets.authoring.inference.evidence import Evidence
from dkops_assets.authoring.inference.names import aliases_of, column_names
from dkops_assets.authoring.inference.survey import Survey, survey_file
from dkops_assets.authoring.inference.type_choice import (
    CHOICES,
    Chooser,
    common_type,
    null_values,
    shown,
)
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.types.spark_types import STRING, VOID, from_schema_json
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.path_values import folder_values
from dkops_assets.formats.csv.splitting import Quoted
from dkops_assets.storage.files import FileInfo, Storage

_CHARSETS = {"cp1252": "windows-1252", "utf-8": "UTF-8"}
_DOUBTS = {
    "decimal": "the files do not show whether 1,234 or 1.234 is a fraction. Set source.decimal, and a DECIMAL type",
    "date_order": "the files do not show whether the day or the month comes first. Set source.date_order, and DATE",
}


@dataclass
class Proposal:
    columns: list[dict[str, Any]]
    source: dict[str, Any]  # without its path
    files: int = 0
    records: int = 0
    has_invalid: bool = False
    notes: list[str] = field(default_factory=list)


def propose(storage: Storage, path: str) -> Proposal:
    if "_delta_log" in storage.folders(path):
        return _from_delta(storage, path)
    listing = list_landing(storage, path, Source())
    if listing.delta_table:
        raise DataError(
            f"{listing.delta_table} is a Delta table. Give that folder itself as the path."
        )
    surveys, keys = _surveys(storage, listing.files)
    formats = Counter(survey.format for survey in surveys if survey.format and survey.columns)
    faults = [f"{survey.name}: {survey.fault}." for survey in surveys if survey.fault]
    if not formats:
        raise DataError(
            "\n".join(
                [
                    f"{path} holds no CSV, JSON, Parquet or Avro file, or workbook, with data.",
                    *faults[:5],
                ]
            )
        )
    format = formats.most_common(1)[0][0]
    chosen = [survey for survey in surveys if survey.format == format]
    pinned = {
        setting: values.pop()
        for setting in CHOICES
        if len(values := {value for survey in chosen for value in shown(survey, setting)}) == 1
    }
    proposal = Proposal(
        [], {"format": format} | keys, len({s.name for s in chosen}), sum(s.records for s in chosen)
    )
    proposal.notes += [
        f'The records were taken from "{value}". If they are elsewhere, change source.{key}.'
        for key, value in keys.items()
    ]
    if nulls := null_values(chosen, pinned):
        proposal.source["null_values"] = sorted(nulls)
        proposal.notes.append(
            f"{', '.join(sorted(nulls))}: taken for null. If not, change source.null_values."
        )
    proposal.columns = list(_columns(chosen, pinned, nulls, proposal.notes))
    if len(proposal.columns) > MAX_COLUMNS:
        raise DataError(
            f"{path}: the files have {len(proposal.columns):,} columns; the limit is {MAX_COLUMNS:,}."
        )
    if format in ("csv", "xlsx"):
        proposal.source |= _dialect(chosen, proposal.notes)
    proposal.source |= {
        key: value for key, value in pinned.items() if format == "csv" or key != "decimal"
    }
    faults += [
        f"{s.name}: the file is {s.format}, unlike most."
        for s in surveys
        if s.format not in (None, format)
    ]
    if faults:
        proposal.has_invalid = True
        summary = (
            f'{len(faults):,} file(s) hold what cannot be read, so "on_invalid" is "quarantine".'
        )
        proposal.notes += [*faults[:5], summary]
    return proposal


def _surveys(storage: Storage, files: list[FileInfo]) -> tuple[list[Survey], dict[str, str]]:
    """Also the sheet or the wrapper that most files have, by which the others are then read again."""
    found = {file: _survey(storage, file) for file in files}
    votes = Counter(
        tuple(s.keys.items()) for surveys in found.values() for s in surveys if s.records
    )
    keys = dict(votes.most_common(1)[0][0]) if votes else {}
    for file, surveys in found.items():
        if any(survey.keys != keys and survey.format in ("json", "xlsx") for survey in surveys):
            found[file] = _survey(storage, file, Source.model_validate(keys))
    return [survey for surveys in found.values() for survey in surveys], keys


def _survey(storage: Storage, file: FileInfo, settled: Source | None = None) -> list[Survey]:
    with storage.open(file.path) as stream:
        surveys = survey_file(file.name, stream, settled)
    for survey, (key, value) in product(surveys, folder_values(file.name).items()):
        if survey.columns and loose(key) not in map(loose, survey.columns):
            survey.columns[key] = evidence = Evidence()
            evidence.add_texts(
                [Quoted(value or "")]
            )  # a folder's value is never one of `null_values`
    return surveys


def _columns(
    surveys: list[Survey], pinned: dict[str, str], nulls: frozenset[str], notes: list[str]
) -> Iterator[dict[str, Any]]:
    for name, spellings in column_names(list(survey.columns) for survey in surveys).items():
        found = [
            (Chooser(pinned, s, nulls), s.columns[key])
            for s in surveys
            for key in spellings
            if key in s.columns
        ]
        types = dict.fromkeys(chooser.type_of(evidence) for chooser, evidence in found)
        type = common_type(types)
        if doubt := next((chooser.doubt for chooser, _ in found if chooser.doubt), None):
            notes.append(f"{name} stays text: {_DOUBTS[doubt]}.")
        elif set(types) == {VOID}:
            notes.append(f"{name} has no values yet, so it is text.")
        elif type == STRING and set(types) - {STRING, VOID}:
            notes.append(f"{name} stays text: its type differs from file to file.")
        aliases = aliases_of(name, spellings)
        yield {"name": name, "type": type.written} | ({"aliases": aliases} if aliases else {})


def _dialect(surveys: list[Survey], notes: list[str]) -> dict[str, Any]:
    """Only what holds for every file is pinned. The rest is still decided for each."""
    layouts = [survey.layout for survey in surveys if survey.layout]
    encodings, is_csv = {survey.encoding for survey in surveys}, surveys[0].format == "csv"
    found: dict[str, set[Any]] = {
        "header": {str(bool(layout.header)).lower() for layout in layouts},
        "sep": {
            layout.dialect.separator if is_csv and len(layout.names) > 1 else None
            for layout in layouts
        },
        # ASCII fits either of these; UTF-16 announces itself.
        "encoding": {_CHARSETS.get(encoding) for encoding in encodings if encoding},
    }
    options = {
        key: value for key, values in found.items() if len(values) == 1 and (value := values.pop())
    }
    dialect: dict[str, Any] = {"options": options} if options else {}
    if unnamed := [layout.names for layout in layouts if not layout.header]:
        dialect["schema"] = [{"name": name} for name in max(unnamed, key=len)]
        notes.append(
            "Files without a header take their names from source.schema. Rename them in both contracts."
        )
    return dialect


def _from_delta(storage: Storage, path: str) -> Proposal:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        with storage.for_deltalake(path) as options:
            schema = json.loads(DeltaTable(path, storage_options=options).schema().to_json())
    except DeltaError as error:
        raise DataError(
            f"{path} has a _delta_log, but is no Delta table that can be read: {error}"
        ) from error
    survey = Survey(path, "delta", dict(from_schema_json(schema).fields))
    proposal = Proposal([], {"format": "delta"})
    proposal.columns = list(_columns([survey], {}, frozenset(), proposal.notes))
    for column, stored in zip(proposal.columns, schema["fields"], strict=True):
        if comment := stored.get("metadata", {}).get("comment"):
            column["comment"] = comment
    return proposal
