"""Finds the mistakes in the keys of `expect` that say when a feed's deliveries are due."""

from collections.abc import Iterator

from dkops_assets.contracts.models.expectations import Expect
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.periods import Unit, find_period, get_unit, parse_period
from dkops_assets.contracts.types.spark_types import TIME_KINDS
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity

_SPELLINGS = "Write it like 2026-06-01, 2026-06, 2026-W23 or 2026-06-01T13:00."
_KINDS_OF_PERIODS = (*TIME_KINDS, "STRING", "INTEGER", "LONG")


def find_period_mistakes(entity: Entity, expect: Expect, source: Source) -> Iterator[str]:
    """Yield a message for each of `every`, `period`, `within`, `since` and `except` that is wrong.

    Args:
        entity: The Bronze table.
        expect: The `expect` of its ingestion contract.
        source: The `source` of that contract.
    """
    if not expect.every:
        yield from _find_idle_keys(expect)
        return
    if not source.file_format:
        yield (
            f'expect.every: counts deliveries of files, and the format "{source.format}" has '
            'none. Set "freshness" in the table contract instead.'
        )
        return
    unit = get_unit(expect.every)
    if expect.period:
        yield from _find_column_mistakes(entity, expect.period, source, unit)
    if expect.since is not None and not parse_period(expect.since):
        yield f'expect.since: "{expect.since}" is not a period. {_SPELLINGS}'
    for text in expect.holidays:
        yield from _find_exception_mistakes(text, unit)


def _find_idle_keys(expect: Expect) -> Iterator[str]:
    """Yield a mistake for each key that is set, and means nothing without `every`."""
    values = {
        "period": expect.period,
        "within": expect.within,
        "since": expect.since,
        "except": expect.holidays,
    }
    for key, value in values.items():
        if value:
            yield f'expect.{key}: needs "every", which says how often a delivery is due.'


def _find_column_mistakes(entity: Entity, name: str, source: Source, unit: Unit) -> Iterator[str]:
    """Yield a mistake if the column in `period` cannot say which period a file is for.

    Without `columns_from_path`, a `key=value` folder is to fill it, which only the files can show.
    """
    if source.path_columns and name.lower() not in map(str.lower, source.path_columns):
        hint = did_you_mean(name, source.path_columns)
        if not hint:
            hint = (
                f' Capture it there, as in "(?P<{name}>[0-9-]+)[.]csv", '
                f'or "{name}=(?P<{name}>[^/]+)" for a folder.'
            )
        yield f'expect.period: "{name}" is not a group of "source.columns_from_path".{hint}'
        return
    column = entity.table.column(name)
    if not column:
        if not source.path_columns:  # Else that is reported for the pattern itself.
            hint = did_you_mean(name, [declared.name for declared in entity.table.columns])
            yield f'expect.period: "{name}" is not a column of {entity.name}.{hint}'
        return
    kind = column.data_type.kind
    if kind not in _KINDS_OF_PERIODS:
        yield (
            f'expect.period: "{name}" is {column.type}, which cannot hold a period. '
            "Make it a DATE, a TIMESTAMP or a STRING."
        )
    elif kind == "DATE" and unit == "hour":
        yield (
            f'expect.period: "{name}" is a DATE, which cannot tell hours apart. '
            "Make it a TIMESTAMP or a STRING."
        )


def _find_exception_mistakes(text: str, unit: Unit) -> Iterator[str]:
    """Yield a mistake if an entry of `except` is no period, or is only a part of one.

    A holiday must not excuse a whole month unnoticed. A period's first day may stand for it.
    """
    named = parse_period(text)
    if not named:
        yield f'expect.except: "{text}" is not a period. {_SPELLINGS}'
        return
    period = find_period(named.start, unit)
    if period.start != named.start and not named.is_longer_than(unit):
        yield (
            f'expect.except: "{text}" is only a part of the {unit} {period.label}. '
            f'Write "{period.label}" if no delivery is due for all of it, or remove the entry.'
        )
