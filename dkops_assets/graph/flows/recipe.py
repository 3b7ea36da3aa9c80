"""The recipe of a Silver or Gold table: everything that decides its rows.

Keys are left out by name, so a key that is added to a contract later is part of the recipe by default.
"""

from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.flows.python_recipe import DESCRIPTIVE_KEYS
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project

Recipe = dict[str, str]  # a fingerprint for each part, by the contract key that it comes from

_NAMES_AND_PATHS = {
    *("name", "entity", "tier", "catalog", "schema_name", "type", "location", "path", "format"),
    *("contract", "source_contract", "destination_contract", "sql", "python"),
}
_OPERATION = {"schedule", "enabled", "properties", "change_data_feed", "clustering"}
_TAKEN_APART = {"columns", "checks", "merge_schema", "on_invalid", "partition_by", "sources"}
_LEFT_OUT = _NAMES_AND_PATHS | DESCRIPTIVE_KEYS | _OPERATION | _TAKEN_APART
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
    parts |= entity.kind.recipe_parts(entity, project.settings.root)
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
