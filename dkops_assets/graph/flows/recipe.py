"""Works out the recipe of a Silver or Gold table: all that decides its rows, besides its inputs.

A run stores the recipe, and rebuilds the table when it has changed. So any edit here that changes
a part's name or value makes every user's tables rebuild.

Keys are left out by name, so a key that is added to the contracts later counts by default.
"""

from collections.abc import Iterator
from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.flows.python_recipe import DESCRIPTIVE_KEYS
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project

Recipe = dict[str, str]  # a fingerprint for each part, by the contract key that it comes from

_NAME_KEYS = {"name", "entity", "tier", "catalog", "schema_name", "renamed_from"}
_STORAGE_KEYS = {"type", "location", "path", "format"}
_FILE_KEYS = {"contract", "source_contract", "destination_contract", "sql", "python"}
_OPERATING_KEYS = {"schedule", "enabled", "expect", "properties", "change_data_feed", "clustering"}
# These keys do count, but in another form than they are written in.
_REWRITTEN_KEYS = {"columns", "checks", "merge_schema", "on_invalid", "partition_by", "sources"}
_LEFT_OUT = (
    _NAME_KEYS | _STORAGE_KEYS | _FILE_KEYS | DESCRIPTIVE_KEYS | _OPERATING_KEYS | _REWRITTEN_KEYS
)
_LEFT_OUT_OF_COLUMNS = {"comment", "mask", "renamed_from", "nullable", "subject"}

# A part with this prefix stands for a check that can refuse rows.
_CHECK = "checks:"
# A part with this prefix says that a check sets bad rows aside. The prefix alone is `on_invalid`.
_QUARANTINE = "quarantine:"


def build_recipe(project: Project, entity: Entity) -> Recipe:
    """Return a fingerprint of each part of the contracts and code that decides a table's rows."""
    table = entity.table
    parts: dict[str, Any] = {}
    if entity.output:
        left_out_of_output = _LEFT_OUT | set(TableKeys.model_fields)
        parts |= entity.output.model_dump(exclude=left_out_of_output, exclude_defaults=True)
    if entity.ingestion:
        parts |= entity.ingestion.model_dump(exclude=_LEFT_OUT, exclude_defaults=True)
    parts |= table.model_dump(exclude=_LEFT_OUT, exclude_defaults=True)
    parts["columns"] = _describe_columns(table)
    parts["nullable"] = sorted(column.name for column in table.columns if not column.nullable)
    parts["merge_schema"] = table.is_flag_set("merge_schema")
    parts["timezone"] = project.settings.project.timezone
    parts |= dict.fromkeys(_name_check_parts(table), True)
    if entity.ingestion:
        parts |= _describe_ingestion(entity.ingestion)
    if entity.slice_by:
        parts["slice"] = sorted(
            (str(source.key), entity.find_slice_sql(source) or []) for source in entity.inputs
        )
    parts |= entity.kind.recipe_parts(entity, project.settings.root)
    parts |= _describe_views(project, entity)
    return {key: fingerprint(value) for key, value in parts.items()}


def _describe_views(project: Project, entity: Entity) -> dict[str, Any]:
    """Return a part for each view that decides a table's rows: the view's recipe and inputs."""
    parts = {}
    for source in entity.dependencies:
        view = project.graph.find_view(source.key)
        only_warns = source.check and source.check.on_failure == "warn"
        if view and not only_warns and view.key not in project.graph.cyclic:
            inputs = sorted(str(edge.key) for edge in view.inputs)
            parts[f"view {view.key}"] = [build_recipe(project, view), inputs]
    return parts


def _describe_columns(table: TableKeys) -> list[dict[str, Any]]:
    """Return the keys of each column that decide its values, with the type in one spelling."""
    descriptions = []
    for column in table.columns:
        description = column.model_dump(exclude=_LEFT_OUT_OF_COLUMNS, exclude_defaults=True)
        description["type"] = column.data_type.sql
        descriptions.append(description)
    return descriptions


def _name_check_parts(table: TableKeys) -> Iterator[str]:
    """Yield the names of the recipe's parts that stand for checks, such as `checks:<hash>`.

    The hash is that of the check's condition. A check that quarantines yields a second name, and
    one that only warns yields none, as it changes no row.
    """
    for check in table.checks:
        if check.on_failure == "warn":
            continue
        condition = fingerprint(check.condition)
        yield _CHECK + condition
        if check.on_failure != "quarantine":
            continue
        if check.references:
            # Under `fail` a reference judges rows, and under `quarantine` each event. So a change
            # from one to the other can give other rows, unlike that of any other check.
            yield f"{_CHECK}events:{condition}"
        else:
            yield _QUARANTINE + condition


def _describe_ingestion(contract: IngestionContract) -> dict[str, Any]:
    """Return the recipe's parts for `on_invalid` and for each source's `select` and `filter`."""
    parts: dict[str, Any] = {}
    if contract.invalid_action != "fail":
        parts[_QUARANTINE] = True
    sources = [
        source.model_dump(exclude={"contract"}, exclude_defaults=True)
        for source in contract.sources
    ]
    if any(sources):
        parts["sources"] = sources
    return parts


def find_changed_keys(before: Recipe, now: Recipe) -> set[str]:
    """Return the contract keys whose change between two recipes can give other rows.

    A change from `fail` to `quarantine` cannot, as all rows that a table took under `fail` were
    valid.
    """
    keys = set()
    for part in {*before, *now}:
        is_new_quarantine = part.startswith(_QUARANTINE) and part not in before
        if before.get(part) == now.get(part) or is_new_quarantine:
            continue
        keys.add(name_contract_key(part))
    return keys


def name_contract_key(part: str) -> str:
    """Return the contract key that a part of a recipe comes from, such as `checks`."""
    if part == _QUARANTINE:
        return "on_invalid"
    if part.startswith((_CHECK, _QUARANTINE)):
        return "checks"
    return part
