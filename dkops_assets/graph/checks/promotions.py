"""Checks a Silver promotion against its own table and the tables that it reads.

`Promote` in `graph/flows/kinds.py` calls this. Each mistake is a message that starts with the
contract's key. An event is one source row. With `explode`, the event is a document, and each
element of its array a line. A kept column is one that `keep_previous` lets an event leave out.
"""

import re
from collections.abc import Iterator, Sequence

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.checks.promotion_sources import SourceCheck
from dkops_assets.graph.feed_columns import (
    checks_after_filling,
    find_kept_columns,
    find_line_columns,
    find_required_kept_columns,
)
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.null_inputs import gives_value_for_nulls
from dkops_assets.graph.sql.parser import find_column_names, parse_expression
from dkops_assets.graph.technical_columns import (
    INGESTED_DATE,
)

# The signs that a filter's author has thought of nulls.
_HANDLES_NULL = re.compile(r"\bnull\b|coalesce|nvl|<=>", re.IGNORECASE)


def choose_replaced_column(entity: Entity, contract: IngestionContract) -> str:
    """Return the column by whose values `incremental_replace` replaces rows.

    That is the first watermark, else the table's first partition column, else the day of the load.
    """
    candidates = (*contract.watermarks, *entity.table.partitions, INGESTED_DATE)
    return candidates[0]


def find_promotion_mistakes(
    entity: Entity, contract: IngestionContract, sources: Sequence[Entity]
) -> Iterator[str]:
    """Yield the mistakes in a promotion that show against its table and its sources.

    Args:
        entity: The Silver table.
        contract: The promotion that fills it.
        sources: The tables that it reads, in the contract's order.
    """
    yield from _find_unknown_columns(entity, contract)
    yield from _find_source_mistakes(entity, contract, sources)
    yield from _find_line_mistakes(entity, contract)
    yield from _find_kept_column_mistakes(entity, contract)
    yield from _find_gap_filling_selects(entity, contract)


def find_promotion_warnings(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """Yield a warning for each `filter` that reads a kept column, and does not allow for a null.

    A filter sees an event as it came, before the gaps in it are filled from earlier events.
    """
    kept = set(map(str.lower, find_kept_columns(entity.table, contract)))
    if not kept:
        return
    for source_contract in contract.by_source:
        condition = source_contract.filter
        if not condition or _HANDLES_NULL.search(condition):
            continue
        kept_and_read = find_column_names(condition) & kept
        if kept_and_read:
            name = min(kept_and_read)
            yield (
                f'filter: reads "{name}", which an event may leave out, and such an event is then '
                f'invalid. Let it pass with "OR {name} IS NULL", or filter in Gold.'
            )


def _find_unknown_columns(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """Yield a mistake for each column that the promotion lists and its table does not declare."""
    names_by_field = {"merge_keys": list(contract.merge_keys)}
    if contract.keep_previous:
        names_by_field["keep_previous.columns"] = [
            name for name in contract.keep_previous.columns if name.lower() != contract.line_name
        ]
    history = contract.track_history
    if history:
        names_by_field["track_history"] = [*history.columns, *history.untracked]
    declared_names = [column.name for column in entity.table.columns]
    for field, names in names_by_field.items():
        for name in names:
            if not entity.table.column(name):
                hint = did_you_mean(name, declared_names)
                yield f'{field}: "{name}" is not a column of {entity.name}.{hint}'


def _find_source_mistakes(
    entity: Entity, contract: IngestionContract, sources: Sequence[Entity]
) -> list[str]:
    """Return, without repeats, what the promotion asks of each source and does not get."""
    mistakes = []
    contracts_and_sources = zip(contract.by_source, sources, strict=True)
    for index, (source_contract, source) in enumerate(contracts_and_sources):
        # A mistake in a source's own `select` is reported at that entry of `sources`.
        own_fields: tuple[str, ...] = ()
        if contract.sources:
            own_fields = tuple(f"select.{name}:" for name in contract.sources[index].select)
        check = SourceCheck(entity, source_contract, source)
        for mistake in check.find_mistakes(choose_replaced_column(entity, source_contract)):
            if mistake.startswith(own_fields):
                mistake = f"sources.{index}.{mistake}"
            mistakes.append(mistake)
    return list(dict.fromkeys(mistakes))


def _find_line_mistakes(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """Yield a mistake wherever the contract treats a column of a line as one of the document.

    `merge_keys`, the watermark, `cdc.op_col` and `keep_previous.columns` apply to a whole document,
    so they must not name a column that differs from line to line. `track_history` must track all
    such columns, or none.
    """
    lines = find_line_columns(entity.table, contract)
    if not lines:
        return
    names_by_field = {"merge_keys": contract.merge_keys, "watermark_col": contract.watermarks}
    if contract.traits.takes_operations:
        names_by_field["cdc.op_col"] = ((contract.cdc or Cdc()).op_col,)
    if contract.traits.replaces_partitions:
        names_by_field["watermark_col"] = (choose_replaced_column(entity, contract),)
    for field, names in names_by_field.items():
        for name in names:
            if name.lower() in lines:
                yield (
                    f'{field}: "{name}" comes from a line, but this key describes the whole '
                    'document. What identifies a line belongs in the table\'s "primary_key".'
                )
    if contract.keep_previous:
        for name in contract.keep_previous.columns:
            if name.lower() in lines and name.lower() != contract.line_name:
                yield (
                    f'keep_previous.columns: "{name}" comes from a line, and a new version '
                    "replaces all lines. To keep them when the array is null, "
                    f'list "{contract.line_name}".'
                )
    history = contract.track_history
    if history:
        are_tracked = [history.tracks(name) for name in lines if entity.table.column(name)]
        if any(are_tracked) and not all(are_tracked):
            yield (
                "track_history: a version holds all the lines of a document, "
                "so track all of their columns, or none."
            )


def _find_kept_column_mistakes(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """Yield the mistakes in which columns `keep_previous` applies to.

    It must not list a merge key or a watermark. With `snapshot_col`, no kept column may be able to
    send a row to quarantine.
    """
    if not contract.keep_previous:
        return
    keys_and_watermarks = set(map(str.lower, (*contract.merge_keys, *contract.watermarks)))
    for name in contract.keep_previous.columns:
        if name.lower() in keys_and_watermarks:
            yield (
                f'keep_previous.columns: "{name}" places an event, so each event needs its own. '
                "Remove it."
            )
    if contract.snapshot_col and _may_quarantine_for_kept_value(entity, contract):
        yield (
            'keep_previous: with "snapshot_col", a kept column cannot send a row to quarantine: '
            "that row would stop its snapshot's deletes, which decide what is kept. "
            "Let such a row fail, or do not keep that column."
        )


def _may_quarantine_for_kept_value(entity: Entity, contract: IngestionContract) -> bool:
    """Tell whether a check or a required column can set a row aside because of a kept column."""
    checks = checks_after_filling(entity.table, contract)
    if any(check.on_failure == "quarantine" for check in checks):
        return True
    if contract.invalid_action == "fail":
        return False
    return bool(find_required_kept_columns(entity.table, contract))


def _find_gap_filling_selects(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """Yield a mistake for each kept column whose `select` turns a null into a value.

    Where null means "unchanged", a `coalesce(x, 0)` would overwrite the value that is to be kept.
    """
    if not contract.keep_previous or None not in contract.keep_previous.when:
        return
    kept = set(map(str.lower, find_kept_columns(entity.table, contract)))
    op_col = (contract.cdc or Cdc()).op_col
    always_sent = set(map(str.lower, (*contract.merge_keys, *contract.watermarks, op_col)))
    names = set()
    for source_contract in contract.by_source:
        for name, sql in source_contract.select.items():
            if name.lower() in kept and _may_fill_gap(sql, always_sent):
                names.add(name)
    for name in sorted(names):
        yield (
            f"select.{name}: may give a value where the event left its input out, which would "
            'replace the kept one. Let it give null there, list "keep_previous.columns" without '
            "it, or compute it in Gold."
        )


def _may_fill_gap(sql: str, always_sent: set[str]) -> bool:
    """Tell whether a `select` expression may give a value although the event left its input out.

    `coalesce(price, 0)` may, and `price * 2` may not. `always_sent` holds the lower-case names of
    the columns that no event leaves out, such as the keys.
    """
    other_columns = find_column_names(sql) - always_sent
    # A technical column starts with an underscore, and is never left out.
    if all(name.startswith("_") for name in other_columns):
        return False
    return gives_value_for_nulls(parse_expression(sql))
