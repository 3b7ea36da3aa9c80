"""Writes the SQL that gives DuckDB a view of each Gold table, for `dkops ls --format duckdb`.

Each domain becomes a schema. A view names its columns, so a column that the table gains later,
perhaps a masked one, does not appear by itself. Only the tables' logs are read.
"""

import re
from dataclasses import dataclass

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.governance.masks import MaskFlow
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import hidden_columns
from dkops_assets.state.masks import is_protection_lifted
from dkops_assets.tables.snapshot import open_table


@dataclass(frozen=True)
class ViewScript:
    """What `dkops ls --format duckdb` prints.

    Attributes:
        sql: The statements for DuckDB.
        notes: A sentence on each table or column that they leave out.
        has_errors: A table gets no view because its contracts, or those upstream, have an error.
    """

    sql: str
    notes: list[str]
    has_errors: bool


class _NoView(Exception):
    """A table gets no view. The message gives the reason, as a sentence."""


def write_view_script(engine: Engine, include_sensitive: bool) -> ViewScript:
    """Return statements that create the views, and that can be run again on the same database.

    A table that gets no view still gets a DROP, since an earlier script may have given it one.

    Args:
        engine: Gives the project, and opens its tables.
        include_sensitive: Also give views of the tables whose class is sensitive.

    Raises:
        ContractError: Two tables' names differ only in case, which DuckDB ignores.
    """
    entities = [entity for entity in engine.project.graph.listed.values() if entity.tier == "gold"]
    entities.sort(key=lambda entity: entity.key)
    _require_distinct_names(entities)
    domains = dict.fromkeys(entity.key.domain for entity in entities)
    statements = [f"CREATE SCHEMA IF NOT EXISTS {_quote_name(domain)};" for domain in domains]
    notes: list[str] = []
    report = evaluate(engine.project)
    has_errors = False
    for entity in entities:
        view = ".".join(map(_quote_name, entity.key))
        statements.append(f"\nDROP VIEW IF EXISTS {view};")
        errors = report.gate(entity.key)
        if errors:  # A misspelt class or input, for example, would hide that it is sensitive.
            notes.append(f"{entity.key} gets no view until this is mended: {errors[0]}")
            has_errors = True
            continue
        try:
            query = _write_query(engine, entity, include_sensitive, notes)
        except _NoView as reason:
            notes.append(f"{entity.key} gets no view. {reason}")
        else:
            statements.append(f"CREATE VIEW {view} AS\n{query};")
    if not entities:
        notes.append("The project has no Gold table.")
    return ViewScript("".join(f"{statement}\n" for statement in statements), notes, has_errors)


def _require_distinct_names(entities: list[Entity]) -> None:
    by_view: dict[str, Entity] = {}
    for entity in entities:
        first = by_view.setdefault(str(entity.key).lower(), entity)
        if first is not entity:
            raise ContractError(
                f"{first.key} and {entity.key} would be one view, as DuckDB ignores case. "
                "Rename one."
            )


def _write_query(engine: Engine, entity: Entity, include_sensitive: bool, notes: list[str]) -> str:
    """Return the SELECT of a table's view, or raise _NoView. Any remark is added to `notes`."""
    if engine.privacy.has_sensitive_class(entity.key) and not include_sensitive:
        classification = engine.privacy.review.classification[entity.key]
        raise _NoView(f"It is {classification}. To include it, add --include-sensitive.")
    if entity.is_view:
        raise _NoView('It has "mode: view", so it is not stored, and only Spark can evaluate it.')
    reference = engine.project.reference_to(entity)
    if reference.format != "delta":
        raise _NoView(f"Its format is {reference.format}, and not Delta.")
    if not reference.place.location:
        raise _NoView(f"Its catalog manages it, so read it there as {reference.place}.")
    table = open_table(engine, reference.place)
    if not table:
        raise _NoView("It has no table yet. Print the views again once it is written.")
    if reference.state_folder and is_protection_lifted(engine, entity, reference.state_folder):
        raise _NoView("It may hold values that were masked or private at its last run. Run it.")

    columns = _select_public_columns(engine, entity, list(table.types))
    if not columns:
        raise _NoView("Each of its columns is masked, or may hold masked values.")
    left_out = [name for name in table.types if name not in columns]
    if left_out:
        notes.append(f"{entity.key} leaves out {', '.join(left_out)}, as masked or not declared.")
    location = engine.settings.redact(reference.place.location)
    if location != reference.place.location:
        notes.append(
            f"The location of {entity.key} holds a secret, which is not printed. "
            f"Complete {location} before you run the script."
        )
    location = re.sub(r"^s3[an]://", "s3://", location)  # Hadoop's names for S3
    names = ", ".join(map(_quote_name, columns))
    return f"SELECT {names}\nFROM delta_scan({_quote_text(location)})"


def _select_public_columns(engine: Engine, entity: Entity, stored: list[str]) -> list[str]:
    """Return those of a table's stored columns that hold no masked values.

    A stored column that is not declared may have lost its mask with its entry, or be a copy of a
    masked one. So it counts only in a table that takes such columns, and that no mask reaches.
    """
    review = engine.privacy.review
    masks = MaskFlow(review)
    hidden = hidden_columns(review.graph, entity) | set(masks.find_masked_values(entity.key))
    names = [name for name in stored if name.lower() not in hidden]
    masked_tables = [key for key, other in review.graph.known.items() if other.table.masked]
    takes_undeclared = entity.table.is_flag_set("merge_schema") or not entity.table.columns
    if takes_undeclared and entity.key not in review.find_reached_from(masked_tables):
        return names
    return [name for name in names if entity.table.column(name)]


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
