"""The recipe of a Silver or Gold table: everything that decides its rows.

Keys are left out by name, so a key that is added to a contract later is part of the recipe by default.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.base import IGNORED_KEYS
from dkops_assets.contracts.models.flow import FlowContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.flows.user_modules import file_digest, imported_modules
from dkops_assets.graph.model import Entity, PythonFlow, SqlFlow
from dkops_assets.graph.project import Project

Recipe = dict[str, str]  # a fingerprint for each part, by the contract key that it comes from

_NAMES_AND_PATHS = {
    *("name", "entity", "tier", "catalog", "schema_name", "type", "location", "path", "format"),
    *("contract", "source_contract", "destination_contract", "sql", "python"),
}
_DESCRIPTIONS = {
    "comment",
    "description",
    "owner",
    "tags",
    "permissions",
    "classification",
    "freshness",
}
_OPERATION = {"schedule", "enabled", "properties", "change_data_feed", "clustering"}
_TAKEN_APART = {"columns", "checks", "merge_schema", "on_invalid", "partition_by", "sources"}
_LEFT_OUT = _NAMES_AND_PATHS | _DESCRIPTIONS | _OPERATION | _TAKEN_APART
_LEFT_OUT_OF_COLUMNS = {"comment", "mask", "renamed_from", "nullable", "subject"}
_CHECK, _SETS_ASIDE = "checks:", "quarantine:"


def recipe_of(project: Project, entity: Entity) -> Recipe:
    table, contract = entity.table, entity.ingestion
    parts: dict[str, Any] = {}
    if entity.output:
        parts |= entity.output.model_dump(
            exclude=_LEFT_OUT | set(TableKeys.model_fields), exclude_defaults=True
        )
    for model in filter(None, (contract, table)):
        parts |= model.model_dump(exclude=_LEFT_OUT, exclude_defaults=True)
    parts["columns"] = [
        column.model_dump(exclude=_LEFT_OUT_OF_COLUMNS, exclude_defaults=True)
        | {"type": column.data_type.sql}
        for column in table.columns
    ]
    parts["nullable"] = sorted(column.name for column in table.columns if not column.nullable)
    parts["merge_schema"] = table.flag("merge_schema")
    parts["timezone"] = project.settings.project.timezone
    for check in table.checks:
        if check.on_failure != "warn":
            parts[_CHECK + fingerprint(check.condition)] = True
        if check.on_failure == "quarantine":
            # Under `fail` a reference judged rows, and now it judges each event.
            parts[
                (f"{_CHECK}events:" if check.references else _SETS_ASIDE)
                + fingerprint(check.condition)
            ] = True
    if contract and contract.invalid_action != "fail":
        parts[_SETS_ASIDE] = True
    sources = (
        [
            source.model_dump(exclude={"contract"}, exclude_defaults=True)
            for source in contract.sources
        ]
        if contract
        else []
    )
    if any(sources):
        parts["sources"] = sources
    if entity.slice_by:
        parts["slice"] = sorted(
            (str(source.key), entity.slice_of(source) or []) for source in entity.inputs
        )
    if isinstance(flow := entity.producer, SqlFlow):
        parts["sql"] = flow.query and flow.query.text
    elif isinstance(flow, PythonFlow):
        parts["python"] = [flow.file.name, flow.function, sorted(_python_files(entity, flow))]
        if modules := _outside_modules(flow):
            parts["modules"] = modules
        parts["settings"] = _own_settings(project, entity)
    return {key: fingerprint(value) for key, value in parts.items()}


def changed_keys(before: Recipe, now: Recipe) -> set[str]:
    """The contract keys whose change can give other rows.

    From `fail` to `quarantine` is no such change: the rows that a table took under `fail` were all valid.
    """
    differing = {part for part in {*before, *now} if before.get(part) != now.get(part)}
    telling = {part for part in differing if part in before or not part.startswith(_SETS_ASIDE)}
    return {
        "on_invalid"
        if part == _SETS_ASIDE
        else "checks"
        if part.startswith((_CHECK, _SETS_ASIDE))
        else part
        for part in telling
    }


def _own_settings(project: Project, entity: Entity) -> list[str]:
    """The top-level keys of a flow's settings that belong to the user, whose code may read them."""
    document = Loader(project.settings.root).read(entity.file) or {}
    ours = {*FlowContract.model_fields, *IGNORED_KEYS, *_DESCRIPTIONS}
    return sorted(repr(item) for item in document.items() if item[0] not in ours)


def _python_files(entity: Entity, flow: PythonFlow) -> Iterator[tuple[str, str]]:
    """The flow may read any file in its folder, and import any module beside its own."""
    folder = entity.file.parent
    searched = [(folder, "*")] + (
        [] if flow.file.is_relative_to(folder) else [(flow.file.parent, "*.py")]
    )
    for root, pattern in searched:
        for path in root.rglob(pattern):
            name = path.relative_to(root)
            if (
                path not in (entity.file, entity.table_file)
                and not _is_hidden(name)
                and path.is_file()
            ):
                yield name.as_posix(), file_digest(path)


def _outside_modules(flow: PythonFlow) -> list[tuple[str, str]]:
    """Return the name and digest of each of the user's modules that the flow imports from outside its folder."""
    modules = imported_modules(flow.file).items()
    return sorted(
        (name, file_digest(file))
        for name, file in modules
        if not file.is_relative_to(flow.file.parent)
    )


def _is_hidden(name: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in name.parts)
