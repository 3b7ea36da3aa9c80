"""Evaluates a view: an output with `mode: view`, whose query runs whenever something reads it.

`inputs.py` pins the view's inputs, and calls this with their rows.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import quote_literal
from dkops_assets.errors import ContractError, SchemaError
from dkops_assets.graph.checks.views import describe_foreign_view
from dkops_assets.graph.flows.query_text import find_flow_query, replace_tables_with_views
from dkops_assets.graph.model import Entity, Key
from dkops_assets.validation.erased_rows import ErasedRows
from dkops_assets.validation.frame_fit import fit_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def evaluate_view(
    engine: Engine, view: Entity, frames: Mapping[Key, DataFrame], erased: ErasedRows | None
) -> DataFrame:
    """Return a view's rows, with exactly its declared columns and types. No row is read yet.

    Args:
        frames: The rows of each of the view's inputs.
        erased: The erased subjects, whose rows are left out as they would be from a table.

    Raises:
        ContractError: The view's contract has mistakes, or its query does not give its columns.
            Or the view is another project's.
    """
    if engine.project.graph.domains[view.key.domain].external:
        raise ContractError(describe_foreign_view(view))
    mistakes = engine.project.format_errors(view)
    if mistakes:
        raise ContractError(mistakes)
    rows = _cast_to_contract(view, _run_query(engine, view, frames))
    is_erased = erased.condition(read_column_types(rows)) if erased else None
    if is_erased:
        return rows.where(f"NOT {is_erased}")
    return rows


def _run_query(engine: Engine, view: Entity, frames: Mapping[Key, DataFrame]) -> DataFrame:
    """Return the result of a view's query, as a frame that stays valid for the whole session.

    A temporary view would have to outlive the frame, which a notebook may keep for any time. So the
    inputs are passed as arguments of `spark.sql`, which makes them part of the frame's own plan.
    """
    query, tables = find_flow_query(view, frames)
    names = {key: f"dkops_{uuid.uuid4().hex}" for key in tables.values()}
    text = replace_tables_with_views(query, {read: names[key] for read, key in tables.items()})
    if not names:
        return engine.spark.sql(text)
    # With arguments, the text is a format string, in which the user's own braces must be doubled.
    template = text.replace("{", "{{").replace("}", "}}")
    for name in names.values():
        template = template.replace(name, "{" + name + "}")
    return engine.spark.sql(template, args=None, **{names[key]: frames[key] for key in names})


def _cast_to_contract(view: Entity, result: DataFrame) -> DataFrame:
    """Return the declared columns of a result. Reading a value that does not fit its type fails.

    The faults of the columns are a ContractError, since a SchemaError would count against the
    `schema` check of the table that reads the view.
    """
    try:
        fit = fit_columns(view.table, read_column_types(result))
    except SchemaError as error:
        raise ContractError(f"the view {view.name} cannot be read: {error}") from error
    if fit.problems:
        lines = [f"the view {view.name} does not give its declared columns.", *fit.problems]
        raise ContractError("\n  ".join(lines) + "\nChange its query, or its contract.")
    columns = []
    for name in fit.values:
        value = quote_name(name)
        for rule in fit.rules[name]:
            message = (
                f"The view {view.name} has a value of {name} that does not fit {fit.types[name]}. "
                "Cast it in the query, or declare another type."
            )
            error_sql = f"raise_error({quote_literal(message)})"
            value = f"CASE WHEN {rule.broken} THEN {error_sql} ELSE {value} END"
        columns.append(f"{value} AS {quote_name(name)}")
    return fit.apply(result).selectExpr(*columns)
