"""Works out the columns that a flow's code gives: their types, and the masks that they need.

`dkops new gold` and `dkops sync` both ask here. Spark plans a query over empty inputs, which are
typed by their contracts, so no table need exist. A *document* is a contract's content as plain
dicts, and an *entry* is one item of its `columns`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.documents import read_document
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.placeholders import has_placeholder
from dkops_assets.contracts.types.spark_types import VOID, Type, parse_type, quote_name
from dkops_assets.engine.frames import empty_frame, read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.gold.frames import evaluate_flow
from dkops_assets.governance.masks import MaskFlow
from dkops_assets.graph.commands import sync_command
from dkops_assets.graph.model import Entity, Input, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import trace_lineage
from dkops_assets.graph.sql.names.sources import ColumnRef
from dkops_assets.graph.sql.origins import Origin
from dkops_assets.tables.inputs import pin_input
from dkops_assets.tables.schema.layout import build_layout
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.frame_fit import align_to_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Document = dict[str, Any]

# The key in a column's metadata that names the input column: its domain, entity and name.
_SOURCE_MARK = "dkops.source"


@dataclass(frozen=True)
class FlowResult:
    """The shape of what a flow's SQL or Python gives.

    Attributes:
        types: The type of each column, in the result's order.
        copies: For a Python flow, the input column that each plain copy comes from, by the copy's
            name in lower case.
    """

    types: dict[str, Type]
    copies: dict[str, ColumnRef] = field(default_factory=dict)


def describe_result(engine: Engine, entity: Entity) -> FlowResult:
    """Return the columns that an entity's SQL or Python gives. Nothing is written.

    Raises:
        DkopsError: The code cannot be run, or an input has neither a contract nor a table.
    """
    with engine.errors_of(entity):
        frames = {source.key: _make_input_frame(engine, entity, source) for source in entity.inputs}
        with evaluate_flow(engine.spark, entity, frames) as frame:
            copies = {}
            for column in frame.schema.fields:
                if _SOURCE_MARK in column.metadata:
                    domain, name, source_column = column.metadata[_SOURCE_MARK]
                    copies[column.name.lower()] = (Key(domain, name), source_column)
            return FlowResult(read_column_types(frame), copies)


def _make_input_frame(engine: Engine, entity: Entity, source: Input) -> DataFrame:
    """Return a frame with an input's columns, as today's contracts declare them.

    It is empty for a query. A function gets the stored rows if there are any, since its columns
    may depend on them, as those of a pivot do.
    """
    is_python = bool(entity.kind.python_flow)
    source_entity = engine.project.graph.known.get(source.key)
    types = {}
    if source_entity:
        if source_entity.kind.code_file and not source_entity.table.columns:
            raise ContractError(
                f"{entity.name} reads {source.key}, which declares no columns yet. "
                f"Run {sync_command(engine.project, source_entity)} first."
            )
        types = _replace_bare_types(find_column_types(engine, source_entity))
    pinned = pin_input(engine, source) if is_python or not types else None
    if pinned:
        frame = pinned.frame()
        if types:
            frame = _align_stored_rows(frame, types)
    elif types:
        frame = empty_frame(engine.spark, types)
    else:
        raise ContractError(
            f"{entity.name} reads {source.key}, whose columns are unknown: it declares none, and "
            "has no table yet. Declare them, or write the table first."
        )
    if not is_python:
        return frame
    # Spark keeps a column's metadata through renaming, filters and joins, but not if it computes.
    marked = [
        frame[quote_name(name)].alias(name, metadata={_SOURCE_MARK: [*source.origin, name]})
        for name in frame.columns
    ]
    return frame.select(*marked)


def _align_stored_rows(stored: DataFrame, types: dict[str, Type]) -> DataFrame:
    """Return stored rows with these columns. One that an edit has added or retyped is null."""
    stored_types = {name.lower(): kind for name, kind in read_column_types(stored).items()}
    retyped = [name for name, kind in types.items() if stored_types.get(name.lower(), kind) != kind]
    return align_to_table(stored.drop(*retyped), types)


def refuse_unusable_columns(result_types: dict[str, Type]) -> None:
    """Raise ContractError for a result column that a table could not have."""
    for name, data_type in result_types.items():
        if re.search(r"[()]", name):  # Spark names such a column after its expression: sum(amount)
            raise ContractError(f'The result column "{name}" needs a name. Give it one with AS.')
        if not name or name != name.strip() or has_placeholder(f"{name} {data_type.written}"):
            raise ContractError(
                f'The result column "{name}" cannot be declared, since a contract fills in '
                "placeholders and drops the spaces around a name. Rename it, or its fields."
            )
        if data_type.contains(VOID.kind) or not _can_be_declared(data_type):
            raise ContractError(
                f'The result column "{name}" is {data_type}, which a table cannot hold. CAST it.'
            )


def trace_result(project: Project, entity: Entity, result: FlowResult) -> dict[str, Origin]:
    """Return where each of a result's columns comes from, by its name in lower case.

    A column that Python computes has no entry, since nothing is known of it.
    """
    if entity.kind.python_flow:
        return {name: Origin.copy_of(*source) for name, source in result.copies.items()}
    # Lineage follows declared columns only, and needs just their names.
    columns = tuple(Column.model_construct(name=name, type="STRING") for name in result.types)
    draft = replace(entity, table=entity.table.model_copy(update={"columns": columns}))
    lineage = trace_lineage(project.graph.known, draft)
    if not lineage:
        return {}
    return {name.lower(): origin for name, origin in lineage.columns.items()}


def find_inherited_keys(engine: Engine, origin: Origin) -> Document:
    """Return the keys that a result column takes from the input columns behind it.

    It gets the mask of any input column whose values it shows. A plain copy, at most renamed, also
    gets that column's comment.
    """
    masks = MaskFlow(engine.privacy.review)
    inherited = {}
    for key, name in sorted(origin.shown):
        source = engine.project.graph.known.get(key)
        column = source.table.column(name) if source else None
        if source and column and column.comment and origin.plain:
            inherited["comment"] = read_written_entry(source, column)["comment"]
        values = masks.find_masked_values(key).get(name.lower())
        # A field that is taken out of a raw record is most likely not the masked one.
        if values and (origin.plain or not values.is_in_record):
            inherited["mask"] = find_written_mask(engine.project.graph.known.values(), values.mask)
    return inherited


def find_written_mask(entities: Iterable[Entity], mask: str) -> str:
    """Return a mask as a contract writes it, so that a placeholder in it stays a placeholder."""
    for entity in entities:
        for column in entity.table.columns:
            if column.mask == mask:
                return str(read_written_entry(entity, column)["mask"])
    return mask


def locate_columns(entity: Entity) -> tuple[Path, tuple[str | int, ...]]:
    """Return the file that declares an entity's columns, and the steps to the list within it."""
    output = entity.output
    if not output or (output.contract and "columns" not in output.model_fields_set):
        return entity.table_file, ("columns",)
    outputs = read_document(entity.file)["data_contract"]["outputs"]
    names = [str(entry["entity"]).strip() for entry in outputs]
    if entity.name not in names:
        raise ContractError(
            f"{entity.file}: the output {entity.name} is named through a placeholder, so its "
            "columns cannot be found. Write its name out."
        )
    return entity.file, ("data_contract", "outputs", names.index(entity.name), "columns")


def read_written_entry(entity: Entity, column: Column) -> Document:
    """Return a declared column's entry as its file has it, with no placeholder filled in."""
    file, steps = locate_columns(entity)
    entries: Any = read_document(file)
    for step in steps:
        entries = entries[step]
    return dict(entries[entity.table.columns.index(column)])


def find_column_types(engine: Engine, entity: Entity) -> dict[str, Type]:
    """Return a table's column types: as declared, and as stored where the contract is silent."""
    layout = build_layout(engine.project.graph, entity)
    types = {column.name: column.type for column in layout.columns}
    may_have_more_columns = entity.table.is_flag_set("merge_schema") or not types
    is_complete = not may_have_more_columns and not any(map(_is_incomplete, types.values()))
    if is_complete or entity.is_view:
        return types
    stored_table = open_table(engine, engine.project.reference_to(entity).place)
    if stored_table:
        for name, stored_type in stored_table.types.items():
            if name not in types or _is_incomplete(types[name]):
                types[name] = stored_type
    return types


def _is_incomplete(data_type: Type) -> bool:
    """Tell whether a type is still unknown, or is an ARRAY, MAP or STRUCT without inner types."""
    return data_type == VOID or data_type.is_bare


def _replace_bare_types(types: dict[str, Type]) -> dict[str, Type]:
    """Return the types with VOID for each nested one without inner types, which Spark refuses."""
    bare_names = [name for name, data_type in types.items() if data_type.is_bare]
    return types | dict.fromkeys(bare_names, VOID)


def _can_be_declared(data_type: Type) -> bool:
    """Tell whether a contract can name a type. It cannot name an interval, for example."""
    try:
        parse_type(data_type.sql)
    except ValueError:
        return False
    return True
